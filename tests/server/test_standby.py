"""Quick commands while a server runs: its standby process runs them, and its watcher spares them a scan."""

import json
import os
import pty
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from moorage import store
from moorage.ingest import watched_folders
from moorage.platform import file_events, paths, standby_client
from tests.support.api import serving
from tests.support.home import Home, append, wait_until, write
from tests.support.transcripts import claude, claude_lines, lately, prompt, turns, uuid

NO_RESCAN = {"server.watcher:_RESCAN_SECONDS": "3600"}
# Runs `moorage` with a longer wait for the standby, and then says on stderr whether it ran the command itself.
CALLER = """
import atexit, sys
from moorage import cli
from moorage.platform import standby_client
standby_client._ANSWER_SECONDS = float(sys.argv.pop(1))
atexit.register(lambda: print("here" if "moorage.store" in sys.modules else "standby", end="", file=sys.stderr))
cli.main()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports every change")


@pytest.fixture
def home(home, monkeypatch):
    """A home whose path is short enough for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        short = Home(Path(folder).resolve() / "home")
        monkeypatch.setenv("HOME", str(short.path))
        monkeypatch.setenv("MOORAGE_HOME", str(short.data))
        claude(short.claude, 1, turns(1, 2))
        yield short


@contextmanager
def with_standby(home, *flags):
    with serving(home, *flags, patches=NO_RESCAN, standby=True) as server:
        server.catch_up()
        wait_until((home.data / "standby.sock").exists)
        [standby] = psutil.Process(server.process.pid).children()
        yield server, standby
    wait_until(lambda: has_ended(standby))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def caller(*arguments, patience=60):
    return [sys.executable, "-c", CALLER, str(patience), *map(str, arguments)]


def call(*arguments, patience=60, input=b"", cwd=None, **variables):
    """Return where a command ran, and its status, stdout and stderr."""
    command = caller(*arguments, patience=patience)
    done = subprocess.run(command, input=input, capture_output=True, cwd=cwd, env=os.environ | variables)
    place = "standby" if done.stderr.endswith(b"standby") else "here"
    return place, (done.returncode, done.stdout, done.stderr.removesuffix(place.encode()))


def current_folders(home):
    with closing(store.connect(str(home.store))) as database:
        return watched_folders.ask(home.data, database)


def test_a_command_does_in_the_standby_what_it_does_by_itself(home):
    project = home.path / "shop"
    project.mkdir()
    claude(home.claude, 2, [prompt(50, "café ☕ quince", cwd=str(project))])
    status = json.dumps({"session_id": uuid(1), "model": {"display_name": "Opus"}}).encode()
    calls = [
        (["search", "café"], {}),
        (["search", "café"], {"PYTHONIOENCODING": "ascii"}),
        (["sessions", "--json", "--project", "."], {"cwd": project}),
        (["cost", "--json"], {"TZ": "Pacific/Pago_Pago"}),
        (["cost", "no-such-session"], {}),
        (["stats", "--no-such-option"], {}),
        (["statusline"], {"input": status}),
    ]
    with with_standby(home):
        in_standby = [call(*arguments, **more) for arguments, more in calls]
    for (arguments, more), (place, outcome) in zip(calls, in_standby, strict=True):
        assert place == "standby", arguments
        assert call(*arguments, **more) == ("here", outcome)


def test_the_standby_draws_for_the_callers_terminal(home):
    def on_a_terminal(**variables):
        reader, writer = pty.openpty()
        environment = os.environ | {"TERM": "xterm", **variables}
        done = subprocess.run(caller("sessions"), stdout=writer, stderr=subprocess.PIPE, env=environment)
        shown = os.read(reader, 10_000)
        os.close(reader), os.close(writer)
        assert done.stderr == b"standby"
        return shown

    with with_standby(home):
        assert b"\x1b[" in on_a_terminal()
        assert b"\x1b[" not in on_a_terminal(NO_COLOR="1")


def test_the_standby_declines_other_stores_and_places_and_whatever_runs_git(home):
    with with_standby(home):
        assert stat.S_IMODE((home.data / "standby.sock").stat().st_mode) == 0o600
        assert call("sessions")[0] == "standby"
        assert call("sessions", "--store", home.store)[0] == "here"
        assert call("sessions", "--commit=HEAD")[0] == "here"
        assert call("cost", "--by", "branch")[0] == "here"
        assert call("sessions", MOORAGE_STORE=str(home.store))[0] == "here"
        assert call("sessions", CLAUDE_CONFIG_DIR=str(home.path / "other"))[0] == "here"
        ask = "import sys; from moorage.platform.standby_client import *; print(run_in_standby(sys.argv[1:]))"
        erased = subprocess.run([sys.executable, "-c", ask, "erase", "--all", "--yes"], capture_output=True)
        assert erased.stdout == b"None\n"


def test_a_callers_variables_do_not_reach_the_programs_that_the_standby_starts(home):
    seen = home.path / "seen"
    with with_standby(home) as (server, _):
        server.process.send_signal(signal.SIGSTOP)  # or it would announce the budget itself
        home.configure(f"[budget]\nmonthly = 0.000001\non_crossed = 'echo \"[$OF_THE_CALLER]\" > {seen}'\n")
        transcript = claude(home.claude, 3, lately(turns(200, 1)))
        status = json.dumps({"session_id": uuid(3), "transcript_path": str(transcript)}).encode()
        assert call("statusline", input=status, OF_THE_CALLER="planted")[0] == "standby"
    assert seen.read_text() == "[]\n"


