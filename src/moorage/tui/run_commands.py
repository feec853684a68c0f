"""Acting on this machine's runs. Each action is the command of that name, so it has the same guards and outlives us."""

import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import closing

from moorage import store
from moorage.agents import AGENTS
from moorage.core.errors import MoorageError
from moorage.core.text import inert
from moorage.platform.config import Config
from moorage.tui.backend import Trouble
from moorage.tui.records import Named, Run

_COMMAND = (sys.executable, "-P", "-m", "moorage")
_POLL_SECONDS = 0.05


class Controls:
    def __init__(self, chosen: Config) -> None:
        self._chosen = chosen
        self.usual_agent = chosen.settings.runs.agent
        # Not as a flag, which would show a password to `ps`.
        self._variables = {**os.environ, **({"MOORAGE_STORE": chosen.absolute_store} if chosen.named_store else {})}

    async def start(self, what: str, folder: str, prompt: str, *, worktree: bool) -> str:
        """`what` is an agent with its flags, or any command."""
        try:
            words = shlex.split(what) or [self.usual_agent]
        except ValueError as error:
            raise Trouble(f"cannot read that command: {error}") from None
        agent = words[:1] * (words[0] in AGENTS)
        options = [f"--in={os.path.expanduser(folder)}", "--prompt-file=-", *["--worktree"] * worktree]
        return await self._run("new", *agent, *options, "--", *words[len(agent) :], given=prompt)

    async def send(self, run: Run, text: str) -> str:
        return await self._run("send", str(run.num), "-" if text else "", given=text)

    async def press(self, run: Run, key: str) -> str:
        return await self._run("send", str(run.num), "--key", key)

    async def stop(self, run: Run) -> str:
        return await self._run("stop", str(run.num))

    async def resume(self, what: Run | Named) -> str:
        if isinstance(what, Run):
            return await self._run("resume", str(what.num))
        return await self._run("resume", "/".join(filter(None, (what.agent, what.scope, what.id))), "--detach")

    def attach(self, run: Run) -> str | None:
        """Returns when the person detaches, with why it failed if it did."""
        done = subprocess.run([*_COMMAND, "attach", str(run.num)], env=self._variables, stderr=subprocess.PIPE)
        return _said(done.stderr) or "could not attach" if done.returncode else None

    async def screen(self, run: Run) -> str:
        try:
            return await asyncio.to_thread(self._peek, run.num)
        except MoorageError as error:
            raise Trouble(error.message) from None

    def _peek(self, num: int) -> str:
        from moorage.runs import pane_io, records

        with closing(store.connect(self._chosen.store, create=False)) as database:
            return pane_io.peek(records.find(database, str(num)), None)[0]

    async def _run(self, *arguments: str, given: str = "") -> str:
        # Files, since a pipe would break when we quit, and asyncio's own subprocess would be killed.
        with tempfile.TemporaryFile() as typed, tempfile.TemporaryFile() as output:
            typed.write(given.encode(errors="replace"))
            typed.seek(0)
            try:
                child = subprocess.Popen(
                    [*_COMMAND, *arguments],
                    env=self._variables,
                    stdin=typed,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise Trouble(f"cannot run that: {error}") from None
            while child.poll() is None:
                await asyncio.sleep(_POLL_SECONDS)
            output.seek(0)
            said = _said(output.read())
        if child.returncode:
            raise Trouble(said or f"`moorage {arguments[0]}` ended with status {child.returncode}")
        return said


def _said(output: bytes) -> str:
    text = inert(output.decode(errors="replace")).strip()
    return text.rpartition("\nError: ")[2].removeprefix("moorage: ")
