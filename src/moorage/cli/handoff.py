"""The `moorage handoff` command."""

from pathlib import Path

import click

from moorage.agents import AGENTS
from moorage.agents.base.writer import writer_of
from moorage.cli import common, terminal
from moorage.cli.restore import warn_if_redacted
from moorage.core.text import count, one_line
from moorage.platform.config import Config
from moorage.query.session_names import find
from moorage.services.handoff import new_session, turns
from moorage.services.resume import folder_for
from moorage.store.database import Database

_TARGET_AGENTS = [name for name, agent in AGENTS.items() if agent.spec.writer]
# The singular for each kind of omitted content, and its plural if that is irregular.
_LEFT_OUT_NOUNS = {
    "turns": ("earlier turn", None),
    "cutOutputs": ("long output's middle", "long outputs' middles"),
    "reasoning": ("piece of reasoning", "pieces of reasoning"),
    "images": ("image", None),
    "notices": ("notice or system prompt", "notices and system prompts"),
}
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command("handoff")
@common.session_argument
@click.option(
    "--to",
    "target",
    required=True,
    type=click.Choice(_TARGET_AGENTS),
    help="Choose the agent that will continue the conversation.",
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
@common.reading_options
@common.json_option
def handoff_command(name: str, target: str, folder: Path | None, max_tokens: int, as_json: bool) -> None:
    """Continue a conversation in a different agent.

    This writes a new session for the other agent, which you then start with `moorage resume`. The original session is
    not changed.

    The new session starts from the context that the model would see now. If that is longer than --max-tokens, it keeps
    the original task and the most recent turns.
    """
    config = common.load_config()
    writer = writer_of(AGENTS[target])
    with common.open_store(config) as database:
        with database.read() as transaction:
            session = find(transaction, name)
            warn_if_redacted(session)
            new = new_session.blank(str(folder_for(session, folder)))
            prepared = turns.prepare(transaction, session, max_tokens)
        path = new_session.write(writer, new, session, writer.new_records(new, prepared.turns))
        sync_new_transcript(database, config, path)
    left_out = {kind: prepared.left_out[kind] for kind in _LEFT_OUT_NOUNS}
    if as_json:
        fields = {"sessionId": new.id, "agent": target, "path": str(path), "parentId": session.id}
        return terminal.print_json(
            fields | {"turns": len(prepared.turns), "tokens": prepared.tokens, "leftOut": left_out}
        )
    omitted = [count(number, *_LEFT_OUT_NOUNS[kind]) for kind, number in left_out.items() if number]
    omitted.append("the agent's own instructions")
    return terminal.say(
        f"Handed {count(len(prepared.turns), 'turn')}, about {prepared.tokens:,} tokens, to {writer.agent.label}.",
        f"Left out: {', '.join(omitted)}, and any encrypted reasoning.",
        one_line(f"Go on with: moorage resume {new.id}"),
    )


def sync_new_transcript(database: Database, config: Config, path: Path) -> None:
    """Sync a newly written transcript into the user's own store. A named store, such as a team's, is only read."""
    if config.named_store is None and config.history_enabled:
        common.run_sync(database, [path])
