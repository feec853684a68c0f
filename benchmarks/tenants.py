"""One user's latency while other users wait for changes or for a lock. Prints a Markdown table."""

import asyncio
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager, nullcontext
from itertools import chain, repeat
from statistics import median

import moorage
from benchmarks import harness
from moorage.adapters.openai_agents import MoorageSession
from tests.support.servers import Postgres

ROUNDS, SECONDS = 5, 0.25
FOLLOWERS, WAIT_SECONDS, WRITERS = 2_000, 30, 40
MESSAGE = {"role": "user", "content": "Hello"}


@asynccontextmanager
async def following(store):
    async def follow(number, cursor):
        view = store.for_user(f"follower-{number}")
        for wait in chain([WAIT_SECONDS * number / FOLLOWERS], repeat(WAIT_SECONDS)):
            cursor = (await view.changes(cursor, wait=wait)).cursor

    cursor = (await store.for_user("nobody").changes()).cursor
    tasks = [asyncio.create_task(follow(number, cursor)) for number in range(FOLLOWERS)]
    await asyncio.sleep(0.1)
    await store.for_user("nobody").list()  # it is answered after every follower's first read
    await asyncio.sleep(0.1)
    await store.for_user("nobody").list()
    await asyncio.sleep(0.5)
    yield
    assert not any(task.done() for task in tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def writing(store):
    view = store.for_user("busy")
    await MoorageSession("chat", view).add_items([MESSAGE])
    async with (await view.get("chat")).mutation():
        tasks = [asyncio.create_task(MoorageSession("chat", view).add_items([MESSAGE])) for _ in range(WRITERS)]
        await asyncio.sleep(0.2)
        yield
        assert not any(task.done() for task in tasks)
    await asyncio.gather(*tasks)


async def latency(call):
    took, end = [], time.perf_counter() + SECONDS
    while (began := time.perf_counter()) < end:
        await call()
        took.append(time.perf_counter() - began)
    return median(took)


async def measure(target):
    cases = {"alone": nullcontext, "followers": following, "writers": writing}
    took = defaultdict(list)
    async with moorage.open_async(target) as store:
        own = store.for_user("own")
        session = await own.create("chat")
        calls = {"`get`": lambda: own.get("chat"), "`append`": lambda: session.append(MESSAGE)}
        for _ in range(ROUNDS):
            for case, others in cases.items():
                async with others(store):
                    for name, call in calls.items():
                        took[name, case].append(await latency(call))
    for case, others in (("followers", f"{FOLLOWERS:,} followers"), ("writers", f"{WRITERS} waiting writers")):
        for name in calls:
            alone, beside = median(took[name, "alone"]), median(took[name, case])
            times = (f"{seconds * 1000:.2f} ms" for seconds in (beside, alone))
            yield f"{name} beside {others}", *times, f"{beside / alone:.2f} of it", "1.5"


async def main():
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder, Postgres() as server:
        targets = {"SQLite": f"{folder}/store.db", "PostgreSQL": server.url}
        rows = [[f"{backend}, {name}", *rest] for backend in targets async for name, *rest in measure(targets[backend])]
    print(f"{harness.machine()}.\n")
    harness.print_table(["", "Time", "Alone", "Ratio", "Target"], rows)


if __name__ == "__main__":
    asyncio.run(main())
