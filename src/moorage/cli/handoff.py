from pathlib import Path

import click

from moorage.agents import AGENTS
from moorage.agents.base.writer import writer_of
from moorage.cli import common, terminal
from moorage.cli.restore import mention_redaction
from moorage.core.text import count, one_line
from moorage.platform.config import Config
from moorage.query.session_names import find
from moorage.services.handoff import new_session
from moorage.services.handoff import turns as handing
from moorage.services.resume import folder_for
from moorage.store.database import Database

_TARGETS = [name for name, agent in AGENTS.items() if agent.spec.writer]
_LEFT_OUT = {
    "turns": ("earlier turn", None),
    "cutOutputs": ("long output's middle", "long outputs' middles"),
    "reasoning": ("piece of reasoning", "pieces of reasoning"),
    "images": ("image", None),
    "notices": ("notice or system prompt", "notices and system prompts"),
}
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@common.session_argument
@click.option("--to", "target", required=True, type=click.Choice(_TARGETS), help="The agent that is to go on.")
@click.option("--in", "folder", metavar="DIR", type=FOLDER, help="Go on there, not in the session's own folder.")
@click.option(
    "--max-tokens",
    type=click.IntRange(500, 10**7),
    default=handing.USUAL_TOKENS,
    metavar="N",
    help="The budget.  [default: 100000]",
)
@common.reading_options
@common.json_option
def handoff(name: str, target: str, folder: Path | None, max_tokens: int, as_json: bool) -> None:
    """Write a new session in which another agent goes on with this conversation. The original is untouched.

    It starts from what the model would see now. If that is too long, the task and the latest turns are kept.
    """
    chosen, writer = common.settings(), writer_of(AGENTS[target])
    with common.opened(chosen) as database:
        with database.read() as transaction:
            mention_redaction(session := find(transaction, name))
            new = new_session.blank(str(folder_for(session, folder)))
            made = handing.prepare(transaction, session, max_tokens)
        path = new_session.write(writer, new, session, writer.new_records(new, made.turns))
        keep_new(database, chosen, path)
    left_out = {what: made.left_out[what] for what in _LEFT_OUT}
    if as_json:
        about = {"sessionId": new.id, "agent": target, "path": str(path), "parentId": session.id}
        return terminal.emit(about | {"turns": len(made.turns), "tokens": made.tokens, "leftOut": left_out})
    omitted = ", ".join(count(number, *_LEFT_OUT[what]) for what, number in left_out.items() if number)
    return terminal.say(
        f"Handed {count(len(made.turns), 'turn')}, about {made.tokens:,} tokens, to {writer.agent.label}.",
        f"Left out: {f'{omitted}, ' * bool(omitted)}the agent's own instructions, and any encrypted reasoning.",
        one_line(f"Go on with: moorage resume {new.id}"),
    )


def keep_new(database: Database, chosen: Config, path: Path) -> None:
    """A store that was named, such as a team's, is only read."""
    if chosen.named_store is None and chosen.history_enabled:
        common.run_sync(database, [path])
