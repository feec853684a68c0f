"""PostgreSQL beside a bare INSERT and the SDKs' own stores: near, with 2 ms of latency, and at a million sessions."""

import argparse
import asyncio
import json
import multiprocessing
import queue
import random
import socket
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count, cycle
from statistics import median

import psycopg

import moorage
from benchmarks.harness import machine, print_table, python_peer
from benchmarks.library import conversation
from tests.support.servers import Postgres, free_port

PEERS = ("langgraph-checkpoint-postgres", "sqlalchemy[asyncio]", "asyncpg")
WRITERS = (1, 4, 16)
SECONDS, ROUNDS = 1.5, 7
SESSIONS, TURNS = 200, 10
LATENCY = 0.002  # for a round trip
POOL = 8

_names = count()


def write_in_turn(url, messages, together, results):
    """Append and insert by turns, at the same times as the other writers, and report how many of each were done."""
    with moorage.open(url) as store, psycopg.connect(url, autocommit=True) as connection:

        def insert(message):
            connection.execute("INSERT INTO m (body) VALUES (%s)", [json.dumps(message)])

        contenders, counts = [(store.create().append, cycle(messages)), (insert, cycle(messages))], []
        for write, its_messages in contenders * (1 + ROUNDS):
            together.wait()
            deadline, done = time.monotonic() + SECONDS, 0
            while time.monotonic() < deadline:
                write(next(its_messages))
                done += 1
            counts.append(done)
        together.wait()
    results.put(counts)


def commit_rates(url, writers, messages):
    """Return Moorage's rate and the bare INSERT's for each round but the first, in which the connections are new."""
    together, results = multiprocessing.Barrier(writers), multiprocessing.Queue()
    arguments = (url, messages, together, results)
    processes = [multiprocessing.Process(target=write_in_turn, args=arguments) for _ in range(writers)]
    for process in processes:
        process.start()
    totals = [sum(counts) / SECONDS for counts in zip(*(results.get(timeout=120) for _ in processes), strict=True)]
    for process in processes:
        process.join()
    return list(zip(totals[2::2], totals[3::2], strict=True))


@asynccontextmanager
async def our_saver(url):
    from moorage.adapters.langgraph import MoorageSaver

    async with moorage.open_async(url, pool_size=POOL) as store:
        yield graph_turn(MoorageSaver(store))


@asynccontextmanager
async def their_saver(url):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, kwargs=settings, max_size=POOL, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield graph_turn(saver)


def graph_turn(saver):
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph

    async def model(state):
        return {"messages": [AIMessage(random.randbytes(400).hex())]}

    graph = StateGraph(MessagesState).add_node("model", model).add_edge(START, "model").compile(saver)

    async def turn(name, prompt):
        state = await graph.ainvoke({"messages": [("user", prompt)]}, {"configurable": {"thread_id": name}})
        return len(state["messages"])

    return turn


@asynccontextmanager
async def our_session(url):
    from moorage.adapters.openai_agents import MoorageSession

    async with moorage.open_async(url, pool_size=POOL) as store:
        yield session_turn(lambda name: MoorageSession(name, store))


@asynccontextmanager
async def their_session(url):
    from agents.extensions.memory import SQLAlchemySession
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"), pool_size=POOL, max_overflow=0)
    await SQLAlchemySession("first", engine=engine, create_tables=True).get_items()
    yield session_turn(lambda name: SQLAlchemySession(name, engine=engine))
    await engine.dispose()


def session_turn(session_named):
    """The calls that `Runner.run` makes, on a new object for each request."""

    async def turn(name, prompt):
        session = session_named(name)
        before = await session.get_items()
        await session.add_items([{"role": "user", "content": prompt}])
        await session.add_items([{"role": "assistant", "content": random.randbytes(400).hex()}])
        return len(before) + 2

    return turn


async def turn_rate(opened, url, sessions=SESSIONS):
    async with opened(url) as turn:

        async def chat():
            name = f"chat-{next(_names)}"
            for number in range(1, TURNS + 1):
                assert await turn(name, random.randbytes(80).hex()) == 2 * number

        await asyncio.gather(*(chat() for _ in range(POOL)))  # so that the connections are open
        began = time.perf_counter()
        await asyncio.gather(*(chat() for _ in range(sessions)))
        return sessions * TURNS / (time.perf_counter() - began)


def compared(label, peer, pairs, target):
    own, other = (median(each) for each in zip(*pairs, strict=True))
    ratio = median(first / second for first, second in pairs)
    print(label, round(ratio, 2), file=sys.stderr, flush=True)
    return [label, f"{own:,.0f}", f"{peer}: {other:,.0f}", f"{ratio:.2f}× as fast", target]


def rates(where, url, writers, messages, sessions, has_targets):
    for number in writers:
        label = f"{where}: appends by {number} writer{'s' if number > 1 else ''}"
        yield compared(label, "a bare INSERT", commit_rates(url, number, messages), "0.5×" if has_targets else "")
    for what, ours, peer, theirs, target in (
        ("LangGraph turns", our_saver, "`AsyncPostgresSaver`", their_saver, "1.3×"),
        ("Agents SDK turns", our_session, "`SQLAlchemySession`", their_session, ""),
    ):
        rounds = range(ROUNDS if target else 1)
        pairs = [[asyncio.run(turn_rate(opened, url, sessions)) for opened in (ours, theirs)] for _ in rounds]
        yield compared(f"{where}: {what}", peer, pairs, target if has_targets else "")


