"""The stored record of a run: its states, its number and name, and the one function that changes its state."""

import json
import os
import re
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.agents.base.launcher import Unfinished
from moorage.core import times
from moorage.core.codec import replace_surrogates
from moorage.core.errors import AlreadyExists, InvalidInput, NotFound, Refused, StorageError
from moorage.core.text import one_line
from moorage.platform.machine import system_id
from moorage.platform.processes import Process, is_alive
from moorage.store import machines, runs
from moorage.store.database import Database, Transaction
from moorage.store.sessions import SessionRow

State = Literal["provisioning", "active", "stopped", "errored", "decommissioned", "deleted"]
TERMINAL = ("decommissioned", "deleted")
COMMAND = "command"  # the agent name of a run that starts an arbitrary program
LAUNCH_VARIABLE = "MOORAGE_LAUNCH"  # carries the pane's token to every process that a launch starts

_ALLOWED_TRANSITIONS: dict[State, tuple[str, ...]] = {
    "provisioning": ("provisioning", "active", "stopped", "errored", *TERMINAL),
    "active": ("stopped", "errored", *TERMINAL),
    "stopped": ("provisioning", "stopped", *TERMINAL),
    "errored": ("provisioning", "stopped", *TERMINAL),
    "decommissioned": TERMINAL,
    "deleted": ("deleted",),
}
_NUM = re.compile("[0-9]{1,4}")
_NAME_CHARS = 80
_LOG_LINES = 50


class Pane(Struct, frozen=True, kw_only=True):
    """One launch of a run, with everything needed to recognise its tmux pane later."""

    socket: str
    session: str  # the name of the tmux session
    id: str | None = None
    token: str | None = None  # also set as a tmux option on the pane
    server_pid: int | None = None
    server_started: int | None = None
    server: Process | None = None
    process: Process | None = None  # the pane's first process: our wrapper, or often a shell in an adopted pane
    agent: Process | None = None
    adopted: bool = False
    since: int = 0  # signs of activity from before this time belong to an earlier launch
    has_prompt: bool = False
    # How the last turn before this launch ended, if it did not finish.
    unfinished: Unfinished | None = None
    on_limit: str | None = None  # what this launch does at a usage limit: "wait", or an agent with its flags
    watcher: Process | None = None  # the process that does that, and alerts the user

    @property
    def is_borrowed(self) -> bool:
        """Whether the agent runs under the user's own shell, which is not part of the run."""
        return self.adopted and self.agent not in (None, self.process)

    @property
    def processes(self) -> list[Process]:
        return [process for process in (None if self.is_borrowed else self.process, self.agent) if process]

    def is_alive(self) -> bool | None:
        """Return whether any of the launch's processes is alive, or None if that is unknown."""
        answers = set(map(is_alive, self.processes)) or {None}
        if True in answers:
            return True
        return None if None in answers else False


class Workspace(Struct, frozen=True, kw_only=True):
    """A git worktree that Moorage made or adopted."""

    path: str
    repository: str  # the repository's common git folder
    made: bool  # Moorage created it, rather than adopting it
    source: str | None = None  # the checkout that files were copied from
    branch: str | None = None
    base: str | None = None  # the branch that its work is merged into
    start: str | None = None  # the commit that it began at
    mount: str = "/"  # its mount point; while that is unmounted, a missing worktree proves nothing
    copy: tuple[str, ...] = ()
    setup: str | None = None
    ready: bool = True
    has_work: bool = False  # it is not ready yet, but all of its saved work has been restored
    merged_tip: str | None = None  # where its branch was, when that was removed because it was merged

    @property
    def is_whole(self) -> bool:
        return self.ready or self.has_work


class Visit(Struct, frozen=True):
    """A session that a run has been in."""

    agent: str
    session_id: str
    transcript: str | None


class LogLine(Struct, frozen=True):
    at: int
    text: str


class Move(Struct, frozen=True):
    """A run's move to another machine."""

    id: str
    host: str
    num: int  # of the copy there
    is_confirmed: bool = False  # until it is, the other machine may or may not have kept the copy


