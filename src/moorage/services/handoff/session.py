"""Handing a stored session to an agent whose sessions Moorage can write."""

from pathlib import Path

from msgspec import Struct

from moorage.agents.base.agent import Agent
from moorage.agents.base.writer import writer_of
from moorage.services.handoff import new_session, turns
from moorage.services.resume import folder_for
from moorage.store.database import Database
from moorage.store.sessions import SessionRow


class HandedOff(Struct):
    session_id: str
    path: Path
    copied: turns.Handoff


def hand_off(database: Database, session: SessionRow, agent: Agent, folder: Path | None, tokens: int) -> HandedOff:
    """Write a new session for the agent, with about so many tokens of the conversation."""
    writer = writer_of(agent)
    new = new_session.blank(writer, session, str(folder_for(session, folder)))
    with database.read() as transaction:
        copied = turns.prepare(transaction, session, tokens)
    return HandedOff(new.id, new_session.write(writer, new, session, writer.new_records(new, copied.turns)), copied)
