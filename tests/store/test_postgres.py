"""What only a store on a server has to do."""

import asyncio
import threading
import time
from contextlib import closing

import psycopg
import pytest

import moorage
from moorage.cli.demo import SAMPLES
from moorage.store import connect, schema
from moorage.store import postgres as backend
from moorage.store.postgres import feed_positions
from moorage.store.postgres.transaction import announcement, lock_key
from tests.support.home import as_machine, tree, wait_until
from tests.support.messages import say, texts, user
from tests.support.servers import Wire, free_port
from tests.support.transcripts import claude, turns, uuid


@pytest.fixture
def url(target_on):
    return target_on("postgres")


def schema_of(url):
    return url.rpartition("=")[2]


@pytest.mark.parametrize(("lost", "landed"), [("answer", True), ("request", False)])
@pytest.mark.parametrize("key", ["turn-1", None])
@pytest.mark.parametrize("before", [[], ["the next append is a plain one"]], ids=["first", "plain"])
def test_a_commit_whose_answer_was_lost_is_unknown_and_safe_to_retry(postgres, url, lost, landed, key, before):
    with Wire(postgres) as wire, moorage.open(wire.url, schema=schema_of(url)) as store:
        session = store.create("s1")
        say(session, *before)
        wire.lose = lost
        with pytest.raises(moorage.OutcomeUnknown) as unknown:
            session.append(user("once"), key=key)
        assert len(session.context()) == len(before) + landed
        assert (unknown.value.key == key or key is None) is True
        session.append(user("once"), key=unknown.value.key)
        assert texts(session.context()) == [*before, "once"]


@pytest.mark.parametrize("backend", ["postgres", "pgbouncer"])
def test_a_plain_append_takes_one_round_trip(request, url, backend):
    with Wire(request.getfixturevalue(backend)) as wire, moorage.open(wire.url, schema=schema_of(url)) as store:
        say(session := store.create("s1"), "first")
        before = wire.round_trips
        for number in range(10):
            session.append(user(number), key=str(number) if number % 2 else None)
        assert wire.round_trips - before == 10


def test_a_plain_append_writes_just_what_any_other_commit_does(postgres, target_on, monkeypatch):
    def tables(target):
        numbers = iter(range(10_000))
        monkeypatch.setattr("moorage.library.store_state.minted_at", lambda now: f"id{next(numbers)}")
        with moorage.open(target, clock=lambda: 1e9) as store:
            session = store.for_user("ann").create("s1")
            entries = [session.append(user(number), key=None if number % 7 else str(number)) for number in range(300)]
            session.rewind(to=entries[5])
            entries += [session.append({"step": number}, kind="custom") for number in range(3)]
            session.end("idle_timeout")
            entries += [session.append({"role": "tool", "content": "output"}) for _ in range(3)]
            entries.append(session.append(user(7), key="7"))
        queries = [
            f"SELECT * FROM {schema_of(target)}.{name} ORDER BY 1, 2" for name in ("sessions", "entries", "changes")
        ]
        queries.append(f"SELECT * FROM {schema_of(target)}.receipts WHERE length(name) < 4 ORDER BY 2")
        return [entries, *map(postgres.query, queries)]

    at_once = tables(target_on("postgres"))
    monkeypatch.setattr(backend.PostgresDatabase, "commit_at_once", lambda database, request: None)
    assert at_once == tables(target_on("postgres"))


def test_a_rotation_whose_answer_was_lost_can_be_committed_again(postgres, url):
    with Wire(postgres) as wire, moorage.open(wire.url, schema=schema_of(url)) as store:
        session = store.create("s1")
        say(session, "a", "b")
        with session.compaction(keep=1) as compaction:
            wire.lose = "answer"
            with pytest.raises(moorage.OutcomeUnknown):
                compaction.commit("summary", rotate=True)
            child = compaction.commit("summary", rotate=True)
        assert texts(child.context()) == ["summary", "b"]
        assert store.count(rotated=True) == 2


