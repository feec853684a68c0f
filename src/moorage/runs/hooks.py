"""The files in a run's private folder: the hook script that its agent calls, and what the script records there."""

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

_LOCATION_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


class ExitRecord(Struct):
    """How and when a launch's process exited."""

    status: str
    was_signalled: bool
    at: int


class LaunchFiles:
    """Reads and writes the files in one run's private folder."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.folder = run.folder

    def install(self, config: Config, files: dict[str, bytes]) -> None:
        """Prepare the folder for a launch. The hook script is copied, so that it survives an upgrade of Moorage."""
        files = {**files, "hook.sh": Path(__file__).with_name("hook.sh").read_bytes()}
        if self._run.agent != COMMAND and config.named_store is None:  # a named store is only synced on request
            files["keep.sh"] = os.fsencode(self._sync_script(config))
        for name, data in files.items():
            self.write(name, data)
        for name in os.listdir(self.folder):
            if name in ("last", "sessions", "screen") or name.startswith(("exit.", "new.", "pipe.")):
                Path(self.folder, name).unlink(missing_ok=True)

    def hook_command(self) -> str:
        # An agent treats a hook's output as context and its exit status as a verdict, even if the script is missing.
        return f"/bin/sh {shlex.quote(f'{self.folder}/hook.sh')} {{event}} >/dev/null 2>&1; exit 0"

    def write(self, name: str, data: bytes) -> None:
        replace_file(Path(self.folder, name), [data])

    def text(self, name: str) -> str | None:
        file = self._read(name)
        return file and os.fsdecode(file[0])

    def payload(self, name: str) -> tuple[Record, int]:
        """Return a hook's saved JSON input and when it was written, or an empty record and 0 if there is none."""
        with suppress(ValueError):
            if file := self._read(name):
                return as_dict(codec.decode(file[0])), file[1]
        return {}, 0

    def session_starts(self) -> list[Record]:
        """Return the input of each SessionStart hook of this launch, oldest first."""
        starts = []
        for line in (self._read("sessions") or (b"",))[0].split(b"\n")[:-1]:
            with suppress(ValueError):
                starts.append(as_dict(codec.decode(line)))
        return starts

    def ending(self) -> ExitRecord | None:
        """Return how the current launch exited, or None if that was not recorded, as after a power cut."""
        file = self._read(f"exit.{self._run.pane.token}") if self._run.pane else None
        words = file[0].decode(errors="replace").split() if file else []
        return ExitRecord(words[0], len(words) > 1, file[1]) if file and words else None

    def _read(self, name: str) -> tuple[bytes, int] | None:
        """Return a file's bytes and modification time, or None if it cannot be read."""
        try:
            with open(f"{self.folder}/{name}", "rb", buffering=0) as file:
                return file.readall(), os.fstat(file.fileno()).st_mtime_ns // 1_000_000
        except OSError:
            return None

    def _sync_script(self, config: Config) -> str:
        """Return the shell script that the hook runs after a turn to sync the run's transcripts."""
        variables = {name: os.environ.get(name, "") for name in _LOCATION_VARIABLES}
        variables |= {"MOORAGE_HOME": str(config.home) if os.environ.get("MOORAGE_HOME") else "", "MOORAGE_STORE": ""}
        companion = [sys.executable, "-P", "-m", "moorage.runs.companion", "keep", self._run.id]
        command = ["env", *map("=".join, variables.items()), *companion]
        # An agent writes a turn's last lines after it calls the hook.
        return f"sleep 1; cd / && exec {shlex.join(command)}\n"
