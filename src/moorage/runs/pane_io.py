"""Type into a run's pane, read its screen, and attach to it."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

from moorage.agents import AGENTS
from moorage.core import times
from moorage.core.errors import InvalidInput, MoorageError, Refused
from moorage.core.text import terminal_safe
from moorage.platform import processes
from moorage.runs import drafts, records, tmux
from moorage.runs.activity import LIMIT_MENU, launcher_of_run
from moorage.runs.hooks import LaunchFiles
from moorage.runs.observe import Observed, observe
from moorage.runs.ownership import classify, owned_pane
from moorage.runs.records import Pane, Run
from moorage.runs.supervisor import Supervisor
from moorage.store.scrub import ERASED_MARKER_FILE

CHOOSE_FIRST = "Choose one of its answers first. To refuse, choose No or press Escape, and then send your text."

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NAMED_KEYS = "Enter|Escape|Tab|BTab|Space|BSpace|Up|Down|Left|Right|Home|End|PageUp|PageDown|DC|IC|F[1-9]|F1[0-2]"
_KEY = re.compile(f"([CMS]-){{0,3}}({_NAMED_KEYS}|[!-~])", re.IGNORECASE)
_DEAD_PANE = re.compile(r"\n*^Pane is dead \(.*\Z", re.MULTILINE)
_PANE_IS_ALIVE = ("pane_dead", 0)  # pasting into a dead pane crashes some versions of tmux
_PASTE_PAUSE_SECONDS = 0.3  # an Enter that arrives with a paste is taken as part of it
_ECHO_SECONDS = 10
_TAIL_LETTERS = 8
_POLL_SECONDS = 0.1
_START_SECONDS = 15
_NOTICE_SECONDS = 3
_SAVED_SCREEN_LINES = 2_000
_FIELD_SECONDS = 2
_UNSENT_MARKER_FILE = "unsent"  # it says "yes" while the draft is one that `send --no-enter` typed


def send(
    supervisor: Supervisor, run: Run, text: str, keys: Sequence[str] = (), *, enter: bool = True, force: bool = False
) -> None:
    """Paste `text` and press Enter, then press `keys`. Return once the agent shows a change, or has had time to."""
    check_input(text, keys)
    with supervisor.lock_run(run) as run:
        files = LaunchFiles(run)
        adds_to_draft = force or not enter or files.text(_UNSENT_MARKER_FILE) == "yes"
        before = send_locked(run, text, keys, enter=enter, force=force, on_draft="add" if adds_to_draft else "refuse")
        is_sent = enter or "enter" in map(str.lower, keys)
        if (text and not is_sent) or (is_sent and adds_to_draft):
            files.write(_UNSENT_MARKER_FILE, b"no" if is_sent else b"yes")
    if enter or keys:
        wait_for_notice(before)


def check_input(text: str, keys: Sequence[str]) -> None:
    if control := _CONTROL.search(text.replace("\r\n", "\n")):
        hint = "It would act as a key. Take it out, or name the key with --key."
        raise InvalidInput(f"the text holds the control character {control[0]!r}", hint=hint)
    if unknown := [key for key in keys if not _KEY.fullmatch(key)]:
        hint = "Name one character, or a key such as Enter, Escape, Tab, Up or C-c."
        raise InvalidInput(f"there is no key called {unknown[0]!r}", hint=hint)


def send_locked(
    run: Run,
    text: str,
    keys: Sequence[str] = (),
    *,
    enter: bool = True,
    force: bool = False,
    on_draft: Literal["refuse", "add", "put aside"] = "refuse",
    check: Callable[[Observed], None] = lambda observed: None,
) -> Observed:
    """Type into a run whose lock the caller holds, and return it as it was just before.

    `on_draft` says what to do if unsent text is in the way.
    `check` is called at the last moment before anything is typed, and may raise.
    """
    text = text.replace("\r\n", "\n")
    records.require_accepted(run)
    pane = owned_pane(run)
    before = _wait_until_started(run)
    if pane.is_borrowed and pane.agent and not _has_terminal(pane.agent.pid):
        raise Refused(f"{run} is suspended, so its shell would get the keys", hint="Attach, and type `fg`.")
    if text and enter and _has_limit_menu(before):
        before = _close_limit_menu(run, pane)
    if text and on_draft == "put aside":
        _put_draft_aside(run, pane)
    is_typing = text or any(len(key) == 1 for key in keys)
    if is_typing and on_draft != "add" and drafts.has_draft(run, pane):
        hint = f"Send it with Enter, or clear it with Ctrl+U, as `moorage send {run.num} --key C-u` does."
        raise Refused(f"{run} has unsent text in its input box, so nothing was added to it", hint=hint)
    check(before)
    if before.activity == "waiting" and text and not force:
        # A menu ignores pasted text, so the Enter after "no" would choose its first answer, which is often yes.
        if not _KEY.fullmatch(text) or len(text) > 1:
            hint = f"See it with `moorage peek {run.num}`. Answer with one character or --key; --force types anyway."
            raise Refused(f"{run} is waiting for an answer, and would take Enter for its default", hint=hint)
        text, keys, enter = "", [text, *keys], False
    if text and enter:
        _paste_before_enter(run, pane, text)
        if not force and observe(run).activity == "waiting":
            hint = f"See it with `moorage peek {run.num}`. The text may be in its prompt, unsent."
            raise Refused(f"{run} has just asked a question, so Enter was not pressed", hint=hint)
    elif text:
        _paste_text(run, pane, text)
    if enter:
        _paste(run, pane, b"\r")
    for key in keys:
        _press(run, pane, key)
    return before


def fill_field(run: Run, text: str, check: Callable[[Observed], None]) -> None:
    """Type into the text field of an open question. Raise if the text does not appear there, as in a plain menu."""
    pane = owned_pane(run)
    echoes = _count_echoes(pane, text)
    send_locked(run, text, enter=False, force=True, check=check)
    is_shown = _wait_for_echo(pane, text, echoes, _FIELD_SECONDS)
    if drafts.has_draft(run, pane):  # the input box has taken it, and would take the next keys too
        _press(run, pane, "BSpace", repeats=len(text))
    elif is_shown:
        return
    raise Refused(f"the question of {run} did not take the text", hint=CHOOSE_FIRST)


def wait_for_notice(before: Observed) -> None:
    """Wait until an agent shows that it has taken what was typed, or has had time to."""
    deadline = time.monotonic() + (_NOTICE_SECONDS if before.signs else 0)
    while time.monotonic() < deadline:
        after = observe(before.run)
        # Before the first turn, a title can flicker while the agent loads, and only its screen says "idle" after that.
        is_only_title = [sign.source for sign in after.signs] == ["pane title"] and before.signs[0].source == "screen"
        if after.is_over or (after.signs and not is_only_title and _progress_marker(after) != _progress_marker(before)):
            break
        time.sleep(_POLL_SECONDS / 2)


def peek(run: Run, lines: int | None) -> tuple[str, bool]:
    """Return the run's screen, or its last `lines` lines including scrollback, and whether the pane still exists."""
    screen = LaunchFiles(run).text("screen") if run.is_local else None
    is_live = False
    if screen is None or classify(run).kind == "owned":
        screen = _require_done(run, _capture(owned_pane(run, live=False), lines or 0))
        is_live = True
    return "\n".join(screen.split("\n")[-(lines or 0) :]), is_live


