"""The paths that tool calls name, on whichever operating system a session ran."""

from moorage.core import portable_paths


def full_path(cwd: str | None, path: str) -> str:
    """Return the full path of a file that a call named, with forward slashes even if the session ran on Windows."""
    full = path if path.startswith(("~/", "~\\")) else portable_paths.join(cwd or "", path)
    return portable_paths.normal(portable_paths.portable(full).replace("\\", "/"))
