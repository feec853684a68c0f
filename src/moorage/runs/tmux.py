"""Every call of tmux. Each has a timeout, and one that fails is never taken for an empty answer."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.core.errors import MoorageError, Unproven
from moorage.core.text import one_line
from moorage.runs.records import Pane

TOKEN_OPTION = "@moorage_token"
SECONDS = 5.0
OLDEST = 3, 2
NEEDED = "Runs need tmux {}.{} or newer; install it, and try again.".format(*OLDEST)

_DONE = "moorage-done"
_SERVER_LEFT = ("server exited", "lost server")
# A server keeps the environment of the client that starts it, so it gets no secrets and no other run's mark.
_PLAIN_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TERMINFO", "TERMINFO_DIRS", "TMPDIR", "TZ")
_FIELDS = (
    *("pid", "start_time", "session_name", "pane_id", "pane_pid", "pane_dead"),
    *(TOKEN_OPTION, "pane_title"),
)


class TmuxError(Unproven):
    """tmux could not be asked, or said no."""


class NoServer(TmuxError):
    """Nothing listens on the socket."""


class NoSocket(TmuxError):
    """The socket's file is missing. Its server may still be running."""


class Seen(Struct, frozen=True):
    """A pane, as tmux lists it."""

    server_pid: int
    server_started: int
    session: str
    id: str
    pid: int
    dead: bool
    token: str
    title: str
    phrases: frozenset[str]  # those asked about that are on its screen


def program() -> str:
    if (found := shutil.which("tmux")) is None:
        raise MoorageError("tmux is not on the PATH", hint=NEEDED)
    return os.path.abspath(found)


def version() -> tuple[int, ...] | None:
    """None for a build that has no number."""
    try:
        said = subprocess.run([program(), "-V"], capture_output=True, timeout=SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        raise TmuxError("tmux does not start", hint=NEEDED) from None
    return tuple(map(int, found.groups())) if (found := re.search(rb"(\d+)\.(\d+)", said)) else None


def command(socket: str, *commands: Sequence[str], settings: Iterable[Path] = ()) -> list[str]:
    words = [program(), "-u", "-S", socket, *(word for file in settings for word in ("-f", str(file)))]
    for each in commands:
        words += [word[:-1] + "\\;" if word.endswith(";") else word for word in each] + [";"]
    return words[:-1]


def call(socket: str, *commands: Sequence[str], data: bytes = b"", settings: Iterable[Path] = ()) -> str:
    words = command(socket, *commands, settings=settings)
    plain = {name: value for name, value in os.environ.items() if name in _PLAIN_VARIABLES or name[:2] in ("LC", "LA")}
    try:
        done = subprocess.run(words, input=data, capture_output=True, env=plain, cwd="/", timeout=SECONDS)
    except subprocess.TimeoutExpired:
        hint = "Its server may be suspended or overloaded. Try again when it answers."
        raise TmuxError(f"tmux did not answer on {socket} within {SECONDS:g} s", hint=hint) from None
    except OSError as error:
        raise TmuxError(f"cannot run tmux: {error.strerror}", hint="Check that `tmux -V` works.") from None
    said = one_line(done.stderr.decode(errors="replace"), 300)
    if done.returncode == 0 and not said.startswith("error creating"):
        return os.fsdecode(done.stdout)
    if said.startswith("no server running on"):
        raise NoServer(said)
    if said.startswith("error connecting to") and said.endswith("(No such file or directory)"):
        raise NoSocket(f"the tmux socket {socket} is missing")
    raise TmuxError(f"tmux: {said or f'exit status {done.returncode}'}", hint=f"Its socket is {socket}.")


def is_passing(error: TmuxError) -> bool:
    """A server exits with its last session, and drops a client that came just then."""
    return any(words in error.message for words in _SERVER_LEFT)


def panes(socket: str, phrases: Sequence[str] = ()) -> list[Seen]:
    """All of a server's panes, in one call. `phrases` are patterns to look for on each screen."""
    reader = Reader(phrases)
    for tries_left in (2, 1, 0):
        try:
            return reader.read(call(socket, ["list-panes", "-a", "-F", reader.format]))
        except TmuxError as error:
            if error.message.endswith("no current target"):  # a server with no session
                break
            if not (tries_left and is_passing(error)):
                raise
    return []


class Reader:
    """A format for panes, whose separator no name or title can hold."""

    def __init__(self, phrases: Sequence[str] = ()) -> None:
        self._phrases, self._mark = phrases, os.urandom(4).hex()
        fields = [*_FIELDS, *(f"C/r:{phrase}" for phrase in phrases)]
        self.format = "".join(f"#{{{field}}}<{self._mark}>" for field in fields)

    def read(self, output: str) -> list[Seen]:
        *values, rest = output.split(f"<{self._mark}>")
        width = len(_FIELDS) + len(self._phrases)
        try:
            if rest.strip() or not values:
                raise ValueError
            return [self._seen(*values[at : at + width]) for at in range(0, len(values), width)]
        except ValueError:
            raise TmuxError(f"cannot read what tmux answered: {one_line(output, 80)!r}", hint=NEEDED) from None

    def _seen(self, *values: str) -> Seen:
        server, started, session, pane, pid, dead, token, title, *lines = values
        found = frozenset(phrase for phrase, line in zip(self._phrases, lines, strict=True) if line not in ("", "0"))
        return Seen(int(server), int(started), session, pane, int(pid), dead == "1", token, title, found)


def guard(pane: Pane, *commands: Sequence[str], also: Sequence[tuple[str, object]] = ()) -> list[str]:
    """A command that checks and acts in one step: it does `commands` only if this is still that very pane."""
    facts: list[tuple[str, object]] = [
        ("pid", pane.server_pid),
        ("start_time", pane.server_started),
        ("pane_id", pane.id),
    ]
    facts += [(TOKEN_OPTION, pane.token or ""), *([("pane_pid", pane.process.pid)] if pane.process else ()), *also]
    is_ours = f"#{{==:{'/'.join(f'#{{{name}}}' for name, _ in facts)},{'/'.join(str(value) for _, value in facts)}}}"
    script = " ; ".join(" ".join(map(_quoted, each)) for each in commands)
    return ["if-shell", "-F", "-t", str(pane.id), is_ours, script]


def act(
    pane: Pane,
    *commands: Sequence[str],
    also: Sequence[tuple[str, object]] = (),
    first: Sequence[str] = (),
    data: bytes = b"",
) -> str | None:
    """What `commands` print, or None if the pane is not ours and nothing was done."""
    # tmux exits with 0 either way. The mark comes first, because killing the last pane ends the server.
    guarded = guard(pane, ["display-message", "-p", _DONE], *commands, also=also)
    mark, _, output = call(pane.socket, *filter(None, (first, guarded)), data=data).partition("\n")
    return output if mark == _DONE else None


def literal(text: str) -> str:
    """Text for an argument in which tmux expands formats."""
    return text.replace("#", "##")


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''").replace("\n", "'\"\\n\"'") + "'"