def close(run: Run, pane: Pane) -> str:
    """Kill a pane by its id, if it is still ours. Return its last output, which is also saved for `peek`."""
    output = _capture(pane, _SAVED_SCREEN_LINES) or ""
    with suppress(OSError):  # a full disk must not keep an agent running
        if output and LaunchFiles(run).text(ERASED_MARKER_FILE) is None:
            LaunchFiles(run).write("screen", output.encode())
    try:
        tmux.call_if_ours(pane, ["kill-pane", "-t", str(pane.id)])
    except tmux.TmuxError as error:
        if not (tmux.is_transient(error) or isinstance(error, tmux.NoServer)):
            raise
    return output


def rename(supervisor: Supervisor, run: Run, name: str) -> Run:
    """Rename a run. Its tmux session keeps the old name, which is part of the proof that the pane is ours."""
    run = records.rename(supervisor.database, run, name)
    if run.pane and not run.pane.adopted and classify(run).kind == "owned":
        with suppress(MoorageError):
            tmux.call_if_ours(run.pane, rename_window_command(run, str(run.pane.id)))
    return run


def rename_window_command(run: Run, pane_id: str) -> list[str]:
    """Return the tmux command that names the pane's window after the run."""
    return ["rename-window", "-t", pane_id, f"{run.num} {run.name}".replace("#", "")]


def attach_command(run: Run) -> tuple[list[str], dict[str, str]]:
    """Return the command that shows the run on this terminal, and the environment for it."""
    pane = owned_pane(run, live=False)
    variables = dict(os.environ)
    if f",{pane.server_pid}," in variables.get("TMUX", ""):
        verb = "switch-client"
    else:
        verb = "attach-session"
        variables.pop("TMUX", None)  # without this, tmux refuses to nest inside another server's pane
        variables.pop("TMUX_PANE", None)
    return tmux.command(pane.socket, tmux.guarded_command(pane, [verb, "-t", str(pane.id)])), variables


def _press(run: Run, pane: Pane, key: str, repeats: int = 1) -> None:
    commands = ["copy-mode", "-q", "-t", str(pane.id)], ["send-keys", "-N", str(repeats), "-t", str(pane.id), "--", key]
    _require_done(run, tmux.call_if_ours(pane, *commands, also=[_PANE_IS_ALIVE, ("pane_synchronized", 0)]))
    time.sleep(_POLL_SECONDS)


