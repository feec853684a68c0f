"""Typing into a run's pane, reading its screen, waiting on it and attaching to it."""

import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from moorage.agents import AGENTS
from moorage.core import times
from moorage.core.errors import InvalidInput, MoorageError, Refused, Unproven
from moorage.core.text import inert
from moorage.platform import processes
from moorage.runs import records, tmux
from moorage.runs.activity import BETWEEN_TURNS, DETAILS
from moorage.runs.hooks import LaunchFiles
from moorage.runs.observe import Observed, observe
from moorage.runs.ownership import classify, owned_pane
from moorage.runs.records import Pane, Run
from moorage.runs.supervisor import Supervisor
from moorage.store.scrub import ERASED_MARK

ENDED = "exited"

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NAMED_KEYS = "Enter|Escape|Tab|BTab|Space|BSpace|Up|Down|Left|Right|Home|End|PageUp|PageDown|DC|IC|F[1-9]|F1[0-2]"
_KEY = re.compile(f"([CMS]-){{0,3}}({_NAMED_KEYS}|[!-~])", re.IGNORECASE)
_DEAD_PANE = re.compile(r"\n*^Pane is dead \(.*\Z", re.MULTILINE)
_LIVE = ("pane_dead", 0)  # pasting into a dead pane crashes some versions of tmux
_PASTE_PAUSE = 0.3  # an Enter that comes with a paste is taken for part of it
_ECHO_SECONDS = 10
_ENDING_LETTERS = 8
_POLL_SECONDS = 0.1
_START_SECONDS = 15
_NOTICE_SECONDS = 3
_KEPT_LINES = 2_000


def send(
    supervisor: Supervisor, run: Run, text: str, keys: Sequence[str] = (), *, enter: bool = True, force: bool = False
) -> None:
    """Paste `text` and press Enter, then press `keys`. Returns once the agent shows a change, or has had time to."""
    text = text.replace("\r\n", "\n")
    if control := _CONTROL.search(text):
        hint = "It would act as a key. Take it out, or name the key with --key."
        raise InvalidInput(f"the text holds the control character {control[0]!r}", hint=hint)
    if unknown := [key for key in keys if not _KEY.fullmatch(key)]:
        hint = "Name one character, or a key such as Enter, Escape, Tab, Up or C-c."
        raise InvalidInput(f"there is no key called {unknown[0]!r}", hint=hint)
    with supervisor.holding(run) as run:
        pane, before = owned_pane(run), _once_started(run)
        if pane.is_borrowed and pane.agent and not _has_terminal(pane.agent.pid):
            raise Refused(f"{run} is suspended, so its shell would get the keys", hint="Attach, and type `fg`.")
        if before.activity == "waiting" and text and not force:
            # A menu ignores pasted text, so the Enter after "no" would choose its first answer, which is often yes.
            if not _KEY.fullmatch(text) or len(text) > 1:
                hint = (
                    f"See it with `moorage peek {run.num}`. Answer with one character or --key; --force types anyway."
                )
                raise Refused(f"{run} is waiting for an answer, and would take Enter for its default", hint=hint)
            text, keys, enter = "", [text, *keys], False
        if text and enter:
            _paste_before_enter(run, pane, text)
            if not force and observe(run).activity == "waiting":
                hint = f"See it with `moorage peek {run.num}`. The text may be in its prompt, unsent."
                raise Refused(f"{run} has just asked a question, so Enter was not pressed", hint=hint)
        elif text:
            _paste(run, pane, os.fsencode(text), "-p")
        if enter:
            _paste(run, pane, b"\r")
        for key in keys:
            pressing = ["copy-mode", "-q", "-t", str(pane.id)], ["send-keys", "-t", str(pane.id), "--", key]
            _require(run, tmux.act(pane, *pressing, also=[_LIVE, ("pane_synchronized", 0)]))
            time.sleep(_POLL_SECONDS)
    deadline = time.monotonic() + (_NOTICE_SECONDS if before.signs and (enter or keys) else 0)
    while time.monotonic() < deadline:
        after = observe(run)
        if after.is_over or (after.signs and _gist(after) != _gist(before)):
            break
        time.sleep(_POLL_SECONDS / 2)


def peek(run: Run, lines: int | None) -> tuple[str, bool]:
    """The screen, or its last so many lines, scrollback included; and whether it is of a pane that is still there."""
    kept = LaunchFiles(run).text("screen") if run.is_local else None
    if kept is None or classify(run).kind == "owned":
        kept, is_live = _require(run, _capture(owned_pane(run, live=False), lines or 0)), True
    else:
        is_live = False
    return "\n".join(kept.split("\n")[-(lines or 0) :]), is_live


def close(run: Run, pane: Pane) -> str:
    """Kill a pane by its id, if it is still ours. Returns its last output, which is kept for `peek`."""
    output = _capture(pane, _KEPT_LINES) or ""
    with suppress(OSError):  # a full disk must not keep an agent running
        if output and LaunchFiles(run).text(ERASED_MARK) is None:
            LaunchFiles(run).write("screen", output.encode())
    try:
        tmux.act(pane, ["kill-pane", "-t", str(pane.id)])
    except tmux.TmuxError as error:
        if not (tmux.is_passing(error) or isinstance(error, tmux.NoServer)):
            raise
    return output


