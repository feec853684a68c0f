"""The `moorage ls` command."""

import click

from moorage.cli import common, run_common, terminal
from moorage.cli.terminal import CYAN, DIM, MAGENTA, RED, YELLOW, Column
from moorage.core.text import one_line
from moorage.render import formatting
from moorage.runs import overview
from moorage.runs.overview import RunListing

_COLUMNS = (
    Column("NUM", right=True, style=MAGENTA),
    Column("NAME", style=CYAN),
    Column("STATE"),
    Column("ACTIVITY", value_styles={"waiting": YELLOW, "failed": RED, "interrupted": YELLOW, "unknown": DIM}),
    Column("AGENT"),
    Column("BRANCH", shrinks=True, paths=True),
    Column("COST", right=True),
    Column("AGE", right=True, style=DIM),
    Column("TASK", shrinks=True),
)


@click.command("ls")
@click.option("--all", "everything", is_flag=True, help="Also list decommissioned runs.")
@click.option("--evidence", is_flag=True, help="Show the evidence for each run's state and activity.")
@common.store_option
@common.json_option
def ls_command(everything: bool, evidence: bool, as_json: bool) -> None:
    """List the runs and show what each one is doing.

    A run is an agent or other command that Moorage manages in tmux. A * after a branch means that there are uncommitted
    changes, and a ? marks anything that could not be checked. This command changes nothing.
    """
    with run_common.open_supervisor() as supervisor:
        runs = overview.list_runs(supervisor, decommissioned=everything)
    if as_json:
        terminal.print_json({"runs": [listing.as_json(evidence=evidence) for listing in runs]})
    elif runs:
        heading, *lines = terminal.table(_COLUMNS, list(map(_row, runs)))
        terminal.say(heading)
        for line, listing in zip(lines, runs, strict=True):
            terminal.say(line)
            if evidence:
                terminal.say(*_evidence(listing))
    else:
        terminal.note("No runs. `moorage new` starts one.")
    unverifiable_runs: dict[str, list[str]] = {}
    for listing in runs:
        reason = listing.observed.unverifiable_reason
        if listing.observed.run.is_local and reason:
            unverifiable_runs.setdefault(reason, []).append(str(listing.observed.run.num))
    for reason, nums in unverifiable_runs.items():
        terminal.note(f"moorage: cannot check run {', '.join(nums)}: {reason}")


def _row(listing: RunListing) -> list[str]:
    run = listing.observed.run
    git_status = listing.git_status
    if run.state == "deleted":
        return [str(run.num), "-- deleted --", *[""] * (len(_COLUMNS) - 2)]
    branch = (git_status and git_status.branch) or (run.workspace and run.workspace.branch) or ""
    return [
        str(run.num),
        run.name,
        "active?" if run.state == "active" and listing.observed.unverifiable_reason else run.state,
        listing.observed.activity if run.state == "active" else "",
        run.agent if run.is_local else f"{run.agent}@{run.machine}",
        branch + ({True: "*", False: "", None: "?"}[git_status.dirty] if git_status else ""),
        formatting.dollars(listing.totals) if run.session_id else "",
        formatting.age(run.created_at),
        one_line(listing.task or "", 80),
    ]


def _evidence(listing: RunListing) -> list[str]:
    observed = listing.observed
    lines = [f"pane: {observed.verdict.kind}; {observed.verdict.why}"] if observed.verdict else []
    if observed.run.why:
        lines.append(f"{observed.run.state}: {observed.run.why}")
    for sign in observed.signs:
        lines.append(
            f"{sign.source}: {sign.activity}; {sign.detail}" + (f" ({formatting.age(sign.at)})" if sign.at else "")
        )
    return [terminal.paint(f"     {one_line(line)}", DIM) for line in lines]