def test_connections_that_died_in_the_pool_are_replaced(postgres, url):
    with moorage.open(f"{url}&application_name=doomed") as store:
        session = store.create("s1")
        session.mutate(lambda mutation: mutation.set("n", 1))
        postgres.query("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'doomed'")
        session.mutate(lambda mutation: mutation.set("n", mutation.get("n") + 1))
        assert session.get("n") == 2


def test_the_feed_waits_for_no_commit_and_skips_none_that_lands_out_of_order(postgres, url):
    with moorage.open(url) as store, psycopg.connect(postgres.url) as slow:
        columns = "kind, session, id, first_seq, last_seq, at"
        slow.execute(f"INSERT INTO {schema_of(url)}.changes ({columns}) VALUES ('commit', 0, 'slow', 1, 1, 1)")
        say(store.create("quick"), "a")
        first = store.changes()
        slow.commit()
        assert [change.session_id for change in first + store.changes(first.cursor)] == ["quick", "slow"]


def test_the_feed_is_woken_by_a_notification(url, monkeypatch):
    monkeypatch.setitem(backend._POLL_SECONDS, True, 600)
    with moorage.open(url) as reader, moorage.open(url) as writer:
        session, cursor = writer.create("s1"), None
        for _ in range(3):
            timer = threading.Timer(0.2, say, [session, "a"])
            timer.start()
            cursor = (page := reader.changes(cursor, wait=30)).cursor
            timer.join()
            assert len(page) == 1


def test_writers_send_no_notification_while_nobody_listens(postgres, url):
    """A notification would make each commit wait for the one before it to be flushed."""
    with moorage.open(url) as store, psycopg.connect(postgres.url) as other_writer:
        session = store.create("s1")
        other_writer.execute(announcement(schema_of(url)))  # and it has yet to commit
        with psycopg.connect(postgres.url, autocommit=True) as spy:
            spy.execute(f"LISTEN moorage{lock_key(schema_of(url), 'listeners')}")
            say(session, "a")
            say(session, "b")
            assert list(spy.notifies(timeout=0.2)) == []


def test_a_new_follower_is_woken_by_a_commit_that_began_before_it_listened(postgres, url, monkeypatch):
    monkeypatch.setitem(backend._POLL_SECONDS, True, 600)
    with closing(connect(url)) as database, psycopg.connect(postgres.url) as writer:
        writer.execute(announcement(schema_of(url)))
        woken = threading.Event()
        database.watch(woken.set)
        assert not woken.wait(0.3)
        writer.commit()
        assert woken.wait(30)


def test_a_locked_session_blocks_no_other_session_and_no_read(postgres, url):
    with moorage.open(url) as store, psycopg.connect(postgres.url) as stalled:
        stuck, other = store.create("stuck"), store.create("other")
        stalled.execute(f"SELECT 1 FROM {schema_of(url)}.sessions WHERE id = 'stuck' FOR UPDATE")
        writer = threading.Thread(target=say, args=(stuck, "late"))
        writer.start()
        other.mutate(lambda mutation: mutation.append(user("a")))
        assert stuck.context() == []
        assert len(store.changes()) == 1
        assert writer.is_alive() is True
        stalled.rollback()
        writer.join()


def test_many_open_mutations_fit_a_pool_of_one(url):
    async def main():
        async with moorage.open_async(url, pool_size=1) as store:
            mutations = [await (await store.create()).begin() for _ in range(40)]
            for mutation in mutations:
                await mutation.set("n", 1)
            await asyncio.gather(*(mutation.finish() for mutation in mutations))
            return await store.changes()

    assert len(asyncio.run(main())) == 40


