"""What the keys do to a run or a session. Dialogs are imported on first use, so that the dashboard starts quickly."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from textual.app import SuspendNotSupported

from moorage.platform.files import add_file
from moorage.services.export import BY_SUFFIX
from moorage.services.run_results import Run
from moorage.tui.backend import RequestFailed
from moorage.tui.dashboard import Dashboard
from moorage.tui.rows import Row
from moorage.tui.run_commands import RunCommands
from moorage.tui.session_address import SessionAddress, address_of
from moorage.tui.workers import in_background


def ask_filter(dashboard: Dashboard, current_filter: str, on_submit: Callable[[str], None]) -> None:
    from moorage.tui.dialogs import Field, Form

    note = "Words of a title, project or id, and any of agent: project: user:\nmachine: since: until:"
    note += ", as in  agent:codex since:7d flaky"
    dashboard.push_screen(
        Form("Filter", "apply", [Field("Show", current_filter)], note),
        lambda values: on_submit(values[0]) if values else None,
    )


def start(dashboard: Dashboard) -> None:
    from moorage.tui.dialogs import Field, Form

    if (run_commands := _require_run_commands(dashboard)) is None:
        return

    def on_submit(values: list[str] | None) -> None:
        if values:
            prompt, command, folder, worktree = values
            if run_commands.are_local:
                folder = os.path.abspath(os.path.expanduser(folder))
            _perform(
                dashboard,
                "Starting…",
                partial(run_commands.start, command, folder, prompt, worktree=bool(worktree)),
            )

    fields = [
        Field("Prompt", hint="optional"),
        Field("Agent", dashboard.default_agent, "an agent and its flags, or any command"),
    ]
    fields += [
        Field("Folder", os.getcwd() if run_commands.are_local else "~"),
        Field("Worktree", False, "work in a new one (Space)"),
    ]
    dashboard.push_screen(Form("Start a run", "start", fields), on_submit)


def attach(dashboard: Dashboard, row: Row | None) -> None:
    run_commands = dashboard.run_commands
    if not run_commands.are_local:
        dashboard.show_message("The run is on the server's machine. Press i to type into it.", is_error=True)
    elif run := _require_live_run(dashboard, row):
        try:
            with dashboard.suspend():
                failure = run_commands.attach(run)
        except SuspendNotSupported:
            failure = f"This terminal cannot be handed over; use `moorage attach {run.num}`."
        if failure:
            dashboard.show_message(failure, is_error=True)


def answer(dashboard: Dashboard, row: Row | None) -> None:
    from moorage.tui.dialogs import AnswerDialog

    run = _require_live_run(dashboard, row) if _require_run_commands(dashboard) else None
    if run:
        dashboard.push_screen(AnswerDialog(run))


def stop(dashboard: Dashboard, row: Row | None) -> None:
    from moorage.tui.dialogs import ConfirmDialog

    run_commands = _require_run_commands(dashboard)
    run = _require_live_run(dashboard, row) if run_commands else None
    if run_commands and run:
        question = ConfirmDialog(f"Stop {run.label}?", "Its work and its conversation stay, and r resumes it.", "stop")
        dashboard.push_screen(
            question,
            lambda confirmed: _perform(dashboard, "Stopping…", partial(run_commands.stop, run)) if confirmed else None,
        )


def resume(dashboard: Dashboard, row: Row | None) -> None:
    from moorage.tui.dialogs import ConfirmDialog

    run_commands = _require_run_commands(dashboard) if row else None
    if row and run_commands:
        target = row if isinstance(row, Run) else address_of(row)
        title = f"Resume {row.label}?" if isinstance(row, Run) else "Resume this session as a run?"
        question = ConfirmDialog(
            title,
            "It starts in tmux, in its own folder, and a attaches to it.",
            "resume",
            row.session_id if isinstance(row, Run) else row.id,
        )
        dashboard.push_screen(
            question,
            lambda confirmed: (
                _perform(dashboard, "Resuming…", partial(run_commands.resume, target)) if confirmed else None
            ),
        )


def export(dashboard: Dashboard, address: SessionAddress) -> None:
    from moorage.tui.dialogs import Field, Form

    name = re.sub(r"[^\w-]", "_", address.id)[:36] + ".md"
    form = Form(
        "Export",
        "write",
        [Field("File", name), Field("Redact", False, "mask likely credentials")],
        "The ending sets the format: .md, .html, .json, or .jsonl for raw.",
        address.id,
    )
    dashboard.push_screen(
        form,
        lambda values: (
            _perform(dashboard, "Exporting…", partial(_export, dashboard, address, *values)) if values else None
        ),
    )


def erase(dashboard: Dashboard, address: SessionAddress | None, title: str | None) -> None:
    from moorage.tui.erasure import EraseDialog, perform_erasure

    def on_answer(confirmed: bool | None) -> None:
        if confirmed:
            in_background(dashboard, partial(perform_erasure, dashboard, address))

    if dashboard.supports("erasing"):
        dashboard.push_screen(EraseDialog(address, title), on_answer)


async def _export(dashboard: Dashboard, address: SessionAddress, file_name: str, redact: str) -> str:
    path = Path(os.path.expanduser(file_name.strip())).absolute()
    if (export_format := BY_SUFFIX.get(path.suffix.lower())) is None:
        raise RequestFailed("Nothing was written: end the name with .md, .html, .json or .jsonl.")
    with await dashboard.connection.download(
        "/v1/sessions/{id}/export", format=export_format, redact="true" if redact else None, **address.parameters
    ) as file:
        try:
            await asyncio.to_thread(add_file, path, iter(partial(file.read, 2**20), b""))
        except (OSError, ValueError) as error:
            raise RequestFailed(
                f"Cannot write {path}: {getattr(error, 'strerror', error)}. Choose another name."
            ) from None
    return f"Wrote {path}."


def _perform(dashboard: Dashboard, activity: str, work: Callable[[], Awaitable[str]]) -> None:
    """Run `work` in the background, showing `activity` meanwhile, and then show its message or its failure."""

    async def run() -> None:
        try:
            with dashboard.busy(activity):
                dashboard.show_message(await work())
        except RequestFailed as failure:
            dashboard.show_message(str(failure), is_error=True)
        dashboard.refresh_runs()

    in_background(dashboard, run)


def _require_run_commands(dashboard: Dashboard) -> RunCommands | None:
    """Return the commands for runs, or tell the user why there are none."""
    if dashboard.why_not_act:
        dashboard.show_message(f"Cannot act on runs: {dashboard.why_not_act}.", is_error=True)
        return None
    return dashboard.run_commands


def _require_live_run(dashboard: Dashboard, row: Row | None) -> Run | None:
    """Return the row if it is a live run, or tell the user that it is not."""
    if isinstance(row, Run) and row.state == "active":
        return row
    dashboard.show_message("That is not a live run; r resumes it." if row else "No run is selected; n starts one.")
    return None