class Run(Struct, frozen=True, kw_only=True):
    """The stored record of one agent or command in tmux."""

    id: str
    num: int = 0
    name: str = ""
    state: State = "provisioning"
    machine: str
    machine_id: str = ""  # the operating system's id for the machine
    is_local: bool = True  # computed when the record is read, and not stored
    agent: str
    arguments: tuple[str, ...] = ()  # the agent's flags, or the whole command line of a plain command
    variables: dict[str, str | None] = {}  # the environment variables that locate the agent's folder; None means unset
    cwd: str
    project: str
    folder: str  # the private folder with its launch files
    task: str | None = None
    session_id: str | None = None
    transcript: str | None = None
    earlier: dict[str, str | None] = {}  # the sessions that it was in before, and their transcripts
    handed_from: tuple[Visit, ...] = ()  # the sessions of the agents that had this run before
    on_limit: str | None = None  # as the user chose it for this run. None leaves it to the settings
    limit_tries: int = 0  # how often it was continued after a usage limit, since a turn last finished
    handled_limit: int | None = None  # the time of the last usage limit that was acted on
    log: tuple[LogLine, ...] = ()  # what was done to it that the user did not see
    moved: Move | None = None
    arrival: str | None = None  # the id of the move that brought it here
    is_on_trial: bool = False  # that move has not been completed, so the original may still be in use
    is_recorded: bool = False  # it goes through the proxy
    fork_of: str | None = None  # the id of the session that it was forked from
    pane: Pane | None = None
    workspace: Workspace | None = None
    saved: str | None = None  # the folder that holds the work of a removed worktree
    why: str | None = None  # why it is not running
    interrupted: bool = False  # it was cut short: it neither exited by itself nor was stopped
    created_at: int
    active_at: int | None = None
    stopped_at: int | None = None
    terminal_at: int | None = None
    version: int = 0

    @property
    def is_terminal(self) -> bool:
        return self.state in TERMINAL

    @property
    def visits(self) -> list[Visit]:
        """Every session that it has been in, the current one last."""
        own = [*self.earlier.items(), (self.session_id, self.transcript)]
        return [*self.handed_from, *(Visit(self.agent, session_id, path) for session_id, path in own if session_id)]

    def session_among(self, namesakes: list[SessionRow]) -> SessionRow | None:
        """Choose among the sessions that have this run's session id. A pi id can be in several projects."""
        return next((row for row in namesakes if row.cwd == self.cwd), namesakes[0] if namesakes else None)

    def how_to_reach_copy(self) -> str:
        """Return the advice for someone who tries to use a run that has been moved."""
        assert self.moved
        if not self.moved.is_confirmed:
            return f"`moorage resume {self.num}` finds out where it is."
        return f"It is run {self.moved.num} on {self.moved.host}. Use it there, or move it back from there."

    def is_alive(self) -> bool | None:
        """Return whether any process of the last launch is alive, or None if that is unknown."""
        if self.pane is None:
            return False
        return self.pane.is_alive() if self.is_local else None

    def __str__(self) -> str:
        return f"run {self.num} ({self.name})"


def all_runs_in(transaction: Transaction) -> list[Run]:
    own_machine = machines.own_name(transaction)
    return [_from_fields(fields, own_machine) for fields in runs.everything(transaction)]


def read_all(database: Database) -> list[Run]:
    with database.read() as transaction:
        return all_runs_in(transaction)


def reread(database: Database, run_id: str) -> Run:
    with database.read() as transaction:
        return _get(transaction, run_id)


def is_num(name: str) -> bool:
    return bool(_NUM.fullmatch(name))


def find_exact(candidates: Iterable[Run], name: str) -> Run | None:
    """Return the run with this number or exact name. A partial name never matches, because the run may be killed."""
    name = replace_surrogates(name)
    return next((run for run in candidates if (run.num == int(name) if is_num(name) else run.name == name)), None)


def find(database: Database, name: str) -> Run:
    candidates = read_all(database)
    if run := find_exact(candidates, name):
        return run
    from difflib import get_close_matches

    similar = get_close_matches(name, [run.name for run in candidates], 3)
    hint = (
        f"Did you mean {' or '.join(similar)}?"
        if similar
        else "`moorage ls --all` lists them; name one by NUM or NAME."
    )
    raise NotFound(f"there is no run {one_line(name, 80)!r}", hint=hint)


def create(database: Database, draft: Run, name: str | None, complete: Callable[[Run], Run] = lambda run: run) -> Run:
    """Store a new run under the lowest free number. `complete` fills in the fields that depend on its name."""
    with database.write() as transaction:
        runs.lock_runs(transaction)
        others = all_runs_in(transaction)
        nums = {run.num for run in others}
        names = {run.name for run in others}
        if name is None:
            project = one_line(os.path.basename(draft.project), _NAME_CHARS - 8).lstrip("-") or "run"
            numbered_names = (f"{project}-{serial:02}" for serial in count(1))
            name = next(candidate for candidate in numbered_names if candidate not in names)
        num = next(num for num in count(1) if num not in nums)
        run = complete(replace(draft, num=num, name=_check_name(name, others)))
        runs.add(transaction, _to_fields(run))
        return run


