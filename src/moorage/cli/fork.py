"""The `moorage fork` command."""

from typing import BinaryIO

import click

from moorage.cli import common, run_common
from moorage.runs.worktrees import WorktreeOptions
from moorage.services import resume_run


@click.command("fork")
@run_common.run_argument
@run_common.start_options
@click.option(
    "-w",
    "--worktree/--no-worktree",
    default=None,
    help="Choose whether the new run gets its own git worktree.  [default: yes, if RUN has one]",
)
@click.option(
    "--branch",
    metavar="NAME",
    help="Use this branch for the new worktree.  [default: moorage/ followed by the run's name]",
)
@common.store_option
@common.json_option
def fork_command(
    name: str,
    new_name: str | None,
    prompt: str | None,
    prompt_file: BinaryIO | None,
    attach: bool,
    worktree: bool | None,
    branch: str | None,
    as_json: bool,
) -> None:
    """Start a new run from a copy of a run's conversation and files.

    Uncommitted changes are copied to the new worktree too. The original run is not changed.
    """
    prompt = run_common.prompt_from(prompt, prompt_file)
    with run_common.open_run(name) as (supervisor, source):
        if worktree is None:
            worktree = bool(branch or source.workspace)
        worktree_options = WorktreeOptions(branch=branch) if worktree else None
        run = resume_run.fork(supervisor, source, name=new_name, prompt=prompt, worktree_options=worktree_options)
        run_common.report_start(supervisor, run, "Started", as_json=as_json, attach=attach)
