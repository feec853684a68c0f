"""The `moorage resume` command."""

import os
import subprocess
import sys
from pathlib import Path

import click

from moorage.agents.base.launcher import launcher_of
from moorage.cli import common, run_common, terminal
from moorage.cli.restore import report_generations, warn_if_redacted
from moorage.core.text import count, terminal_safe
from moorage.platform import programs, shell_lines, systems
from moorage.query.session_names import find, full_name
from moorage.runs import occupancy
from moorage.services import resume_run
from moorage.services.restore import Restored
from moorage.services.resume import incomplete_warning, prepare, require_resumable
from moorage.store.sessions import SessionRow


@click.command("resume", cls=run_common.CommandWithFlags)
@click.argument("name", metavar="[RUN|SESSION]", required=False, shell_complete=run_common.complete_run_or_session)
@click.option("--all", "everything", is_flag=True, help="Resume every run that was cut short, for example by a reboot.")
@click.option(
    "-d", "--detach", is_flag=True, help="Start the session as a new run in tmux, instead of on this terminal."
)
@click.option("-n", "--name", "new_name", metavar="NAME", help="With --detach, give the new run this name.")
@click.option("-a", "--attach", is_flag=True, help="Connect this terminal to the run once it has started.")
@click.option("--fresh", is_flag=True, help="Restart the run with a new, empty conversation.")
@click.option(
    "--in", "folder", metavar="DIR", type=run_common.FOLDER, help="Start in this folder instead of the original one."
)
@click.option(
    "--print",
    "only_print",
    is_flag=True,
    help="Print the commands that would resume the session, without running them or writing any file.",
)
@click.option("--restore-only", is_flag=True, help="Restore the session's missing files, without starting the agent.")
@common.reading_options
@common.json_option
def resume_command(
    name: str | None,
    flags: list[str],
    everything: bool,
    detach: bool,
    new_name: str | None,
    attach: bool,
    fresh: bool,
    folder: Path | None,
    only_print: bool,
    restore_only: bool,
    as_json: bool,
) -> None:
    """Continue a run or a session.

    The agent starts in the conversation's original folder, after any missing files have been restored. Any FLAGS after
    -- are passed to the agent.

    A RUN starts again in tmux, with its worktree and the flags that it had before. A SESSION starts on this terminal,
    unless you pass --detach. With --json, a session's files are restored but the agent is not started.
    """
    has_options = flags or attach or fresh or folder or only_print or restore_only or new_name
    if everything == (name is not None) or (everything and has_options):
        raise click.UsageError("Name a run or a session, or give --all alone.")
    if everything or detach or attach:
        systems.require_tmux_support()
    if name is None:
        return _resume_all(as_json)
    with run_common.open_supervisor() as supervisor:
        run = run_common.run_or_none(supervisor.database, name)
        if (
            ((only_print or restore_only) and (run or detach or attach))
            or (fresh and not run)
            or (new_name and (run or not (detach or attach)))
        ):
            raise click.UsageError(
                "--print and --restore-only are for a session, --fresh is for a run,"
                " and --name is for a session with --detach."
            )
        if run:
            run = resume_run.resume(supervisor, run, flags=flags, folder=folder, fresh=fresh)
            return run_common.report_start(supervisor, run, "Resumed", as_json=as_json, attach=attach)
    with common.open_store(common.load_config()) as database:
        with database.read() as transaction:
            session = find(transaction, name)
            warn_if_redacted(session)
        if detach or attach:
            supervisor = run_common.supervisor_of(database)
            run = resume_run.from_history(supervisor, session, flags=flags, folder=folder, name=new_name)
            return run_common.report_start(supervisor, run, "Resumed", as_json=as_json, attach=attach)
        starts_agent = not (only_print or restore_only or as_json)
        if starts_agent:
            agent = require_resumable(session)
            if agent.spec.launcher:
                occupancy.require_vacant(database, launcher_of(agent), session.id)
        with database.read() as transaction:
            launch = prepare(transaction, session, folder, installed=starts_agent, dry_run=only_print)
    _report_restored(launch.restored)
    command = [*launch.command, *flags]
    restore_command = _restore_only_command(session, folder) if launch.restored.unwritten else None
    if as_json:
        steps = {
            "command": command,
            "first": launch.prepare_command,
            "restore": restore_command,
            "cwd": str(launch.folder),
        }
        terminal.print_json(steps | launch.restored.as_json())
    elif only_print:
        commands = filter(None, (restore_command, ["cd", str(launch.folder)], launch.prepare_command, command))
        terminal.say(terminal_safe(shell_lines.in_sequence(commands)))
    elif starts_agent:
        exec_agent(launch.folder, command, launch.prepare_command)
    return None


def _resume_all(as_json: bool) -> None:
    with run_common.open_supervisor() as supervisor:
        result = resume_run.resume_all(supervisor)
        if as_json:
            failed = [{"num": run.num, "why": error.message} for run, error in result.failures]
            terminal.print_json({"runs": run_common.runs_as_json(supervisor, result.runs), "failed": failed})
        else:
            for run in result.runs:
                run_common.report_start(supervisor, run, "Resumed", as_json=False)
    for _, error in result.failures:
        terminal.note(f"moorage: {error}")
    if result.failures:
        raise click.exceptions.Exit(max(error.exit_status for _, error in result.failures))
    if not result.runs:
        terminal.note("No run was cut short. `moorage resume RUN` starts one that was stopped, or exited.")


def _report_restored(restored: Restored) -> None:
    if restored.written:
        terminal.note(f"Restored {count(len(restored.written), 'file')}.")
        report_generations([file for file in restored.rewritten_files if file.path in restored.written])
    if restored.lacks_turns:
        terminal.note(f"moorage: {incomplete_warning(restored)}")


def _restore_only_command(session: SessionRow, folder: Path | None) -> list[str]:
    command = ["moorage", "resume", full_name(session) if session.scope else session.id, "--restore-only"]
    if named_store := common.store_option_value():
        command += ["--store", named_store]
    return [*command, "--in", str(folder.absolute())] if folder else command


def exec_agent(folder: Path, command: list[str], prepare_command: list[str] | None = None) -> None:
    """Replace this process with the agent."""
    sys.stdout.flush()
    os.chdir(folder)
    if prepare_command:
        subprocess.run(programs.for_subprocess(prepare_command), check=False)  # the agent will report a failure
    programs.replace_process(command, {**os.environ, "PWD": str(folder)})
