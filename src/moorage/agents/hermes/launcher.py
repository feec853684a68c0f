"""Running Hermes in a pane. Hooks cannot be set for one launch, so its database shows its activity."""

from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from moorage.agents.base.launcher import Activity, DatabaseLauncher, LaunchPlan, LaunchRequest, take_options
from moorage.core import times
from moorage.core.errors import InvalidInput
from moorage.formats.sqlite_rows import open_read_only
from moorage.formats.values import Record

_SESSION_OPTIONS = ("--resume", "-r", "--continue", "-c")
_STARTUP_MS = 60_000  # a launch creates its first session's id, which begins with the time, within this long
_CONTINUATION_SQL = (
    "SELECT c.id FROM sessions c JOIN sessions p ON p.id = c.parent_session_id WHERE p.id = ?"
    " AND p.end_reason = 'compression' AND c.source = p.source"
    " AND coalesce(c.model_config, '') NOT LIKE '%\\_from\"%' ESCAPE '\\'"
)


class HermesLauncher(DatabaseLauncher):
    can_fork = False
    hooks: ClassVar[dict[str, Activity]] = {}
    prompt = "^❯"  # a turn that fails leaves no sign in the database
    screen_patterns: ClassVar[dict[str, Activity]] = {prompt: "idle"}
    reports_failures = False
    always_reads_pastes = True  # it switches the mode off whenever it prints, and would then send each line on its own

    def plan(self, request: LaunchRequest) -> LaunchPlan:
        if request.prompt:
            raise InvalidInput("Hermes takes no first prompt", hint="Start it without one, then use `moorage send`.")
        if request.transcript and request.session_id:
            return LaunchPlan(
                [*request.flags, *self.resume_arguments(request.session_id, request.transcript, request.cwd)],
                request.session_id,
            )
        return LaunchPlan(list(request.flags), self.split_session_flags(request.flags)[1])

    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, options = take_options(flags, _SESSION_OPTIONS)
        return rest, options.get("--resume") or options.get("-r") or None

    def find_session(self, cwd: str, since: int, known: str | None) -> str | None:
        """Find the only session that began in this folder when the run did, and follow its compactions."""
        if known is None:
            low, high = (f"{times.local(at):%Y%m%d_%H%M%S}" for at in (since, since + _STARTUP_MS))
            sql = "SELECT id FROM sessions WHERE id BETWEEN ? AND ? AND cwd = ? AND parent_session_id IS NULL"
            rows = self._rows(sql, low, high, cwd)
            known = rows[0]["id"] if len(rows) == 1 else None
        visited = {known}
        while known:
            rows = self._rows(_CONTINUATION_SQL, known)
            if len(rows) != 1 or rows[0]["id"] in visited:
                break
            known = rows[0]["id"]
            visited.add(known)
        return known

    def activity_from_database(self, session_id: str) -> tuple[Activity, int | None] | None:
        sql = "SELECT role, tool_calls, timestamp FROM messages WHERE session_id = ? ORDER BY id DESC LIMIT 1"
        for row in self._rows(sql, session_id):
            is_over = row["role"] == "assistant" and not row["tool_calls"]
            return "idle" if is_over else "working", times.from_record(row["timestamp"])
        return None

    def _rows(self, sql: str, *parameters: object) -> list[Record]:
        """Ask every profile's database, since a run can be in any of them."""
        rows = []
        for database in self.agent.databases():
            with suppress(ValueError, OSError), open_read_only(database) as query:
                rows += query(sql, *parameters)
        return rows
