"""A scratch home folder, and `moorage` run against it."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import apsw

from moorage.cli import main
from moorage.cli.demo import SAMPLES

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
PUBLIC = ROOT.parent / "shared/public"
COMMAND = [sys.executable, "-m", "moorage"]
PATIENCE = float(os.environ.get("TEST_PATIENCE", 60))  # seconds that a test waits for anything


@dataclass
class Result:
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()


class Home:
    def __init__(self, path):
        self.path = path
        self.path.mkdir(parents=True)
        self.data = path / "moorage"
        self.store = self.data / "store.db"
        self.new_server_store = None  # makes a URL, for a home whose store is on PostgreSQL
        self.claude, self.codex, self.pi = path / ".claude", path / ".codex", path / ".pi/agent"
        self.gemini, self.opencode, self.hermes = path / ".gemini", path / ".local/share/opencode", path / ".hermes"
        self.qwen = path / ".qwen"

    def run(self, *arguments, status=0):
        """Run a command in this process, which is many times quicker, and check its exit status."""
        out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline=""), io.StringIO()
        with mock.patch("sys.argv", ["moorage", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as stop:
                out.flush()
                result = Result(stop.code or 0, out.buffer.getvalue(), err.getvalue())
        assert result.status == status, result.err
        return result

    def spawn(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*COMMAND, *map(str, arguments)], **{**pipes, **options})

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").data)

    def sync(self, *arguments):
        return self.json("sync", *arguments)

    def sessions(self, *arguments):
        return {session["id"]: session for session in self.json("sessions", "--all", *arguments)["sessions"]}

    def hits(self, *arguments):
        """Return the entries that have every word as it is written."""
        return self.json("search", "--exact", *arguments)["hits"]

    def ranked(self, *arguments):
        return self.json("search", *arguments)["hits"]

    def total(self, *arguments):
        return self.json("cost", *arguments)["total"]

    def costs(self, by, *arguments):
        return {row["key"]: row for row in self.json("cost", "--by", by, *arguments)["rows"]}

    def said(self, session, *arguments):
        return [event["text"] for event in self.json("show", session, *arguments)["events"]]

    def configure(self, text):
        store = f"store = '{self.store}'\n" if self.new_server_store else ""
        write(self.data / "config.toml", (store + text).encode())

    def start_afresh(self):
        """Go on with an empty store."""
        shutil.rmtree(self.data, ignore_errors=True)
        if self.new_server_store:
            self.store = self.new_server_store()
            self.configure("")

    def add_samples(self):
        for name, folder in (("claude", self.claude), ("codex", self.codex), ("pi", self.pi)):
            shutil.copytree(SAMPLES / name, folder)

    def remove_agents(self):
        for folder in (self.claude, self.codex, self.pi, self.gemini, self.opencode, self.hermes, self.qwen):
            shutil.rmtree(folder, ignore_errors=True)


def as_machine(name):
    """Be another machine, with that host name and an id of its own."""
    return mock.patch.multiple("moorage.platform.machine", host_name=lambda: name, current_id=lambda: f"id-of-{name}")


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def contents(store):
    """Every row and indexed word of a store, after SQLite's own check of it."""
    connection = apsw.Connection(str(store))
    assert connection.execute("PRAGMA integrity_check").get == "ok"
    names = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'search%'"
    names += " AND name != 'changes'"  # which records when each batch landed
    found = {
        name: sorted(connection.execute(f"SELECT * FROM {name}"), key=repr)
        for (name,) in connection.execute(names).fetchall()
    }
    connection.execute("CREATE VIRTUAL TABLE temp.words USING fts5vocab(main, search, row)")
    found["words"] = connection.execute("SELECT * FROM temp.words").fetchall()
    connection.close()
    return found


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value
