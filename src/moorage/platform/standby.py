"""A fork server: a process that has done its imports, and forks a copy of itself to run another process's command.

The copy gets that process's stdin, stdout, stderr and current folder. It is killed if that process ends first.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct

from moorage.platform.standby_client import YES, surroundings

assert sys.platform != "win32"  # this program is never started there

_LARGEST_REQUEST = 2**20
_REQUEST_SECONDS = 0.1
_STREAMS = 3


class Request(Struct):
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    encoding: str


class _Child(Struct):
    pid: int
    client: socket.socket
    lifeline: int  # a pipe that closes when the child ends


class ForkServer:
    def __init__(
        self, listener: socket.socket, can_run: Callable[[Request], bool], run: Callable[[Request], object]
    ) -> None:
        """`run` is called in the child. It gives its exit status by raising SystemExit."""
        self._listener, self._can_run, self._run = listener, can_run, run
        self._children: list[_Child] = []

    def serve(self, is_outdated: Callable[[], bool]) -> None:
        """Serve until stdin closes or this process is outdated, and then let the commands under way finish."""
        gc.freeze()  # or a child's first collection would copy every page of memory
        is_open = True
        while is_open or self._children:
            awaited: list[socket.socket | int] = [self._listener, 0] if is_open else []
            awaited += [source for child in self._children for source in (child.client, child.lifeline)]
            ready, _, _ = select.select(awaited, [], [])
            for child in [child for child in self._children if child.client in ready or child.lifeline in ready]:
                self._finish(child, is_abandoned=child.lifeline not in ready)
            if 0 in ready or (self._listener in ready and is_outdated()):
                is_open = False
                self._listener.close()
            elif self._listener in ready:
                self._accept()

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        streams: list[int] = []
        try:
            client.settimeout(_REQUEST_SECONDS)
            if (request := _receive(client)) and self._can_run(request):
                client.sendall(YES)
                client.settimeout(10 * _REQUEST_SECONDS)  # from here on, the client cannot tell what has been done
                _, streams, _, _ = socket.recv_fds(client, 1, _STREAMS)
                if len(streams) == _STREAMS:
                    self._children.append(self._fork(request, client, streams))
                    return
            client.close()
        except (OSError, ValueError):
            client.close()
        finally:
            for stream in streams:
                os.close(stream)

    def _fork(self, request: Request, client: socket.socket, streams: list[int]) -> _Child:
        lifeline, its_end = os.pipe()
        pid = os.fork()
        if pid == 0:
            for connection in (self._listener, client, *(child.client for child in self._children)):
                connection.close()
            self._run_and_exit(request, streams)
        os.close(its_end)
        return _Child(pid, client, lifeline)

    def _run_and_exit(self, request: Request, streams: list[int]) -> NoReturn:
        status = 1
        try:
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            sys.stdin = open(0, encoding=request.encoding)  # noqa: SIM115
            sys.stdout = open(1, "w", encoding=request.encoding)  # noqa: SIM115
            sys.stderr = open(2, "w", buffering=1, encoding=request.encoding, errors="backslashreplace")  # noqa: SIM115
            os.chdir(request.folder)
            self._run(request)
        except SystemExit as stop:
            status = int(stop.code or 0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _finish(self, child: _Child, *, is_abandoned: bool) -> None:
        self._children.remove(child)
        if is_abandoned:
            os.kill(child.pid, signal.SIGKILL)  # it has not been waited for, so the id is still its own
        status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        os.close(child.lifeline)
        with suppress(OSError), child.client:
            child.client.sendall(bytes([status if status >= 0 else 128 - status]))


def _receive(client: socket.socket) -> Request | None:
    """Read a request. Return None if it comes from another user, installation or view of the file system."""
    with client.makefile("rb") as reader:
        length = int.from_bytes(reader.read(4))
        if length > _LARGEST_REQUEST:
            return None
        its_surroundings, folder, encoding, count, *rest = os.fsdecode(reader.read(length)).split("\0")
    if its_surroundings != surroundings(folder):
        return None
    variables = (variable.partition("=") for variable in rest[int(count) :])
    return Request(rest[: int(count)], {name: value for name, _, value in variables}, folder, encoding)
