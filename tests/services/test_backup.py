"""`backup`, `export --all` and `load`."""

import json
import threading
from contextlib import closing

import pytest

import moorage
from moorage import store
from moorage.platform import permissions
from moorage.services import backup
from moorage.store.schema import FORMAT_VERSION
from tests.support import everything
from tests.support.home import write
from tests.support.transcripts import claude, turns, uuid


def sql(target, statement, *given):
    with closing(store.connect(str(target))) as database, database.write() as transaction:
        return transaction.execute(statement, *given)


def test_an_export_or_a_backup_loads_intact_into_either_back_end_and_stays_usable(home, target_on):
    everything.fill(home)
    source, before = home.store, everything.portrait(home, home.store)
    with moorage.open(source) as opened:
        feed = opened.changes()
    for number, (backend, how) in enumerate(
        [("postgres", "export"), ("sqlite", "export"), ("postgres", "backup"), ("postgres", "backup")]
    ):
        file, target = home.path / f"copy{number}", target_on(backend)
        home.run(
            "--store", source, *(["backup"] if how == "backup" else ["export", "--all", "--format", "json", "-o"]), file
        )
        assert not permissions.is_exposed(file)
        assert how == "backup" or json.loads(file.read_bytes())["moorageExport"]["format"] == FORMAT_VERSION
        assert home.json("--store", target, "load", file)["sessions"] == len(before["sessions"])
        assert everything.portrait(home, target) == before
        with moorage.open(target) as opened:
            assert opened.changes()[: len(feed)] == feed
            opened.create("new").append({"role": "user", "content": "later"})
            assert len(opened.search("later")) == 1
            opened.erase("new")
        home.run("--store", target, "sync", claude(home.path / "more", 70 + number, turns(700 + 2 * number, 1)))
        home.run("--store", target, "sync", claude(home.path / "again", 2, everything.ERASED))
        assert home.json("--store", target, "doctor")["problems"] == []
        home.run("--store", target, "erase", uuid(70 + number), "--yes")
        source, before["cost"] = target, everything.portrait(home, target)["cost"]


@pytest.mark.usefixtures("on_each_backend")
def test_a_backup_is_a_consistent_snapshot_during_writes(home):
    stop = threading.Event()

    def write_on(session):
        while not stop.is_set():
            with session.mutation() as mutation:
                mutation.append({"role": "user", "content": "x" * 500})
                mutation.set("n", mutation.get("n", 0) + 1)

    with moorage.open() as opened:
        (session := opened.create("busy")).set("n", 0)
        (writer := threading.Thread(target=write_on, args=(session,))).start()
        try:
            for number in range(4):
                home.run("backup", home.path / f"{number}.db")
        finally:
            stop.set()
            writer.join()
    counts = []
    for number in range(4):
        with moorage.open(home.path / f"{number}.db") as copy:
            counts.append(copy.get("busy").get("n"))
            assert len(copy.get("busy").context()) == counts[-1]
    assert counts[-1] > counts[0]
    assert str(home.path / "3.db") in home.json("erase", "--all", "--yes")["backups"]


def test_a_backup_replaces_no_file_even_one_created_meanwhile(home, monkeypatch):
    claude(home.claude, 1, turns(1, 1))
    assert "is there already" in home.run("backup", write(home.path / "notes", b"mine"), status=3).err
    home.run("backup", home.path / "good.db")
    assert "is a backup" in home.run("export", "--all", "-o", home.path / "good.db", status=3).err
    size = backup._size
    monkeypatch.setattr(backup, "_size", lambda copy: write(home.path / "late", b"mine") and size(copy))
    home.run("backup", home.path / "late", status=1)
    assert [(home.path / name).read_bytes() for name in ("notes", "late")] == [b"mine"] * 2


def test_a_copy_that_does_not_verify_is_not_kept(home):
    home.sync(claude(home.path / "files", 1, turns(1, 1)))
    sql(home.store, "UPDATE blocks SET checksum = checksum + 1")
    (home.path / "out").mkdir()
    assert "not sound" in home.run("backup", home.path / "out/copy.db", status=1).err
    assert list((home.path / "out").iterdir()) == []
    assert "was loaded, but" in home.run("--store", home.path / "new.db", "load", home.store, status=1).err
    assert home.json("--store", home.path / "new.db", "erase", "--all", "--yes")["backups"] == [str(home.store)]


@pytest.mark.usefixtures("on_each_backend")
def test_only_an_empty_store_is_loaded(home):
    claude(home.claude, 1, turns(1, 1))
    home.run("export", "--all", "-o", file := home.path / "all.json")
    claude(home.claude, 2, turns(10, 1))
    home.sync()
    assert "only an empty one" in home.run("load", file, status=3).err
    assert len(home.sessions("--no-sync")) == 2


def test_an_incomplete_export_loads_nothing(home):
    claude(home.claude, 1, turns(1, 1))
    data, new = home.run("export", "--all").data, ("--store", home.path / "new.db")
    for broken, status, message in (
        (data[:-200], 2, "ends early"),
        (data.replace(b"question1", b"question2"), 2, "checksum"),
        (data.replace(b'"format":%d' % FORMAT_VERSION, b'"format":99'), 1, "Upgrade"),
        (home.run("export", uuid(1), "--json").data, 2, "neither a backup"),
    ):
        assert message in home.run(*new, "load", write(home.path / "all.json", broken), status=status).err
        assert home.sessions(*new) == {}
    assert "give --all" in home.run("export", status=2).err
    assert "--redact" in home.run("export", "--all", "--redact", status=2).err
