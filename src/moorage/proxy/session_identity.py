"""Which session a request says that it is in."""

from collections.abc import Mapping

from moorage.agents import AGENTS
from moorage.agents.base.capabilities import RequestIdentity
from moorage.core.model import PROXY, SessionName
from moorage.formats.values import identifier

OWN_HEADER = "x-moorage-session"  # ID, or AGENT/ID; it goes no further than the proxy
_WIRES = [agent.spec.wire for agent in AGENTS.values() if agent.spec.wire]
HEADERS = (
    OWN_HEADER,
    *(name for wire in _WIRES for name in wire.headers),
    "x-session-id",
    "x-parent-session-id",
)


def claim(headers: Mapping[str, str]) -> RequestIdentity | None:
    given = {name: value for name, value in headers.items() if identifier(value)}
    if own := given.get(OWN_HEADER):
        agent, _, session_id = own.partition("/")
        return RequestIdentity(
            SessionName(agent, session_id) if agent in AGENTS and session_id else SessionName(PROXY, own)
        )
    for wire in _WIRES:
        if found := wire.identify_request(*(headers.get(name) or None for name in wire.headers)):
            return found
    if session_id := given.get("x-session-id", ""):
        return RequestIdentity(SessionName(PROXY, session_id), given.get("x-parent-session-id"))
    return None
