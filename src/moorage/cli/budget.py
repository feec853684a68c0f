"""The `moorage budget` command."""

import click

from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.core.errors import Refused, Unproven
from moorage.core.model import Totals
from moorage.core.text import one_line
from moorage.render import formatting
from moorage.render.terminal_layout import CYAN, DIM, RED, YELLOW
from moorage.services import budgets, results
from moorage.services.context import Context

_STATES = {"under": "under", "over": "over", "unknown": "can't tell"}
_COLUMNS = (
    Column("BUDGET"),
    Column("PROJECT", style=CYAN, shrinks=True),
    Column("SPENT", right=True),
    Column("LIMIT", right=True),
    Column("USED", right=True),
    Column("STATE", value_styles={"over": RED, "can't tell": YELLOW}),
    Column("RESETS", style=DIM),
)


@click.command("budget")
@common.reading_options
@common.json_option
def budget_command(as_json: bool) -> None:
    """Show how much of each of your budgets is spent.

    The exit status is 3 if any budget is crossed, 4 if that cannot be told, and otherwise 0. Set budgets in
    config.toml, in dollars at API prices:

    \b
      [budget]
      daily = 20
      [budget.projects.shop]
      monthly = 300
    """
    config = common.load_config()
    with common.open_store(config) as database:
        current = budgets.current(Context.of(database, config))
    if as_json:
        terminal.print_json(results.Budgets(current))
    elif current:
        terminal.say(*terminal.table(_COLUMNS, list(map(_row, current))))
    else:
        file = one_line(terminal.home_relative(str(config.file)))
        terminal.say(f"No budget is set. Put daily, weekly or monthly dollars in {file}:", "  [budget]", "  daily = 20")
    budgets.announce_crossings(config, current)
    if over := [budget.description for budget in current if budget.state == "over"]:
        raise Refused(f"over budget: {'; '.join(over)}")
    if unknown := [budget.description for budget in current if budget.state == "unknown"]:
        hint = "A + marks spend that is known to be higher. `moorage cost` says what is missing."
        raise Unproven(f"can't tell whether a budget is crossed: {'; '.join(unknown)}", hint=hint)


def _row(budget: results.Budget) -> list[str]:
    return [
        budget.period,
        budget.project or "all",
        formatting.dollars(budget.spent),
        formatting.dollars(Totals(cost_micros=budget.limit_micros)),
        f"{budget.spent.cost_micros / max(budget.limit_micros, 1):.0%}",
        _STATES[budget.state],
        formatting.local_time(times.from_record(budget.until) or 0),
    ]
