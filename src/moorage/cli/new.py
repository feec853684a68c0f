from pathlib import Path
from typing import BinaryIO

import click

from moorage.cli import common, run_common
from moorage.runs import start
from moorage.runs.records import COMMAND
from moorage.runs.worktrees import WorktreeOptions


@click.command(cls=run_common.WithFlags)
@click.argument("agent", required=False)
@run_common.start_options
@click.option("--in", "folder", type=run_common.FOLDER, default=".", metavar="DIR", help="Start there instead of here.")
@click.option("-w", "--worktree", is_flag=True, help="Work in a new git worktree. Each option below implies this.")
@click.option("--base", metavar="REF", help="Start from this, and merge into it.  [default: the current branch]")
@click.option("--branch", metavar="NAME", help="A new or an existing branch.  [default: moorage/NAME]")
@click.option("--copy", multiple=True, metavar="GLOB", help="Also copy these files from the checkout, such as .env.")
@click.option("--setup", metavar="COMMAND", help="Run this in the worktree first, instead of the configured command.")
@click.option("--record", is_flag=True, help="Keep its model calls too, through the proxy.")
@common.store_option
@common.json_option
def new(
    agent: str | None,
    flags: list[str],
    new_name: str | None,
    prompt: str | None,
    prompt_file: BinaryIO | None,
    attach: bool,
    folder: Path,
    worktree: bool,
    base: str | None,
    branch: str | None,
    copy: tuple[str, ...],
    setup: str | None,
    record: bool,
    as_json: bool,
) -> None:
    """Start AGENT, such as claude or codex, in tmux, with any FLAGS of its own.

    Without AGENT, what follows -- is any command, and a prompt becomes its last argument.

    \b
      moorage new claude -w -p "Fix the flaky test" -- --model opus
      moorage new -- npm run dev
    """
    prompt = run_common.prompt_from(prompt, prompt_file)
    wish = WorktreeOptions(base, branch, copy, setup)
    with run_common.supervising(create=True) as supervisor:
        if agent is None:
            agent = COMMAND if flags and not flags[0].startswith("-") else supervisor.config.settings.runs.agent
        if agent == COMMAND and not flags:
            raise click.UsageError("Put the command after --.")
        common.mention_if_off(supervisor.config)
        run = start.new(
            supervisor,
            agent,
            flags,
            folder,
            name=new_name,
            prompt=prompt,
            record=record,
            wish=wish if worktree or wish != WorktreeOptions() else None,
        )
        run_common.report_start(supervisor, run, "Started", as_json=as_json, attach=attach)
