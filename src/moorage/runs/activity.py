"""What a run's agent is doing, and which session it is in, by the signs that it gives."""

import os
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.launcher import Activity, Launcher, ProcessStatus, launcher_of
from moorage.core import codec, times
from moorage.formats import values
from moorage.platform import processes
from moorage.runs.hooks import LaunchFiles
from moorage.runs.records import Pane, Run
from moorage.runs.tmux import Seen

_TAIL_BYTES = (2**13, 2**20)
_STATUS_LAG = 2_000  # how long a status file may trail a hook
_CLOCK_GRAIN = 20  # a file's time can differ from the clock's by so many milliseconds
_LONGEST_LOAD = 30_000
BETWEEN_TURNS = ("idle", "failed", "interrupted")
DETAILS = {
    "working": "a turn is under way",
    "idle": "its last turn is over",
    "failed": "its last turn ended in an error",
    "interrupted": "its last turn was cut short",
}


class Sign(Struct, frozen=True):
    source: str
    activity: Activity
    at: int | None
    detail: str

    def as_json(self) -> dict[str, Any]:
        return {"source": self.source, "activity": self.activity, "at": times.iso(self.at), "detail": self.detail}


def launcher_of_run(run: Run) -> Launcher | None:
    """The run's agent, with its folders where they were at the start."""
    if run.agent not in AGENTS:
        return None
    return launcher_of(AGENTS[run.agent].within({name: value for name, value in run.variables.items() if value}))


def phrases(runs: list[Run]) -> list[str]:
    """What to look for on the screens of those runs."""
    agents = sorted({run.agent for run in runs} & set(AGENTS))
    return [phrase for agent in agents for phrase in launcher_of(AGENTS[agent]).phrases]


def followed(run: Run) -> Run:
    """The record, with the session that the agent is in now: `/clear` and the like start another."""
    if not (run.is_local and run.pane and (launcher := launcher_of_run(run))):
        return run
    visits = [*run.earlier.items(), (run.session_id, run.transcript)]
    for start in LaunchFiles(run).session_starts():
        if "agent_id" not in start:
            visits.append((values.identifier(start.get("session_id")), values.folder(start.get("transcript_path"))))
    if status := _status(launcher, run.pane, next((each for each, _ in reversed(visits) if each), None)):
        visits.append((status.session_id, None))
    visits.append(
        (launcher.session_in(run.cwd, run.pane.since, next((each for each, _ in reversed(visits) if each), None)), None)
    )
    known: dict[str, str | None] = {}
    for session_id, path in visits:
        if session_id:
            before = known.pop(session_id, None)
            known[session_id] = path or before
    if not known:
        return run
    session_id, path = known.popitem()
    if path is None:
        path = next(map(str, launcher.transcripts(session_id)), None)
    return replace(run, session_id=session_id, transcript=path, earlier=known)


def lasting_flags(run: Run) -> list[str]:
    """The run's flags, without any that chose its first session, or that turned out to be its first prompt."""
    if (launcher := launcher_of_run(run)) is None:
        return list(run.arguments)
    files = LaunchFiles(run)
    first_prompt = "" if files.text("prompt") else str(files.payload("first-prompt")[0].get("prompt", "")).strip()
    flags = launcher.split(run.arguments)[0]
    return [flag for flag in flags if flag != "--" and not (first_prompt and flag.strip() == first_prompt)]


def signs(run: Run, seen: Seen | None) -> list[Sign]:
    """The signs that a live run has given since its launch. The one that decides comes first."""
    if not (run.pane and (launcher := launcher_of_run(run))):
        return []
    pane, files = run.pane, LaunchFiles(run)
    status = _status(launcher, pane, run.session_id)
    own = status and status.activity != "unknown" and Sign("status file", status.activity, status.at, status.detail)
    told = [_from_hook(launcher, files), _from_history(launcher, run)]
    failure = next((sign for sign in told if sign and sign.activity == "failed"), None)
    hooked, written = (sign and replace(sign, activity=_without_ending(sign.activity)) for sign in told)
    dated = [sign for sign in (hooked, written, own) if sign and (sign.at or 0) >= pane.since]
    found = sorted(dated, key=lambda sign: -(sign.at or 0))
    # A status file follows what no hook does, such as Escape, so only a sign that it may not have caught up with wins.
    if own and own in found and (times.now() - (found[0].at or 0) > _STATUS_LAG or found[0] is written):
        found.sort(key=lambda sign: sign is not own)
    shown = launcher.after_title(seen.title) if seen else None
    if seen and shown and not (shown == "idle" and launcher.looks_ready_early and _is_loading(run, pane)):
        # A title tells whether a question is open, but it can trail the end of a turn.
        is_stale = shown == "working" and found and found[0].activity == "idle"
        found.insert(1 if is_stale else 0, Sign("pane title", shown, None, seen.title))
    if seen and not found:
        found = [
            Sign("screen", shown, None, phrase) for phrase, shown in launcher.phrases.items() if phrase in seen.phrases
        ][:1]
    elif seen and launcher.menu in seen.phrases and (found[0].activity == "idle" or not launcher.hooks):
        found.insert(0, Sign("screen", "waiting", None, "a menu is open"))
    elif seen and launcher.prompt in seen.phrases and found[0].activity == "working":
        if not launcher.reports_failures:
            found.insert(0, Sign("screen", "idle", None, "its prompt is back"))
            failure = Sign("screen", "failed", found[1].at, "its prompt is back, without an answer")
        elif times.now() - (found[0].at or 0) > _STATUS_LAG:  # the screen can trail the start of a turn
            found.insert(0, Sign("screen", "idle", None, "its prompt is back"))
    if found and found[0].activity == "idle" and written not in dated and _is_prompt_due(pane, files):
        found.insert(0, Sign("launch", "unknown", pane.since, "it has yet to take up its first prompt"))
    if found and found[0].activity == "idle":
        asked_at = files.payload("last-prompt")[1] if launcher.hooks else (written and written.at) or 0
        if failure and (failure.at or 0) >= max(asked_at - _CLOCK_GRAIN, pane.since):
            found = [failure, *(sign for sign in found if sign.source != failure.source)]
        elif pane.unfinished and asked_at < pane.since:
            found.insert(0, Sign("launch", pane.unfinished, pane.since, DETAILS[pane.unfinished]))
    return found


