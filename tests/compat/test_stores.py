"""What a release stored opens, whole, in every later one. The kept stores are never written again."""

import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import moorage
from moorage import store
from moorage.core import codec
from moorage.platform import permissions
from moorage.store import schema, tables
from tests.support import everything
from tests.support.home import write
from tests.support.systems import IS_WINDOWS
from tests.support.transcripts import claude, turns

FORMATS = range(1, schema.FORMAT_VERSION + 1)


def kept(version, name):
    data = Path(__file__).with_name(f"format-{version}").joinpath(name).read_bytes()
    return codec.zstd().decompress(data) if name.endswith(".zst") else json.loads(data)


def within(now, then):
    """Without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: within(now.get(name, "missing"), each) for name, each in then.items()}
    return now


@pytest.fixture(params=["sqlite", "postgres"])
def restored(request, home, needs):
    def restore(version):
        if request.param == "sqlite":
            permissions.make_private(path := write(home.path / "old.db", kept(version, "store.db.zst")))
            return str(path)
        server, name = request.getfixturevalue("postgres"), f"kept{os.urandom(4).hex()}"
        server.query(f"CREATE DATABASE {name}")
        url = f"{server.url.rpartition('/')[0]}/{name}"
        command = [needs("psql"), "--no-psqlrc", "--set", "ON_ERROR_STOP=1", url]
        subprocess.run(command, input=kept(version, "postgres.sql.zst"), stdout=subprocess.DEVNULL, check=True)
        return f"{url}?schema=kept"

    return restore


@pytest.mark.parametrize("version", FORMATS)
def test_a_store_of_each_released_format_opens_intact_and_stays_usable(home, restored, version):
    target, then = restored(version), kept(version, "portrait.json")
    if IS_WINDOWS:
        del then["runs"]
    assert within(everything.portrait(home, target), then) == then
    with closing(store.connect(target)) as database, database.read() as transaction:
        empty = {table for table, rows in tables.counts(transaction).items() if not rows}
        # A scrub is owed only for a moment, and search by meaning is off.
        assert empty & tables.layout(version).keys() - {"embedding_model", "pruned_changes"} == {"unscrubbed"}

    # Its files are known again, its erased lines stay out, and today's parsers make the same of its bytes.
    assert home.json("--store", target, "sync", claude(home.path / "files", 1, turns(3, 2)))["entries"] == 0
    assert home.json("--store", target, "sync", claude(home.path / "files", 2, everything.ERASED))["entries"] == 0
    assert home.json("--store", target, "doctor")["problems"] == []
    with moorage.open(target) as opened:
        assert opened.get("fork").append({"role": "user", "content": "later"}).seq > 4
        assert [hit.session_id for hit in opened.search("later")] == ["fork"]


@pytest.mark.parametrize("version", FORMATS)
def test_the_migrations_to_a_released_format_are_unchanged(home, version):
    def described(database):
        with closing(database), database.read() as transaction:
            return transaction.rows("SELECT name, sql FROM sqlite_schema ORDER BY name")

    then = write(home.path / "old.db", kept(version, "store.db.zst"))
    assert described(tables.new_file(":memory:", version)) == described(tables.existing_file(str(then)))
