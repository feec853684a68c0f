"""The commands with which the dashboard starts, stops and talks to this machine's runs."""

import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import closing

import msgspec

from moorage import store
from moorage.agents import AGENTS
from moorage.core import codec
from moorage.core.errors import MoorageError
from moorage.core.text import terminal_safe
from moorage.platform.config import Config
from moorage.services import run_actions
from moorage.services.results import Run
from moorage.tui.backend import RequestFailed
from moorage.tui.session_address import SessionAddress

_POLL_SECONDS = 0.05


class RunCommands:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.default_agent = config.settings.runs.agent
        self._environment = dict(os.environ)
        if config.named_store:  # not as an argument, which would show a password to `ps`
            self._environment["MOORAGE_STORE"] = config.absolute_store

    async def start(self, command: str, folder: str, prompt: str, *, worktree: bool) -> str:
        """Start an agent with its flags, or any other command."""
        try:
            words = shlex.split(command) or [self.default_agent]
        except ValueError as error:
            raise RequestFailed(f"cannot read that command: {error}") from None
        if words[0] in AGENTS:
            return await self._perform(run_actions.StartRun(words[0], words[1:], folder, prompt, worktree))
        if words[0].startswith("-"):
            return await self._perform(run_actions.StartRun(self.default_agent, words, folder, prompt, worktree))
        return await self._perform(run_actions.StartRun(None, words, folder, prompt, worktree))

    async def send(self, run: Run, text: str) -> str:
        return await self._perform(run_actions.SendInput(run.num, text=text))

    async def press(self, run: Run, key: str) -> str:
        return await self._perform(run_actions.SendInput(run.num, key=key))

    async def stop(self, run: Run) -> str:
        return await self._perform(run_actions.StopRun(run.num))

    async def resume(self, target: Run | SessionAddress) -> str:
        if isinstance(target, Run):
            return await self._perform(run_actions.ResumeRun(target.num))
        return await self._perform(run_actions.ResumeSession(target.id, target.agent, target.scope))

    def attach(self, run: Run) -> str | None:
        """Attach the terminal to a run until the person detaches. Return the reason if that failed."""
        from moorage.runs import pane_io, records

        try:
            with closing(store.connect(self._config.store, create=False)) as database:
                command, environment = pane_io.attach_command(records.find(database, str(run.num)))
        except MoorageError as error:
            return error.message
        process = subprocess.run(command, env=environment, stderr=subprocess.PIPE)
        if process.returncode:
            return terminal_safe(codec.as_text(process.stderr)).strip() or "could not attach"
        return None

    async def screen(self, run: Run) -> str:
        try:
            return await asyncio.to_thread(self._peek, run.num)
        except MoorageError as error:
            raise RequestFailed(error.message) from None

    def _peek(self, num: int) -> str:
        from moorage.runs import pane_io, records

        with closing(store.connect(self._config.store, create=False)) as database:
            return pane_io.peek(records.find(database, str(num)), None)[0]

    async def _perform(self, action: run_actions.Action) -> str:
        """Perform an action in a child process. Return a message for the user, or raise RequestFailed."""
        # The action must outlive the dashboard. On exit a pipe would break, and an asyncio subprocess would be killed.
        with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as answer:
            request.write(codec.encode(action))
            request.seek(0)
            try:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", run_actions.__name__, str(answer.fileno())],
                    env=self._environment,
                    stdin=request,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[answer.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                raise RequestFailed(f"cannot run that: {error}") from None
            while child.poll() is None:
                await asyncio.sleep(_POLL_SECONDS)
            if child.returncode:
                raise RequestFailed(f"that ended with status {child.returncode}; `moorage ls` shows what came of it")
            answer.seek(0)
            outcome = msgspec.json.decode(answer.read(), type=run_actions.Outcome)
        text = terminal_safe("\n".join([*outcome.notes, outcome.message]))
        if not outcome.is_done:
            raise RequestFailed(text)
        return text
