"""Starting, stopping and resuming runs in a process of its own, which finishes even if the one that asked quits.

As a program, this reads one action as JSON from standard input, and writes its outcome as JSON to the descriptor that
its argument names.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage import store
from moorage.agents import AGENTS
from moorage.core import codec, errors
from moorage.core.errors import InvalidInput, MoorageError, Unproven
from moorage.platform import config, signals, systems
from moorage.platform.config import Config
from moorage.query.session_names import SessionRef, find
from moorage.runs import records, start, stop
from moorage.runs.supervisor import Supervisor
from moorage.runs.worktrees import WorktreeOptions
from moorage.services import resume_run
from moorage.services.run_results import Done

_POLL_SECONDS = 0.05


class StartRun(Struct, tag=True):
    command: str  # an agent with its flags, only flags for the default agent, or any other command
    folder: str
    prompt: str
    worktree: bool
    name: str | None
    on_limit: str | None


class StopRun(Struct, tag=True):
    run_id: str


class ResumeRun(Struct, tag=True):
    run_id: str


class ResumeSession(Struct, tag=True):
    session: SessionRef


Action = StartRun | StopRun | ResumeRun | ResumeSession


class _Failure(Struct):
    kind: str  # the name of a class in core/errors.py
    message: str
    hint: str | None


class _Outcome(Struct):
    done: Done | None = None
    failure: _Failure | None = None


def perform(settings: Config, action: Action, stop_waiting: threading.Event) -> Done:
    """Perform an action in a child process, and return its result or raise its error."""
    systems.require_tmux_support()
    variables = dict(os.environ)
    if settings.named_store:  # not as an argument, which would show a password to `ps`
        variables["MOORAGE_STORE"] = settings.absolute_store
    # Files, because a pipe would break if this process ended first.
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as answer:
        request.write(codec.encode(action))
        request.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "moorage.services.run_actions", str(answer.fileno())],
            env=variables,
            stdin=request,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[answer.fileno()],
            start_new_session=True,
        )
        while child.poll() is None:
            if stop_waiting.wait(_POLL_SECONDS):
                threading.Thread(target=child.wait, daemon=True).start()
                raise Unproven("that is still under way", hint="`moorage ls` shows what comes of it.")
        if child.returncode:
            raise Unproven(f"that ended with status {child.returncode}", hint="`moorage ls` shows what came of it.")
        answer.seek(0)
        outcome = msgspec.json.decode(answer.read(), type=_Outcome)
    if outcome.failure:
        raise getattr(errors, outcome.failure.kind)(outcome.failure.message, hint=outcome.failure.hint)
    assert outcome.done
    return outcome.done


def _perform_here(supervisor: Supervisor, action: Action) -> Done:
    database = supervisor.database
    if isinstance(action, StopRun):
        run = records.reread(database, action.run_id)
        stopped = stop.stop(supervisor, run, None)
        if stopped.outcome == "unproven":
            raise Unproven(f"unproven: {run}: {stopped.why}", hint=stopped.hint)
        return Done(f"{stopped.outcome}: {run}: {stopped.why}.", run=run.num)
    if isinstance(action, StartRun):
        run = _start(supervisor, action)
        return Done(f"Started {run} in {run.cwd}.", run=run.num)
    if isinstance(action, ResumeRun):
        run = resume_run.resume(supervisor, records.reread(database, action.run_id))
    else:
        with database.read() as transaction:
            session = find(transaction, action.session)
        run = resume_run.from_history(supervisor, session)
    return Done(f"Resumed {run} in {run.cwd}.", run=run.num)


def _start(supervisor: Supervisor, action: StartRun) -> records.Run:
    try:
        words = shlex.split(action.command)
    except ValueError as error:
        raise InvalidInput(f"cannot read that command: {error}") from None
    if not words or words[0].startswith("-"):
        words.insert(0, supervisor.config.settings.runs.agent)
    agent, arguments = (words[0], words[1:]) if words[0] in AGENTS else (records.COMMAND, words)
    folder = Path(os.path.expanduser(action.folder))
    if not (folder.is_absolute() and folder.is_dir()):
        raise InvalidInput(f"there is no folder {folder}", hint="Give its full path.")
    return start.new(
        supervisor,
        agent,
        arguments,
        folder,
        name=action.name,
        prompt=action.prompt or None,
        on_limit=action.on_limit,
        worktree_options=WorktreeOptions() if action.worktree else None,
    )


def main() -> None:
    signal.signal(signals.HANGUP, signal.SIG_IGN)  # the run that is stopped may be the one that asked
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    action = msgspec.json.decode(sys.stdin.buffer.read(), type=Action)
    notes: list[str] = []
    try:
        settings = config.load()
        with closing(store.connect(settings.store)) as database:
            done = _perform_here(Supervisor(database, settings, notes.append), action)
        done.notes = notes
        outcome = _Outcome(done)
    except MoorageError as error:
        kind = next(kind.__name__ for kind in type(error).__mro__ if hasattr(errors, kind.__name__))
        outcome = _Outcome(failure=_Failure(kind, error.message, error.hint))
    os.write(descriptor, codec.encode(outcome))


if __name__ == "__main__":
    main()
