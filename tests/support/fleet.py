"""Runs on a private tmux server, in a real git project."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from moorage import store
from moorage.runs import records
from tests.support.home import wait_until, write

IDLE = ["sleep", "600"]
DAY = 86_400_000
_OURS = "STARTED_BY_TEST"  # inherited by all that a test starts, which is how it is found and ended
# A program that runs `moorage`, and is killed at a step: "module:function:before" or "…:after".
KILLED_AT = """
import os, sys
from importlib import import_module
module, name, when = sys.argv[1].split(":")
owner = import_module(module if module.startswith("moorage.") else f"moorage.runs.{module}")
*within, name = name.split(".")
for each in within:
    owner = getattr(owner, each)
original = getattr(owner, name)
def dying(*arguments, **options):
    if when == "after":
        original(*arguments, **options)
    os.kill(os.getpid(), 9)
setattr(owner, name, dying)
del sys.argv[1]
import_module("moorage.cli").main()
"""


def git(folder, *arguments, check=True):
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip()


def commit(folder, name, text):
    write(Path(folder, name), text.encode())
    git(folder, "add", "--", name)
    git(folder, "commit", "-qm", f"Write {name}")
    return git(folder, "rev-parse", "HEAD")


def make_project(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-qb", "main")
    commit(folder, ".gitignore", ".env\nnode_modules/\n*.db\n")
    commit(folder, "stock.txt", "apples\npears\n")
    return folder


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class Fleet:
    def __init__(self, home, socket):
        self.home, self.socket = home, socket
        self.project = make_project(home.path / "shop")
        self.run, self.servers = home.run, set()

    def new(self, *options, command=IDLE):
        """Start a command. Returns its Run, with its `pid`."""
        run = json.loads(self.run("new", "--json", *options, "--", *command).data)
        return self.with_pid(run)

    def script(self, text, *options):
        return self.new(*options, command=["sh", "-c", text])

    def with_pid(self, run):
        pane = self.record(run["num"]).pane
        self.servers.add(psutil.Process(pane.server_pid))
        return {**run, "pid": pane.agent.pid, "server": pane.server_pid}

    def worktree(self, *options):
        """Start a command in a new worktree. Returns that folder."""
        return Path(self.new("--worktree", *options)["workspace"])

    def json(self, *arguments, status=0):
        return json.loads(self.run(arguments[0], "--json", *arguments[1:], status=status).data)

    def ls(self):
        return {run["num"]: run for run in self.json("ls", "--all")["runs"]}

    def gc(self, *options):
        return self.json("gc", "--run-retention", "0", "--confirm-after", "0", *options)

    def shows(self, num, text):
        wait_until(lambda: text in self.run("peek", num).out)

    def tmux(self, *arguments, socket=None):
        command = ["tmux", "-u", "-S", socket or self.socket, "-f", os.devnull, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout.strip()

    def stranger(self, name, command=IDLE, socket=None):
        """A tmux session that is not Moorage's. Returns its pid."""
        return int(
            self.tmux("new-session", "-dPF", "#{pane_pid}", "-s", name, f"exec {shlex.join(command)}", socket=socket)
        )

    def kill_server(self):
        pids = self.tmux("list-panes", "-aF", "#{pid} #{pane_pid}").split()
        self.tmux("kill-server")
        wait_until(lambda: not any(is_alive(int(pid)) for pid in pids))

    @contextmanager
    def frozen(self, run):
        os.kill(run["server"], signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(run["server"], signal.SIGCONT)

    @contextmanager
    def database(self):
        with closing(store.connect(str(self.home.store))) as opened:
            yield opened

    def record(self, num):
        with self.database() as database:
            return records.find(database, str(num))

    def alter(self, num, **changes):
        """Set a record up as time, or another machine, would have left it."""
        with self.database() as database:
            records.amend(database, records.find(database, str(num)), **changes)
        return self.record(num)

    def end_all(self, mark):
        self.tmux("kill-server")
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process in self.servers or (process.pid != os.getpid() and process.environ().get(_OURS) == mark):
                    process.kill()


@contextmanager
def fleet_in(home, monkeypatch):
    write(home.path / ".gitconfig", b"[user]\nname = Test\nemail = test@example.invalid\n")
    with tempfile.TemporaryDirectory(prefix="tmux") as private:  # short, as a socket's path must be
        fleet = Fleet(home, f"{private}/socket")
        monkeypatch.setattr(
            "moorage.runs.launch._SURVIVAL_SECONDS", 0.1
        )  # most tests need not wait to see a program live
        for name, value in {"MOORAGE_TMUX_SOCKET": fleet.socket, "GIT_CONFIG_NOSYSTEM": "1", _OURS: private}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(fleet.project)
        try:
            yield fleet
        finally:
            fleet.end_all(private)
