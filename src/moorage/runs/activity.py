"""Work out what a run's agent is doing, and which session it is in, from its hooks, files and screen."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.launcher import Activity, Launcher, ProcessStatus, Unfinished, launcher_of
from moorage.core import codec, times
from moorage.formats import values
from moorage.formats.values import Record
from moorage.platform import descriptors, processes
from moorage.runs.hooks import LaunchFiles
from moorage.runs.records import Pane, Run
from moorage.runs.tmux import PaneInfo

_TAIL_BYTES = (2**13, 2**20)
_STATUS_LAG_MS = 2_000  # how many milliseconds a status file may lag behind a hook
_HOOK_LAG_MS = 1_000
_CLOCK_TOLERANCE_MS = 20  # a file's timestamp can differ from the clock by this many milliseconds
_MAX_LOAD_MS = 30_000
BETWEEN_TURNS = ("idle", "failed", "limited", "interrupted")
LIMIT_MENU = "its menu for usage limits is open"
DETAILS = {
    "working": "a turn is under way",
    "waiting": "it has asked a question",
    "idle": "its last turn is over",
    "failed": "its last turn ended in an error",
    "limited": "its last turn was stopped by a usage limit",
    "interrupted": "its last turn was cut short",
}


class Sign(Struct, frozen=True):
    """One piece of evidence about what an agent is doing, such as a hook call or a phrase on its screen."""

    source: str
    activity: Activity
    at: int | None
    detail: str
    resets_at: int | None = None  # when a usage limit ends, if the agent said

    def as_json(self) -> dict[str, Any]:
        return {"source": self.source, "activity": self.activity, "at": times.iso(self.at), "detail": self.detail}


def launcher_of_run(run: Run) -> Launcher | None:
    """Return the launcher of the run's agent, using the agent's folders as they were when the run started."""
    if run.agent not in AGENTS:
        return None
    return launcher_of(
        AGENTS[run.agent].with_environment({name: value for name, value in run.variables.items() if value})
    )


def screen_phrases(runs: list[Run]) -> list[str]:
    """Return the phrases to look for on the screens of these runs."""
    agents = sorted({run.agent for run in runs} & set(AGENTS))
    launchers = [launcher_of(AGENTS[agent]) for agent in agents]
    return [phrase for each in launchers for phrase in (*each.screen_patterns, each.limit_menu) if phrase]


def follow_session(run: Run) -> Run:
    """Return the run, updated with the session that its agent is in now. `/clear` and the like start a new session."""
    launcher = launcher_of_run(run) if run.is_local and run.pane else None
    if not (run.pane and launcher):
        return run
    visits = [*run.earlier.items(), (run.session_id, run.transcript)]
    for start in LaunchFiles(run).session_starts():
        if "agent_id" not in start:
            visits.append((values.identifier(start.get("session_id")), values.folder(start.get("transcript_path"))))

    def latest_session_id() -> str | None:
        return next((session_id for session_id, _ in reversed(visits) if session_id), None)

    if status := _process_status(launcher, run.pane, latest_session_id()):
        visits.append((status.session_id, None))
    visits.append((launcher.find_session(run.cwd, run.pane.since, latest_session_id()), None))
    transcripts: dict[str, str | None] = {}
    for session_id, path in visits:
        if session_id:
            earlier_path = transcripts.pop(session_id, None)
            transcripts[session_id] = path or earlier_path
    if not transcripts:
        return run
    session_id, path = transcripts.popitem()
    if path is None or not os.path.exists(path):  # a session that is resumed in another folder keeps its old file
        path = next(map(str, launcher.transcripts(session_id)), path)
    return replace(run, session_id=session_id, transcript=path, earlier=transcripts)


def relaunch_flags(run: Run) -> list[str]:
    """Return the flags for a relaunch, without any that chose the first session or were really the first prompt."""
    if (launcher := launcher_of_run(run)) is None:
        return list(run.arguments)
    files = LaunchFiles(run)
    first_prompt = "" if files.text("prompt") else str(files.payload("first-prompt")[0].get("prompt", "")).strip()
    flags = launcher.split_session_flags(run.arguments)[0]
    return [flag for flag in flags if flag != "--" and not (first_prompt and flag.strip() == first_prompt)]


def signs(run: Run, pane_info: PaneInfo | None) -> list[Sign]:
    """Return the signs of activity that a live run has given since its launch. The deciding one comes first."""
    launcher = launcher_of_run(run) if run.pane else None
    if not (run.pane and launcher):
        return []
    pane, files = run.pane, LaunchFiles(run)
    status = _process_status(launcher, pane, run.session_id)
    status_sign = None
    if status and status.activity != "unknown":
        status_sign = Sign("status file", status.activity, status.at, status.detail)
    reported = [_from_hook(launcher, files), _from_history(launcher, run)]
    failure = _failure(*reported)
    hook_sign, history_sign = (
        sign and replace(sign, activity=_between_turns_as_idle(sign.activity)) for sign in reported
    )
    recent = [sign for sign in (hook_sign, history_sign, status_sign) if sign and (sign.at or 0) >= pane.since]
    ranked = sorted(recent, key=lambda sign: -(sign.at or 0))

    # A status file reflects events that no hook reports, such as Escape. So it wins, unless the newest sign is a hook
    # that it may not have caught up with yet.
    if status_sign in ranked and (_age(ranked[0]) > _STATUS_LAG_MS or ranked[0] is history_sign):
        ranked.sort(key=lambda sign: sign is not status_sign)

    # The file says "idle" a moment before a hook says whether the turn succeeded.
    is_turn_ending = hook_sign and hook_sign in ranked and hook_sign.activity == "working"
    if is_turn_ending and status_sign and status_sign.activity == "idle" and _age(status_sign) < _HOOK_LAG_MS:
        ranked.sort(key=lambda sign: sign is not hook_sign)

    from_title = launcher.activity_from_title(pane_info.title) if pane_info else None
    if (
        pane_info
        and from_title
        and not (from_title == "idle" and launcher.looks_ready_early and _is_loading(run, pane))
    ):
        # The title shows whether a question is open, but it can lag behind the end of a turn.
        is_stale = from_title == "working" and ranked and ranked[0].activity == "idle"
        ranked.insert(1 if is_stale else 0, Sign("pane title", from_title, None, pane_info.title))

    if pane_info and not ranked:
        for phrase, activity in launcher.screen_patterns.items():
            if phrase in pane_info.phrases:
                ranked.append(Sign("screen", activity, None, phrase))
                break
    elif pane_info and launcher.menu in pane_info.phrases and (ranked[0].activity == "idle" or not launcher.hooks):
        ranked.insert(0, Sign("screen", "waiting", None, "a menu is open"))
    elif pane_info and launcher.prompt in pane_info.phrases and ranked[0].activity == "working":
        if not launcher.reports_failures:
            ranked.insert(0, Sign("screen", "idle", None, "its prompt is back"))
            failure = Sign("screen", "failed", ranked[1].at, "its prompt is back, without an answer")
        elif _age(ranked[0]) > _STATUS_LAG_MS:  # the screen can lag behind the start of a turn
            ranked.insert(0, Sign("screen", "idle", None, "its prompt is back"))
    if ranked and ranked[0].activity == "idle" and history_sign not in recent and _is_prompt_due(pane, files):
        ranked.insert(0, Sign("launch", "unknown", pane.since, "it has yet to take up its first prompt"))
    is_waiting = ranked and ranked[0].activity == "waiting"
    if failure and failure.activity == "limited" and pane_info and ranked and ranked[0].activity in ("waiting", "idle"):
        # The menu is drawn a moment before or after the agent reports that it is waiting.
        if launcher.limit_menu in pane_info.phrases:
            return [failure, Sign("screen", "limited", None, LIMIT_MENU), *ranked]
        if is_waiting and _age(failure) < _STATUS_LAG_MS:
            return [failure, *ranked]
    if ranked and ranked[0].activity == "idle":
        prompted_at = files.payload("last-prompt")[1] if launcher.hooks else (history_sign and history_sign.at) or 0
        is_new_prompt = hook_sign and prompted_at > (hook_sign.at or 0) and times.now() - prompted_at < _STATUS_LAG_MS
        if is_new_prompt:  # it came after the other signs were read
            ranked.insert(0, Sign("hook", "working", prompted_at, DETAILS["working"]))
        elif failure and (failure.at or 0) >= max(prompted_at - _CLOCK_TOLERANCE_MS, pane.since):
            ranked = [failure, *(sign for sign in ranked if sign.source != failure.source)]
        elif pane.unfinished and prompted_at < pane.since:
            resets_at = failure.resets_at if failure else None
            ranked.insert(0, Sign("launch", pane.unfinished, pane.since, DETAILS[pane.unfinished], resets_at))
    return ranked


def unfinished_turn(run: Run) -> Unfinished | None:
    """Return how the last turn of a stopped run ended, or None if it finished normally."""
    launcher = launcher_of_run(run) if run.pane else None
    if not (run.pane and launcher):
        return None
    files = LaunchFiles(run)
    reported = [sign for sign in (_from_hook(launcher, files), _from_history(launcher, run)) if sign]
    if launcher.hooks:
        prompted_at = files.payload("last-prompt")[1]
    else:
        prompted_at = max((sign.at or 0 for sign in reported), default=0)
    if prompted_at < run.pane.since:
        return run.pane.unfinished
    activities = {sign.activity for sign in reported if (sign.at or 0) >= prompted_at - _CLOCK_TOLERANCE_MS}
    if "limited" in activities:
        return "limited"
    if "failed" in activities:
        return "failed"
    return "interrupted" if "interrupted" in activities or (activities and "idle" not in activities) else None


def _age(sign: Sign) -> int:
    return times.now() - (sign.at or 0)


def _failure(from_hook: Sign | None, from_history: Sign | None) -> Sign | None:
    """Return the sign that the last turn ended in an error. Only the history says when a usage limit resets."""
    if not (from_hook and from_hook.activity in ("failed", "limited")):
        return from_history if from_history and from_history.activity in ("failed", "limited") else None
    if from_history and from_history.activity == "limited":
        # The history may be written after the hook is called, so this can still be the limit of an earlier turn.
        is_same_turn = abs((from_history.at or 0) - (from_hook.at or 0)) < _STATUS_LAG_MS
        if is_same_turn:
            return replace(from_hook, activity="limited", resets_at=from_history.resets_at)
    return from_hook


def _between_turns_as_idle(activity: Activity) -> Activity:
    return "idle" if activity in BETWEEN_TURNS else activity


def _from_history(launcher: Launcher, run: Run) -> Sign | None:
    return _from_database(launcher, run) if launcher.agent.has_database else _from_transcript(launcher, run.transcript)


def _is_loading(run: Run, pane: Pane) -> bool:
    """Return whether the agent is still loading its session, judging by when the transcript was last written."""
    with suppress(OSError):
        return os.stat(run.transcript or "").st_mtime_ns // 10**6 < pane.since
    return run.session_id is not None and times.now() - pane.since < _MAX_LOAD_MS


def _is_prompt_due(pane: Pane, files: LaunchFiles) -> bool:
    """Return whether the agent has yet to start on its launch prompt.

    This stays true for a moment after the prompt's hook, because signs of starting up can still arrive then.
    """
    prompted_at = files.payload("last-prompt")[1] if pane.has_prompt else None
    return prompted_at is not None and (prompted_at < pane.since or times.now() - prompted_at < _STATUS_LAG_MS)


def _process_status(launcher: Launcher, pane: Pane, session_id: str | None) -> ProcessStatus | None:
    """Return the status file of the run's agent process, or of its child if the pane runs a wrapper."""
    if pane.process is None or pane.agent is None:
        return None
    if status := launcher.status(pane.agent.pid):
        return status if status.at >= pane.since and is_current(status) else None
    for status in launcher.statuses() if session_id else ():
        with suppress(OSError):
            if (
                status.session_id == session_id
                and processes.session_leader(status.pid) == pane.process.pid
                and is_current(status)
            ):
                return status
    return None


