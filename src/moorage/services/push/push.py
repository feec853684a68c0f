"""Pushing to a team's store: erasures first, then whatever it lacks. Progress is stored there, along with the data."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct

from moorage.core.errors import InvalidInput, Refused
from moorage.core.model import Filters
from moorage.indexes import projects
from moorage.services.push import erased_tokens, erasures
from moorage.services.push.batches import BUDGET, BatchBuilder
from moorage.store import machines, parser_versions, push_source, push_target, runs, sessions
from moorage.store.database import Database, Transaction
from moorage.store.projects import of_sessions
from moorage.store.push_batch import PUSHED, PushBatch, PushedCopy
from moorage.store.push_source import Projects
from moorage.store.sessions import SessionRow
from moorage.store.sync_commits import StaleBatch

_SESSIONS_AT_ONCE = 200
_ATTEMPTS = 100  # another store of the same person may be pushing the same sessions


class PushOptions(Struct, frozen=True):
    """What to push: under which user, from which projects, and whether with credentials masked."""

    user: str
    projects: Projects
    redacts: bool = True


class Report(Struct):
    sessions: set[int] = set()
    entries: int = 0
    erased: int = 0
    withheld: int = 0  # sessions that were erased on the team's store, and are not sent again


def push(
    local: Database, team: Database, url: str, choice: PushOptions, report: Report, on_step: Callable[[int, int], None]
) -> None:
    """Push to a team's store.

    `report` is updated as each batch is committed. `on_step` is called with the number of sessions done and the total.
    """
    if team.member not in (None, choice.user):
        hint = f'Nothing was sent. Set user = "{team.member}" in config.toml, or connect as your own role.'
        raise Refused(f"this role pushes as {team.member}, but you are {choice.user}", hint=hint)
    source = _source_id(local, team)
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
    """Apply this store's erasures to a team's store, and return how many copies were erased."""
    source = _source_id(local, team)
    with local.job_lock("push", lambda: None):  # a push that is under way may still send what was just erased
        return erasures.forward(local, team, source, user)


def resolve_projects(transaction: Transaction, names: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the stored projects that each of those names means."""
    known = sessions.projects(transaction)
    return {name: tuple(project for project in projects.only(transaction, name) if project in known) for name in names}


def _source_id(local: Database, team: Database) -> str:
    """Return the local store's id, refusing to push a store to itself."""
    source = runs.ensure_store_id(local)
    with team.read() as transaction:
        if runs.store_id(transaction) == source:
            raise InvalidInput(f"{team.name} is the store that would be pushed", hint="Name the team's store.")
    return source


class _Sender:
    """One attempt to send all that a team's store lacks."""

    def __init__(self, local: Database, team: Database, source: str, choice: PushOptions, report: Report) -> None:
        self._local = local
        self._team = team
        self._source = source
        self._choice = choice
        self._report = report
        self._builder = BatchBuilder(source, choice.user, machines.read_own_name(local), redacts=choice.redacts)

    def send(self, on_step: Callable[[int, int], None]) -> None:
        with self._team.read() as transaction:
            sent = {copy.origin: copy for copy in push_target.copies_from(transaction, self._source) if copy.id}
            erased_there = push_target.erased_names(transaction)
        with self._local.read() as transaction:
            rows = self._sessions_to_push(transaction)
            signatures = push_source.change_signatures(transaction)
            places = of_sessions(transaction, [row.key for row in rows])
            parsers = parser_versions.stored(transaction)
        stamps = {}
        for row in rows:
            parsed_by = parsers.get(parser_versions.group_of(row.agent), parser_versions.Progress()).version
            stamps[row.key] = self._builder.stamp(row, signatures.get(row.key), places.get(row.key), parsed_by)
        copies = {
            row.key: sent[row.key] for row in rows if row.key in sent and sent[row.key].id in (row.id, row.former_id)
        }
        withheld = {row.key for row in rows if not erased_there.isdisjoint(self._builder.hashed_names(row))}
        self._report.withheld = len(withheld)
        waiting = [
            key
            for key, stamp in stamps.items()
            if key not in withheld and stamp != getattr(copies.get(key), "stamp", None)
        ]
        total = len(waiting)
        while waiting:
            on_step(total - len(waiting), total)
            keys = waiting[:_SESSIONS_AT_ONCE]
            with self._local.read() as transaction:
                batch_by_key = dict(self._next_batches(transaction, keys, stamps, copies))
            batches = [batch for batch in batch_by_key.values() if batch]
            if batches:
                with self._team.write() as transaction:
                    projects.update_projects(transaction, push_target.receive(transaction, self._source, batches))
            self._report.sessions |= {batch.origin for batch in batches}
            self._report.entries += sum(len(batch.entries) for batch in batches)
            # Only a session's last batch has a stamp.
            finished = {key for key, batch in batch_by_key.items() if batch is None or batch.stamp}
            waiting[: len(keys)] = [key for key in keys if key not in finished]

    def send_erased_tokens(self) -> None:
        names = self._choice.projects
        if names is not None:
            with self._local.read() as transaction:
                names = [*names, *(project for name in names for project in projects.only(transaction, name))]
        erased_tokens.send(self._local, self._team, self._builder, self._source, self._choice.user, names)

    def _sessions_to_push(self, transaction: Transaction) -> list[SessionRow]:
        """Return the sessions to push, the oldest first. A subagent goes with its parent, wherever it worked."""
        names = self._choice.projects
        wanted = None
        if names is not None:
            wanted = {project for matches in resolve_projects(transaction, names).values() for project in matches}
        rows = [
            row for row in sessions.newest(transaction, Filters(), everything=True, limit=None) if row.kept_by != PUSHED
        ]
        ids = {(row.agent, row.user_scope, row.id) for row in rows if wanted is None or row.project in wanted}
        return [
            row
            for row in reversed(rows)
            if wanted is None
            or row.project in wanted
            or (row.parent_kind == "subagent" and (row.agent, row.user_scope, row.parent_id) in ids)
        ]

    def _next_batches(
        self, transaction: Transaction, keys: list[int], stamps: dict[int, int], copies: dict[int, PushedCopy]
    ) -> Iterator[tuple[int, PushBatch | None]]:
        """Yield each session's key and next batch, for as many sessions as fit in one transaction.

        The batch is None if the session is gone, or if another store has pushed a copy of the same name with at least
        as many entries.
        """
        rows = sessions.by_keys(transaction, keys)
        weight = 0
        with self._team.read() as reading:
            namesakes = push_target.copies_by_name(reading, [row.id for row in rows.values()])
            existing = [
                *(namesake.copy for namesake in namesakes.values()),
                *(copies[key] for key in keys if key in copies),
            ]
            progress = push_target.load_progress(reading, [copy.session for copy in existing])
        for key in keys:
            if weight >= BUDGET:
                return
            row = rows.get(key)
            if row is None:
                yield key, None
                continue
            namesake = namesakes.get(self._builder.name(row))
            copy, events = (namesake.copy, namesake.event_count) if namesake else (copies.get(key), 0)
            is_ours = copy is None or (copy.source, copy.origin) == (self._source, key)
            if not is_ours and events >= row.event_count:
                yield key, None
                continue
            before = progress.get(copy.session) if copy else None
            batch = self._builder.next_batch(transaction, row, stamps[key], copy, before, is_ours=is_ours)
            weight += batch.weight
            yield key, batch
