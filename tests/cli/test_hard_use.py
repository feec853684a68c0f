"""A full disk, a read-only store, a clock that jumps, Ctrl+C, a closed pipe, an ASCII locale and huge input."""

import os
import resource
import shlex
import subprocess
import sys

import brotli
import pytest

import moorage
from moorage.cli.demo import SAMPLES
from moorage.core import codec, times
from tests.support.home import COMMAND, DATA, ROOT, write
from tests.support.transcripts import claude, prompt, turns, uuid

READING = ["sessions", "show 5555", "search 在庫", "cost", "stats", "limits", "secrets", "export 5555", "ls", "prices"]
WRITING = ["sync", "rename 5555 New", "pin 5555", "erase 5555 --yes", "doctor --repair", "backup ~/disk/b.db", "gc"]
WRITING += ["export --all -o ~/disk/all.json", "token"]
DAY = 86_400_000
# Runs `moorage`, which gets Ctrl+C at its 40th query: in the middle of each command that is tested with this.
INTERRUPTED = """
import itertools, os, signal
from moorage import cli
from moorage.store.sqlite.transaction import SqliteTransaction
rows, queries = SqliteTransaction.rows, itertools.count(1)
def counted(*arguments):
    if next(queries) == 40:
        os.kill(os.getpid(), signal.SIGINT)
    return rows(*arguments)
SqliteTransaction.rows = counted
cli.main()
"""


@pytest.mark.parametrize(
    "trouble", ["cat /dev/zero >disk/ballast 2>/dev/null", "mount -o remount,ro disk"], ids=["full", "read-only"]
)
def test_an_unwritable_disk_gives_a_result_or_a_one_line_error(home, needs, trouble):
    home.add_samples()
    program, marks = shlex.join(COMMAND), home.path / "said"
    script = f"""
        cd; mkdir disk said; mount -t tmpfs -o size=8m tmpfs disk || exit 77
        export MOORAGE_HOME=$HOME/disk/moorage; {program} sync >/dev/null 2>&1
        cp -r {DATA}/cases/cjk .claude/projects/-more; {trouble}
    """
    for at, command in enumerate(READING + WRITING):
        script += f"{program} {command} >said/{at}.out 2>said/{at}.err; echo $? >said/{at}\n"
    script += f"mount -o remount,rw disk; rm -f disk/ballast; {program} sessions --all >said/left; {program} doctor"
    done = subprocess.run(
        [needs("unshare"), "--user", "--map-root-user", "--mount", "sh", "-c", script], capture_output=True, text=True
    )
    if done.returncode == 77 or "unshare:" in done.stderr:
        pytest.skip("this system gives a user no mount namespace")
    assert "No problems" in done.stdout, done.stdout + done.stderr
    refused = set()
    for at, command in enumerate(READING + WRITING):
        status, out, err = ((marks / f"{at}{ending}").read_text() for ending in ("", ".out", ".err"))
        assert "Traceback" not in err, (command, err)
        if command in READING:
            assert status == "0\n", (command, err)
            assert out or command in ("ls", "secrets"), (command, err)
        elif status != "0\n":
            assert any(line.startswith("moorage: ") for line in err.splitlines()[-2:]), (command, err)
            refused.add(command)
    # A full disk can still have room in the store's log, but a backup needs a new file.
    must_fail = {"backup ~/disk/b.db", "export --all -o ~/disk/all.json"}
    if "remount" in trouble:
        must_fail |= {"sync", "rename 5555 New", "pin 5555", "erase 5555 --yes", "token"}
    assert must_fail - refused == set()
    assert ("erase 5555 --yes" in refused) == ("55555555" in (marks / "left").read_text())


def test_a_clock_that_jumps_loses_nothing_and_keeps_the_order(home, monkeypatch):
    now = times.now()
    with moorage.open() as store:
        session = store.create("chat")
        for number, jump in enumerate((0, -400 * DAY, 9000 * DAY, 1000 - now, 0)):
            monkeypatch.setattr("time.time_ns", lambda at=now + jump: at * 10**6)
            session.append({"role": "user", "content": f"said{number}"}, usage={"output": 1})
            claude(home.claude, 1, turns(1, number + 1))
            for command in ("sessions", "cost", "show chat", "stats", "limits", "gc", "doctor"):
                home.run(*command.split())
        assert [message["content"] for message in session.context()] == [f"said{number}" for number in range(5)]
    assert len(home.said(uuid(1))) == 10
    assert home.total()["output"] == 505


