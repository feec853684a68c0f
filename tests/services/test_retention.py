import asyncio
import json
import os
import time

import pytest

import moorage
from tests.support.home import write
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, claude_lines, prompt, reply, turns, uuid


def aged(home, number, days, text="words", before=()):
    at = time.time() - days * 86_400
    own = [prompt(number * 10, text, timestamp=at), reply(number * 10 + 1, "Done.", timestamp=at)]
    claude(home.claude, number, [*before, *own])
    return [*before, *own]


def kept(home):
    return sorted(int(name[-4:], 16) for name in home.sessions() if name.startswith("0000"))


def test_history_is_kept_for_ever_by_default(home):
    aged(home, 1, 5000)
    home.sync()
    home.run("gc")
    with moorage.open() as store:
        assert store.apply_retention() == []
    assert kept(home) == [1]


@pytest.mark.usefixtures("on_each_backend")
def test_age_takes_the_old_but_not_the_pinned_nor_what_a_kept_session_needs(home):
    aged(home, 1, 40, MARKER)
    aged(home, 2, 40)
    aged(home, 3, 10)
    aged(home, 5, 5, before=aged(home, 4, 50))
    aged(home, 7, 45, before=aged(home, 6, 50))
    aged(home, 9, 45, before=aged(home, 8, 50))
    for number in (1, 3):
        write(
            home.claude / f"projects/-w-app/{uuid(number)}/subagents/agent-a{number}.jsonl",
            claude_lines(number, turns(number * 500, 1)),
        )
    assert [each["pinned"] for each in home.json("pin", uuid(2), uuid(7))["sessions"]] == [True, True]
    before = home.total()
    home.configure("[history]\nretention_days = 30")
    dry = home.json("gc", "--dry-run")
    assert len(home.sessions()) == 11
    swept = home.json("gc")
    assert sorted(swept["erased"]["ids"]) == sorted(dry["erased"]["ids"]) == [uuid(1), uuid(8), uuid(9), "a1"]
    assert {each["id"]: each["why"] for each in swept["keptSessions"]} == {
        uuid(2): "it is pinned",
        uuid(7): "it is pinned",
        uuid(6): f"{uuid(7)} needs it, and is pinned",
        uuid(4): f"{uuid(5)} needs it, and is newer",
        "a3": f"{uuid(3)} needs it, and is newer",
    }
    assert kept(home) == [2, 3, 4, 5, 6, 7]
    assert home.total() == before
    assert traces(home) == []
    home.run("unpin", uuid(2))
    assert "Erased the oldest 1 session" in home.run("gc").out


@pytest.mark.usefixtures("on_each_backend")
def test_size_takes_the_oldest_until_the_store_fits_and_gives_the_space_back(home):
    for number in range(1, 11):
        aged(home, number, 100 - number, os.urandom(250_000).hex())
    home.run("pin", uuid(1))
    swept = home.json("gc", "--max-bytes", "1.6MB")
    assert kept(home) in [[1, *range(first, 11)] for first in (6, 7, 8)]
    assert swept["excessBytes"] == 0
    if not home.new_server_store:
        assert 1_000_000 < sum(path.stat().st_size for path in home.data.glob("store.db*")) <= 1_600_000
    assert "still" in home.run("gc", "--max-bytes", "200kB").out
    assert kept(home) == [1]


def test_a_live_session_stays_whatever_the_limit(fleet, home):
    for number, days in ((1, 40), (2, 40), (3, 0), (4, 40), (5, 40)):
        aged(home, number, days)
    for num, machine in ((1, {}), (2, {"machine": "elsewhere"})):
        fleet.new()
        fleet.alter(num, agent="claude", session_id=uuid(num), **machine)
    write(home.claude / f"sessions/{os.getpid()}.json", json.dumps({"sessionId": uuid(4)}).encode())
    with moorage.open(clock=lambda: time.time() - 40 * 86_400) as past, moorage.open() as store:
        past.create("leased")
        with store.get("leased").lease("worker"):
            assert home.json("gc", "--max-bytes", "200kB")["erased"]["ids"] == [uuid(5)]
    assert home.json("gc", "--retention-days", 30)["erased"]["ids"] == ["leased"]


def test_a_session_that_has_grown_since_the_last_sync_is_not_old(home):
    old = aged(home, 1, 40)
    home.sync()
    claude(home.claude, 1, [*old, prompt(90, "today", timestamp=time.time() - 3600)])
    assert home.json("gc", "--retention-days", 30, "--no-sync")["erased"]["sessions"] == 0


def test_a_pin_that_comes_while_retention_is_choosing_holds(home, monkeypatch):
    aged(home, 1, 40)
    home.sync()
    with moorage.open() as store, moorage.open() as other:
        write_scope = store._core.database.write
        monkeypatch.setattr(store._core.database, "write", lambda: other.pin(uuid(1)) or write_scope())
        assert store.apply_retention(retention_days=30) == []


@pytest.mark.parametrize("backend", ["memory", "sqlite", "postgres"])
def test_the_library_applies_it_too(target_on, backend):
    async def work():
        now = time.time() - 40 * 86_400
        async with moorage.open_async(target_on(backend), clock=lambda: now) as store:
            for name in ("old", "pinned", "parent"):
                await (session := await store.create(name)).append("words")
            await store.pin("pinned")
            now = time.time() - 86_400
            await session.fork(id="child")
            assert await store.apply_retention(retention_days=30) == ["old"]
            await store.unpin("pinned")
            assert await store.apply_retention(retention_days=30) == ["pinned"]
            for wrong in (store.apply_retention(retention_days=-1), store.for_user("ann").apply_retention(max_bytes=1)):
                with pytest.raises(moorage.InvalidInput):
                    await wrong

    asyncio.run(work())


@pytest.mark.parametrize(
    "setting", ["retention_days = -1", "retention_days = '7'", "max_bytes = 'lots'", "max_bytes = -5"]
)
def test_a_limit_that_cannot_be_read_erases_nothing(home, setting):
    aged(home, 1, 40)
    home.sync()
    home.configure(f"[history]\n{setting}")
    assert "history" in home.run("gc", status=2).err
    home.configure("")
    assert kept(home) == [1]


def test_size_does_not_take_much_more_than_it_must_when_the_index_is_most_of_the_old(home):
    for number in range(1, 11):
        aged(home, number, 100 - number, " ".join(f"w{each}" for each in range(5000)) * 8)
        noise = {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": os.urandom(200_000).hex()},
        }
        aged(home, 10 + number, 50 - number, [noise])
    home.sync()
    limit = int(home.store.stat().st_size * 0.9)
    home.run("gc", "--max-bytes", limit)
    assert limit - 300_000 < home.store.stat().st_size <= limit


def test_a_pin_on_one_part_of_a_rotated_conversation_keeps_all_of_it(home):
    with moorage.open(clock=lambda: 1_700_000_000) as store:
        (first := store.create("first")).append({"role": "user", "content": "quince"})
        with first.compaction(keep=0) as compaction:
            compaction.commit("summary", rotate=True)
        store.pin("first")
        assert store.apply_retention(retention_days=1) == []
        assert store.count(rotated=True) == 2
