from typing import BinaryIO

import click

from moorage.cli import common, run_common
from moorage.runs.worktrees import WorktreeOptions
from moorage.services import resume_run


@click.command()
@run_common.run_argument
@run_common.start_options
@click.option("-w", "--worktree/--no-worktree", default=None, help="Give it a worktree.  [default: if RUN has one]")
@click.option("--branch", metavar="NAME", help="The new worktree's branch.  [default: moorage/NAME]")
@common.store_option
@common.json_option
def fork(
    name: str,
    new_name: str | None,
    prompt: str | None,
    prompt_file: BinaryIO | None,
    attach: bool,
    worktree: bool | None,
    branch: str | None,
    as_json: bool,
) -> None:
    """Start another run from a copy of a run's conversation, and of its work, uncommitted changes included."""
    prompt = run_common.prompt_from(prompt, prompt_file)
    with run_common.named(name) as (supervisor, source):
        wish = (
            WorktreeOptions(branch=branch)
            if (bool(branch or source.workspace) if worktree is None else worktree)
            else None
        )
        run = resume_run.fork(supervisor, source, name=new_name, prompt=prompt, wish=wish)
        run_common.report_start(supervisor, run, "Started", as_json=as_json, attach=attach)
