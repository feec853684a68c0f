"""Other processes that use the library. They are forked from a server that has it imported, so each starts at once."""

import multiprocessing
from contextlib import contextmanager

from tests.support.systems import IS_WINDOWS

_context = multiprocessing.get_context("spawn" if IS_WINDOWS else "forkserver")
if not IS_WINDOWS:
    _context.set_forkserver_preload(["moorage.library", "moorage.store.postgres", "tests.support.workers"])


@contextmanager
def running(work, *arguments):
    """Run `work(pipe, *arguments)` in a process, which is killed at the end. Yields it, and the pipe's other end."""
    ours, theirs = _context.Pipe()
    process = _context.Process(target=work, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()
        ours.close()


def receive(pipe, seconds=240):
    assert pipe.poll(seconds), "the other process said nothing"
    return pipe.recv()
