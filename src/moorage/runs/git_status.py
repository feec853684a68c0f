"""The branch of many checkouts, and whether each is dirty, asked of git in the background and several at a time."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from subprocess import DEVNULL, PIPE

from msgspec import Struct

from moorage.runs import git

_SECONDS = 10
# Starting a process costs a shell far less than it costs Python. No line of git's starts with "=".
_SCRIPT = """
git=$1; shift
for folder; do
    "$git" -C "$folder" status --porcelain=v2 --branch --no-ahead-behind --no-renames -unormal 2>/dev/null
    echo "=$?"
done
"""


class Standing(Struct, frozen=True):
    branch: str | None
    dirty: bool | None  # None: can't tell


@contextmanager
def asking(folders: Iterable[str]) -> Iterator[Callable[[], dict[str, Standing]]]:
    """Yields a function that waits for the answers. A folder that is in no checkout has none."""
    wanted = [folder for folder in dict.fromkeys(folders) if _is_in_checkout(folder)]
    program, workers = shutil.which("git"), min(os.cpu_count() or 1, 8, len(wanted))
    deadline = time.monotonic() + _SECONDS
    with ExitStack() as stack:
        shares = []
        for share in (wanted[first::workers] for first in range(workers if program else 0)):
            output = stack.enter_context(tempfile.TemporaryFile())
            command = ["/bin/sh", "-c", _SCRIPT, "sh", str(program), *share]
            # The pipe's end tells at once that the shell is done, where a plain wait would poll every 50 ms.
            shell = subprocess.Popen(
                command, stdin=DEVNULL, stdout=output, stderr=PIPE, env=git.environment(), process_group=0
            )
            stack.callback(_end, stack.enter_context(shell))
            shares.append((share, shell, output))

        @cache
        def answers() -> dict[str, Standing]:
            found = dict.fromkeys(wanted, Standing(None, None))
            for share, shell, output in shares:
                with suppress(subprocess.TimeoutExpired):
                    shell.communicate(timeout=deadline - time.monotonic())
                _end(shell)
                output.seek(0)
                found.update(zip(share, _standings(output), strict=False))
            return found

        yield answers


def _end(shell: "subprocess.Popen[bytes]") -> None:
    if shell.poll() is None:  # still our child, so the group is still ours
        os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


def _is_in_checkout(folder: str) -> bool:
    if not os.path.isdir(folder):
        return False
    while not os.path.lexists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return False
    return True


def _standings(lines: Iterable[bytes]) -> Iterator[Standing]:
    branch, dirty = None, False
    for line in lines:
        if line.startswith(b"="):
            yield Standing(branch, dirty if line == b"=0\n" else None)
            branch, dirty = None, False
        elif line.startswith(b"# branch.head "):
            branch = os.fsdecode(line[len(b"# branch.head ") : -1])
        elif not line.startswith(b"#"):
            dirty = True
