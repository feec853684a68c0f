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
    Column("ACTIVITY", marks={"waiting": YELLOW, "failed": RED, "interrupted": YELLOW, "unknown": DIM}),
    Column("AGENT"),
    Column("BRANCH", shrinks=True, paths=True),
    Column("COST", right=True),
    Column("AGE", right=True, style=DIM),
    Column("TASK", shrinks=True),
)


@click.command()
@click.option("--all", "everything", is_flag=True, help="Also list decommissioned runs.")
@click.option("--evidence", is_flag=True, help="Say what each run's state and activity rest on.")
@common.store_option
@common.json_option
def ls(everything: bool, evidence: bool, as_json: bool) -> None:
    """List the runs. This changes nothing.

    A * after a branch marks uncommitted changes, and a ? anything that could not be checked.
    """
    with run_common.supervising() as supervisor:
        runs = overview.list_runs(supervisor, decommissioned=everything)
    if as_json:
        terminal.emit({"runs": [each.as_json(evidence=evidence) for each in runs]})
    elif runs:
        heading, *lines = terminal.table(_COLUMNS, list(map(_row, runs)))
        terminal.say(heading)
        for line, each in zip(lines, runs, strict=True):
            terminal.say(line, *(_evidence(each) if evidence else ()))
    else:
        terminal.note("No runs. `moorage new` starts one.")
    doubts: dict[str, list[str]] = {}
    for each in runs:
        if each.observed.run.is_local and (why := each.observed.unverifiable_reason):
            doubts.setdefault(why, []).append(str(each.observed.run.num))
    for why, nums in doubts.items():
        terminal.note(f"moorage: cannot check run {', '.join(nums)}: {why}")


def _row(listed: RunListing) -> list[str]:
    run, standing = listed.observed.run, listed.git_status
    if run.state == "deleted":
        return [str(run.num), "-- deleted --", *[""] * (len(_COLUMNS) - 2)]
    branch = (standing and standing.branch) or (run.workspace and run.workspace.branch) or ""
    return [
        str(run.num),
        run.name,
        run.state + "?" * bool(listed.observed.unverifiable_reason and run.state == "active"),
        listed.observed.activity if run.state == "active" else "",
        run.agent if run.is_local else f"{run.agent}@{run.machine}",
        branch + ({True: "*", False: "", None: "?"}[standing.dirty] if standing else ""),
        formatting.dollars(listed.totals) if run.session_id else "",
        formatting.age(run.created_at),
        one_line(listed.task or "", 80),
    ]


def _evidence(listed: RunListing) -> list[str]:
    observed = listed.observed
    lines = [f"pane: {observed.verdict.kind}; {observed.verdict.why}"] if observed.verdict else []
    lines += [f"{observed.run.state}: {observed.run.why}"] if observed.run.why else []
    for sign in observed.signs:
        lines.append(
            f"{sign.source}: {sign.activity}; {sign.detail}" + (f" ({formatting.age(sign.at)})" if sign.at else "")
        )
    return [terminal.paint(f"     {one_line(line)}", DIM) for line in lines]
