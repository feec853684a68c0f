"""The library across processes, kills, a full disk and a server's restart."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

import moorage
from tests.support import kills, servers, workers
from tests.support.home import ROOT, contents, wait_until
from tests.support.messages import say, texts, user
from tests.support.processes import receive, running
from tests.support.systems import IS_WINDOWS, is_wine

BACKENDS = ["sqlite", "postgres"]


@pytest.mark.parametrize(("backend", "times"), [("sqlite", 500), ("postgres", 500), ("pgbouncer", 40)])
def test_eight_processes_open_a_new_store_at_once_and_lose_no_increment(target_on, backend, times):
    target = target_on(backend)
    with ExitStack() as stack:
        pipes = [stack.enter_context(running(workers.count, target, times))[1] for _ in range(8)]
        for pipe in pipes:
            pipe.send("go")
        assert len({receive(pipe)["by"] for pipe in pipes}) == 1
    with moorage.open(target) as store:
        assert store.get("counter").get("n") == 8 * times
        assert len(store.list()) == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_kills_lose_no_acknowledged_commit_and_show_no_partial_one(target_on, backend):
    target = target_on(backend)
    if backend == "postgres" and is_wine():
        # Wine 8 can leave the socket of a killed process open, so PostgreSQL has to give up on its transaction.
        target += "&options=-cidle_in_transaction_session_timeout%3D5s"
    rounds = 10 if IS_WINDOWS else 50  # where each writer has to start a new Python
    assert kills.kill_and_check(target, rounds, seed=1) == 3 * rounds
    if backend == "sqlite":
        assert contents(target)["entries"]


def test_a_power_cut_at_any_write_loses_no_acknowledged_commit():
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.power_cuts", "60"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout.startswith("60 power cuts lost nothing"), done.stderr


@pytest.mark.parametrize("backend", [*BACKENDS, "pgbouncer"])
def test_a_lock_holder_in_another_process_blocks_only_that_sessions_writers_until_it_is_killed(target_on, backend):
    target = target_on(backend)
    with moorage.open(target, timeout=0.2) as store, running(workers.hold_line, target) as (holder, pipe):
        receive(pipe)
        session = store.get("s1")
        for blocked in (session.begin, lambda: session.set("n", 1), lambda: store.erase("s1")):
            with pytest.raises(moorage.SessionBusy):
                blocked()
        assert session.get("n") is None
        assert store.create("other").set("n", 1).seqs == [1]
        holder.kill()
        with session.mutation(timeout=60) as mutation:
            assert mutation.get("n") is None


def test_behind_a_pooler_a_live_holder_keeps_its_session_lock_and_a_frozen_one_is_fenced_off(target_on):
    target = target_on("pgbouncer")
    with moorage.open(target) as store, running(workers.hold_line, target) as (holder, pipe):
        receive(pipe)
        with pytest.raises(moorage.SessionBusy):
            store.get("s1").begin(timeout=11)
        os.kill(holder.pid, signal.SIGSTOP)
        store.get("s1").set("n", "the rival's")
        os.kill(holder.pid, signal.SIGCONT)
        pipe.send("commit")
        assert receive(pipe) == "LeaseLost"
        assert store.get("s1").get("n") == "the rival's"


@pytest.mark.parametrize("backend", [*BACKENDS, "pgbouncer"])
def test_the_feed_skips_none_of_many_processes_commits(target_on, backend):
    target, seen, cursor = target_on(backend), {name: [] for name in "abcd"}, None
    with moorage.open(target) as store, ExitStack() as stack:
        pipes = [stack.enter_context(running(workers.append, target, name, 60))[1] for name in "aabbcd"]
        while sum(map(len, seen.values())) < 60 * len(pipes):
            page = store.changes(cursor, wait=60)
            assert page
            cursor = page.cursor
            for change in page:
                seen[change.session_id].append(change.first_seq)
    assert seen == {name: list(range(1, 60 * "aabbcd".count(name) + 1)) for name in "abcd"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_open_store_can_be_used_on_both_sides_of_a_fork(target_on, backend):
    target = target_on(backend)
    store = moorage.open(target)
    session = store.create("s1")
    session.mutate(lambda mutation: mutation.append(user("before")))
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        status = 1
        try:
            session.mutate(lambda mutation: mutation.append(user("child")))
            os.write(to_parent, b".")
            os.read(from_parent, 1)
            say(session, "after the parent closed")
            status = 0
        finally:
            os._exit(status)
    os.close(to_parent)
    os.read(from_child, 1)
    say(session, "parent")
    store.close()
    os.write(to_child, b".")
    assert os.waitpid(child, 0)[1] == 0
    for descriptor in (from_child, from_parent, to_child):
        os.close(descriptor)
    with moorage.open(target) as again:
        assert texts(again.get("s1").context()) == ["before", "child", "parent", "after the parent closed"]


def test_a_forked_child_keeps_no_lock_of_a_parent_that_was_killed_within_a_commit(target_on, monkeypatch):
    monkeypatch.setattr("moorage.store.postgres.connections._LOCK_SECONDS", 10)
    with moorage.open(target := target_on("postgres")) as store:
        session = store.create("s1")
        with running(workers.fork_within_a_commit, target) as (parent, pipe):
            receive(pipe)
            parent.kill()
            say(session, "after")
        assert store.get("s1").title == "after"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_full_disk_is_a_clear_error_and_loses_nothing(needs, backend):
    needs("initdb")
    private = [needs("unshare"), "--mount", *(["--map-current-user", "--keep-caps"] if os.geteuid() != 0 else [])]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        needs("permission to make a mount namespace")
    command = [*private, sys.executable, "-m", "tests.support.full_disk", backend]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.stdout == "nothing was lost\n", done.stderr


@pytest.mark.parametrize("how", ["SIGINT", "SIGQUIT"], ids=["clean", "crash"])
def test_a_restart_of_postgresql_is_a_clear_error_and_loses_nothing(needs, how):
    needs("initdb")
    with servers.Postgres() as server, moorage.open(server.url) as store:
        session, errors, done = store.create("s1"), [], []

        def write():
            while len(done) < 200:
                try:
                    done.append(session.append(user(len(done)), key=f"turn-{len(done)}"))
                except moorage.StorageError as error:
                    errors.append(error)

        interrupted = store.create("held").begin()
        interrupted.set("n", "stale")
        writer = threading.Thread(target=write)
        writer.start()
        wait_until(lambda: len(done) > 20)
        server.stop(how)
        wait_until(lambda: len(errors) > 1)
        server.start()
        writer.join()
        assert texts(session.context()) == list(range(200))
        assert all(str(server.port) in error.message and error.hint for error in errors)
        assert [change.first_seq for change in store.changes()] == list(range(1, 201))
        with running(workers.append, server.url, "held", 1) as (_, rival):
            receive(rival)
        with pytest.raises(moorage.LeaseLost):
            interrupted.finish()
        store.get("held").mutate(lambda mutation: mutation.set("n", "fresh"))
