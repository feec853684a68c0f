"""Kills writers at random moments, and checks that every acknowledged commit is there, and no partial one.

usage: scripts/kill-writers [KILLS]
"""

import multiprocessing
import os
import random
import sys
import tempfile
import time
from contextlib import suppress

import moorage
from tests.support import servers, workers
from tests.support.home import contents
from tests.support.messages import texts
from tests.support.processes import receive, running

_ROUNDS_PER_STORE = 50


def kill_and_check(target, rounds, seed):
    """Return how many writers were killed."""
    chance, acknowledged, killed = random.Random(seed), [], 0
    with moorage.open(target) as store:
        store.create("root")
        store.create("plain")
        for number in range(rounds):
            with (
                running(workers.write_for_ever, target, f"w{number}") as writer,
                running(workers.compact_for_ever, target, f"c{number}") as compactor,
                running(workers.append_and_erase_for_ever, target, f"p{number}") as eraser,
            ):
                acknowledged += [receive(writer[1]), receive(compactor[1]), receive(eraser[1])]
                if number % 5 == 0:  # the second compaction rotates, and on a busy machine every kill comes first
                    acknowledged.append(receive(compactor[1]))
                for process, pipe in chance.sample([writer, compactor, eraser], 3):
                    time.sleep(chance.uniform(0, 0.01))
                    process.kill()
                    killed += 1
                    with suppress(EOFError, BrokenPipeError):
                        while True:
                            acknowledged.append(pipe.recv())
        _check(store, acknowledged)
    return killed


def _check(store, acknowledged):
    with store.get("root").latest().mutation():
        pass  # waits for the last commit that a server may still be finishing, which may be a rotation
    tip = store.get("root").latest()
    with tip.mutation() as settled:
        log, words = settled.items("log"), " ".join(texts(settled.context())).split()
        assert settled.get("commits") == len(set(log)) == len(log) == store.usage().output
    # Each summary is all that it replaced, so nothing may be missing from the context, or in it twice.
    assert [word for word in words if word[0] == "w"] == [f"{name}-{half}" for name in log for half in "ab"]
    plain = texts(store.get("plain").context())
    erased = {name for name in acknowledged if name.startswith("doomed")}
    assert set(acknowledged) - erased <= {*log, *words, *plain}
    assert len(words) == len(set(words))
    assert len(plain) == len(set(plain))
    sessions = store.list(limit=None, rotated=True)
    assert erased.isdisjoint(session.id for session in sessions)
    others = [one for one in sessions if one.id not in (tip.id, "plain") and not one.id.startswith("doomed")]
    assert len(others) >= sum(name.endswith("-1-note") for name in acknowledged) > 0
    assert {session.end_reason for session in others} == {"compression"}
    assert {session.id for session in others} == {session.parent_id for session in [*others, tip]} - {None}


def main(wanted):
    multiprocessing.set_forkserver_preload(["tests.support.warm_up"])
    kills = {"SQLite": 0, "PostgreSQL": 0}
    with tempfile.TemporaryDirectory(prefix="moorage-kills-") as folder, servers.Postgres() as server:
        os.environ["HOME"] = os.environ["MOORAGE_HOME"] = folder
        for seed in range(wanted):
            if sum(kills.values()) >= wanted:
                break
            kills["SQLite"] += kill_and_check(path := f"{folder}/{seed}.db", _ROUNDS_PER_STORE, seed)
            assert contents(path)["entries"]
            kills["PostgreSQL"] += kill_and_check(f"{server.url}?schema=s{seed}", _ROUNDS_PER_STORE, seed)
            print(kills, file=sys.stderr, flush=True)
    print(f"Killed {kills['SQLite']:,} writers on SQLite and {kills['PostgreSQL']:,} on PostgreSQL, and lost nothing.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
