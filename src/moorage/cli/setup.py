"""The `moorage setup` command."""

import textwrap

import click

from moorage.agents import AGENTS
from moorage.cli import common, terminal
from moorage.core.errors import InvalidInput, Refused, Unproven
from moorage.core.text import count, terminal_safe
from moorage.render.formatting import agent_label
from moorage.services.setup.changes import PROMPT_HOOK, SERVICE, Change

_OUTCOME_WORDS = {"done": "Done.", "declined": "Left as it was.", "refused": "Not done:", "skipped": "Skipped."}


@click.command("setup")
@click.option("--prompt-hook", is_flag=True, help="Also offer a hook that tells the agent of related earlier sessions.")
@click.option("--agent", "names", multiple=True, metavar="NAME", help="Change only this agent. This can be repeated.")
@click.option("--no-service", is_flag=True, help="Leave the background service alone.")
@click.option("--undo", is_flag=True, help="Remove what setup has added. With --prompt-hook, remove only the hook.")
@click.option("--dry-run", is_flag=True, help="Show the changes without making them.")
@click.option("-y", "--yes", is_flag=True, help="Make every change without asking.")
@common.store_option
@common.json_option
def setup_command(
    prompt_hook: bool, names: tuple[str, ...], no_service: bool, undo: bool, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Add Moorage to the agents that you have installed.

    This offers the MCP server and the status line to each agent that supports them, and then the background service. It
    shows each change and asks first. Everything else in your settings files stays as it is.

    The exit status is 3 if a change was refused, and 4 if its outcome could not be determined.
    """
    from moorage.services.setup import steps

    config = common.load_config()
    supported = [name for name, agent in AGENTS.items() if agent.spec.integration]
    if unknown := [name for name in names if name not in supported]:
        raise InvalidInput(f"setup knows no agent called {unknown[0]!r}", hint=f"Choose from {', '.join(supported)}.")
    dialogue = _Dialogue(dry_run=dry_run, yes=yes, as_json=as_json)

    def is_wanted(change: Change) -> bool:
        if (no_service and change.part == SERVICE) or (prompt_hook and change.part != PROMPT_HOOK):
            return False
        return not names or change.agent in names

    if undo:
        pending = steps.undo(config, dialogue.ask, is_wanted, is_dry_run=dry_run)
    else:
        agents = [AGENTS[name] for name in dict.fromkeys(names)] or steps.installed_agents()
        if not agents:
            terminal.note(f"No agent was found. Setup looks for {', '.join(map(agent_label, supported))}.")
        with_service = not (no_service or names)
        pending = steps.set_up(config, agents, dialogue.ask, with_prompt_hook=prompt_hook, with_service=with_service)
    changes = [dialogue.report(change) for change in pending]
    if as_json:
        terminal.print_json({"changes": changes})
    elif undo and not changes:
        terminal.say("There is nothing to undo.")
    elif dry_run:
        terminal.say("This was a dry run, so nothing was changed.")
    elif not undo and any(change.outcome == "done" for change in changes):
        terminal.say("Restart any agent that is running. `moorage setup --undo` takes these changes back.")
    outcomes = [change.outcome for change in changes]
    if "unknown" in outcomes:
        raise Unproven(f"could not tell the outcome of {count(outcomes.count('unknown'), 'change')}")
    if "refused" in outcomes:
        raise Refused(f"{count(outcomes.count('refused'), 'change')} could not be made")


class _Dialogue:
    """Shows each change, asks about it, and says what came of it."""

    def __init__(self, *, dry_run: bool, yes: bool, as_json: bool) -> None:
        self._dry_run = dry_run
        self._yes = yes
        self._as_json = as_json
        self._shown: Change | None = None

    def ask(self, change: Change) -> bool | None:
        self._show(change)
        if self._dry_run:
            return None
        try:
            if not self._yes:
                common.confirm("  Make this change?")
        except Refused as refusal:
            if refusal.hint:  # the input has ended, so nobody is there to answer
                raise Refused("no answer was given, so setup stopped", hint=refusal.hint) from None
            return False
        return True

    def report(self, change: Change) -> Change:
        if self._shown is not change:
            self._show(change)
        if sentence := " ".join(filter(None, [_OUTCOME_WORDS.get(change.outcome), change.note])):
            self._print(textwrap.indent(sentence, "  "))
        self._print("")
        return change

    def _show(self, change: Change) -> None:
        self._shown = change
        subject = f"{agent_label(change.agent)}: {change.part}" if change.agent else f"The {change.part}"
        self._print(f"{subject}, in {terminal.home_relative(change.file)}")
        for line in change.diff if change.outcome != "unchanged" else ():
            self._print(f"  {line}")

    def _print(self, text: str) -> None:
        if not self._as_json:
            terminal.say(terminal_safe(text))
        elif not (self._yes or self._dry_run):  # whoever is asked has to see the change
            terminal.note(text)
