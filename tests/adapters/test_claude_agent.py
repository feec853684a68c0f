import asyncio
import json
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from claude_agent_sdk import import_session_to_store
from claude_agent_sdk.testing import run_session_store_conformance

from moorage.adapters.claude_agent import MoorageSessionStore
from tests.support.home import tree
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, prompt, reply, turns, uuid

run = asyncio.run


def key_of(path):
    return {"project_key": path.parent.name, "session_id": path.stem}


def lines_of(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


def test_the_sdks_conformance_suite_passes_with_every_optional_method(store):
    users = count()
    run(run_session_store_conformance(lambda: MoorageSessionStore(store, user=f"user-{next(users)}")))
    assert next(users) > 13  # it takes a new store for each contract, and fewer if it skips any


def test_a_repeated_uuid_is_stored_once_and_entries_without_one_are_all_stored(store):
    mirror, key = MoorageSessionStore(store), {"project_key": "p", "session_id": "s"}
    one, other, tag = {"type": "x", "uuid": "1", "odd": "\ud800\u2028"}, {"type": "x", "uuid": "2"}, {"type": "tag"}
    large = {"type": "x", "uuid": "3", "text": "word " * 120_000}

    async def main():
        await mirror.append(key, [one, one, tag, large])
        await asyncio.gather(*(mirror.append(key, [one, other]) for _ in range(5)))
        await mirror.append(key, [tag])
        return await mirror.load(key)

    assert run(main()) == [one, tag, large, other, tag]


@pytest.mark.parametrize("synced_first", [False, True])
def test_the_mirror_and_the_transcript_are_one_session(home, store, synced_first):
    home.add_samples()

    def seen(*options):
        found = {id: (each["eventCount"], each["totalTokens"]) for id, each in home.sessions(*options).items()}
        return found, home.total(*options), len(home.hits("the", "--limit", 999, *options))

    home.sync("--store", alone := home.path / "alone.db")
    if synced_first:
        home.sync()
    for path in home.claude.glob("projects/*/*.jsonl"):
        run(import_session_to_store(path.stem, MoorageSessionStore(store)))
    assert seen() == seen("--store", alone)


def test_a_session_that_went_on_in_its_mirror_is_restored_from_that(home, store):
    path = claude(home.claude, 1, turns(1, 3))
    whole = lines_of(path)
    claude(home.claude, 1, turns(1, 1))
    home.sync()
    run(MoorageSessionStore(store, user="user-1").append(key_of(path), whole))
    home.run("restore", path.stem, "--to", home.path / "back")
    [(place, data)] = tree(home.path / "back").items()
    assert home.claude / place == path
    assert list(map(json.loads, data.splitlines())) == whole
    assert home.sessions()[path.stem]["user"] == "user-1"


def test_deleting_erases_the_transcripts_part_too_and_spares_another_projects_session(home, store):
    path, mirror = claude(home.claude, 1, turns(1, 2)), MoorageSessionStore(store)
    path.write_bytes(path.read_bytes().replace(b"question1", MARKER.encode()))
    elsewhere = key_of(path) | {"project_key": "elsewhere"}
    run(mirror.append(key_of(path), lines_of(path)))
    run(mirror.append(key_of(path) | {"subpath": "subagents/agent-a1"}, [{"type": "x", "text": MARKER}]))
    run(mirror.append(elsewhere, [{"type": "x"}]))
    assert len(home.sessions()) == 3
    run(mirror.delete(key_of(path)))
    home.sync("--reimport")
    assert traces(home) == []
    assert len(home.sessions()) == 1
    assert run(mirror.load(elsewhere)) == [{"type": "x"}]


def dated(line, seconds_from_now):
    return line | {"timestamp": (datetime.now(UTC) + timedelta(seconds=seconds_from_now)).isoformat()}


def erased_mirror(store):
    """Mirror a session and delete it. Return the adapter, the session's key and its lines."""
    mirror, key = MoorageSessionStore(store), {"project_key": "p", "session_id": uuid(1)}
    lines = [prompt(1, MARKER, parentUuid=None), reply(2, "Noted")]
    run(mirror.append(key, lines))
    run(mirror.delete(key))
    return mirror, key, lines


def test_erased_lines_that_are_mirrored_again_stay_out(home, store):
    mirror, key, lines = erased_mirror(store)
    run(mirror.append(key, lines))
    assert traces(home) == []
    assert home.sessions() == {}


def test_a_mirrored_fork_of_an_erased_session_keeps_only_its_own_messages(home, store):
    mirror, key, lines = erased_mirror(store)
    fork, own = key | {"session_id": uuid(2)}, prompt(3, "Something new")
    run(mirror.append(fork, lines))
    run(mirror.append(fork, [own, {"type": "ai-title", "aiTitle": MARKER}]))
    assert traces(home) == []
    assert run(mirror.load(fork)) == [own]


def test_a_mirror_that_goes_on_after_its_erasure_keeps_only_new_messages(home, store):
    mirror, key, _ = erased_mirror(store)
    new, repeating = dated(prompt(4, "Something new"), 5), {"type": "last-prompt", "lastPrompt": MARKER}
    run(mirror.append(key, [repeating]))
    run(mirror.append(key | {"subpath": "subagents/agent-a1"}, [prompt(11, MARKER, parentUuid=None)]))
    run(mirror.append(key, [reply(3, f"A late word on {MARKER}"), new]))
    run(mirror.append(key, [repeating]))
    assert traces(home) == []
    assert run(mirror.load(key)) == [new]


def test_an_erased_sessions_id_can_start_a_whole_new_conversation(store):
    mirror, key, _ = erased_mirror(store)
    lines = [prompt(21, "Something new", parentUuid=None), {"type": "ai-title", "aiTitle": "New"}]
    for line in lines:
        run(mirror.append(key, [line]))
    assert run(mirror.load(key)) == lines
