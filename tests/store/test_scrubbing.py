"""Erased text leaves a SQLite store's files without a rewrite."""

import os
import random
import re
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import apsw
import pytest

import moorage
from moorage.store import tables
from moorage.store.database import refuse_to_wait
from moorage.store.sqlite import SqliteDatabase, page_gaps
from tests.support.erasure_trial import Trial
from tests.support.messages import user
from tests.support.systems import bytes_on_disk
from tests.support.transcripts import claude, reply, uuid

REWRITE = SqliteDatabase.rewrite


@pytest.fixture(autouse=True)
def no_rewrite(monkeypatch):
    monkeypatch.setattr(SqliteDatabase, "rewrite", lambda database: pytest.fail("the store was rewritten"))


@pytest.fixture
def no_merge(monkeypatch):
    monkeypatch.setattr(
        "moorage.store.sqlite.transaction.SqliteTransaction.compact_index",
        lambda *_, **__: pytest.fail("the index was merged"),
    )


@pytest.fixture
def path(home):
    return home.path / "s.db"


def in_files(path):
    """By another process: closing the store's file here would drop this one's locks on it."""
    return bytes_on_disk(*path.parent.glob(f"{path.name}*"))


def check_integrity(path):
    with closing(apsw.Connection(str(path))) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.usefixtures("no_merge")
def test_after_thousands_of_random_writes_and_erasures_no_erased_word_is_in_any_file(path, monkeypatch):
    with_dirty_gaps = page_gaps.DatabaseFile.with_dirty_gaps
    monkeypatch.setattr(page_gaps.DatabaseFile, "with_dirty_gaps", lambda file: pytest.fail("every page was read"))
    trial = Trial(path, seed=1)
    trial.run(3_000)
    assert trial.erasures > 100
    assert trial.leaks == []
    trial.check_what_stays()
    with page_gaps.DatabaseFile(path) as file:  # a copy that is left in a gap is rarely of a row that is then erased
        assert list(with_dirty_gaps(file)) == []
    check_integrity(path)


def test_a_copy_that_another_programs_checkpoint_left_is_found(path):
    with moorage.open(path) as store:
        store.create("s1").append(user("zqxjmarker"))
        store.create("s2").append(user("stays"))
    with closing(apsw.Connection(str(path))) as connection:
        page = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'hosts'").get
    with path.open("r+b") as file:
        file.seek((page - 1) * 2048 + 500)
        file.write(b"a stray zqxjmarker")
    with moorage.open(path) as store:
        store.create("s3").append(user("a checkpoint of our own must not hide that"))
    with moorage.open(path) as store:
        store.erase("s1")
        assert b"qxjmarker" not in in_files(path)
        assert store.get("s2").context() == [user("stays")]
    check_integrity(path)


def test_a_file_with_auto_vacuums_pages_is_rewritten_and_not_zeroed(path, monkeypatch):
    with moorage.open(path) as store:
        for number in range(3):
            store.create(f"s{number}").extend([user("x" * 3000)] * 30)
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute("PRAGMA auto_vacuum = FULL; VACUUM").fetchall()
    rewrites = []
    monkeypatch.setattr(SqliteDatabase, "rewrite", lambda database: rewrites.append(database))
    with moorage.open(path) as store:
        store.erase("s1")
    assert rewrites
    check_integrity(path)


def test_no_gap_is_zeroed_while_the_log_has_pages_that_are_not_copied(path, monkeypatch):
    zeroed = []
    with moorage.open(path) as store, closing(apsw.Connection(str(path))) as reader:
        session = store.create("s1")
        reader.execute("BEGIN; SELECT count(*) FROM sessions").fetchall()
        monkeypatch.setattr(page_gaps.DatabaseFile, "zero_gaps", lambda file, pages: zeroed.append(pages))
        for _ in range(2):
            session.extend([user("x" * 8000)] * 300)
        assert zeroed == []
        reader.execute("COMMIT")
        session.extend([user("x" * 8000)] * 300)
        assert zeroed


@pytest.mark.usefixtures("no_merge")
def test_a_page_of_the_index_keeps_no_erased_word_as_its_label(path):
    with moorage.open(path) as store:
        for name, first in (("erased", 0), ("stays", 1)):
            words = [f"w{number:04}{name}" if first else f"w{number:04}staysz" for number in range(3000)]
            store.create(name).extend(user(" ".join(words[start::10])) for start in range(10))
        assert store.search("w0007staysz", exact=True)
        with store._core.database.read() as transaction:
            assert any(label.endswith(b"staysz") for (label,) in transaction.rows("SELECT term FROM search_idx"))
        store.erase("erased")
        assert b"staysz" not in in_files(path)
        assert all(store.search(f"w{number:04}stays", exact=True) for number in range(0, 3000, 7))
    check_integrity(path)


