"""A run's record: its states, its number and name, and the one function that moves it between states."""

import json
import os
import re
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core import times
from moorage.core.codec import mend_text
from moorage.core.errors import AlreadyExists, InvalidInput, NotFound, Refused, StorageError
from moorage.core.text import one_line
from moorage.platform.machine import system_id
from moorage.platform.processes import Process, is_alive
from moorage.store import machines
from moorage.store import runs as kept
from moorage.store.database import Database, Transaction

State = Literal["provisioning", "active", "stopped", "errored", "decommissioned", "deleted"]
TERMINAL = ("decommissioned", "deleted")
COMMAND = "command"  # the agent of a run that is any other program
LAUNCH_VARIABLE = "MOORAGE_LAUNCH"  # holds the pane's token in the environment of all that a launch starts

_NEXT: dict[State, tuple[str, ...]] = {
    "provisioning": ("provisioning", "active", "stopped", "errored", *TERMINAL),
    "active": ("stopped", "errored", *TERMINAL),
    "stopped": ("provisioning", "stopped", *TERMINAL),
    "errored": ("provisioning", "stopped", *TERMINAL),
    "decommissioned": TERMINAL,
    "deleted": ("deleted",),
}
_NUM = re.compile("[0-9]{1,4}")
_NAME_CHARS = 80


class Pane(Struct, frozen=True, kw_only=True):
    """One launch, and all that it takes to know its pane again."""

    socket: str
    session: str  # tmux's name
    id: str | None = None
    token: str | None = None  # also kept as an option of the pane
    server_pid: int | None = None
    server_started: int | None = None
    server: Process | None = None
    process: Process | None = None  # the pane's own: our wrapper, or in an adopted pane often a shell
    agent: Process | None = None
    adopted: bool = False
    since: int = 0  # signs from before this are an earlier launch's
    has_prompt: bool = False
    unfinished: Literal["failed", "interrupted"] | None = None  # how the last turn before this launch ended, if badly

    @property
    def is_borrowed(self) -> bool:
        """The agent runs under the user's own shell, which is no part of the run."""
        return self.adopted and self.agent not in (None, self.process)

    @property
    def processes(self) -> list[Process]:
        return [each for each in (None if self.is_borrowed else self.process, self.agent) if each]

    def is_alive(self) -> bool | None:
        """None: can't tell."""
        answers = set(map(is_alive, self.processes)) or {None}
        return True if True in answers else None if None in answers else False


class Workspace(Struct, frozen=True, kw_only=True):
    """A git worktree that we made or adopted."""

    path: str
    repository: str  # its common git folder
    made: bool
    source: str | None = None  # the checkout that files were copied from
    branch: str | None = None
    base: str | None = None  # what its work is merged into
    start: str | None = None  # the commit that it began at
    mount: str = "/"  # while that is not mounted, the worktree's absence proves nothing
    copy: tuple[str, ...] = ()
    setup: str | None = None
    ready: bool = True
    has_work: bool = False  # though not ready, it has been given all of its saved work

    @property
    def is_whole(self) -> bool:
        return self.ready or self.has_work


class Run(Struct, frozen=True, kw_only=True):
    id: str
    num: int = 0
    name: str = ""
    state: State = "provisioning"
    machine: str
    machine_id: str = ""  # the operating system's
    is_local: bool = True  # worked out as the record is read, and not stored
    agent: str
    arguments: tuple[str, ...] = ()  # the agent's flags, or all of a command
    variables: dict[str, str | None] = {}  # that place the agent's folder, set or unset
    cwd: str
    project: str
    folder: str  # holds its launch files
    task: str | None = None
    session_id: str | None = None
    transcript: str | None = None
    earlier: dict[str, str | None] = {}  # the sessions that it was in before, and their transcripts
    is_recorded: bool = False  # it goes through the proxy
    fork_of: str | None = None  # a session
    pane: Pane | None = None
    workspace: Workspace | None = None
    saved: str | None = None  # the folder that holds the work of a removed worktree
    why: str | None = None  # it is not running
    interrupted: bool = False  # it neither exited nor was stopped
    created_at: int
    active_at: int | None = None
    stopped_at: int | None = None
    terminal_at: int | None = None
    version: int = 0

    @property
    def is_terminal(self) -> bool:
        return self.state in TERMINAL

    def is_alive(self) -> bool | None:
        """Whether any process of its last launch is. None: can't tell."""
        if self.pane is None:
            return False
        return self.pane.is_alive() if self.is_local else None

    def __str__(self) -> str:
        return f"run {self.num} ({self.name})"


def everything(transaction: Transaction) -> list[Run]:
    own_machine = machines.own(transaction)
    return [_from_fields(fields, own_machine) for fields in kept.everything(transaction)]


def read_all(database: Database) -> list[Run]:
    with database.read() as transaction:
        return everything(transaction)


def reread(database: Database, run_id: str) -> Run:
    with database.read() as transaction:
        return _get(transaction, run_id)


def is_num(name: str) -> bool:
    return bool(_NUM.fullmatch(name))