@pytest.mark.parametrize("command", ["sync", "doctor --repair", "backup copy.db", "export --all -o all.json", "stats"])
def test_ctrl_c_is_quiet_and_leaves_the_store_intact(home, command):
    for number in range(30):
        claude(home.claude, number, turns(1000 * number, 400))
    if command != "sync":
        home.sync()
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, *command.split()], cwd=home.path, capture_output=True)
    assert done.returncode == 130, done.stderr
    assert b"Traceback" not in done.stderr, done.stderr
    assert not list(home.path.rglob(".moorage-*"))
    assert home.total()["output"] == 30 * 400 * 100
    assert home.json("doctor")["problems"] == []


@pytest.mark.parametrize("command", [*READING, "export --all", "doctor", "--help", "sessions --json"])
def test_a_closed_pipe_and_an_ascii_locale_give_no_traceback(home, command):
    home.sync(SAMPLES)
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = home.spawn(*command.split(), env=ascii_only)
    _, err = process.communicate()
    assert process.returncode == 0, err
    assert b"Traceback" not in err, err
    if command == "search 在庫":
        assert b"Use a UTF-8 locale" in err
        # Python itself takes the C locale for UTF-8, unless it is told not to.
        assert b"5555" in home.spawn(*command.split(), env={**os.environ, "LC_ALL": "C"}).communicate()[0]
    reading, writing = os.pipe()
    os.close(reading)
    with home.spawn(*command.split(), stdout=writing) as process:
        os.close(writing)
        assert b"Error" not in process.stderr.read()
    assert process.returncode in (0, 1, 141)


def capped(*command, megabytes=900):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 2**20,) * 2)

    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, preexec_fn=cap, cwd=ROOT, stdin=subprocess.DEVNULL
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def sparse(path, start, size):
    os.truncate(write(path, start), size)
    return path


def test_files_past_a_limit_are_refused_under_a_memory_cap(home):
    line = claude(home.claude, 1, [prompt(1, "before")])
    os.truncate(line, 2**30)
    sparse(home.claude / f"projects/-w-app/{uuid(2)}.jsonl", b"{}", 65 * 2**30)
    sparse(home.gemini / "tmp/w/chats/session-1.json", b'{"projectHash"', 4 * 2**30)
    said = capped(*COMMAND, "sync")
    assert all(text in said for text in ("limit of 128 MiB", "limit of 64 GiB", "too large a document"))
    assert len(home.hits("before")) == 1
    assert "damaged" in capped(
        *COMMAND,
        "--store",
        home.path / "new.db",
        "load",
        sparse(home.path / "all.json", b'{"moorageExport":', 4 * 2**30),
    )
    sparse(home.data / "config.toml", b"#", 4 * 2**30)
    assert "config.toml" in capped(*COMMAND, "sessions")


def test_a_payload_or_a_compressed_body_past_the_limit_is_refused_under_a_memory_cap(home):
    append = "import sys, moorage; sys.tracebacklimit = 0; moorage.open().create().append('x' * (520 << 20))"
    assert "The limit is 512 MiB" in capped(sys.executable, "-c", append)
    packer = brotli.Compressor(quality=1)
    write(home.path / "br", b"".join(packer.process(bytes(2**24)) for _ in range(130)) + packer.finish())
    write(home.path / "zstd", codec.zstd().compress(bytes(2**24)) * 130)
    unpack = "import sys; from moorage.formats.http_bodies import decompress\n"
    unpack += "print(len(decompress(open(sys.argv[1], 'rb').read(), sys.argv[2])) >> 20)"
    for name in ("br", "zstd"):
        assert int(capped(sys.executable, "-c", unpack, home.path / name, name, megabytes=1500)) in range(512, 600)
