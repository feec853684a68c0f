"""A run's private folder: the hook that its agent calls, and what that leaves there."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from moorage.core import codec
from moorage.formats.values import Record, as_dict
from moorage.platform.config import Config
from moorage.platform.files import replace_file
from moorage.runs.records import COMMAND, Run

_PLACING_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


class Ending(Struct):
    status: str
    was_signalled: bool
    at: int


class LaunchFiles:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.folder = run.folder

    def install(self, config: Config, files: dict[str, bytes]) -> None:
        """Get ready for a launch. The hook is a copy, so that it outlives an upgrade of Moorage."""
        files = {**files, "hook.sh": Path(__file__).with_name("hook.sh").read_bytes()}
        if self._run.agent != COMMAND and config.named_store is None:  # a named store is fed only on request
            files["keep.sh"] = os.fsencode(self._keeper(config))
        for name, data in files.items():
            self.write(name, data)
        for name in os.listdir(self.folder):
            if name in ("last", "sessions", "screen") or name.startswith(("exit.", "new.", "pipe.")):
                Path(self.folder, name).unlink(missing_ok=True)

    def hook_command(self) -> str:
        # An agent takes a hook's output for context, and its status for a verdict, even if the script is gone.
        return f"/bin/sh {shlex.quote(f'{self.folder}/hook.sh')} {{event}} >/dev/null 2>&1; exit 0"

    def write(self, name: str, data: bytes) -> None:
        replace_file(Path(self.folder, name), [data])

    def text(self, name: str) -> str | None:
        found = self._read(name)
        return found and os.fsdecode(found[0])

    def payload(self, name: str) -> tuple[Record, int]:
        """What a hook was given, and when; nothing and 0 if there is none."""
        with suppress(ValueError):
            if found := self._read(name):
                return as_dict(codec.decode(found[0])), found[1]
        return {}, 0

    def session_starts(self) -> list[Record]:
        starts = []
        for line in (self._read("sessions") or (b"",))[0].split(b"\n")[:-1]:
            with suppress(ValueError):
                starts.append(as_dict(codec.decode(line)))
        return starts

    def ending(self) -> Ending | None:
        """How the current launch ended, unless the machine went down with it."""
        found = self._read(f"exit.{self._run.pane.token}") if self._run.pane else None
        words = found[0].decode(errors="replace").split() if found else []
        return Ending(words[0], len(words) > 1, found[1]) if found and words else None

    def _read(self, name: str) -> tuple[bytes, int] | None:
        try:
            with open(f"{self.folder}/{name}", "rb", buffering=0) as file:
                return file.readall(), os.fstat(file.fileno()).st_mtime_ns // 1_000_000
        except OSError:
            return None

    def _keeper(self, config: Config) -> str:
        placing = {name: os.environ.get(name, "") for name in _PLACING_VARIABLES}
        placing |= {"MOORAGE_HOME": str(config.home) if os.environ.get("MOORAGE_HOME") else "", "MOORAGE_STORE": ""}
        command = ["env", *map("=".join, placing.items()), *companion_command("keep", self._run.id)]
        # An agent writes a turn's last lines after it calls the hook.
        return f"sleep 1; cd / && exec {shlex.join(command)}\n"


def companion_command(*arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", "moorage.runs.companion", *arguments]
