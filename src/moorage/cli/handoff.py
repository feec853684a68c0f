"""The `moorage handoff` command."""

from pathlib import Path

import click

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.cli import common, terminal
from moorage.cli.restore import warn_if_redacted
from moorage.cli.resume import exec_agent, resume_command
from moorage.core.errors import InvalidInput, NotFound
from moorage.core.text import count, one_line
from moorage.platform import programs
from moorage.platform.config import Config
from moorage.services.handoff import brief, turns
from moorage.services.handoff.session import hand_off
from moorage.services.resume import folder_for
from moorage.services.session_refs import find
from moorage.store.database import Database

# The singular for each kind of omitted content, and its plural if that is irregular.
_LEFT_OUT_NOUNS = {
    "turns": ("earlier turn", None),
    "cutOutputs": ("long output's middle", "long outputs' middles"),
    "reasoning": ("piece of reasoning", "pieces of reasoning"),
    "images": ("image", None),
    "notices": ("notice or system prompt", "notices and system prompts"),
}
FOLDER = common.PathType(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command("handoff")
@common.session_argument
@click.option(
    "--to",
    "target",
    required=True,
    metavar="AGENT",
    type=click.Choice(list(AGENTS)),
    help="Choose the agent that will continue the conversation. `moorage agents` lists them.",
)
@click.option(
    "--in", "folder", metavar="DIR", type=FOLDER, help="Continue in this folder instead of the session's own."
)
@click.option(
    "--max-tokens",
    type=click.IntRange(500, 10**7),
    default=turns.DEFAULT_TOKENS,
    metavar="N",
    help="Limit the copied conversation to about N tokens.  [default: 100000]",
)
@click.option("--start", is_flag=True, help="Start the agent on this terminal, instead of saying how to.")
@common.reading_options
@common.json_option
def handoff_command(name: str, target: str, folder: Path | None, max_tokens: int, start: bool, as_json: bool) -> None:
    """Continue a conversation in a different agent.

    This writes a new session for the other agent, which you then start with `moorage resume`. The original session is
    not changed.

    The new session starts from the context that the model would see now. If that is longer than --max-tokens, it keeps
    the original task and the most recent turns.

    For an agent whose sessions Moorage cannot write, this prints a brief of the conversation, to be its first prompt.
    """
    if start and as_json:
        raise click.UsageError("Give either --start or --json.")
    config = common.load_config()
    if AGENTS[target].spec.writer is None:
        return _hand_brief(config, name, AGENTS[target], folder, max_tokens, start=start, as_json=as_json)
    with common.open_store(config) as database:
        with database.read() as transaction:
            session = find(transaction, name)
        warn_if_redacted(session)
        new = hand_off(database, session, AGENTS[target], folder, max_tokens)
        sync_new_transcript(database, config, new.path)
    prepared = new.copied
    left_out = {kind: prepared.left_out[kind] for kind in _LEFT_OUT_NOUNS}
    if as_json:
        fields = {"sessionId": new.session_id, "agent": target, "path": str(new.path), "parentId": session.id}
        return terminal.print_json(
            fields | {"turns": len(prepared.turns), "tokens": prepared.tokens, "leftOut": left_out}
        )
    omitted = [count(number, *_LEFT_OUT_NOUNS[kind]) for kind, number in left_out.items() if number]
    omitted.append("the agent's own instructions")
    terminal.say(
        f"Handed {count(len(prepared.turns), 'turn')}, about {prepared.tokens:,} tokens, to {AGENTS[target].label}.",
        f"Left out: {', '.join(omitted)}, and any encrypted reasoning.",
    )
    if start:
        click.get_current_context().invoke(resume_command, name=new.session_id, flags=[])
        return None
    return terminal.say(one_line(f"Go on with: moorage resume {new.session_id}"))


def _hand_brief(
    config: Config, name: str, agent: Agent, folder: Path | None, max_tokens: int, *, start: bool, as_json: bool
) -> None:
    with common.open_store(config) as database, database.read() as transaction:
        session = find(transaction, name)
        warn_if_redacted(session)
        prompt = brief.as_prompt(transaction, session, max_tokens)
    arguments = agent.spec.first_prompt
    command = arguments and [agent.program, *(word.replace("{prompt}", prompt) for word in arguments)]
    if as_json:
        terminal.print_json({"agent": agent.name, "parentId": session.id, "prompt": prompt, "command": command})
    elif not start:
        terminal.say(prompt)
        advice = " Or add --start, which does that for you." if command else ""
        terminal.note(f"Give this brief to {agent.label} as its first prompt.{advice}")
    elif not command:
        hint = "Leave out --start, and paste the brief that is printed."
        raise InvalidInput(f"Moorage cannot start {agent.label} with a prompt", hint=hint)
    elif program := programs.find(agent.program):
        exec_agent(folder_for(session, folder), [program, *command[1:]])
    else:
        raise NotFound(f"`{agent.program}` is not on the PATH", hint=f"Install {agent.label}, or leave out --start.")


def sync_new_transcript(database: Database, config: Config, path: Path) -> None:
    """Sync a newly written transcript into the user's own store. A named store, such as a team's, is only read."""
    if config.named_store is None and config.history_enabled:
        common.run_sync(database, [path])
