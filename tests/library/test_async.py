"""What only the async library has to do. tests/contract has the rest."""

import asyncio
import random
import threading

import apsw
import pytest

import moorage
from moorage.store.postgres.connections import Connections
from moorage.testing import GatedStore
from tests.support.messages import texts, user


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def target(request, target_on):
    return target_on(request.param)


def test_the_event_loops_thread_never_touches_the_database(target, monkeypatch):
    threads = set()
    note = lambda *_: threads.add(threading.get_ident()) or True  # noqa: E731
    monkeypatch.setattr(apsw, "connection_hooks", [lambda connection: setattr(connection, "exec_trace", note)])
    for name in ("borrow", "connect"):
        real = getattr(Connections, name)
        monkeypatch.setattr(Connections, name, lambda *args, real=real, **kwargs: note() and real(*args, **kwargs))

    async def main():
        async with moorage.open_async(target) as store:
            session = await store.for_user("ann").get_or_create("s1")
            await session.extend(map(user, "abc"))
            async with session.mutation() as mutation:
                await mutation.shared.set("n", await mutation.shared.get("n", 0) + 1)
            async with store.shared.mutation() as mutation:
                await mutation.set("n", 1)
            async with session.lease("me") as owned, owned.compaction(keep=1) as compaction:
                child = await compaction.commit("summary", rotate=True)
            assert session.end_reason == "compression"
            assert session.title == "a"
            assert session.metadata == {}
            await asyncio.gather(
                store.search("a"), store.usage(), store.list(), store.changes(99, wait=0.01), child.fork()
            )
            await store.erase("s1")

    asyncio.run(main())
    assert threads
    assert threading.get_ident() not in threads


def test_more_waiting_tasks_than_there_are_threads_all_get_the_lock(target):
    async def main():
        store = await moorage.open_async(target)
        session = await store.create()

        async def count():
            async with session.mutation() as mutation:
                before = await mutation.get("n", 0)
                await asyncio.sleep(0)
                mutation.set("n", before + 1)  # staging needs no await

        await asyncio.gather(*(count() for _ in range(100)), *(session.append(user(n)) for n in range(100)))
        assert await session.get("n") == 100
        assert texts(await session.context()) == list(range(100))
        await store.close()

    asyncio.run(main())


def test_a_task_cancelled_at_any_moment_releases_its_lock(target):
    async def mutate(session):
        async with session.mutation() as mutation:
            await mutation.push("pairs", await mutation.get("n", 0))
            await mutation.shared.set("n", 1)
            await mutation.append(user("a"))

    async def lease(session):
        async with session.lease("cancelled", ttl=600) as owned:
            await owned.set("n", 1)

    async def begin(session):
        mutation = await session.begin()
        await asyncio.sleep(0.001)
        await mutation.finish()

    async def compact(session):
        async with session.compaction(ttl=600):
            await asyncio.sleep(0)

    async def main():
        chance = random.Random(1)
        async with moorage.open_async(target, timeout=10) as store:
            session, cancelled = await store.create(), 0
            for work in [mutate, lease, compact, begin, lambda session: session.set("n", 2)] * 25:
                tasks = [asyncio.create_task(work(session)) for _ in range(1 if work in (lease, compact) else 2)]
                await asyncio.sleep(chance.choice([0, 0.0003, 0.001, 0.004]) * chance.random())
                cancelled += sum(task.cancel() for task in tasks)
                outcomes = await asyncio.gather(*tasks, return_exceptions=True)
                assert [each for each in outcomes if isinstance(each, Exception)] == []
                async with session.lease("next") as owned, owned.compaction(), owned.mutation() as mutation:
                    assert len(await mutation.items("pairs")) == len(await mutation.context())
            assert cancelled > 20

    asyncio.run(main())


def test_a_commit_under_way_keeps_the_lock_until_it_lands_though_its_task_is_cancelled():
    async def main():
        gated = GatedStore()
        async with moorage.open_async(gated) as store:
            session = await store.create()
            gated.hold()
            first = asyncio.create_task(session.set("n", 1))
            held = await asyncio.to_thread(gated.next_held)
            first.cancel()
            second = asyncio.create_task(session.mutate(lambda mutation: mutation.get("n")))
            assert not (await asyncio.wait([second], timeout=0.1))[0]
            await asyncio.to_thread(held.release)
            assert await second == 1
            await asyncio.wait([first])
            assert first.cancelled() is True

    asyncio.run(main())


def test_a_blocking_write_on_the_loop_that_holds_the_lock_raises(home):
    async def main():
        with moorage.open(home.store) as blocking:
            async with moorage.open_async(home.store) as store:
                mutation = await asyncio.create_task((await store.create("s1")).begin())
                with pytest.raises(moorage.Deadlock):
                    blocking.get("s1").set("n", 1)
                await mutation.finish()

    asyncio.run(main())


@pytest.mark.parametrize("name", ["Store", "Session", "Mutation", "Compaction"])
def test_the_async_api_has_the_same_names_as_the_blocking_one(name):
    def public(kind):
        return {each for each in dir(kind) if not each.startswith("_")}

    assert public(getattr(moorage, name)) - public(getattr(moorage, f"Async{name}")) == set()


def test_reads_continue_while_every_writer_waits_for_the_databases_lock(home):
    async def rehearse(session):
        async with session.mutation() as mutation:
            await mutation.push("log", 1)
            return await mutation.items("log")

    async def main():
        async with moorage.open_async(home.store) as store:
            sessions, rival = [await store.create() for _ in range(20)], apsw.Connection(str(home.store))
            rival.execute("BEGIN IMMEDIATE")
            writers = asyncio.gather(*map(rehearse, sessions))
            await asyncio.sleep(0.1)
            reads = [sessions[0].context(), store.for_user("new").shared.get("a", []), store.list(limit=0)]
            assert await asyncio.wait_for(asyncio.gather(*reads), 30) == [[], [], []]
            rival.close()
            assert await writers == [[1]] * 20

    asyncio.run(main())


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_change_wakes_only_the_followers_of_its_user(target_on, backend, monkeypatch):
    target = target_on(backend)

    async def main():
        async with moorage.open_async(target) as store, moorage.open_async(target) as other_worker:
            polls, read = [], moorage.Store._changes
            monkeypatch.setattr(moorage.Store, "_changes", lambda self, *a: polls.append(self._user) or read(self, *a))
            session = await other_worker.for_user("0").create("s")
            everybody = asyncio.create_task(store.changes(wait=30))
            await asyncio.sleep(0.3)
            own, *idle = (asyncio.create_task(store.for_user(str(user)).changes(wait=30)) for user in range(100))
            await asyncio.sleep(0.3)
            await session.set("n", 1)
            assert [change.user for change in await own + await everybody] == ["0", "0"]
            assert max(polls.count(str(user)) for user in range(1, 100)) <= 2
        assert {type(error) for error in await asyncio.gather(*idle, return_exceptions=True)} == {moorage.Closed}

    asyncio.run(main())