def _put_draft_aside(run: Run, pane: Pane) -> None:
    launcher = launcher_of_run(run)
    if launcher and launcher.put_aside_key and drafts.has_draft(run, pane):
        _press(run, pane, launcher.put_aside_key)
        deadline = time.monotonic() + _ECHO_SECONDS
        while drafts.has_draft(run, pane) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _has_limit_menu(observed: Observed) -> bool:
    return any(sign.detail == LIMIT_MENU for sign in observed.signs)


def _close_limit_menu(run: Run, pane: Pane) -> Observed:
    """Close the menu, which would swallow a text and take its Enter for a choice."""
    _press(run, pane, "Escape")
    deadline = time.monotonic() + _ECHO_SECONDS
    while _has_limit_menu(observed := observe(run)) or observed.activity == "waiting":
        if time.monotonic() > deadline:
            raise Refused(f"{run} did not close its menu", hint=f"See it with `moorage peek {run.num}`.")
        time.sleep(_POLL_SECONDS)
    return observed


def _wait_until_started(run: Run) -> Observed:
    """Wait for a new agent to draw its screen, because keys sent before that are lost."""
    observed = observe(run)
    while observed.activity == "unknown" and run.agent in AGENTS and observed.run.state == "active":
        if not (run.pane and 0 <= times.now() - run.pane.since < _START_SECONDS * 1000):
            break
        time.sleep(_POLL_SECONDS)
        observed = observe(run)
    return observed


def _has_terminal(pid: int) -> bool:
    with suppress(OSError):
        return processes.foreground_group(pid) == processes.process_group(pid)
    return False


def _progress_marker(observed: Observed) -> tuple[object, ...]:
    """Return a value that changes when the activity does, or when a whole turn has come and gone."""
    return observed.activity, observed.run.session_id, [sign.at for sign in observed.signs if sign.source == "hook"]


def _paste_before_enter(run: Run, pane: Pane, text: str) -> None:
    """Paste text, and pause so that a following Enter is not taken as part of it.

    A busy agent reads a paste late, so the pause starts once its screen shows the end of the text, or a placeholder.
    """
    echoes = _count_echoes(pane, text) if run.agent in AGENTS else None
    _paste_text(run, pane, text)
    if echoes:
        _wait_for_echo(pane, text, echoes, _ECHO_SECONDS)
    time.sleep(_PASTE_PAUSE_SECONDS)


def _count_echoes(pane: Pane, text: str) -> tuple[int, int]:
    """Return how often the screen shows the end of a text, and how often a placeholder for a paste."""
    screen = _letters(_capture(pane, 0) or "")
    return screen.count(_letters(text)[-_TAIL_LETTERS:]), screen.count("paste")


def _wait_for_echo(pane: Pane, text: str, before: tuple[int, int], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while _count_echoes(pane, text) == before:
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS / 2)
    return True


def _letters(text: str) -> str:
    """Return only the text's letters and digits, to ignore the spaces and borders that wrapping adds."""
    return re.sub(r"\W", "", text).lower()


def _paste_text(run: Run, pane: Pane, text: str) -> None:
    """Paste text between the markers of a bracketed paste. tmux adds them only while the program asks for them."""
    launcher = launcher_of_run(run)
    if launcher and launcher.always_reads_pastes and "\n" in text:
        _paste(run, pane, os.fsencode(f"\x1b[200~{text}\x1b[201~"))
    else:
        _paste(run, pane, os.fsencode(text), "-p")


def _paste(run: Run, pane: Pane, data: bytes, *flags: str) -> None:
    # Unlike keys, a paste reaches only this pane, and reaches it even while someone is scrolling there.
    buffer = f"moorage-{os.urandom(6).hex()}"
    command = ["paste-buffer", "-d", "-r", *flags, "-b", buffer, "-t", str(pane.id)]
    output = tmux.call_if_ours(
        pane, command, also=[_PANE_IS_ALIVE], first=["load-buffer", "-b", buffer, "-"], data=data
    )
    if output is None:
        tmux.call(pane.socket, ["delete-buffer", "-b", buffer])
    _require_done(run, output)


def _capture(pane: Pane, scrollback: int) -> str | None:
    try:
        output = tmux.call_if_ours(pane, ["capture-pane", "-p", "-J", "-S", str(-scrollback), "-t", str(pane.id)])
    except tmux.NoServer:
        return None
    return output and _DEAD_PANE.sub(
        "", "\n".join(line.rstrip() for line in terminal_safe(output).split("\n")).rstrip()
    )


def _require_done(run: Run, output: str | None) -> str:
    if output is None:
        hint = "It may have just ended, or its window has synchronize-panes on. See `moorage ls`."
        raise Refused(f"the pane of {run} failed its last check, and was left alone", hint=hint)
    return output
