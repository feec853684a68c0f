"""What the keys do to a run or a session. Each dialog is imported when it is first wanted."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from textual.app import SuspendNotSupported

from moorage.platform.files import add_file
from moorage.services.export import BY_SUFFIX
from moorage.services.results import Run
from moorage.tui.backend import RequestFailed
from moorage.tui.dashboard import Dashboard
from moorage.tui.rows import Row
from moorage.tui.run_commands import RunCommands
from moorage.tui.session_address import SessionAddress, address_of
from moorage.tui.workers import in_background


def ask_filter(top: Dashboard, typed: str, then: Callable[[str], None]) -> None:
    from moorage.tui.dialogs import Field, Form

    note = "Words of a title, project or id, and any of agent: project: user:\nmachine: since: until:"
    note += ", as in  agent:codex since:7d flaky"
    top.push_screen(
        Form("Filter", "apply", [Field("Show", typed)], note), lambda given: then(given[0]) if given else None
    )


def start(top: Dashboard) -> None:
    from moorage.tui.dialogs import Field, Form

    if (controls := _controls(top)) is None:
        return

    def given(values: list[str] | None) -> None:
        if values:
            prompt, what, folder, worktree = values
            _do(top, "Starting…", partial(controls.start, what, folder or ".", prompt, worktree=bool(worktree)))

    fields = [
        Field("Prompt", hint="optional"),
        Field("Agent", controls.usual_agent, "an agent and its flags, or any command"),
    ]
    fields += [Field("Folder", os.getcwd()), Field("Worktree", False, "work in a new one (Space)")]
    top.push_screen(Form("Start a run", "start", fields), given)


def attach(top: Dashboard, row: Row | None) -> None:
    if (controls := _controls(top)) and (run := _live(top, row)):
        try:
            with top.suspend():
                failure = controls.attach(run)
        except SuspendNotSupported:
            failure = f"This terminal cannot be handed over; use `moorage attach {run.num}`."
        if failure:
            top.say(failure, is_bad=True)


def answer(top: Dashboard, row: Row | None) -> None:
    from moorage.tui.dialogs import Answer

    if _controls(top) and (run := _live(top, row)):
        top.push_screen(Answer(run))


def stop(top: Dashboard, row: Row | None) -> None:
    from moorage.tui.dialogs import Question

    if (controls := _controls(top)) and (run := _live(top, row)):
        question = Question(f"Stop {run.label}?", "Its work and its conversation stay, and r resumes it.", "stop")
        top.push_screen(question, lambda yes: _do(top, "Stopping…", partial(controls.stop, run)) if yes else None)


def resume(top: Dashboard, row: Row | None) -> None:
    from moorage.tui.dialogs import Question

    if row and (controls := _controls(top)):
        what = row if isinstance(row, Run) else address_of(row)
        title = f"Resume {row.label}?" if isinstance(row, Run) else "Resume this session as a run?"
        question = Question(
            title,
            "It starts in tmux, in its own folder, and a attaches to it.",
            "resume",
            row.session_id if isinstance(row, Run) else row.id,
        )
        top.push_screen(question, lambda yes: _do(top, "Resuming…", partial(controls.resume, what)) if yes else None)


def export(top: Dashboard, named: SessionAddress) -> None:
    from moorage.tui.dialogs import Field, Form

    name = re.sub(r"[^\w-]", "_", named.id)[:36] + ".md"
    form = Form(
        "Export",
        "write",
        [Field("File", name), Field("Redact", False, "mask likely credentials")],
        "The ending sets the format: .md, .html, .json, or .jsonl for raw.",
        named.id,
    )
    top.push_screen(form, lambda given: _do(top, "Exporting…", partial(_export, top, named, *given)) if given else None)


def erase(top: Dashboard, named: SessionAddress | None, title: str | None) -> None:
    from moorage.tui.erasure import EraseDialog, carry_out

    def answered(yes: bool | None) -> None:
        if yes:
            in_background(top, partial(carry_out, top, named))

    if top.can("erasing"):
        top.push_screen(EraseDialog(named, title), answered)


async def _export(top: Dashboard, named: SessionAddress, typed: str, redact: str) -> str:
    path = Path(os.path.expanduser(typed.strip())).absolute()
    if (form := BY_SUFFIX.get(path.suffix.lower())) is None:
        raise RequestFailed("Nothing was written: end the name with .md, .html, .json or .jsonl.")
    with await top.link.download(
        "/v1/sessions/{id}/export", format=form, redact="true" if redact else None, **named.parameters
    ) as file:
        try:
            await asyncio.to_thread(add_file, path, iter(partial(file.read, 2**20), b""))
        except (OSError, ValueError) as error:
            raise RequestFailed(
                f"Cannot write {path}: {getattr(error, 'strerror', error)}. Choose another name."
            ) from None
    return f"Wrote {path}."


def _do(top: Dashboard, doing: str, work: Callable[[], Awaitable[str]]) -> None:
    async def run() -> None:
        try:
            with top.busy(doing):
                top.say(await work())
        except RequestFailed as trouble:
            top.say(str(trouble), is_bad=True)
        top.refresh_runs()

    in_background(top, run)


def _controls(top: Dashboard) -> RunCommands | None:
    if top.controls is None:
        top.say("The API cannot act on runs. Use `moorage top` on their own machine.", is_bad=True)
    return top.controls


def _live(top: Dashboard, row: Row | None) -> Run | None:
    if isinstance(row, Run) and row.state == "active":
        return row
    top.say("That is not a live run; r resumes it." if row else "No run is selected; n starts one.")
    return None