def matching(runs: Iterable[Run], name: str) -> Run | None:
    """By NUM, or by the whole of a NAME: what may be killed is never guessed from a part."""
    name = mend_text(name)
    return next((run for run in runs if (run.num == int(name) if is_num(name) else run.name == name)), None)


def find(database: Database, name: str) -> Run:
    runs = read_all(database)
    if found := matching(runs, name):
        return found
    from difflib import get_close_matches

    near = get_close_matches(name, [run.name for run in runs], 3)
    hint = f"Did you mean {' or '.join(near)}?" if near else "`moorage ls --all` lists them; name one by NUM or NAME."
    raise NotFound(f"there is no run {one_line(name, 80)!r}", hint=hint)


def create(database: Database, draft: Run, name: str | None, complete: Callable[[Run], Run] = lambda run: run) -> Run:
    """Record a run under the lowest free number. `complete` adds what depends on its name."""
    with database.write() as transaction:
        kept.take_turn(transaction)
        others = everything(transaction)
        nums, names = {run.num for run in others}, {run.name for run in others}
        if name is None:
            project = one_line(os.path.basename(draft.project), _NAME_CHARS - 8).lstrip("-") or "run"
            name = next(free for serial in count(1) if (free := f"{project}-{serial:02}") not in names)
        run = replace(draft, num=next(num for num in count(1) if num not in nums), name=_free_name(name, others))
        kept.add(transaction, _to_fields(run := complete(run)))
        return run


def transition(database: Database, run: Run, state: State, *, revive: bool = False, **changes: Any) -> Run:
    """Every change of state goes through here. Only with `revive` can a terminal record come back."""
    with database.write() as transaction:
        kept.take_turn(transaction)
        run = _get(transaction, run.id)
        if state not in _NEXT[run.state] and not (revive and run.is_terminal and state == "provisioning"):
            raise Refused(f"{run} is {run.state}, and cannot become {state}", hint="See `moorage ls --all`.")
        now = times.now()
        stamps: dict[str, Any] = {}
        if state not in TERMINAL:
            stamps["terminal_at"] = None
        elif not run.is_terminal:
            stamps["terminal_at"] = now
        if state in ("provisioning", "active"):
            stamps |= {
                "active_at": now,
                "stopped_at": None,
                "why": None,
                "interrupted": run.interrupted and state != "active",
            }
        elif run.state in ("provisioning", "active"):
            stamps["stopped_at"] = now
        return overwrite(transaction, replace(run, state=state, **(stamps | changes)))


def amend(database: Database, run: Run, **changes: Any) -> Run:
    """Change anything about a record but its state."""
    with database.write() as transaction:
        kept.take_turn(transaction)
        run = _get(transaction, run.id)
        amended = replace(run, **changes | {"state": run.state})
        return run if amended == run else overwrite(transaction, amended)


def rename(database: Database, run: Run, name: str) -> Run:
    with database.write() as transaction:
        kept.take_turn(transaction)
        name = _free_name(name, [other for other in everything(transaction) if other.id != run.id])
        return overwrite(transaction, replace(_get(transaction, run.id), name=name))


def slug(name: str) -> str:
    """A name that tmux, git and a shell all take as it is."""
    return re.sub("[^A-Za-z0-9_]+", "-", name)[:48].strip("-") or "run"


def _free_name(name: str, others: list[Run]) -> str:
    if not name or name != one_line(name) or len(name) > _NAME_CHARS or is_num(name) or name.startswith("-"):
        hint = f"A name is one line of up to {_NAME_CHARS} characters, is no NUM, and starts with no dash or space."
        raise InvalidInput(f"{one_line(name, 100)!r} cannot be a run's name", hint=hint)
    if holder := matching(others, name):
        raise AlreadyExists(f"that name is taken by {holder}, which is {holder.state}", hint="Choose another.")
    return name


def _get(transaction: Transaction, run_id: str) -> Run:
    if (fields := kept.by_id(transaction, run_id)) is None:
        raise NotFound("that run's record has just been evicted", hint="`moorage ls --all` lists the runs.")
    return _from_fields(fields, machines.own(transaction))


def overwrite(transaction: Transaction, run: Run) -> Run:
    """The caller has taken its turn, and read the record since."""
    run = replace(run, version=run.version + 1)
    kept.update(transaction, _to_fields(run))
    return run


def _to_fields(run: Run) -> kept.Fields:
    details: dict[str, Any] = msgspec.to_builtins(run)
    del details["is_local"]
    fields = {column: details.pop(column) for column in kept.COLUMNS[:-1]}
    return fields | {"details": json.dumps(details)}  # not msgspec, which refuses a path that is not UTF-8


def _from_fields(fields: kept.Fields, own_machine: str) -> Run:
    try:
        run = msgspec.convert(json.loads(fields["details"]) | fields, Run)
    except (ValueError, TypeError) as error:
        hint = "Mend or remove its row in the table `runs`. No run is touched until then."
        raise StorageError(f"the record of run {fields['num']} is damaged: {error}", hint=hint) from None
    ids_agree = not run.machine_id or not system_id() or run.machine_id == system_id()
    return replace(run, is_local=run.machine == own_machine and ids_agree)
