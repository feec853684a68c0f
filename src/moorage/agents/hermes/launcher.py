"""Running Hermes in a pane. It takes no hooks for one launch, so its database tells what it is doing."""

from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from moorage.agents.base.launcher import Activity, DatabaseLauncher, LaunchPlan, LaunchRequest, take_options
from moorage.core import times
from moorage.core.errors import InvalidInput
from moorage.formats.sqlite_rows import open_read_only
from moorage.formats.values import Record

_CHOOSING = ("--resume", "-r", "--continue", "-c")
_STARTING_MS = 60_000  # within which a launch has made up its first session's id, which begins with the time
_GOES_ON = (
    "SELECT c.id FROM sessions c JOIN sessions p ON p.id = c.parent_session_id WHERE p.id = ?"
    " AND p.end_reason = 'compression' AND c.source = p.source"
    " AND coalesce(c.model_config, '') NOT LIKE '%\\_from\"%' ESCAPE '\\'"
)


class HermesLauncher(DatabaseLauncher):
    can_fork = False
    hooks: ClassVar[dict[str, Activity]] = {}
    prompt = "^❯"  # a turn that fails leaves no sign in the database
    phrases: ClassVar[dict[str, Activity]] = {prompt: "idle"}
    reports_failures = False

    def plan(self, start: LaunchRequest) -> LaunchPlan:
        if start.prompt:
            raise InvalidInput("Hermes takes no first prompt", hint="Start it without one, then use `moorage send`.")
        if start.transcript and start.session_id:
            return LaunchPlan(
                [*start.flags, *self.resume_arguments(start.session_id, start.transcript, start.cwd)],
                start.session_id,
            )
        return LaunchPlan(list(start.flags), self.split(start.flags)[1])

    def split(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, chosen = take_options(flags, _CHOOSING)
        return rest, chosen.get("--resume") or chosen.get("-r") or None

    def session_in(self, cwd: str, since: int, known: str | None) -> str | None:
        """The only one that began in that folder as the run did, or wherever compactions have led from there."""
        if known is None:
            low, high = (f"{times.local(at):%Y%m%d_%H%M%S}" for at in (since, since + _STARTING_MS))
            sql = "SELECT id FROM sessions WHERE id BETWEEN ? AND ? AND cwd = ? AND parent_session_id IS NULL"
            found = self._rows(sql, low, high, cwd)
            known = found[0]["id"] if len(found) == 1 else None
        passed = {known}
        while known and len(found := self._rows(_GOES_ON, known)) == 1 and found[0]["id"] not in passed:
            passed.add(known := found[0]["id"])
        return known

    def last_sign(self, session_id: str) -> tuple[Activity, int | None] | None:
        sql = "SELECT role, tool_calls, timestamp FROM messages WHERE session_id = ? ORDER BY id DESC LIMIT 1"
        for row in self._rows(sql, session_id):
            is_over = row["role"] == "assistant" and not row["tool_calls"]
            return "idle" if is_over else "working", times.from_record(row["timestamp"])
        return None

    def _rows(self, sql: str, *given: object) -> list[Record]:
        """Ask every profile's database, since a run can be in any of them."""
        rows = []
        for database in self.agent.databases():
            with suppress(ValueError, OSError), open_read_only(database) as query:
                rows += query(sql, *given)
        return rows