@pytest.mark.parametrize("why", ["too much", "other words", "indexed again", "keys used again"])
def test_words_that_cannot_be_cut_out_are_merged_away(path, monkeypatch, why):
    with moorage.open(path) as store:
        store.create("stays").append(user("kept words"))
        store.create("s1").append(user("some zqxjmarker words"))
        assert store.search("zqxjmarker")
        if why == "too much":
            monkeypatch.setattr("moorage.indexes.words._MOST_NAMED_BYTES", 5)
        elif why == "other words":
            monkeypatch.setattr("moorage.indexes.words.index_text", lambda text: b"some other words")
        elif why == "indexed again":
            with store._core.database.write() as transaction:
                transaction.unindex([2], [store.get("s1")._info.key])
        else:
            cut = SqliteDatabase.purge_index

            def write_first(database):
                store.get("stays").append(user("newer words"))
                assert store.search("newer")
                cut(database)

            monkeypatch.setattr(SqliteDatabase, "purge_index", write_first)
        store.erase("s1")
        assert b"qxjmarker" not in in_files(path)
        assert len(store.search("words", exact=True)) == 1 + (why == "keys used again")
    check_integrity(path)


@pytest.mark.usefixtures("no_merge")
def test_a_synced_sessions_words_are_cut_out_in_place(home):
    claude(home.claude, 1, [reply(1, "zqxjmarker getUserName 在庫 Éclair")])
    claude(home.claude, 2, [reply(2, "other words")])
    home.sync()
    home.run("erase", uuid(1), "--yes")
    assert b"qxjmarker" not in in_files(Path(home.store))
    home.run("doctor")


def test_erasures_beside_another_connections_writes_leave_nothing(path):
    with moorage.open(path) as store, moorage.open(path) as rival:
        should_stop, chance = threading.Event(), random.Random(1)

        def write():
            session = rival.create("busy")
            while not should_stop.is_set():
                session.set(f"v{chance.randrange(50)}", "y" * chance.randrange(900))

        writer = threading.Thread(target=write)
        writer.start()
        try:
            for number in range(15):
                session = store.create()
                for name in range(20):
                    session.set(f"v{name}", f"zqxj{number}marker" * chance.randrange(1, 60))
                store.erase(session.id)
                assert re.findall(rb"zqxj\d+marker", in_files(path)) == []
        finally:
            should_stop.set()
            writer.join()
    check_integrity(path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_an_erasure_loses_no_commit_and_blocks_no_erasure(path, monkeypatch):
    (from_parent, to_child), children = os.pipe(), []
    store = moorage.open(path)
    stays = store.create("stays")
    for name in ("s1", "s2"):
        store.create(name).append(user("zqxjmarker"))
    assert store.search("zqxjmarker")
    (from_child, to_parent) = os.pipe()

    def fork(seconds):
        monkeypatch.setattr("moorage.store.sqlite.purger.time", time)
        if (child := os.fork()) == 0:
            stays.append(user("before"))
            os.write(to_parent, b".")
            os.read(from_parent, 1)
            stays.append(user("after the parent closed"))
            os._exit(0)
        children.append(child)
        os.read(from_child, 1)

    monkeypatch.setattr("moorage.store.sqlite.purger.time", SimpleNamespace(sleep=fork))
    try:
        store.erase("s1")
        with store._core.database.job_lock("scrub", refuse_to_wait):
            pass
        store.close()
    finally:
        os.write(to_child, b".")
        assert os.waitpid(children[0], 0)[1] == 0
    with moorage.open(path) as again:
        assert again.get("stays").context() == [user("before"), user("after the parent closed")]


def test_a_store_from_format_1_is_rewritten_once_and_erasing_everything_gives_the_space_back(home, monkeypatch):
    monkeypatch.setattr(SqliteDatabase, "rewrite", REWRITE)
    format1 = tables.new_file(str(home.store), 1)
    with format1.write() as transaction:
        transaction.rows("PRAGMA secure_delete = OFF")
        transaction.execute("INSERT INTO problems (path, reason) VALUES ('', ?)", "zqxjmarker " * 5000)
        transaction.execute("INSERT INTO search(rowid, words) VALUES (900, 'zqxjmarker')")
    with format1.write() as transaction:
        transaction.execute("DELETE FROM problems; DELETE FROM search WHERE rowid = 900")
    format1.close()
    with moorage.open() as store:
        store.erase(store.create("s1").id)
        assert b"qxjmarker" not in in_files(Path(home.store))
        for name in ("s2", "s3"):
            store.create(name).extend(user(os.urandom(4000).hex()) for _ in range(100))
        store.erase(store.create("s1").id)
        size = home.store.stat().st_size
        store.erase("s2")
        assert home.store.stat().st_size == size
    home.run("erase", "--all", "--yes")
    assert home.store.stat().st_size < size / 4