def unfinished_turn(run: Run) -> Literal["failed", "interrupted"] | None:
    """Return how the last turn of a run that has stopped ended, unless it was finished."""
    if not (run.pane and (launcher := launcher_of_run(run))):
        return None
    files = LaunchFiles(run)
    told = [sign for sign in (_from_hook(launcher, files), _from_history(launcher, run)) if sign]
    asked_at = files.payload("last-prompt")[1] if launcher.hooks else max((sign.at or 0 for sign in told), default=0)
    if asked_at < run.pane.since:
        return run.pane.unfinished
    activities = {sign.activity for sign in told if (sign.at or 0) >= asked_at - _CLOCK_GRAIN}
    if "failed" in activities:
        return "failed"
    return "interrupted" if "interrupted" in activities or (activities and "idle" not in activities) else None


def _without_ending(activity: Activity) -> Activity:
    return "idle" if activity in BETWEEN_TURNS else activity


def _from_history(launcher: Launcher, run: Run) -> Sign | None:
    return _from_database(launcher, run) if launcher.agent.has_database else _from_transcript(launcher, run.transcript)


def _is_loading(run: Run, pane: Pane) -> bool:
    with suppress(OSError):
        return os.stat(run.transcript or "").st_mtime_ns // 10**6 < pane.since
    return run.session_id is not None and times.now() - pane.since < _LONGEST_LOAD


def _is_prompt_due(pane: Pane, files: LaunchFiles) -> bool:
    """Also for a moment after the prompt's hook, since the signs of starting up can come after that."""
    asked = files.payload("last-prompt")[1] if pane.has_prompt else None
    return asked is not None and (asked < pane.since or times.now() - asked < _STATUS_LAG)


def _status(launcher: Launcher, pane: Pane, session_id: str | None) -> ProcessStatus | None:
    """The status file of the run's own process, or of its child if the pane holds a wrapper."""
    if pane.process is None or pane.agent is None:
        return None
    if status := launcher.status(pane.agent.pid):
        return status if status.at >= pane.since and is_current(status) else None
    for status in launcher.statuses() if session_id else ():
        with suppress(OSError):
            if status.session_id == session_id and os.getsid(status.pid) == pane.process.pid and is_current(status):
                return status
    return None


def is_current(status: ProcessStatus) -> bool:
    """Whether the process that wrote a status file may still be there."""
    try:
        writer = processes.identify(status.pid)
    except OSError:
        return True
    return writer is not None and (status.started in (None, writer.started) or not writer.started.isdigit())


def _from_hook(launcher: Launcher, files: LaunchFiles) -> Sign | None:
    payload, at = files.payload("last")
    event = values.as_string(payload.get("hook_event_name"))
    activity = launcher.after_hook(event, payload)
    is_subagents = "agent_id" in payload and activity != "waiting"  # one can work on after its parent's turn
    return Sign("hook", activity, at, event) if activity and not is_subagents else None


def _from_database(launcher: Launcher, run: Run) -> Sign | None:
    last = launcher.last_sign(run.session_id) if run.session_id else None
    return Sign("database", *last, DETAILS[last[0]]) if last else None


def _from_transcript(launcher: Launcher, path: str | None) -> Sign | None:
    with suppress(OSError), open(os.open(path or "", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        for length in _TAIL_BYTES:
            file.seek(max(size - length, 0))
            for line in reversed((file.read(length) or b"").split(b"\n")[size > length : -1]):
                with suppress(ValueError):
                    record = values.as_dict(codec.decode(line))
                    if activity := launcher.after_record(record):
                        detail = DETAILS[activity]
                        return Sign("transcript", activity, times.from_record(record.get("timestamp")), detail)
            if size <= length:
                break
    return None
