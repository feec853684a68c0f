"""Every test here runs on each back end, through both the blocking and the async library."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import moorage
from tests.support.facade import Loop

FLAVOURS = [(backend, style) for backend in ("memory", "sqlite", "postgres") for style in ("sync", "async")]


class Clock:
    def __init__(self):
        self.now = 1_772_359_200.0

    def __call__(self):
        return self.now


@pytest.fixture(params=[*FLAVOURS, ("pgbouncer", "sync")], ids="-".join)
def flavour(request):
    return request.param


@pytest.fixture
def target(flavour, target_on):
    return target_on(flavour[0])


@pytest.fixture
def open_store(flavour, target):
    with ExitStack() as stack:
        opener = stack.enter_context(Loop()).open if flavour[1] == "async" else moorage.open
        yield lambda at=target, **options: stack.enter_context(opener(at, **options))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store(open_store, clock):
    return open_store(clock=clock)


@pytest.fixture
def session(store):
    return store.create("s1")


@pytest.fixture
def elsewhere(store):
    """Starts a call on another thread, or in another task, and returns its future."""
    pools = []

    def start(work, *arguments, **options):
        pools.append(ThreadPoolExecutor(1))
        return pools[-1].submit(work, *arguments, **options)

    yield start
    for pool in pools:
        pool.shutdown()
