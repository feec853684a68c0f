"""Each store's side of the library benchmark.

All use SQLite with a write-ahead log and synchronous=FULL, and commit each message on its own.
"""

import asyncio
import json
import random
import sqlite3
import sys
import time
from pathlib import Path
from statistics import median

from agents import SQLiteSession
from hermes_state import SessionDB

import moorage

TURN = 50  # messages that one store takes before the next has its turn
FULL = 2
INSERT = "INSERT INTO m (body) VALUES (?)"


class Bare:
    def __init__(self, path):
        self.connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE m (id INTEGER PRIMARY KEY, body TEXT)"
        )

    async def append(self, message):
        self.connection.execute(INSERT, [json.dumps(message)])


class BareOnAThread(Bare):
    """The least that an async store can do, if it is not to block its event loop while the disk flushes."""

    async def append(self, message):
        await asyncio.to_thread(self.connection.execute, INSERT, [json.dumps(message)])


class Moorage:
    def __init__(self, path):
        self.store = moorage.open(path)
        self.session = self.store.create("s")

    async def append(self, message):
        self.session.append(message)

    async def last(self, count):
        return self.session.context(count)


class MoorageAsync:
    async def open(self, path):
        self.session = await (await moorage.open_async(path)).create("s")
        return self

    async def append(self, message):
        await self.session.append(message)

    async def last(self, count):
        return await self.session.context(count)


class OpenAIAgents:
    def __init__(self, path):
        self.session = SQLiteSession("s", path)
        assert self.session._get_connection().execute("PRAGMA synchronous").fetchone()[0] == FULL

    async def append(self, message):
        await self.session.add_items([message])

    async def last(self, count):
        return await self.session.get_items(limit=count)


class Hermes:
    def __init__(self, path):
        self.database = SessionDB(path)
        self.database.create_session("s", "cli")
        assert self.database._conn.execute("PRAGMA synchronous").fetchone()[0] == FULL

    async def append(self, message):
        self.database.append_message("s", **message)


async def timed(work, *arguments):
    start = time.perf_counter()
    await work(*arguments)
    return time.perf_counter() - start


async def loads(stores, rounds=1000):
    times = {name: [] for name in stores}
    chance = random.Random(1)
    for _ in range(rounds):
        for name, store in chance.sample(list(stores.items()), len(stores)):  # whichever goes after a wait is slower
            times[name].append(await timed(store.last, 50))
    return {name: median(each) for name, each in times.items()}


async def main(folder):
    messages = json.loads((folder / "messages.json").read_text())
    stores = {
        "bare": Bare(folder / "bare.db"),
        "thread": BareOnAThread(folder / "thread.db"),
        "moorage": Moorage(folder / "moorage.db"),
        "async": await MoorageAsync().open(folder / "async.db"),
        "openai": OpenAIAgents(folder / "openai.db"),
        "hermes": Hermes(folder / "hermes.db"),
    }
    spent = dict.fromkeys(stores, 0.0)
    for start in range(0, len(messages), TURN):
        for name, store in stores.items():
            for message in messages[start : start + TURN]:
                spent[name] += await timed(store.append, message)

    long = Moorage(folder / "long.db")
    for _ in range(100_000 // len(messages)):
        long.session.extend(messages)
    readers = {"moorage": stores["moorage"], "async": stores["async"], "openai": stores["openai"], "long": long}
    for store in readers.values():
        assert await store.last(50) == messages[-50:]
    load = await loads(readers)

    start = time.perf_counter()
    assert stores["moorage"].store.search("return")
    indexing = time.perf_counter() - start
    stores["moorage"].store.close()
    stores["hermes"].database.close()
    sizes = {name: sum(path.stat().st_size for path in folder.glob(f"{name}.db*")) for name in ("moorage", "hermes")}
    appends = {name: seconds / len(messages) for name, seconds in spent.items()}
    print(json.dumps({"append": appends, "load": load, "size": sizes, "indexing": indexing / len(messages)}))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
