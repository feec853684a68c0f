"""A server's API. The standard client, unlike aiohttp's, never sends a DELETE a second time."""

import asyncio
import json
import socket
import tempfile
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from shutil import copyfileobj
from typing import IO, TypeVar
from urllib.parse import urlencode, urlsplit

from moorage.core.errors import InvalidInput
from moorage.core.text import one_line
from moorage.tui.backend import Changes, Declined, NoAnswer, NotSent, Parameters

ANSWER_SECONDS = 30.0  # also for the stream, which has a heartbeat every 10

_T = TypeVar("_T")
_CONNECT_SECONDS = 5


class Address:
    def __init__(self, typed: str) -> None:
        try:
            parts = urlsplit(typed if "://" in typed else f"http://{typed}")
            self.is_secure, self.host, self.prefix = (
                parts.scheme == "https",
                parts.hostname or "",
                parts.path.rstrip("/"),
            )
            self.port = parts.port or (443 if self.is_secure else 80)
            if parts.scheme not in ("http", "https") or not self.host or parts.username or parts.query:
                raise ValueError
            HTTPConnection(self.host.encode("idna").decode()).putrequest("GET", self.prefix)
        except (ValueError, HTTPException):
            raise InvalidInput("--server is not a server's URL", hint="Write it as http://localhost:7466.") from None
        self.name = parts.netloc

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")


class Remote:
    def __init__(self, address: Address, token: str) -> None:
        self._address, self._token, self.name = address, token, address.name

    async def ask(self, method: str, path: str, parameters: Parameters) -> bytes:
        def work() -> bytes:
            with self._answer(method, path, parameters) as response:
                return response.read()

        return await _in_thread(work)

    async def download(self, path: str, parameters: Parameters) -> IO[bytes]:
        def work() -> IO[bytes]:
            file = tempfile.SpooledTemporaryFile(2**23)  # noqa: SIM115 (the caller closes it)
            try:
                with self._answer("GET", path, parameters) as response:
                    copyfileobj(response, file)
            except BaseException:
                file.close()
                raise
            file.seek(0)
            return file

        return await _in_thread(work)

    async def changes(self) -> AsyncGenerator[Changes, None]:
        loop, sockets = asyncio.get_running_loop(), list[socket.socket]()
        gathered, arrived = Changes(), asyncio.Event()

        def note(event: dict[str, str]) -> None:
            gathered.add(event.get("type", ""), event.get("sessionId"))
            arrived.set()

        def listen() -> None:
            with self._answer("GET", "/v1/events", {}, sockets.append) as response:
                loop.call_soon_threadsafe(arrived.set)
                for line in response:
                    if line.startswith(b"data:"):
                        loop.call_soon_threadsafe(note, json.loads(line[5:]))
            raise NoAnswer("it closed the connection")

        listening = _in_thread(listen)
        listening.add_done_callback(lambda _: arrived.set())
        try:
            while await arrived.wait() and not listening.done():
                arrived.clear()
                batch, gathered = gathered, Changes()
                yield batch
            if gathered.erased:
                yield gathered
            listening.result()
        finally:
            listening.cancel()
            for each in sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def catch_up(self) -> None:
        """The server does."""

    def close(self) -> None:
        """Each request has closed its own connection."""

    @contextmanager
    def _answer(
        self, method: str, path: str, parameters: Parameters, on_connect: Callable[[socket.socket], object] = id
    ) -> Iterator[HTTPResponse]:
        address, kind = self._address, HTTPSConnection if self._address.is_secure else HTTPConnection
        given = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in parameters.items()}
        query = "?" * bool(given) + urlencode(given, doseq=True, errors="replace")
        with closing(kind(address.host, address.port, timeout=_CONNECT_SECONDS)) as connection:
            try:
                connection.connect()
            except OSError as error:
                raise NotSent(_cause(error)) from None
            try:
                connection.sock.settimeout(ANSWER_SECONDS)
                on_connect(connection.sock)
                connection.request(
                    method, address.prefix + path + query, headers={"Authorization": f"Bearer {self._token}"}
                )
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise _declined(response.status, response.read())
                    yield response
            except (OSError, HTTPException, ValueError) as error:
                raise NoAnswer(_cause(error)) from None


def _declined(status: int, body: bytes) -> Declined:
    message = f"the server answered with status {status}"
    with suppress(ValueError, KeyError, TypeError):
        message = str(json.loads(body)["error"])
    return Declined(
        status,
        "the token is wrong; set MOORAGE_TOKEN to what `moorage token` prints there" if status == 401 else message,
        body,
    )


def _cause(error: Exception) -> str:
    return one_line(getattr(error, "strerror", None) or str(error) or type(error).__name__, 200)


def _in_thread(work: Callable[[], _T]) -> "asyncio.Future[_T]":
    """A daemon thread, so that a silent server does not hold up quitting."""
    future: Future[_T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
