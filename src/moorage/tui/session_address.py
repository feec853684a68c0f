"""How the dashboard names a session to the API."""

from msgspec import Struct

from moorage.core import times
from moorage.services.results import Hit, Session
from moorage.services.run_results import Run


class SessionAddress(Struct, frozen=True):
    """A session's id, with the agent and scope that tell it from other sessions with that id."""

    id: str
    agent: str
    scope: str | None = None

    @property
    def parameters(self) -> dict[str, object]:
        return {"id": self.id, "agent": self.agent, "scope": self.scope}


def address_of(result: Session | Hit) -> SessionAddress:
    return SessionAddress(result.id if isinstance(result, Session) else result.session_id, result.agent, result.scope)


def address_of_row(row: Run | Session) -> SessionAddress | None:
    if isinstance(row, Session):
        return address_of(row)
    return SessionAddress(row.session_id, row.agent) if row.session_id else None


def epoch_millis(iso_time: str) -> int:
    return times.from_record(iso_time) or 0