def test_a_command_runs_once_and_by_itself_if_the_standby_does_not_answer(home):
    with with_standby(home) as (_, standby):
        expected = call("sessions", "--json")[1]
        standby.suspend()
        assert call("sessions", "--json", patience=0.1) == ("here", expected)
        standby.resume()
        assert call("sessions", "--json") == ("standby", expected)


def test_a_command_ends_with_its_caller(home):
    with with_standby(home) as (_, standby), subprocess.Popen(caller("statusline"), stdin=subprocess.PIPE) as waiting:
        [child] = wait_until(standby.children)
        waiting.kill()
        wait_until(lambda: not child.is_running())


def test_a_command_under_way_outlives_the_server(home):
    with with_standby(home) as (server, standby):
        waiting = subprocess.Popen(caller("statusline"), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        wait_until(standby.children)
        assert server.stop() == 0
        assert b"session" in waiting.communicate(b"{}")[0]
        assert waiting.returncode == 0
    assert list(home.data.glob("*.sock")) == []


def test_a_standby_whose_code_has_changed_is_replaced(home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(packages := home.path / "packages"))
    packages.mkdir()
    with with_standby(home) as (_, standby):
        write(packages / "new_plugin.py", b"")
        assert call("sessions")[0] == "here"
        wait_until(lambda: call("sessions")[0] == "standby")
        assert not standby.is_running()


@pytest.mark.parametrize("variables", [{}, {"XDG_DATA_HOME": "/data"}, {"MOORAGE_HOME": "~/elsewhere"}])
def test_the_caller_looks_for_the_standby_in_the_data_folder(monkeypatch, variables):
    monkeypatch.delenv("MOORAGE_HOME")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert standby_client.likely_data_folder() == str(paths.moorage_folders()[0])


@on_linux
def test_a_folder_that_the_server_calls_current_has_nothing_unsynced(home, monkeypatch):
    monkeypatch.setattr(watched_folders, "_ANSWER_SECONDS", 60)
    with serving(home, patches=NO_RESCAN):
        wait_until(lambda: home.store.exists() and current_folders(home))
        for number in range(100, 130):
            line = claude_lines(number, [prompt(number, f"word{number}")])
            if number % 3:
                append(home.claude / f"projects/-w-app/{uuid(1)}.jsonl", line)
            else:
                write(home.claude / f"projects/-new{number}/{uuid(number)}.jsonl", line)
            assert current_folders(home) == [str(home.claude / "projects")]
            assert len(home.hits("--no-sync", f"word{number}")) == 1


@on_linux
def test_no_folder_is_called_current_while_another_sync_has_the_store(home):
    with serving(home, patches=NO_RESCAN) as server:
        wait_until(lambda: server.catch_up() and current_folders(home))
        with closing(store.connect(str(home.store))) as database, database.job_lock("sync", lambda: None):
            claude(home.claude, 2, [prompt(50, "quince")])
            assert current_folders(home) == []


@on_linux
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to], ids=["symbolic", "hard"])
def test_a_transcript_behind_a_link_is_still_caught_up_with(home, link):
    outside = Path(shutil.move(claude(home.claude, 2, [prompt(50, "quince")]), home.path))
    os.utime(outside, (1e9, 1e9))  # so old that it is not polled as an active file
    link(home.claude / f"projects/-w-app/{uuid(2)}.jsonl", outside)
    with serving(home, patches=NO_RESCAN) as server:
        server.catch_up().get("/v1/status")
        append(outside, claude_lines(2, [prompt(51, "medlar")]))
        assert len(home.hits("medlar")) == 1


@on_linux
def test_a_linked_folder_that_appears_later_is_caught_up_with(home):
    (home.claude / "projects/-on-a-disk").symlink_to(home.path / "disk")
    with serving(home, patches=NO_RESCAN) as server:
        server.catch_up().get("/v1/status")
        write(home.path / f"disk/{uuid(2)}.jsonl", claude_lines(2, [prompt(50, "medlar")]))
        assert len(home.hits("medlar")) == 1


@on_linux
def test_a_folder_that_is_made_again_is_watched_again(home):
    same_inodes = {"server.watcher:_inodes": "lambda folders: {f: 1 for f in folders if '.claude/p' in f}"}
    with serving(home, patches=NO_RESCAN | same_inodes) as server:
        wait_until(lambda: server.catch_up() and current_folders(home))
        server.process.send_signal(signal.SIGSTOP)
        shutil.rmtree(home.claude / "projects")
        (home.claude / "projects").mkdir()
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: current_folders(home))
        claude(home.claude, 2, [prompt(50, "medlar")])
        assert len(home.hits("medlar")) == 1


@on_linux
def test_a_server_of_another_store_is_not_believed(home):
    with serving(home, patches=NO_RESCAN) as server:
        wait_until(lambda: server.catch_up() and current_folders(home))
        home.configure(f'store = "{home.path / "other.db"}"\n')
        assert list(home.sessions()) == [uuid(1)]


@on_linux
def test_a_network_file_system_is_not_trusted_to_report_changes(home, monkeypatch):
    mounts = psutil.disk_partitions(all=True)
    assert file_events.reports_every_change(str(home.claude))
    for mount_point in (home.path, home.claude / "projects"):
        shared = mounts[0]._replace(mountpoint=str(mount_point), fstype="nfs4")
        monkeypatch.setattr(psutil, "disk_partitions", lambda all, shared=shared: [*mounts, shared])
        assert not file_events.reports_every_change(str(home.claude))
