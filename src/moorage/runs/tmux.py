"""The wrapper for calls to tmux. Each call has a timeout, and a failure is never taken for an empty answer."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.core.errors import MoorageError, Unproven
from moorage.core.text import one_line
from moorage.platform import systems
from moorage.runs.records import Pane

TOKEN_OPTION = "@moorage_token"
TIMEOUT_SECONDS = 5.0
MINIMUM_VERSION = 3, 2
INSTALL_HINT = "Runs need tmux {}.{} or newer; install it, and try again.".format(*MINIMUM_VERSION)

_DONE_MARKER = "moorage-done"
_SERVER_EXIT_MESSAGES = ("server exited", "lost server")
# A server inherits the environment of the client that starts it, so pass no secrets and no other run's token.
_PLAIN_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TERMINFO", "TERMINFO_DIRS", "TMPDIR", "TZ")
_FIELDS = (
    *("pid", "start_time", "session_name", "pane_id", "pane_pid", "pane_dead"),
    *(TOKEN_OPTION, "pane_title"),
)


class TmuxError(Unproven):
    """tmux could not be reached, or reported an error."""


class NoServer(TmuxError):
    """Nothing listens on the socket."""


class NoSocket(TmuxError):
    """The socket's file is missing. Its server may still be running."""


class PaneInfo(Struct, frozen=True):
    """A pane as tmux lists it."""

    server_pid: int
    server_started: int
    session: str
    id: str
    pid: int
    dead: bool
    token: str
    title: str
    phrases: frozenset[str]  # which of the requested phrases are on its screen


def program() -> str:
    systems.require_tmux_support()
    if (path := shutil.which("tmux")) is None:
        raise MoorageError("tmux is not on the PATH", hint=INSTALL_HINT)
    return os.path.abspath(path)


def version() -> tuple[int, ...] | None:
    """Return tmux's version, or None for a build that has no version number."""
    try:
        output = subprocess.run([program(), "-V"], capture_output=True, timeout=TIMEOUT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        raise TmuxError("tmux does not start", hint=INSTALL_HINT) from None
    match = re.search(rb"(\d+)\.(\d+)", output)
    return tuple(map(int, match.groups())) if match else None


def command(socket: str, *commands: Sequence[str], settings: Iterable[Path] = ()) -> list[str]:
    """Return the command line that sends `commands` to the server on `socket`."""
    words = [program(), "-u", "-S", socket, *(word for file in settings for word in ("-f", str(file)))]
    for arguments in commands:
        words += [word[:-1] + "\\;" if word.endswith(";") else word for word in arguments] + [";"]
    return words[:-1]


def call(socket: str, *commands: Sequence[str], data: bytes = b"", settings: Iterable[Path] = ()) -> str:
    words = command(socket, *commands, settings=settings)
    environment = {
        name: value for name, value in os.environ.items() if name in _PLAIN_VARIABLES or name[:2] in ("LC", "LA")
    }
    try:
        result = subprocess.run(
            words, input=data, capture_output=True, env=environment, cwd="/", timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        hint = "Its server may be suspended or overloaded. Try again when it answers."
        raise TmuxError(f"tmux did not answer on {socket} within {TIMEOUT_SECONDS:g} s", hint=hint) from None
    except OSError as error:
        raise TmuxError(f"cannot run tmux: {error.strerror}", hint="Check that `tmux -V` works.") from None
    stderr = one_line(result.stderr.decode(errors="replace"), 300)
    if result.returncode == 0 and not stderr.startswith("error creating"):
        return os.fsdecode(result.stdout)
    if stderr.startswith("no server running on"):
        raise NoServer(stderr)
    if stderr.startswith("error connecting to") and stderr.endswith("(No such file or directory)"):
        raise NoSocket(f"the tmux socket {socket} is missing")
    raise TmuxError(f"tmux: {stderr or f'exit status {result.returncode}'}", hint=f"Its socket is {socket}.")


def is_transient(error: TmuxError) -> bool:
    """Return whether the error is worth a retry: a server exits with its last session, and drops any new client."""
    return any(words in error.message for words in _SERVER_EXIT_MESSAGES)


def panes(socket: str, phrases: Sequence[str] = ()) -> list[PaneInfo]:
    """List all of a server's panes in one call. `phrases` are patterns to look for on each screen."""
    pane_format = PaneFormat(phrases)
    for tries_left in (2, 1, 0):
        try:
            return pane_format.read(call(socket, ["list-panes", "-a", "-F", pane_format.format]))
        except TmuxError as error:
            if error.message.endswith("no current target"):  # a server with no session
                break
            if not (tries_left and is_transient(error)):
                raise
    return []


class PaneFormat:
    """Builds and parses a tmux format for panes, with a random separator that no name or title can contain."""

    def __init__(self, phrases: Sequence[str] = ()) -> None:
        self._phrases = phrases
        self._separator = os.urandom(4).hex()
        fields = [*_FIELDS, *(f"C/r:{phrase}" for phrase in phrases)]
        self.format = "".join(f"#{{{field}}}<{self._separator}>" for field in fields)

    def read(self, output: str) -> list[PaneInfo]:
        *values, rest = output.split(f"<{self._separator}>")
        width = len(_FIELDS) + len(self._phrases)
        try:
            if rest.strip() or not values:
                raise ValueError
            return [self._parse_pane(*values[at : at + width]) for at in range(0, len(values), width)]
        except ValueError:
            raise TmuxError(f"cannot read what tmux answered: {one_line(output, 80)!r}", hint=INSTALL_HINT) from None

    def _parse_pane(self, *values: str) -> PaneInfo:
        server, started, session, pane, pid, dead, token, title, *lines = values
        phrases = frozenset(phrase for phrase, line in zip(self._phrases, lines, strict=True) if line not in ("", "0"))
        return PaneInfo(int(server), int(started), session, pane, int(pid), dead == "1", token, title, phrases)


def guarded_command(pane: Pane, *commands: Sequence[str], also: Sequence[tuple[str, object]] = ()) -> list[str]:
    """Return a tmux command that checks and acts in one step: it executes `commands` only if the pane is unchanged."""
    facts: list[tuple[str, object]] = [
        ("pid", pane.server_pid),
        ("start_time", pane.server_started),
        ("pane_id", pane.id),
        (TOKEN_OPTION, pane.token or ""),
    ]
    if pane.process:
        facts.append(("pane_pid", pane.process.pid))
    facts += also
    actual = "/".join(f"#{{{name}}}" for name, _ in facts)
    expected = "/".join(str(value) for _, value in facts)
    is_ours = f"#{{==:{actual},{expected}}}"
    script = " ; ".join(" ".join(map(_quoted, arguments)) for arguments in commands)
    return ["if-shell", "-F", "-t", str(pane.id), is_ours, script]


def call_if_ours(
    pane: Pane,
    *commands: Sequence[str],
    also: Sequence[tuple[str, object]] = (),
    first: Sequence[str] = (),
    data: bytes = b"",
) -> str | None:
    """Execute `commands` if the pane is still ours, and return their output. Return None if nothing was done."""
    # tmux exits with 0 either way. The marker is printed first, because killing the last pane ends the server.
    guarded = guarded_command(pane, ["display-message", "-p", _DONE_MARKER], *commands, also=also)
    marker, _, output = call(pane.socket, *filter(None, (first, guarded)), data=data).partition("\n")
    return output if marker == _DONE_MARKER else None


def escape_formats(text: str) -> str:
    """Escape text for an argument in which tmux expands formats."""
    return text.replace("#", "##")


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''").replace("\n", "'\"\\n\"'") + "'"
