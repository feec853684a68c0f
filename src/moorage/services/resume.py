"""Preparing a session for its agent to resume."""

import os
from pathlib import Path

from msgspec import Struct

from moorage.agents.base.agent import Agent
from moorage.agents.base.capabilities import Resume
from moorage.agents.base.registry import installed_agent
from moorage.core.errors import InvalidInput, MoorageError, NotFound
from moorage.core.model import PROXY
from moorage.core.text import one_line
from moorage.platform import programs
from moorage.services.restore import Restored, restore_missing
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


class Launch(Struct):
    """How to start an agent so that it resumes a session."""

    command: list[str]
    prepare_command: list[str] | None  # a command to execute before `command`
    folder: Path
    restored: Restored


def prepare(
    transaction: Transaction, session: SessionRow, folder: Path | None, *, installed: bool = True, dry_run: bool = False
) -> Launch:
    """Restore what is missing, and return how to start the agent. With `installed`, require it to be on the PATH."""
    agent = require_resumable(session)
    folder = folder_for(session, folder)
    program = agent.program
    if installed:
        located = programs.find(program)
        if located is None:
            hint = f"Install {agent.label}, or only put the files back: moorage restore {one_line(session.id)}"
            raise NotFound(f"`{program}` is not on the PATH", hint=hint)
        program = located  # found from here, not from the session's folder
    restored = restore_whole(transaction, session, agent, str(folder), dry_run=dry_run)
    first = preparation_arguments(agent, session.id, restored.transcript)
    command = [program, *_resume_of(agent).arguments_for(session.id, restored.transcript, folder)]
    return Launch(command, first and [program, *first], folder, restored)


def require_resumable(session: SessionRow) -> Agent:
    """Return the agent that can resume a session, or raise an error that says why none can."""
    if session.agent == "library":
        hint = "Go on with it in the program that wrote it: store.get(id)."
        raise InvalidInput(f"{one_line(session.id)} was written through the library", hint=hint)
    if session.agent == PROXY:
        raise InvalidInput(
            f"{one_line(session.id)} was only recorded", hint="Go on with it in the program that had it."
        )
    agent = installed_agent(session.agent)
    resume = _resume_of(agent)
    if session.parent_kind == "subagent" and not resume.subagents:
        hint = f"Resume the session that started it: moorage resume {one_line(session.parent_id or '')}"
        raise InvalidInput(f"{agent.label} cannot resume a subagent on its own", hint=hint)
    if session.id.startswith("-"):
        raise InvalidInput(f"{agent.label} would take this session's id for an option", hint="Use `moorage restore`.")
    return agent


def preparation_arguments(agent: Agent, session_id: str, transcript: Path) -> list[str] | None:
    """Return the arguments with which the agent has to be started once before it will resume this session, if any."""
    return _resume_of(agent).prepare(agent.home(), session_id, transcript)


def _resume_of(agent: Agent) -> Resume:
    if agent.spec.resume is None:
        hint = "`moorage handoff` continues the conversation in another agent."
        raise InvalidInput(f"Moorage can read {agent.label}'s sessions, but cannot resume one", hint=hint)
    return agent.spec.resume


def folder_for(session: SessionRow, requested: Path | None) -> Path:
    """Return the folder to resume in: the one that the user asked for, or else the session's own."""
    if requested:
        return requested.absolute()
    if not (session.cwd and os.path.isabs(session.cwd) and os.path.isdir(session.cwd)):
        cause = f"its folder, {one_line(session.cwd)}, is gone" if session.cwd else "it names no folder"
        hint = "Choose one with --in DIR. To only put its files back, use `moorage restore`."
        raise NotFound(f"cannot go on with {one_line(session.id)}: {cause}", hint=hint)
    return Path(session.cwd)


def restore_whole(
    transaction: Transaction, session: SessionRow, agent: Agent, folder: str, *, dry_run: bool = False
) -> Restored:
    """Restore what the agent lacks, and raise an error if an ancestor's transcript is not stored."""
    restored = restore_missing(transaction, session, agent, folder, dry_run=dry_run)
    if restored.missing_ancestor:
        raise MoorageError(
            f"this session needs the transcript of {one_line(restored.missing_ancestor)}, which is not kept",
            hint="Sync the folder that holds it, then resume again.",
        )
    return restored


def incomplete_warning(restored: Restored) -> str:
    """Return the warning for when the agent's own transcript has less than is stored."""
    advice = "To go on from all that is kept, move that file away and resume again."
    return f"{restored.transcript} no longer holds all of this session. {advice}"