def transition(database: Database, run: Run, state: State, *, revive: bool = False, **changes: Any) -> Run:
    """Change a run's state. Every state change goes through here, and only `revive` brings a terminal record back."""
    with database.write() as transaction:
        runs.lock_runs(transaction)
        run = _get(transaction, run.id)
        is_revival = revive and run.is_terminal and state == "provisioning"
        if state not in _ALLOWED_TRANSITIONS[run.state] and not is_revival:
            raise Refused(f"{run} is {run.state}, and cannot become {state}", hint="See `moorage ls --all`.")
        now = times.now()
        implied: dict[str, Any] = {}
        if state not in TERMINAL:
            implied["terminal_at"] = None
        elif not run.is_terminal:
            implied["terminal_at"] = now
        if state in ("provisioning", "active"):
            implied |= {
                "active_at": now,
                "stopped_at": None,
                "why": None,
                "interrupted": run.interrupted and state != "active",
            }
        elif run.state in ("provisioning", "active"):
            implied["stopped_at"] = now
        return overwrite(transaction, replace(run, state=state, **(implied | changes)))


def amend(database: Database, run: Run, **changes: Any) -> Run:
    """Change any fields of a run's record except its state."""
    with database.write() as transaction:
        runs.lock_runs(transaction)
        run = _get(transaction, run.id)
        amended = replace(run, **changes | {"state": run.state})
        return run if amended == run else overwrite(transaction, amended)


def log(database: Database, run: Run, text: str, **changes: Any) -> Run:
    """Add a line to a run's log, and make any changes to its record in the same commit."""
    with database.write() as transaction:
        runs.lock_runs(transaction)
        run = _get(transaction, run.id)
        lines = (*run.log, LogLine(times.now(), one_line(text, 500)))[-_LOG_LINES:]
        return overwrite(transaction, replace(run, log=lines, **changes))


def require_accepted(run: Run) -> None:
    """Refuse to give work to the copy that an unfinished move left here, because its original may be in use."""
    if run.is_on_trial:
        hint = f"Move it again from there, which clears this copy away, or use `moorage decommission {run.num}`."
        raise Refused(f"{run} is a copy from another machine, whose move was not completed", hint=hint)


def rename(database: Database, run: Run, name: str) -> Run:
    with database.write() as transaction:
        runs.lock_runs(transaction)
        name = _check_name(name, [other for other in all_runs_in(transaction) if other.id != run.id])
        return overwrite(transaction, replace(_get(transaction, run.id), name=name))


def slug(name: str) -> str:
    """Return a form of the name that tmux, git and a shell all accept unquoted."""
    return re.sub("[^A-Za-z0-9_]+", "-", name)[:48].strip("-") or "run"


def _check_name(name: str, others: list[Run]) -> str:
    if not name or name != one_line(name) or len(name) > _NAME_CHARS or is_num(name) or name.startswith("-"):
        hint = f"A name is one line of up to {_NAME_CHARS} characters, is no NUM, and starts with no dash or space."
        raise InvalidInput(f"{one_line(name, 100)!r} cannot be a run's name", hint=hint)
    if namesake := find_exact(others, name):
        raise AlreadyExists(f"that name is taken by {namesake}, which is {namesake.state}", hint="Choose another.")
    return name


def _get(transaction: Transaction, run_id: str) -> Run:
    if (fields := runs.by_id(transaction, run_id)) is None:
        raise NotFound("that run's record has just been evicted", hint="`moorage ls --all` lists the runs.")
    return _from_fields(fields, machines.own_name(transaction))


def overwrite(transaction: Transaction, run: Run) -> Run:
    """Store a new version of the record. The caller must have locked the runs table, and read the record since."""
    run = replace(run, version=run.version + 1)
    runs.update(transaction, _to_fields(run))
    return run


def _to_fields(run: Run) -> runs.Fields:
    details: dict[str, Any] = msgspec.to_builtins(run)
    del details["is_local"]
    fields = {column: details.pop(column) for column in runs.COLUMNS[:-1]}
    return fields | {"details": json.dumps(details)}  # not msgspec, which refuses a path that is not UTF-8


def _from_fields(fields: runs.Fields, own_machine: str) -> Run:
    try:
        run = msgspec.convert(json.loads(fields["details"]) | fields, Run)
    except (ValueError, TypeError) as error:
        hint = "Mend or remove its row in the table `runs`. No run is touched until then."
        raise StorageError(f"the record of run {fields['num']} is damaged: {error}", hint=hint) from None
    ids_agree = not run.machine_id or not system_id() or run.machine_id == system_id()
    return replace(run, is_local=run.machine == own_machine and ids_agree)
