"""Look up the branch and dirty state of many checkouts, by calling git in the background and in parallel."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from subprocess import DEVNULL, PIPE

from msgspec import Struct

from moorage.platform import git, processes

_TIMEOUT_SECONDS = 10
# A shell starts processes far more cheaply than Python does. No line of git's output starts with "=".
_SCRIPT = """
git=$1; shift
for folder; do
    "$git" -C "$folder" status --porcelain=v2 --branch --no-ahead-behind --no-renames -unormal 2>/dev/null
    echo "=$?"
done
"""


class GitStatus(Struct, frozen=True):
    branch: str | None
    dirty: bool | None  # None if git could not tell


@contextmanager
def query_in_background(folders: Iterable[str]) -> Iterator[Callable[[], dict[str, GitStatus]]]:
    """Start the queries, and yield a function that waits for the results. Folders outside a checkout get none."""
    checkouts = [folder for folder in dict.fromkeys(folders) if _is_in_checkout(folder)]
    program = shutil.which("git")
    workers = min(os.cpu_count() or 1, 8, len(checkouts)) if program else 0
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with ExitStack() as stack:
        jobs = []
        for batch in (checkouts[first::workers] for first in range(workers)):
            output = stack.enter_context(tempfile.TemporaryFile())
            command = ["/bin/sh", "-c", _SCRIPT, "sh", str(program), *batch]
            # The stderr pipe closes as soon as the shell exits, whereas a plain wait would poll every 50 ms.
            shell = subprocess.Popen(
                command, stdin=DEVNULL, stdout=output, stderr=PIPE, env=git.environment(), process_group=0
            )
            stack.callback(_kill, stack.enter_context(shell))
            jobs.append((batch, shell, output))

        @cache
        def results() -> dict[str, GitStatus]:
            statuses = dict.fromkeys(checkouts, GitStatus(None, None))
            for batch, shell, output in jobs:
                with suppress(subprocess.TimeoutExpired):
                    shell.communicate(timeout=deadline - time.monotonic())
                _kill(shell)
                output.seek(0)
                statuses.update(zip(batch, _parse_statuses(output), strict=False))
            return statuses

        yield results


def _kill(shell: "subprocess.Popen[bytes]") -> None:
    if shell.poll() is None:  # still our child, so the group is still ours
        processes.kill_group(shell.pid)
        shell.wait()


def _is_in_checkout(folder: str) -> bool:
    if not os.path.isdir(folder):
        return False
    while not os.path.lexists(f"{folder}/.git"):
        parent = os.path.dirname(folder)
        if parent == folder:
            return False
        folder = parent
    return True


def _parse_statuses(lines: Iterable[bytes]) -> Iterator[GitStatus]:
    branch, dirty = None, False
    for line in lines:
        if line.startswith(b"="):
            yield GitStatus(branch, dirty if line == b"=0\n" else None)
            branch, dirty = None, False
        elif line.startswith(b"# branch.head "):
            branch = os.fsdecode(line[len(b"# branch.head ") : -1])
        elif not line.startswith(b"#"):
            dirty = True
