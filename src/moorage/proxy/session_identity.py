"""Identify the session of a request from its headers."""

from collections.abc import Mapping

from moorage.agents import AGENTS
from moorage.agents.base.capabilities import RequestIdentity
from moorage.core.model import PROXY, SessionName
from moorage.formats.values import identifier

SESSION_HEADER = "x-moorage-session"  # its value is ID or AGENT/ID, and it is not forwarded
_WIRES = [agent.spec.wire for agent in AGENTS.values() if agent.spec.wire]
HEADERS = (
    SESSION_HEADER,
    *(name for wire in _WIRES for name in wire.headers),
    "x-session-id",
    "x-parent-session-id",
)


def identify(headers: Mapping[str, str]) -> RequestIdentity | None:
    usable = {name: value for name, value in headers.items() if identifier(value)}
    if explicit := usable.get(SESSION_HEADER):
        agent, _, session_id = explicit.partition("/")
        return RequestIdentity(
            SessionName(agent, session_id) if agent in AGENTS and session_id else SessionName(PROXY, explicit)
        )
    for wire in _WIRES:
        if identity := wire.identify_request(*(headers.get(name) or None for name in wire.headers)):
            return identity
    if session_id := usable.get("x-session-id", ""):
        return RequestIdentity(SessionName(PROXY, session_id), usable.get("x-parent-session-id"))
    return None
