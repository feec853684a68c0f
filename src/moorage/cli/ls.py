"""The `moorage ls` command."""

from typing import Any

import click
import msgspec

from moorage.cli import common, run_common, terminal
from moorage.cli.terminal import Column
from moorage.core import times
from moorage.core.text import one_line
from moorage.render import formatting
from moorage.render.terminal_layout import CYAN, DIM, MAGENTA, RED, YELLOW
from moorage.services.run_results import Run

_ACTIVITY_STYLES = {"waiting": YELLOW, "failed": RED, "limited": YELLOW, "interrupted": YELLOW, "unknown": DIM}
_COLUMNS = (
    Column("NUM", right=True, style=MAGENTA),
    Column("NAME", style=CYAN),
    Column("STATE"),
    Column("ACTIVITY", value_styles=_ACTIVITY_STYLES),
    Column("AGENT"),
    Column("BRANCH", shrinks=True, paths=True),
    Column("MERGE", value_styles={"conflict": RED, "merged": DIM}),
    Column("COST", right=True),
    Column("AGE", right=True, style=DIM),
    Column("TASK", shrinks=True),
)


@click.command("ls")
@click.option("--all", "everything", is_flag=True, help="Also list decommissioned runs.")
@click.option("--evidence", is_flag=True, help="Show the evidence for each run's state and activity, and its log.")
@click.option("--host", metavar="HOST", help="List the runs of this machine, over ssh. It needs Moorage.")
@common.store_option
@common.json_option
def ls_command(everything: bool, evidence: bool, host: str | None, as_json: bool) -> None:
    """List the runs and show what each one is doing.

    A run is an agent or other command that Moorage manages in tmux. A * after a branch means that there are uncommitted
    changes. MERGE says whether the branch is ahead of its base, is merged, or would conflict. A ? marks anything that
    could not be checked. This command changes nothing.
    """
    listed = _list_here(everything, evidence) if host is None else _list_there(host, everything, evidence)
    runs = msgspec.convert(listed, list[Run])
    if as_json:
        terminal.print_json({"runs": listed})
    elif runs:
        heading, *lines = terminal.table(_COLUMNS, list(map(_row, runs)))
        terminal.say(heading)
        for line, run, fields in zip(lines, runs, listed, strict=True):
            details = [*_remarks(run), *(_evidence(run, fields) if evidence else ())]
            terminal.say(line, *(terminal.paint(f"     {one_line(detail)}", DIM) for detail in details))
    else:
        terminal.note("No runs. `moorage new` starts one.")
    unverifiable_runs: dict[str, list[str]] = {}
    for run in runs:
        if run.is_local and run.ownership == "unverifiable":
            unverifiable_runs.setdefault(str(run.ownership_why), []).append(str(run.num))
    for reason, nums in unverifiable_runs.items():
        terminal.note(f"moorage: cannot check run {', '.join(nums)}: {reason}")


def _list_here(everything: bool, evidence: bool) -> list[dict[str, Any]]:
    from moorage.runs import overview

    with run_common.open_supervisor() as supervisor:
        listings = overview.list_runs(supervisor, decommissioned=everything)
    return [listing.as_json(evidence=evidence) for listing in listings]


def _list_there(host: str, everything: bool, evidence: bool) -> list[dict[str, Any]]:
    from moorage.services import other_machine

    return other_machine.list_runs(common.load_config(), host, decommissioned=everything, evidence=evidence)


def _row(run: Run) -> list[str]:
    if run.state == "deleted":
        return [str(run.num), "-- deleted --", *[""] * (len(_COLUMNS) - 2)]
    cells = [
        str(run.num),
        run.name,
        "active?" if run.state == "active" and run.ownership == "unverifiable" else run.state,
        run.activity if run.state == "active" else "",
        run.agent if run.is_local else f"{run.agent}@{run.machine}",
        (run.branch or "") + ({True: "*", False: "", None: "?"}[run.dirty] if run.in_git else ""),
        {"ahead": f"{run.ahead} ahead", "unknown": "?"}.get(run.merge or "", run.merge or ""),
        formatting.dollars(run.totals) if run.session_id else "",
        _age(run.created_at),
        one_line(run.task or "", 80),
    ]
    return list(map(one_line, cells))


def _remarks(run: Run) -> list[str]:
    """Return what the user should know of a run that its row has no room for."""
    if run.state == "active" and run.activity == "limited":
        return [formatting.usage_limit(times.from_record(run.resets_at), run.on_limit)]
    if run.state == "stopped" and run.moved_to:
        return [str(run.why)]
    return []


def _evidence(run: Run, fields: dict[str, Any]) -> list[str]:
    lines = [f"pane: {run.ownership}; {run.ownership_why}"] if run.ownership else []
    if run.why and run.why != run.ownership_why:
        lines.append(f"{run.state}: {run.why}")
    for sign in fields.get("evidence", ()):
        age = f" ({_age(sign['at'])})" if sign["at"] else ""
        lines.append(f"{sign['source']}: {sign['activity']}; {sign['detail']}{age}")
    return lines + [f"log: {line.text} ({_age(line.at)})" for line in run.log]


def _age(at: str | None) -> str:
    return formatting.age(times.from_record(at) or 0) if at else ""
