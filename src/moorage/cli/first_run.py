"""What `moorage` alone does the first time: it syncs, and says what it found and what to try next."""

from contextlib import closing

from moorage import store
from moorage.cli import common, terminal
from moorage.cli.sync import sync_configured_homes, warn_of_clean_up
from moorage.core.text import count, one_line
from moorage.render.terminal_layout import BOLD
from moorage.services.agents import list_agents

_NEXT_STEPS = {
    "moorage": "browse them in a live dashboard",
    "moorage search WORDS": "ask them a question",
    "moorage cost": "see what they would cost at API prices",
    "moorage setup": "let your agents search them",
}


def greet_if_new() -> bool:
    """Greet a user who has no store yet, and return whether there was such a user."""
    config = common.load_config()
    if config.has_store or not common.syncs_before_reading(config):
        return False
    terminal.say(one_line(f"Moorage copies your agents' history into {terminal.home_relative(config.store)}."))
    with closing(store.connect(config.store)) as database:
        common.report_problems(common.run_sync(database) + sync_configured_homes(database, config))
        found = sorted(list_agents(database).agents, key=lambda agent: -agent.sessions)
    found = [agent for agent in found if agent.sessions]
    if not found:
        terminal.say("It found none yet. `moorage agents` says where it looks, and `moorage demo` shows it on samples.")
        return True
    total = count(sum(agent.sessions for agent in found), "session")
    width = max(len(f"{agent.sessions:,}") for agent in found)
    terminal.say(
        "", f"It found {total}:", *(f"  {agent.sessions:{width},}  {one_line(agent.label)}" for agent in found)
    )
    width = max(map(len, _NEXT_STEPS))
    steps = (f"  {terminal.paint(command.ljust(width), BOLD)}  {purpose}" for command, purpose in _NEXT_STEPS.items())
    terminal.say("", "Try next:", *steps, "")
    warn_of_clean_up(config)
    return True
