"""Which session a request says that it is in."""

from collections.abc import Mapping

from moorage.agents import AGENTS
from moorage.agents.base import Claim
from moorage.core.model import PROXY, SessionName
from moorage.formats.values import identifier

OWN_HEADER = "x-moorage-session"  # ID, or AGENT/ID; it goes no further than the proxy
HEADERS = (
    OWN_HEADER,
    *(name for agent in AGENTS.values() for name in agent.wire_headers),
    "x-session-id",
    "x-parent-session-id",
)


def claim(headers: Mapping[str, str]) -> Claim | None:
    given = {name: value for name, value in headers.items() if identifier(value)}
    if own := given.get(OWN_HEADER):
        agent, _, session_id = own.partition("/")
        return Claim(SessionName(agent, session_id) if agent in AGENTS and session_id else SessionName(PROXY, own))
    for each in AGENTS.values():
        if found := each.on_the_wire(headers):
            return found
    if session_id := given.get("x-session-id", ""):
        return Claim(SessionName(PROXY, session_id), given.get("x-parent-session-id"))
    return None