def wait(supervisor: Supervisor, run: Run, until: Collection[str], timeout: int | None) -> Observed:
    if run.agent not in AGENTS and not {ENDED, "unknown"} & set(until):
        raise InvalidInput(f"{run} is a plain command, whose activity is never known", hint=f"Use --until {ENDED}.")
    began = time.monotonic()
    while True:
        now = observe(records.reread(supervisor.database, run.id))
        if (ENDED if now.is_over else now.activity) in until:
            return now
        if "idle" in until and now.activity in BETWEEN_TURNS:
            hint = f"`moorage peek {run.num}` shows its screen, and `moorage send {run.num} TEXT` makes it go on."
            raise MoorageError(f"{run} is not done: {DETAILS[now.activity]} ({now.activity})", hint=hint)
        if now.is_over:
            raise MoorageError(f"{run} is {now.run.state}: {now.run.why or 'it is not running'}")
        if now.verdict and now.verdict.kind == "unverifiable" and not now.verdict.parting:
            raise Unproven(f"cannot tell what {run} is doing: {now.verdict.why}", hint=now.verdict.hint)
        if timeout is not None and time.monotonic() - began >= timeout / 1000:
            hint = f"`moorage peek {run.num}` shows its screen."
            raise MoorageError(f"after {times.duration(timeout)}, the activity of {run} is {now.activity}", hint=hint)
        time.sleep(_POLL_SECONDS if time.monotonic() < began + 10 else 5 * _POLL_SECONDS)


def rename(supervisor: Supervisor, run: Run, name: str) -> Run:
    """The tmux session keeps its name, which is part of the proof that the pane is ours."""
    run = records.rename(supervisor.database, run, name)
    if run.pane and not run.pane.adopted and classify(run).kind == "owned":
        with suppress(MoorageError):
            tmux.act(run.pane, labelling(run, str(run.pane.id)))
    return run


def labelling(run: Run, pane_id: str) -> list[str]:
    return ["rename-window", "-t", pane_id, f"{run.num} {run.name}".replace("#", "")]


def attach_command(run: Run) -> tuple[list[str], dict[str, str]]:
    """The command that shows the run on this terminal, and its environment."""
    pane, variables = owned_pane(run, live=False), dict(os.environ)
    if f",{pane.server_pid}," in variables.get("TMUX", ""):
        verb = "switch-client"
    else:
        verb = "attach-session"
        variables.pop("TMUX", None)  # inside another server, this one nests
        variables.pop("TMUX_PANE", None)
    return tmux.command(pane.socket, tmux.guard(pane, [verb, "-t", str(pane.id)])), variables


def _once_started(run: Run) -> Observed:
    """Keys that come before an agent has drawn its screen are lost."""
    while (now := observe(run)).activity == "unknown" and run.agent in AGENTS and now.run.state == "active":
        if not (run.pane and 0 <= times.now() - run.pane.since < _START_SECONDS * 1000):
            break
        time.sleep(_POLL_SECONDS)
    return now


def _has_terminal(pid: int) -> bool:
    with suppress(OSError):
        return processes.foreground(pid) == os.getpgid(pid)
    return False


def _gist(observed: Observed) -> tuple[object, ...]:
    """Changes when the activity does, or when a whole turn has come and gone."""
    return observed.activity, observed.run.session_id, [sign.at for sign in observed.signs if sign.source == "hook"]


def _paste_before_enter(run: Run, pane: Pane, text: str) -> None:
    """A busy agent reads a paste late, so the pause starts once its screen shows the text's end, or a placeholder."""
    ending = _letters(text)[-_ENDING_LETTERS:]

    def traces() -> tuple[int, int]:
        screen = _letters(_capture(pane, 0) or "")
        return screen.count(ending), screen.count("paste")

    before = traces() if run.agent in AGENTS else None
    _paste(run, pane, os.fsencode(text), "-p")
    deadline = time.monotonic() + _ECHO_SECONDS
    while before and traces() == before and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS / 2)
    time.sleep(_PASTE_PAUSE)


def _letters(text: str) -> str:
    """Without the spaces and frames that wrapping adds."""
    return re.sub(r"\W", "", text).lower()


def _paste(run: Run, pane: Pane, data: bytes, *flags: str) -> None:
    # Unlike keys, a paste reaches only this pane, and reaches it while someone scrolls there.
    buffer = f"moorage-{os.urandom(6).hex()}"
    pasting = ["paste-buffer", "-d", "-r", *flags, "-b", buffer, "-t", str(pane.id)]
    done = tmux.act(pane, pasting, also=[_LIVE], first=["load-buffer", "-b", buffer, "-"], data=data)
    if done is None:
        tmux.call(pane.socket, ["delete-buffer", "-b", buffer])
    _require(run, done)


def _capture(pane: Pane, scrollback: int) -> str | None:
    try:
        output = tmux.act(pane, ["capture-pane", "-p", "-J", "-S", str(-scrollback), "-t", str(pane.id)])
    except tmux.NoServer:
        return None
    return output and _DEAD_PANE.sub("", "\n".join(line.rstrip() for line in inert(output).split("\n")).rstrip())


def _require(run: Run, output: str | None) -> str:
    if output is None:
        hint = "It may have just ended, or its window has synchronize-panes on. See `moorage ls`."
        raise Refused(f"the pane of {run} failed its last check, and was left alone", hint=hint)
    return output
