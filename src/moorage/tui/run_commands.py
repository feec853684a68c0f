"""The requests with which the dashboard starts, stops and talks to runs, here or on a server."""

import subprocess
from contextlib import closing

from moorage import store
from moorage.core import codec
from moorage.core.errors import MoorageError
from moorage.core.text import terminal_safe
from moorage.platform.config import Config
from moorage.services.run_results import Done, Question, Run, Screen
from moorage.tui.backend import NoAnswer, NotSent, RequestFailed
from moorage.tui.connection import Connection
from moorage.tui.session_address import SessionAddress

_RUN = "/v1/runs/{run}"


class RunCommands:
    def __init__(self, connection: Connection, local_config: Config | None) -> None:
        """`local_config` is given if the runs are on this machine, so that the terminal can be attached to one."""
        self._connection, self._config = connection, local_config
        self.are_local = local_config is not None

    async def start(self, command: str, folder: str, prompt: str, *, worktree: bool) -> str:
        """Start an agent with its flags, or any other command."""
        return await self._post("/v1/runs", command=command, folder=folder, prompt=prompt, worktree=worktree)

    async def send(self, run: Run, shown: Question | None, text: str) -> str:
        """Type text and press Enter. If a question was `shown`, answer it with one character, or with Enter."""
        if shown is None:
            return await self._post(f"{_RUN}/input", run=str(run.num), text=text)
        if len(text) > 1:
            raise RequestFailed(f"{run.label} is waiting for an answer. Give one character, or just Enter.")
        return await self.press(run, shown, text or "Enter")

    async def press(self, run: Run, shown: Question | None, key: str) -> str:
        if shown is None:
            return await self._post(f"{_RUN}/input", run=str(run.num), keys=[key], enter=False)
        return await self._post(f"{_RUN}/answer", run=str(run.num), question=shown.id, key=key)

    async def stop(self, run: Run) -> str:
        return await self._post(f"{_RUN}/stop", run=str(run.num))

    async def resume(self, target: Run | SessionAddress) -> str:
        if isinstance(target, Run):
            return await self._post(f"{_RUN}/resume", run=str(target.num))
        return await self._post("/v1/sessions/{id}/resume", **target.parameters)

    async def screen(self, run: Run) -> Screen:
        return await self._connection.get(Screen, f"{_RUN}/screen", run=str(run.num))

    def attach(self, run: Run) -> str | None:
        """Attach the terminal to a run until the person detaches. Return the reason if that failed."""
        from moorage.runs import pane_io, records

        assert self._config
        try:
            with closing(store.connect(self._config.store, create=False)) as database:
                command, environment = pane_io.attach_command(records.find(database, str(run.num)))
        except MoorageError as error:
            return error.message
        process = subprocess.run(command, env=environment, stderr=subprocess.PIPE)
        if process.returncode:
            return terminal_safe(codec.as_text(process.stderr)).strip() or "could not attach"
        return None

    async def _post(self, path: str, **parameters: object) -> str:
        """Ask for an action. Return a message for the user, or raise RequestFailed."""
        try:
            done = await self._connection.post(Done, path, **parameters)
        except NotSent as failure:
            raise RequestFailed(f"Nothing was done, since the server cannot be reached: {failure}") from None
        except NoAnswer as failure:
            raise RequestFailed(f"The result is unknown: {failure}. Look before you try again.") from None
        return terminal_safe("\n".join([*done.notes, done.message]))
