"""History that an earlier release read wrongly gets today's reading from the kept bytes, and keeps its seqs.

`format-1/cases.tar.zst` has a store for each of tests/data/cases, as the release of format 1 synced it, and
`format-1/qwen.db.zst` is its store of one Qwen Code chat.
"""

import io
import sqlite3
import tarfile
from contextlib import closing

import pytest

from tests.compat.test_stores import kept
from tests.support.cases import CASES, check_case
from tests.support.home import DATA, tree, write
from tests.support.transcripts import uuid

with tarfile.open(fileobj=io.BytesIO(kept(1, "cases.tar.zst"))) as archive:
    STORES = {each.name.removesuffix(".db"): archive.extractfile(each).read() for each in archive}


def seqs(home):
    with closing(sqlite3.connect(home.store)) as connection:
        return set(connection.execute("SELECT session, seq, fingerprint FROM entries"))


@pytest.mark.parametrize("name", STORES)
def test_known_totals_are_right_after_an_upgrade_without_the_source_files(home, name):
    write(home.store, STORES[name]).chmod(0o600)
    before = seqs(home)
    check_case(home, CASES[name])
    assert before <= seqs(home)
    assert home.json("doctor")["problems"] == []
    home.sync(DATA / "cases" / name)
    check_case(home, CASES[name])


def test_an_upgrade_separates_a_gemini_chat_from_its_subagents(home):
    write(home.store, STORES["gemini-shared-id"]).chmod(0o600)
    [parent] = home.sessions()
    home.run("restore", parent, "--to", home.path / "back")
    [(name, data)] = tree(home.path / "back").items()
    assert name.endswith("T10-00-c0ffee00.json")
    assert b"jujube" in data
    assert b"manual" not in data
    home.sync(DATA / "cases/gemini-shared-id")
    assert sorted(row["output"] for row in home.costs("session").values()) == [40, 100]
    assert [hit["sessionId"] != parent for hit in home.hits("manual")] == [True]


def test_an_upgrade_reassigns_a_qwen_code_chat_that_was_mistaken_for_claude_code(home):
    write(home.store, kept(1, "qwen.db.zst")).chmod(0o600)
    before = seqs(home)
    listed = [(each["agent"], each["title"], each["totalTokens"]) for each in home.sessions().values()]
    assert listed == [("qwen", "Plant the quince", 110)]
    assert before <= seqs(home)
    home.run("restore", uuid(1))
    assert list(tree(home.qwen)) == [f"projects/-w-app/chats/{uuid(1)}.jsonl"]
    assert len(home.sessions()) == 1
    assert len(home.hits("quince")) == 1
    assert home.json("doctor")["problems"] == []


def test_a_damaged_store_of_format_1_is_salvaged(home):
    write(home.store, bytes(100) + STORES["typed-mid-turn"][100:]).chmod(0o600)
    assert home.json("doctor", "--repair")["problems"] == []
    check_case(home, CASES["typed-mid-turn"])
