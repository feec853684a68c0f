"""One push: erasures first, then whatever the team's store lacks. All progress is kept there, with what it covers."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct

from moorage.core.errors import InvalidInput, Refused
from moorage.core.model import Filters
from moorage.indexes import projects as naming
from moorage.services.push import erased_tokens, erasures
from moorage.services.push.batches import BUDGET, Packer
from moorage.store import machines, parser_versions, push_source, push_target, runs, sessions
from moorage.store.database import Database, Transaction
from moorage.store.projects import of_sessions
from moorage.store.push_batch import PUSHED, PushBatch, PushedCopy
from moorage.store.push_source import Projects
from moorage.store.sessions import SessionRow
from moorage.store.sync_commits import StaleBatch

_SESSIONS_AT_ONCE = 200
_ATTEMPTS = 100  # another store of the same person may be pushing the same sessions


class Choice(Struct, frozen=True):
    user: str
    projects: Projects
    redacts: bool = True


class Report(Struct):
    sessions: set[int] = set()
    entries: int = 0
    erased: int = 0
    withheld: int = 0  # sessions that were erased on the team's store, and are not sent again


def push(
    local: Database, team: Database, url: str, choice: Choice, report: Report, on_step: Callable[[int, int], None]
) -> None:
    """`report` grows as each part lands. `on_step` is told how many sessions are done, of how many."""
    source = _source(local, team)
    with local.read() as transaction:
        is_known = push_source.teams(transaction).get(url, ()) == choice.projects
    if not is_known:  # before anything is sent, so that an erasure cannot miss it
        with local.write() as transaction:
            push_source.remember_team(transaction, url, choice.projects)
    with local.job_lock("push", lambda: None):
        for _ in range(_ATTEMPTS):
            with suppress(StaleBatch):
                report.erased += erasures.forward(local, team, source, choice.user)
                sender = _Sender(local, team, source, choice, report)
                sender.send_erased_tokens()
                return sender.send(on_step)
    raise Refused("the copies on the team's store kept changing", hint="What has landed stays. Push again to go on.")


def forward_erasures(local: Database, team: Database, user: str) -> int:
    """Returns how many copies it erased."""
    source = _source(local, team)
    with local.job_lock("push", lambda: None):  # a push that is under way may hold what was just erased
        return erasures.forward(local, team, source, user)


def chosen_projects(transaction: Transaction, typed: list[str]) -> dict[str, tuple[str, ...]]:
    known = sessions.projects(transaction)
    return {name: tuple(each for each in naming.only(transaction, name) if each in known) for name in typed}


def _source(local: Database, team: Database) -> str:
    source = runs.ensure_store_id(local)
    with team.read() as transaction:
        if runs.store_id(transaction) == source:
            raise InvalidInput(f"{team.name} is the store that would be pushed", hint="Name the team's store.")
    return source


class _Sender:
    def __init__(self, local: Database, team: Database, source: str, choice: Choice, report: Report) -> None:
        self._local, self._team, self._source, self._choice, self._report = local, team, source, choice, report
        self._packer = Packer(source, choice.user, machines.read_own_name(local), redacts=choice.redacts)

    def send(self, on_step: Callable[[int, int], None]) -> None:
        with self._team.read() as transaction:
            sent = {copy.origin: copy for copy in push_target.copies_from(transaction, self._source) if copy.id}
            erased_there = push_target.erased_names(transaction)
        with self._local.read() as transaction:
            rows, extents = self._chosen(transaction), push_source.change_signatures(transaction)
            places, parsers = of_sessions(transaction, [row.key for row in rows]), parser_versions.stored(transaction)
        stamps = {}
        for row in rows:
            parsed_by = parsers.get(parser_versions.group_of(row.agent), parser_versions.Progress()).version
            stamps[row.key] = self._packer.stamp(row, extents.get(row.key), places.get(row.key), parsed_by)
        copies = {
            row.key: sent[row.key] for row in rows if row.key in sent and sent[row.key].id in (row.id, row.former_id)
        }
        withheld = {row.key for row in rows if not erased_there.isdisjoint(self._packer.hashed_names(row))}
        self._report.withheld = len(withheld)
        waiting = [
            key
            for key, stamp in stamps.items()
            if key not in withheld and stamp != getattr(copies.get(key), "stamp", None)
        ]
        total = len(waiting)
        while waiting:
            on_step(total - len(waiting), total)
            some = waiting[:_SESSIONS_AT_ONCE]
            with self._local.read() as transaction:
                made = dict(self._parcels(transaction, some, stamps, copies))
            if parcels := [parcel for parcel in made.values() if parcel]:
                with self._team.write() as transaction:
                    naming.update_projects(transaction, push_target.receive(transaction, self._source, parcels))
            self._report.sessions |= {parcel.origin for parcel in parcels}
            self._report.entries += sum(len(parcel.entries) for parcel in parcels)
            waiting[: len(some)] = [
                key for key in some if key not in made or ((parcel := made[key]) and not parcel.stamp)
            ]

    def send_erased_tokens(self) -> None:
        names = self._choice.projects
        if names is not None:
            with self._local.read() as transaction:
                names = [*names, *(each for name in names for each in naming.only(transaction, name))]
        erased_tokens.send(self._local, self._team, self._packer, self._source, self._choice.user, names)

    def _chosen(self, transaction: Transaction) -> list[SessionRow]:
        """The oldest first. A subagent goes with its parent, wherever it worked."""
        typed = self._choice.projects
        found = (
            None
            if typed is None
            else {each for named in chosen_projects(transaction, typed).values() for each in named}
        )
        rows = [
            row for row in sessions.newest(transaction, Filters(), everything=True, limit=None) if row.kept_by != PUSHED
        ]
        ids = {(row.agent, row.id) for row in rows if found is None or row.project in found}
        return [
            row
            for row in reversed(rows)
            if found is None
            or row.project in found
            or (row.parent_kind == "subagent" and (row.agent, row.parent_id) in ids)
        ]

    def _parcels(
        self, transaction: Transaction, keys: list[int], stamps: dict[int, int], copies: dict[int, PushedCopy]
    ) -> Iterator[tuple[int, PushBatch | None]]:
        """As many as fit. None for a session that has gone, or whose namesake from another store holds no less."""
        rows, weight = sessions.by_keys(transaction, keys), 0
        with self._team.read() as reading:
            named = push_target.copies_by_name(reading, [row.id for row in rows.values()])
            found = [*(namesake.copy for namesake in named.values()), *(copies[key] for key in keys if key in copies)]
            reached = push_target.load_progress(reading, [copy.session for copy in found])
        for key in keys:
            if weight >= BUDGET:
                return
            if (row := rows.get(key)) is None:
                yield key, None
                continue
            namesake = named.get(self._packer.name(row))
            copy, events = (namesake.copy, namesake.event_count) if namesake else (copies.get(key), 0)
            is_ours = copy is None or (copy.source, copy.origin) == (self._source, key)
            if not is_ours and events >= row.event_count:
                yield key, None
                continue
            before = reached.get(copy.session) if copy else None
            parcel = self._packer.parcel(transaction, row, stamps[key], copy, before, is_ours=is_ours)
            weight += parcel.weight
            yield key, parcel
