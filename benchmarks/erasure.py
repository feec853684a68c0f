"""Erasing one session from a large SQLite store, beside a writer. usage: scripts/benchmark erasure [--gigabytes N]"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import apsw

import moorage
from benchmarks.generate import Corpus, Session
from benchmarks.harness import machine, print_table

MESSAGES = 50  # in a session
ERASURES = 15


def fill(path, size):
    """Write sessions until the store has that size, and index them. Return how many there are."""
    source, chance = Session(Corpus(), random.Random(1), Counter()), random.Random(2)
    texts = [source.prose(chance.choice((160, 190, 850))) for _ in range(20_000)]
    outputs = [source.tool()[2] for _ in range(5_000)]
    with moorage.open(path) as store:
        sessions = 0
        while path.stat().st_size < size:
            for _ in range(500):
                store.create(f"s{sessions}").extend(
                    {"role": "tool", "content": f"{chance.choice(outputs)} {chance.randbytes(8).hex()}"}
                    if number % 4 == 2
                    else {"role": "assistant" if number % 4 else "user", "content": chance.choice(texts)}
                    for number in range(MESSAGES)
                )
                sessions += 1
            store.search("absent", exact=True)
    return sessions


def write_beside(path, is_ready, should_stop, waits):
    with moorage.open(path) as store:
        session, longest = store.create(), 0
        is_ready.set()
        while not should_stop.wait(0.005):
            began = time.perf_counter()
            session.append({"role": "user", "content": "Meanwhile"})
            longest = max(longest, time.perf_counter() - began)
    waits.put(longest)


def timed(path, work):
    """Return the seconds that `work` took, and the longest that an append of another process took meanwhile."""
    is_ready, should_stop, waits = multiprocessing.Event(), multiprocessing.Event(), multiprocessing.Queue()
    writer = multiprocessing.Process(target=write_beside, args=(path, is_ready, should_stop, waits))
    writer.start()
    is_ready.wait()
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    should_stop.set()
    longest = waits.get()
    writer.join()
    return seconds, longest


def vacuum(path):
    connection = apsw.Connection(str(path))
    connection.set_busy_timeout(10_000)
    connection.execute(
        "INSERT INTO search(search) VALUES ('optimize'); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"
    ).fetchall()
    connection.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    size = parser.parse_args().gigabytes * 1e9
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder:
        path = Path(folder, "store.db")
        sessions = fill(path, size)
        print(f"{machine()}. {path.stat().st_size / 1e9:.1f} GB, in {sessions:,} sessions.\n")
        with moorage.open(path) as store:
            chosen = random.Random(3).sample(range(sessions), ERASURES)
            seconds, waits = zip(*(timed(path, lambda n=n: store.erase(f"s{n}")) for n in chosen), strict=True)
        began = time.perf_counter()
        vacuum(path)
        rewrite = time.perf_counter() - began
    ratio = f"{rewrite / median(seconds):.0f}× as fast"
    rows = [
        [
            "An erasure, median / slowest",
            f"{median(seconds):.2f} / {max(seconds):.2f} s",
            f"{rewrite:.0f} s",
            ratio,
            "1 s",
        ],
        ["Another writer's longest wait", f"{max(waits) * 1e3:.0f} ms", "", "", "250 ms"],
    ]
    print_table(["", "Moorage", "A rewrite of the file", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