def test_stores_in_named_schemas_are_apart_and_leave_other_tables_alone(postgres, url):
    name = schema_of(url)
    postgres.query(f"CREATE SCHEMA {name}_app; CREATE TABLE {name}_app.sessions AS SELECT 'mine' AS note")
    with moorage.open(url) as one, moorage.open(f"{postgres.url}?options=-csearch_path%3D{name}_b") as other:
        one.create("s1")
        assert other.list() == []
    with pytest.raises(moorage.StorageError, match="another program's tables"):
        moorage.open(postgres.url, schema=f"{name}_app")
    assert postgres.query(f"SELECT tablename FROM pg_tables WHERE schemaname = '{name}_app'") == [("sessions",)]
    with pytest.raises(moorage.InvalidInput):
        moorage.open(postgres.url, schema='x"; DROP SCHEMA public; --')


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_migration_lands_whole_or_not_at_all_and_a_newer_store_is_refused(target_on, monkeypatch, kind):
    target = target_on(kind)
    with moorage.open(target) as store:
        say(store.create("s1"), "kept")

    def open_with(step):
        with monkeypatch.context() as patch:
            patch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, step))
            patch.setattr(schema, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
            with moorage.open(target) as store:
                return texts(store.get("s1").context())

    with pytest.raises(Exception, match="nowhere"):
        open_with("DELETE FROM entries; CREATE TABLE later (x INTEGER); SELECT x FROM nowhere;")
    assert open_with("CREATE TABLE later (x INTEGER);") == ["kept"]
    with pytest.raises(moorage.StorageError, match="Upgrade Moorage"):
        moorage.open(target)
    assert open_with("not run again") == ["kept"]


def test_errors_name_the_server_but_never_the_password(home):
    for bad, status in (
        (f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db", 1),
        ("postgresql://me:hunter2@[/?x", 2),
        ("postgresql://127.0.0.1:1/hunter2@127.0.0.1/db", 2),
        ("postgresql://me:a@/hunter2@127.0.0.1/db", 2),
    ):
        assert "hunter2" not in home.run("--store", bad, "sessions", status=status).err
    assert "cannot be a mysql://" in home.run("--store", "mysql://127.0.0.1/db", "sessions", status=2).err


def test_the_whole_product_runs_on_it_through_the_store_flag(home, url):
    assert "there is no store" in home.run("--store", url, "sessions", status=1).err
    assert home.sync("--store", url, SAMPLES) == home.sync(SAMPLES)
    for command in (["sessions", "--all"], ["cost", "--by", "session"], ["show", "66666666", "--all"], ["prices"]):
        assert home.json(*command, "--store", url) == home.json(*command)
    assert home.json("rename", "66666666", "Mine", "--store", url)["title"] == "Mine"
    for flags, folder in ((["--store", url], "a"), ([], "b")):
        home.run("restore", "66666666", "--to", home.path / folder, *flags)
    assert tree(home.path / "a") == tree(home.path / "b") != {}


def test_cursors_belong_to_a_machine(home, url, monkeypatch):
    for machine, number in (("laptop", 1), ("desktop", 2), ("laptop", 1)):
        home.remove_agents()
        claude(home.claude, number, turns(number * 10, 1)).rename(home.claude / "projects/-w-app/same-path.jsonl")
        with as_machine(machine):
            home.sync("--store", url)
    assert {key: each["machine"] for key, each in home.sessions("--store", url).items()} == {
        uuid(1): "laptop",
        uuid(2): "desktop",
    }
    with psycopg.connect(url.partition("?")[0]) as connection:
        cursors = connection.execute(f"SELECT machine FROM {schema_of(url)}.sources ORDER BY 1").fetchall()
    assert cursors == [("desktop",), ("laptop",)]


def test_syncs_at_once_add_each_entry_once(home, url):
    rivals = [home.spawn("--store", url, "sync", SAMPLES) for _ in range(3)]
    assert sorted(rival.communicate()[0][:8] for rival in rivals) == [b"Kept 796", b"Nothing ", b"Nothing "]


def test_a_session_lock_survives_a_server_that_drops_idle_connections(url):
    with moorage.open(f"{url}&options=-cidle_session_timeout%3D200") as store, store.create("s1").mutation():
        time.sleep(0.6)
        elsewhere = url.replace("127.0.0.1", "localhost")  # so that it does not queue within this process
        with moorage.open(elsewhere, timeout=0.1) as rival, pytest.raises(moorage.SessionBusy, match="gave up"):
            rival.get("s1").set("n", 1)


def test_a_writer_gives_up_on_a_lock_that_a_stalled_one_holds(url, monkeypatch):
    monkeypatch.setattr("moorage.store.postgres.connections._LOCK_SECONDS", 0.1)
    with moorage.open(url) as store:
        say(session := store.create("s1"), "before")
        with psycopg.connect(url.partition("?")[0]) as stalled:
            stalled.execute(f"SELECT 1 FROM {schema_of(url)}.sessions FOR UPDATE")
            with pytest.raises(moorage.StorageError, match="lock timeout"):
                say(session, "refused")
        say(session, "after")
        assert texts(session.context()) == ["before", "after"]
        with store._core.database.read() as transaction:
            assert transaction.value("SHOW tcp_keepalives_idle") == "10"


def test_a_server_that_ends_the_connection_as_a_plain_append_commits_leaves_its_outcome_unknown(postgres, url):
    with moorage.open(url) as store:
        say(session := store.create("s1"), "first")
        postgres.query(
            f"SET search_path = {schema_of(url)}; CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS"
            " $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5); RETURN NULL; END $$;"
            " CREATE CONSTRAINT TRIGGER die AFTER INSERT ON entries INITIALLY DEFERRED"
            " FOR EACH ROW EXECUTE FUNCTION die()"
        )
        with pytest.raises(moorage.OutcomeUnknown):
            say(session, "second")
        assert texts(session.context()) == ["first"]


def test_publishing_a_few_changes_does_not_read_the_whole_feed(postgres, url):
    with moorage.open(url) as store:
        say(store.create("s1"), "hello")
    add_changes = (
        f"INSERT INTO {schema_of(url)}.changes (kind, session, first_seq, last_seq, at)"
        " SELECT 'commit', 1, n, n, n FROM generate_series(1, %d) n"
    )
    with closing(connect(url)) as database:
        postgres.query(add_changes % 20_000)
        postgres.query(f"ANALYZE {schema_of(url)}.changes")  # so the planner expects most to be unpublished
        database.publish_changes()
        postgres.query(add_changes % 10)
        with database.write() as transaction:
            rows_read = (
                "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relid = 'changes'::regclass"
            )
            before = transaction.value(rows_read)
            for statement in feed_positions.STATEMENTS:
                transaction.send(statement)
            assert transaction.value(rows_read) - before < 100
            assert transaction.value("SELECT count(*) FROM changes WHERE position IS NULL") == 0


def test_threads_take_turns_on_a_pool_of_one(url):
    with moorage.open(url, pool_size=1) as store:
        sessions = [store.create() for _ in range(6)]
        writers = [threading.Thread(target=say, args=(session, *map(str, range(50)))) for session in sessions]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join()
        assert [len(session.context()) for session in sessions] == [50] * 6
        assert (store.pool_stats().in_use, store.pool_stats().idle) == (0, 1)
    assert store.pool_stats().idle == 0


def test_the_last_connection_goes_back_to_the_pool_which_can_then_close_it(url, monkeypatch):
    monkeypatch.setattr("moorage.store.postgres.spare_connection._KEPT_SECONDS", 0.05)
    with moorage.open(url, pool_size=1) as store:
        say(session := store.create(), "first")
        pool = store._core.database._connections._pool
        wait_until(lambda: pool.get_stats()["pool_available"] == 1)
        say(session, "second")
        assert texts(session.context()) == ["first", "second"]
