"""A sync beside writers and rivals, and one that is killed or runs out of disk."""

import json
import random
import shutil
import subprocess
import sys
import threading
import time

import pytest

from moorage.core import codec
from tests.support.home import append, contents, write
from tests.support.systems import IS_WINDOWS
from tests.support.transcripts import claude, claude_lines, codex, codex_header, codex_turn, reply, turns, uuid

# A real sync with small batches, which kills itself at the database statement with the given number.
KILLED_SYNC = """
import itertools, os, sys, apsw
from moorage.cli import main
from moorage.ingest import commit_thread, file_writer
commit_thread._FIRST_BATCH = commit_thread._LARGEST_BATCH = file_writer.CHUNK_BYTES = 200_000
fatal, counter = int(sys.argv.pop()), itertools.count(1)
def trace(cursor, sql, parameters):
    if next(counter) == fatal:
        os.kill(os.getpid(), 9)
    return True
apsw.connection_hooks.append(lambda connection: setattr(connection, "exec_trace", trace))
try:
    main()
finally:
    print(next(counter) - 1, file=sys.stderr)
"""


@pytest.fixture
def history(home):
    """The samples, with a file of many blocks, a fork of it, damage, and a compressed rollout."""
    home.add_samples()
    chance = random.Random(1)
    long = [line for n in range(1, 60, 3) for line in (*turns(n, 1), reply(n + 2, chance.randbytes(20_000).hex(" ")))]
    append(claude(home.claude, 2, long), b"junk\n")
    claude(home.claude, 1, long[:40] + turns(100, 1))
    path = codex(home.codex, uuid(3), [codex_header(uuid(3)), *codex_turn(1, chance.randbytes(400_000).hex(" "), 9)])
    write(path.with_suffix(".jsonl.zst"), codec.zstd().compress(path.read_bytes()))
    path.unlink()
    time.sleep(0.05)  # a file that was written within the last clock tick is marked to be compared again


def killed_sync(statement):
    return subprocess.run([sys.executable, "-c", KILLED_SYNC, "sync", str(statement)], capture_output=True, text=True)


def test_a_sync_killed_at_any_point_then_run_again_gives_the_same_store(home, history):
    statements = int(killed_sync(0).stderr.split()[-1])
    clean = contents(home.store)
    chance = random.Random(2)
    for statement in [*range(1, 40, 6), *chance.sample(range(40, statements), 28), statements]:
        shutil.rmtree(home.data)
        assert killed_sync(statement).returncode == (9 if IS_WINDOWS else -9)
        home.sync()
        assert contents(home.store) == clean, f"killed at statement {statement} of {statements}"


def test_a_sync_killed_from_outside_again_and_again_gives_the_same_store(home, history):
    start = time.monotonic()
    home.spawn("sync").communicate()
    whole, clean = time.monotonic() - start, contents(home.store)
    shutil.rmtree(home.data)
    for step in range(12):
        with home.spawn("sync") as process:
            time.sleep(whole * (0.4 + step / 20))
            process.kill()
    home.sync()
    assert contents(home.store) == clean


def test_syncs_at_once_on_a_new_store_add_each_entry_once(home, history):
    rivals = [home.spawn("sync", "--json") for _ in range(4)]
    reports = [json.loads(rival.communicate()[0]) for rival in rivals]
    together = contents(home.store)
    shutil.rmtree(home.data)
    alone = home.sync()
    assert sum(report["entries"] for report in reports) == alone["entries"]
    assert [problem for report in reports for problem in report["problems"]] == alone["problems"]
    assert contents(home.store) == together


def test_a_sync_beside_a_writing_agent_reports_nothing_and_misses_nothing(home):
    path, data = claude(home.claude, 1, []), claude_lines(1, turns(1, 1000))

    def write_in_pieces():
        for start in range(0, len(data), 997):
            append(path, data[start : start + 997])
            time.sleep(0.001)

    agent = threading.Thread(target=write_in_pieces)
    agent.start()
    reports = []
    while agent.is_alive():
        reports.append(home.sync())
    reports.append(home.sync())
    assert sum(report["entries"] > 0 for report in reports) > 1
    assert [problem for report in reports for problem in report["problems"]] == []
    assert sum(report["entries"] for report in reports) == 2000
    assert home.total()["output"] == 100_000
    assert home.run("export", uuid(1), "--format", "raw").data == data


def test_a_full_disk_is_a_clear_error_and_the_next_sync_finishes(home, history):
    resource = pytest.importorskip("resource")
    home.sync()
    clean = contents(home.store)
    shutil.rmtree(home.data)
    process = home.spawn("sync", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)))
    error = process.communicate()[1].decode()
    assert process.returncode == 1
    assert "free space" in error
    assert "Traceback" not in error
    home.sync()
    assert contents(home.store) == clean
