"""The `moorage new` command."""

from pathlib import Path
from typing import BinaryIO

import click

from moorage.cli import common, run_common
from moorage.runs import start
from moorage.runs.records import COMMAND
from moorage.runs.worktrees import WorktreeOptions


@click.command("new", cls=run_common.CommandWithFlags)
@click.argument("agent", required=False)
@run_common.start_options
@click.option(
    "--in",
    "folder",
    type=run_common.FOLDER,
    default=".",
    metavar="DIR",
    help="Start in this folder instead of the current one.",
)
@click.option(
    "-w",
    "--worktree",
    is_flag=True,
    help="Work in a new git worktree. --base, --branch, --copy and --setup each imply this.",
)
@click.option(
    "--base",
    metavar="REF",
    help="Start the worktree from this branch or commit, and merge into it later.  [default: the current branch]",
)
@click.option(
    "--branch",
    metavar="NAME",
    help="Use this branch, new or existing, for the worktree.  [default: moorage/ followed by the run's name]",
)
@click.option(
    "--copy",
    multiple=True,
    metavar="GLOB",
    help="Copy matching files, such as .env, from your checkout into the worktree. This option can be repeated.",
)
@click.option(
    "--setup",
    metavar="COMMAND",
    help="Run this command in the worktree before the agent starts, instead of the configured setup command.",
)
@click.option(
    "--on-limit",
    metavar="wait|AGENT|none",
    help="At a usage limit, continue the turn after the reset, or hand the conversation to AGENT, which may have "
    "flags.  [default: runs.on_limit, or none]",
)
@click.option("--record", is_flag=True, help="Also record the agent's model calls, through the proxy.")
@common.store_option
@common.json_option
def new_command(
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
    on_limit: str | None,
    record: bool,
    as_json: bool,
) -> None:
    """Start an agent in tmux, as a new run.

    AGENT is the agent's name, such as claude or codex. Any FLAGS after -- are passed to it. If you leave out AGENT, you
    can put any command after --, and the prompt becomes its last argument.

    \b
      moorage new claude -w -p "Fix the flaky test" -- --model opus
      moorage new -- npm run dev
    """
    prompt = run_common.prompt_from(prompt, prompt_file)
    worktree_options = WorktreeOptions(base, branch, copy, setup)
    with run_common.open_supervisor(create=True) as supervisor:
        if agent is None:
            agent = COMMAND if flags and not flags[0].startswith("-") else supervisor.config.settings.runs.agent
        if agent == COMMAND and not flags:
            raise click.UsageError("Put the command after --.")
        common.warn_if_history_disabled(supervisor.config)
        run = start.new(
            supervisor,
            agent,
            flags,
            folder,
            name=new_name,
            prompt=prompt,
            record=record,
            on_limit=on_limit,
            worktree_options=worktree_options if worktree or worktree_options != WorktreeOptions() else None,
        )
        run_common.report_start(supervisor, run, "Started", as_json=as_json, attach=attach)
