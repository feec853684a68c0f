"""Commands whose store, output or folder is unavailable, and commands that are killed."""

import os
import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager

import pytest

import moorage
from moorage import store
from tests.support.api import serving
from tests.support.home import COMMAND, append, wait_until
from tests.support.transcripts import claude, claude_lines, prompt, turns, uuid

# Runs `moorage`, and sends it a signal once a copy is whole but not yet in its place.
SIGNALLED = """
import os, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from moorage import cli
from moorage.platform import files
number, flush = int(sys.argv.pop(1)), files.flush
files.flush = lambda handle: os.kill(os.getpid(), number) if files.temporary_files(files.Path("out")) else flush(handle)
cli.main()
"""


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr("moorage.ingest.progress.WaitLimit.__init__.__defaults__", (0.1,))
    for backend in ("sqlite", "postgres"):
        monkeypatch.setattr(f"moorage.store.{backend}.SHORT_WAIT_SECONDS", 0.1)


@contextmanager
def locked(home, what):
    with closing(store.connect(str(home.store))) as database, ExitStack() as stack:
        if what == "sync":
            stack.enter_context(database.job_lock("sync", lambda: None))
        else:
            transaction = stack.enter_context(database.write())
            transaction.lock("import"), transaction.lock("index")
        yield


@pytest.mark.usefixtures("on_each_backend", "short_waits")
@pytest.mark.parametrize("what", ["sync", "write lock"])
def test_read_commands_use_stored_history_and_warn_when_sync_is_blocked(home, what):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    with moorage.open() as opened:
        opened.create("own").append({"role": "user", "content": "not yet indexed"})
    append(path, claude_lines(1, [prompt(3, "unread")]))
    with locked(home, what):
        for command in (["sessions"], ["search", "question1"], ["show", uuid(1)], ["export", uuid(1)]):
            done = home.run(*command)
            assert "question1" in done.out
            assert "latest history may be missing" in done.err
    assert len(home.hits("unread")) == 1


@pytest.mark.parametrize("what", ["sync", "write lock"])
def test_a_server_that_is_blocked_from_syncing_is_not_caught_up(home, what):
    path = claude(home.claude, 1, turns(1, 1))
    with serving(home) as server:
        server.catch_up()
        with locked(home, what):
            append(path, claude_lines(1, [prompt(3, "unread")]))
            wait_until(lambda: not server.get("/v1/status")["caughtUp"])
        assert len(server.catch_up().get("/v1/search?q=unread")["hits"]) == 1


@pytest.mark.parametrize("command", ["--help", "sessions", "cost --json", "export question1"])
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_output_that_cannot_be_written_gives_a_one_line_error(home, command, redirection):
    if not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    claude(home.claude, 1, turns(1, 300))
    done = subprocess.run(["sh", "-c", f'"$@" {command} {redirection}', "sh", *COMMAND], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.rpartition(": ")[0] == "moorage: cannot write the output"


def test_a_removed_current_folder_fails_only_the_commands_that_need_it(home, monkeypatch):
    claude(home.claude, 1, turns(1, 1))
    (gone := home.path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert list(home.sessions()) == [uuid(1)]
    for command in (["sessions", "--project", "."], ["export", uuid(1), "-o", "a.md"], ["record", "--", "true"]):
        assert "the current folder has been removed" in home.run(*command, status=1).err


@pytest.mark.parametrize("command", [["backup"], ["export", "--all", "-o"], ["export", uuid(1), "-o"]])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_partial_file_of_a_killed_backup_or_export_is_removed_or_reported(home, command, number):
    claude(home.claude, 1, turns(1, 1))
    (out := home.path / "out").mkdir()
    killed = subprocess.run([COMMAND[0], "-c", SIGNALLED, str(int(number)), *command, "out/copy"], cwd=home.path)
    left = list(map(str, out.iterdir()))
    assert killed.returncode == (-number)
    assert len(left) == (number == signal.SIGKILL)
    named = [each["what"].split()[0] for each in home.json("doctor")["warnings"] if each["check"] == "leftovers"]
    assert named == home.json("erase", uuid(1), "--yes")["backups"] == left


def test_an_interrupted_scrub_says_that_the_text_is_still_there(home, monkeypatch):
    def interrupt(database):
        raise KeyboardInterrupt

    claude(home.claude, 1, turns(1, 1))
    monkeypatch.setattr("moorage.store.sqlite.SqliteDatabase.purge_index", interrupt)
    assert "their text may still be in the store's files" in home.run("erase", uuid(1), "--yes", status=130).err


@pytest.mark.parametrize("size", ["5", "'500'", "'5B'"])
def test_a_size_limit_without_its_unit_erases_nothing(home, size):
    claude(home.claude, 1, turns(1, 1))
    assert "Add a unit" in home.run("gc", "--max-bytes", size.strip("'"), status=2).err
    with moorage.open() as opened, pytest.raises(moorage.InvalidInput):
        opened.apply_retention(max_bytes=5)
    home.configure(f"[history]\nmax_bytes = {size}")
    assert "Add a unit" in home.run("gc", status=2).err
    home.configure("")
    assert list(home.sessions()) == [uuid(1)]


def test_search_says_when_it_takes_an_option_for_a_word(home):
    claude(home.claude, 1, turns(1, 1))
    for word in ("--force", "-x", "--colour=never"):
        assert f"searching for the word {word}" in home.run("search", "question1", word).err
    assert "searching for" not in home.run("search", "--", "--force").err


@pytest.mark.usefixtures("on_each_backend", "short_waits")
def test_the_librarys_search_continues_with_what_is_indexed_and_warns(home):
    with moorage.open() as opened:
        session = opened.create("x")
        session.append({"role": "user", "content": "quince one"})
        opened.search("quince")
        session.append({"role": "user", "content": "quince two"})
        with locked(home, "write lock"), pytest.warns(RuntimeWarning, match="may be missed"):
            assert len(opened.search("quince")) == 1
