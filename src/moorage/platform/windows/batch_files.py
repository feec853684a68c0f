"""Starting a program that is a batch file, as each command that npm installs is.

Windows passes a batch file's arguments through cmd.exe, which would run what follows `&` and expand `%NAME%`. So a
shim of npm's is read, and what it would start is started directly.
"""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from moorage.core.errors import Refused

_LARGEST_SHIM = 8192
# The last line of a shim from npm, pnpm or Yarn: perhaps Node.js with some flags, then the target, then all arguments.
_SHIM_CALL = re.compile(
    r'(?:^|& )[ \t@]*(?P<node>"%_prog%"|node)?(?P<flags>(?: +--[\w=.-]+)*) *"%~?dp0%?\\(?P<target>[^"%]+)" +%\*\s*$',
    re.MULTILINE,
)
# A person's own wrapper, which sets up something that the program may need.
_OWN_SETTING = r'(?im)^[ \t@]*(?:set (?!"?(?:dp0|_prog|PATHEXT|NODE_PATH)=)|call +(?!:find_dp0)|cd |pushd )'


def command_for(command: Sequence[str], find: Callable[[str], str | None]) -> list[str] | str:
    """Return what to give `subprocess`, so that a batch file's program gets exactly these arguments."""
    file, arguments = Path(command[0]), command[1:]
    if start := _behind_shim(file, find):
        return [*start, *arguments]
    if any(re.search('[%"\r\n]', word) for word in command):
        hint = "Start it yourself, and paste the text."
        raise Refused(f"{file} is a batch file, which would take a %, a quote or a line break for code", hint=hint)
    # Backslashes before the closing quote are doubled, or the program would take that quote for text.
    quoted = " ".join('"' + re.sub(r"(\\+)$", r"\1\1", word) + '"' for word in command)
    shell = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    return f'"{shell}" /d /v:off /s /c "{quoted}"'


def _behind_shim(file: Path, find: Callable[[str], str | None]) -> list[str] | None:
    with file.open(encoding="utf-8", errors="replace") as opened:
        text = opened.read(_LARGEST_SHIM)
    call = _SHIM_CALL.search(text)
    if call is None or re.search(_OWN_SETTING, text):
        return None
    target = os.path.normpath(file.parent / call["target"].replace("\\", "/"))
    if not call["node"]:
        return [target] if target.lower().endswith(".exe") else None
    if call["node"] != "node" and '"_prog=node"' not in text:
        return None
    beside = file.with_name("node.exe")
    node = str(beside) if beside.exists() else find("node.exe")
    return [node, *call["flags"].split(), target] if node else None
