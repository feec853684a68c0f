"""Acting on a run in a process of its own, which finishes even if the program that asked for it quits.

As a program, this reads one action as JSON from standard input, and writes its outcome as JSON to the descriptor that
its argument names.
"""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage import store
from moorage.core import codec
from moorage.core.errors import MoorageError
from moorage.platform import config


class StartRun(Struct, tag=True):
    agent: str | None  # None for a plain command
    arguments: list[str]
    folder: str
    prompt: str
    worktree: bool


class SendInput(Struct, tag=True):
    num: int
    text: str | None = None
    key: str | None = None


class StopRun(Struct, tag=True):
    num: int


class ResumeRun(Struct, tag=True):
    num: int


class ResumeSession(Struct, tag=True):
    id: str
    agent: str
    scope: str | None


Action = StartRun | SendInput | StopRun | ResumeRun | ResumeSession


class Outcome(Struct):
    is_done: bool
    message: str  # for a person
    notes: list[str] = []


def perform(action: Action) -> Outcome:
    from moorage.query.session_names import SessionRef, find
    from moorage.runs import pane_io, records, start, stop
    from moorage.runs.supervisor import Supervisor
    from moorage.runs.worktrees import WorktreeOptions
    from moorage.services import resume_run

    settings = config.load()
    notes: list[str] = []
    with closing(store.connect(settings.store)) as database:
        supervisor = Supervisor(database, settings, notes.append)
        if isinstance(action, StartRun):
            folder = Path(os.path.expanduser(action.folder))
            if not folder.is_dir():
                return Outcome(False, f"there is no folder {folder}")
            worktree_options = WorktreeOptions(None, None, (), None) if action.worktree else None
            agent = action.agent or records.COMMAND
            prompt = action.prompt or None
            run = start.new(
                supervisor, agent, action.arguments, folder, prompt=prompt, worktree_options=worktree_options
            )
            return Outcome(True, f"Started {run} in {run.cwd}.", notes)
        if isinstance(action, ResumeSession):
            with database.read() as transaction:
                session = find(transaction, SessionRef(action.id, "id", action.agent, action.scope))
            run = resume_run.from_history(supervisor, session)
            return Outcome(True, f"Resumed {run} in {run.cwd}.", notes)
        run = records.find(database, str(action.num))
        if isinstance(action, ResumeRun):
            run = resume_run.resume(supervisor, run)
            return Outcome(True, f"Resumed {run} in {run.cwd}.", notes)
        if isinstance(action, SendInput):
            keys = [action.key] if action.key else []
            pane_io.send(supervisor, run, action.text or "", keys, enter=action.text is not None, force=False)
            return Outcome(True, "", notes)
        stopped = stop.stop(supervisor, run, None)
        message = f"{stopped.outcome}: {run}: {stopped.why}."
        return Outcome(stopped.outcome != "unproven", " ".join(filter(None, [message, stopped.hint])), notes)


def main() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the run that is stopped may be the one that asked
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    try:
        outcome = perform(msgspec.json.decode(sys.stdin.buffer.read(), type=Action))
    except MoorageError as error:
        outcome = Outcome(False, "\n".join(filter(None, [error.message, error.hint])))
    os.write(descriptor, codec.encode(outcome))


if __name__ == "__main__":
    main()