def delay(port, server_port, ready):
    """Relay connections, and pass each answer on LATENCY after it arrived."""

    def receive(source, pending, seconds):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                pending.put((time.monotonic() + seconds, data))
        pending.put(None)

    def send(sink, pending):
        with suppress(OSError):
            for due, data in iter(pending.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    listener = socket.create_server(("127.0.0.1", port))
    ready.set()
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", server_port))
        for source, sink, seconds in ((client, server, 0), (server, client, LATENCY)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pending = queue.SimpleQueue()
            threading.Thread(target=receive, args=(source, pending, seconds), daemon=True).start()
            threading.Thread(target=send, args=(sink, pending), daemon=True).start()


@contextmanager
def with_latency(server):
    port, ready = free_port(), multiprocessing.Event()
    relay = multiprocessing.Process(target=delay, args=(port, server.port, ready), daemon=True)
    relay.start()
    ready.wait()
    yield server.url.replace(str(server.port), str(port))
    relay.kill()


def add_sessions(server, total):
    """Give every store that many more sessions, of one message each, which belong to 10,000 users."""
    with moorage.open(server.url) as store:
        store.create("model", metadata={"plan": "free"}).append({"role": "user", "content": "Hello"})
    each = f"FROM generate_series(1, {total}) n"
    model = "(SELECT * FROM moorage.sessions WHERE id = 'model') s"
    server.query(f"""
        SET search_path = moorage, public;
        INSERT INTO sessions (key, kept_by, agent, id, scope, owner, created_at, updated_at, modified_at, last_seq,
            event_count, tip, last_entry, last_id, run_start, metadata)
        SELECT n, kept_by, agent, 'old-' || n, 'user' || n % 10000, 'user' || n % 10000, n, n, n, 1, 1, 1, 1, last_id,
            1, metadata {each}, {model};
        INSERT INTO titles (session, prompt) SELECT n, 'Hello' {each};
        INSERT INTO session_places (session) SELECT n {each};
        INSERT INTO tags (name, session) SELECT 'langgraph' || chr(31) || 'old-' || n, n {each};
        INSERT INTO entries (session, seq, id, kind, role, at, flags, run_start, run_parent, body)
        SELECT n, 1, e.id, kind, role, n, flags, 1, 0, body {each}, {model} JOIN entries e ON e.session = s.key;
        INSERT INTO checkpoints (thread_id, checkpoint_id, checkpoint) SELECT 'old-' || n, '1', '{{}}' {each};
        INSERT INTO checkpoint_blobs (thread_id, channel, version, type) SELECT 'old-' || n, 'm', '1', 'empty' {each};
        INSERT INTO agent_sessions (session_id) SELECT 'old-' || n {each};
        INSERT INTO agent_messages (session_id, message_data) SELECT 'old-' || n, '{{}}' {each};
    """)
    server.query("VACUUM ANALYZE")
    server.query("CHECKPOINT")


def lookups(url):
    with moorage.open(url) as store:
        ids = count(1)
        for label, work in (
            ("`get`", lambda n: store.for_user(f"user{n}").get(f"old-{n}")),
            ("A user's `list`", lambda n: store.for_user(f"user{n}").list(order="activity", metadata={"plan": "free"})),
            ("A user's `usage`", lambda n: store.for_user(f"user{n}").usage()),
            ("The whole store's `list`", lambda n: store.list()),
            ("The same by activity", lambda n: store.list(order="activity")),
            ("The whole store's `count`", lambda n: store.count()),
            ("`erase`", lambda n: store.for_user(f"user{n}").erase(f"old-{n}")),
            ("`erase_user`, of 100 sessions", lambda n: store.erase_user(f"user{n}")),
        ):
            seconds = []
            for _ in range(3):
                began = time.perf_counter()
                work(next(ids))
                seconds.append(time.perf_counter() - began)
            print(label, file=sys.stderr, flush=True)
            yield [label, f"{median(seconds) * 1e3:,.1f} ms"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1_000_000)
    total = parser.parse_args().sessions
    sys.path += map(str, python_peer(*PEERS).parent.glob("lib/*/site-packages"))
    messages = conversation()
    print(f"{machine()}.\n")
    with Postgres("max_wal_size=2GB", wal_segment_mb=16) as server:  # PostgreSQL's default, which tests reduce
        server.query("CREATE TABLE m (id BIGSERIAL PRIMARY KEY, body TEXT)")
        rows = list(rates("Near", server.url, WRITERS, messages, SESSIONS, True))
        with with_latency(server) as url:
            rows += rates("2 ms away", url, [1], messages, SESSIONS // 5, False)
        add_sessions(server, total)
        rows += rates("A million sessions", server.url, [4], messages, SESSIONS, False)
        print_table(["A second", "Moorage", "Peer", "Ratio", "Target"], rows)
        print()
        print_table(["At a million sessions", "Time"], list(lookups(server.url)))


if __name__ == "__main__":
    main()
