"""Generate and read the unit file that tells systemd, launchd or `windows_service.py` to run the server."""

import os
import sys
from pathlib import Path

from moorage.core.errors import InvalidInput
from moorage.platform import app_folders

UNIT = "moorage.service"  # systemd's name for the service
LABEL = "moorage.serve"  # launchd's name for it


def is_launchd() -> bool:
    return sys.platform == "darwin"


def is_systemd() -> bool:
    return not is_launchd() and sys.platform != "win32"


def unit_file() -> Path:
    if sys.platform == "win32":
        return app_folders.local_data({**os.environ, "OSTYPE": "windows"}) / "moorage/service.json"
    if is_launchd():
        return Path.home() / f"Library/LaunchAgents/{LABEL}.plist"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", UNIT)


def for_this_system(command: list[str], variables: dict[str, str], log: Path) -> bytes:
    if sys.platform == "win32":
        import json

        return json.dumps({"command": command, "variables": variables, "log": str(log)}, indent=2).encode() + b"\n"
    return for_launchd(command, variables, log) if is_launchd() else for_systemd(command, variables)


def for_systemd(command: list[str], variables: dict[str, str]) -> bytes:
    program, *arguments = command
    lines = [
        "[Unit]",
        "Description=Moorage: keeps AI-agent sessions",
        "",
        "[Service]",
        f"ExecStart={' '.join([_quoted(program), *(_quoted(word.replace('$', '$$')) for word in arguments)])}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        "Restart=on-failure",
        "RestartSec=5",
        "KillMode=process",  # runs that were started through the server outlive it
        "UMask=0077",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def for_launchd(command: list[str], variables: dict[str, str], log: Path) -> bytes:
    import plistlib

    for text in (*command, *variables.values()):
        _check(text)
    return plistlib.dumps(
        {
            "Label": LABEL,
            "ProgramArguments": command,
            "EnvironmentVariables": variables,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "AbandonProcessGroup": True,
            "ProcessType": "Interactive",  # or launchd would throttle the server, and the runs that it starts
            "ExitTimeOut": 90,
            "Umask": 0o077,
            "StandardErrorPath": str(log),
        }
    )


def variables_in(data: bytes) -> dict[str, str]:
    """Return the environment variables that a unit file written by Moorage sets."""
    if data.startswith(b"<?xml"):
        import plistlib

        return dict(plistlib.loads(data).get("EnvironmentVariables", {}))
    if data.startswith(b"{"):
        import json

        return dict(json.loads(data).get("variables", {}))
    import shlex

    lines = [line.partition("=") for line in data.decode(errors="replace").splitlines()]
    words = [word for key, _, value in lines if key == "Environment" for word in shlex.split(value.replace("%%", "%"))]
    return {name: value for name, _, value in (word.partition("=") for word in words)}


def _quoted(text: str) -> str:
    _check(text)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _check(text: str) -> None:
    if not text.isprintable():
        hint = "Rename it, or run `moorage serve` by other means."
        raise InvalidInput("a service cannot be given a path or variable with a control character in it", hint=hint)
