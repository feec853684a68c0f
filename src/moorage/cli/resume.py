import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click

from moorage.agents.base.launcher import launcher_of
from moorage.cli import common, run_common, terminal
from moorage.cli.restore import explain_choices, mention_redaction
from moorage.core.text import count, terminal_safe
from moorage.query.session_names import find, full_name
from moorage.runs import occupancy
from moorage.services import resume_run as resuming
from moorage.services.restore import Restored
from moorage.services.resume import Launch, prepare, require_resumable, shortfall
from moorage.store.sessions import SessionRow


@click.command(cls=run_common.WithFlags)
@click.argument("name", metavar="[RUN|SESSION]", required=False, shell_complete=run_common.complete_either)
@click.option("--all", "everything", is_flag=True, help="Bring back every run that a reboot or the like ended.")
@click.option("-d", "--detach", is_flag=True, help="Make a run of the session, instead of using this terminal.")
@click.option("-n", "--name", "new_name", metavar="NAME", help="With --detach, what to call the new run.")
@click.option("-a", "--attach", is_flag=True, help="Show the run on this terminal once it has started.")
@click.option("--fresh", is_flag=True, help="Start the run in a new conversation.")
@click.option("--in", "folder", metavar="DIR", type=run_common.FOLDER, help="Start there instead of in its own folder.")
@click.option("--print", "only_print", is_flag=True, help="Only print the commands that would resume a session.")
@click.option("--restore-only", is_flag=True, help="Only restore the files that a session lacks.")
@common.reading_options
@common.json_option
def resume(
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
    """Go on with a conversation, in its folder, first restoring any file that is missing. FLAGS go to the agent.

    A RUN starts again in tmux, with its worktree and its own flags. A SESSION starts on this terminal; with --json it
    is only restored, and with --print nothing is written.
    """
    if everything == (name is not None) or (
        everything and (flags or attach or fresh or folder or only_print or restore_only or new_name)
    ):
        raise click.UsageError("Name a run or a session, or give --all alone.")
    if name is None:
        return _resume_all(as_json)
    with run_common.supervising() as supervisor:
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
            run = resuming.resume(supervisor, run, flags=flags, folder=folder, fresh=fresh)
            return run_common.report_start(supervisor, run, "Resumed", as_json=as_json, attach=attach)
    with common.opened(common.settings()) as database:
        with database.read() as transaction:
            mention_redaction(session := find(transaction, name))
        if detach or attach:
            supervisor = run_common.supervisor_of(database)
            run = resuming.from_history(supervisor, session, flags=flags, folder=folder, name=new_name)
            return run_common.report_start(supervisor, run, "Resumed", as_json=as_json, attach=attach)
        if starting := not (only_print or restore_only or as_json):
            agent = require_resumable(session)
            if agent.spec.launcher:
                occupancy.require_vacant(database, launcher_of(agent), session.id)
        with database.read() as transaction:
            launch = prepare(transaction, session, folder, installed=starting, dry_run=only_print)
    _report(launch.restored)
    command = [*launch.command, *flags]
    restoring = _restoring_command(session, folder) if launch.restored.unwritten else None
    if as_json:
        steps = {"command": command, "first": launch.first, "restore": restoring, "cwd": str(launch.folder)}
        terminal.emit(steps | launch.restored.as_json())
    elif only_print:
        commands = filter(None, (restoring, ["cd", str(launch.folder)], launch.first, command))
        terminal.say(terminal_safe(" && ".join(map(shlex.join, commands))))
    elif starting:
        _become_the_agent(launch, command)
    return None


def _resume_all(as_json: bool) -> None:
    with run_common.supervising() as supervisor:
        done = resuming.resume_all(supervisor)
        if as_json:
            failed = [{"num": run.num, "why": error.message} for run, error in done.failures]
            terminal.emit({"runs": run_common.as_listed(supervisor, done.runs), "failed": failed})
        for run in () if as_json else done.runs:
            run_common.report_start(supervisor, run, "Resumed", as_json=False)
    for _, error in done.failures:
        terminal.note(f"moorage: {error}")
    if done.failures:
        raise click.exceptions.Exit(max(error.exit_status for _, error in done.failures))
    if not done.runs:
        terminal.note("No run was cut short. `moorage resume RUN` starts one that was stopped, or exited.")


def _report(restored: Restored) -> None:
    if restored.written:
        terminal.note(f"Restored {count(len(restored.written), 'file')}.")
        explain_choices([file for file in restored.choices if file.path in restored.written])
    if restored.lacks_turns:
        terminal.note(f"moorage: {shortfall(restored)}")


def _restoring_command(session: SessionRow, folder: Path | None) -> list[str]:
    command = ["moorage", "resume", full_name(session) if session.scope else session.id, "--restore-only"]
    if named_store := common.typed_store():
        command += ["--store", named_store]
    return [*command, "--in", str(folder.absolute())] if folder else command


def _become_the_agent(launch: Launch, command: list[str]) -> None:
    sys.stdout.flush()
    os.chdir(launch.folder)
    if launch.first:
        subprocess.run(launch.first, check=False)  # if it fails, the agent will say what stands in its way
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the agent would inherit that
    os.execve(command[0], command, {**os.environ, "PWD": str(launch.folder)})