def is_current(status: ProcessStatus) -> bool:
    """Return whether the process that wrote a status file may still be alive."""
    try:
        writer = processes.identify(status.pid)
    except OSError:
        return True
    return writer is not None and (status.started in (None, writer.started) or not writer.started.isdigit())


def _from_hook(launcher: Launcher, files: LaunchFiles) -> Sign | None:
    payload, at = files.payload("last")
    event = values.as_string(payload.get("hook_event_name"))
    activity = launcher.activity_from_hook(event, payload)
    is_from_subagent = "agent_id" in payload and activity != "waiting"  # a subagent can outlast its parent's turn
    return Sign("hook", activity, at, event) if activity and not is_from_subagent else None


def _from_database(launcher: Launcher, run: Run) -> Sign | None:
    last = launcher.activity_from_database(run.session_id) if run.session_id else None
    return Sign("database", *last, DETAILS[last[0]]) if last else None


def _from_transcript(launcher: Launcher, path: str | None) -> Sign | None:
    """Return the last sign of activity near the end of a transcript file."""
    records = _last_records(path)
    for record in records:
        if activity := launcher.activity_from_record(record):
            resets_at = launcher.limit_reset(chain([record], records)) if activity == "limited" else None
            return Sign(
                "transcript", activity, times.from_record(record.get("timestamp")), DETAILS[activity], resets_at
            )
    return None


def _last_records(path: str | None) -> Iterator[Record]:
    """Yield the records near the end of a transcript file, the newest first."""
    with suppress(OSError), open(descriptors.open_to_read(path or ""), "rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        seen = 0
        for length in _TAIL_BYTES:
            file.seek(max(size - length, 0))
            pieces = (file.read(min(length, size)) or b"").split(b"\n")
            # The last line is unfinished, and so is the first unless the whole file was read.
            lines = pieces[1:-1] if size > length else pieces[:-1]
            for line in lines[::-1][seen:]:
                with suppress(ValueError):
                    yield values.as_dict(codec.decode(line))
            seen = len(lines)
            if size <= length:
                break
