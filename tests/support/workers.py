"""What the other processes of a test do."""

import itertools
import os
import time

import moorage
from tests.support.messages import user


def count(pipe, target, times):
    pipe.recv()
    with moorage.open(target, timeout=200) as store:
        session = store.get_or_create("counter", metadata={"by": os.getpid()})
        for _ in range(times):
            with session.mutation() as mutation:
                mutation.set("n", mutation.get("n", 0) + 1)
        pipe.send(session.metadata)


def append(pipe, target, name, times):
    with moorage.open(target) as store:
        session = store.get_or_create(name)
        for number in range(times):
            session.append(user(number))
    pipe.send("done")


def hold_line(pipe, target, name="s1"):
    with moorage.open(target) as store:
        mutation = store.get_or_create(name).begin()
        mutation.set("n", "the holder's")
        pipe.send("holding")
        pipe.recv()
        try:
            mutation.finish()
            pipe.send("committed")
        except moorage.MoorageError as error:
            pipe.send(type(error).__name__)
        time.sleep(600)


def fork_within_a_commit(pipe, target):
    """The child lives until the pipe is closed."""
    with moorage.open(target) as store, store._core.database.write() as transaction:
        transaction.execute("UPDATE sessions SET former_id = 'uncommitted'")
        if os.fork() == 0:
            pipe.send("forked")
            pipe.poll(None)
            os._exit(0)
        time.sleep(600)


def write_for_ever(pipe, target, name):
    """Each commit holds two entries, a value, a list item and usage. Its number is sent once it is acknowledged."""
    session = moorage.open(target).get("root")
    for number in itertools.count():
        try:
            session = session.latest()
            with session.mutation() as mutation:
                mutation.extend([user(f"{name}-{number}-a"), user(f"{name}-{number}-b")])
                mutation.set("commits", mutation.get("commits", 0) + 1)
                mutation.push("log", f"{name}-{number}")
                mutation.add_usage({"output": 1})
        except moorage.SessionEnded:
            continue
        pipe.send(f"{name}-{number}")


def compact_for_ever(pipe, target, name):
    session = moorage.open(target).get("root")
    for number in itertools.count():
        try:
            session = session.latest()
            session.append(user(f"{name}-{number}-note"), kind="branch_summary")
            with session.compaction(keep=0, ttl=0) as compaction:
                summary = " ".join(message["content"] for message in compaction.messages)
                session = compaction.commit(summary, rotate=number == 1)
        except (moorage.SessionEnded, moorage.LeaseLost):
            continue
        pipe.send(f"{name}-{number}-note")


def append_and_erase_for_ever(pipe, target, name):
    """Make plain appends, and after every few, erase a session that has been indexed."""
    store = moorage.open(target)
    session = store.get("plain")
    for number in itertools.count():
        session.append(user(f"{name}-{number}"))
        pipe.send(f"{name}-{number}")
        if number % 3 == 2:
            store.create(doomed := f"doomed-{name}-{number}").append(user("soon erased"))
            store.search("erased", exact=True, limit=1)
            store.erase(doomed)
            pipe.send(doomed)
