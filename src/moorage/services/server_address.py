"""Opening a server's sockets, and publishing its address so that other processes can find it."""

import errno
import ipaddress
import json
import os
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from moorage.core.errors import InvalidInput, MoorageError
from moorage.formats.values import digest
from moorage.platform.files import make_folder, replace_file
from moorage.store.database import Database

Address = tuple[socket.AddressFamily, tuple[Any, ...]]


def resolve(host: str) -> list[Address]:
    try:
        results = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot listen on {host!r}: {error}", hint="Name an address of this machine.") from None
    return list(dict.fromkeys((family, address) for family, *_, address in results))


def are_loopback(addresses: list[Address]) -> bool:
    return all(ipaddress.ip_address(address[0]).is_loopback for _, address in addresses)


def listen(stack: ExitStack, addresses: list[Address], port: int) -> list[socket.socket]:
    """Listen on the same port at each address. The sockets are closed with `stack`."""
    listeners: list[socket.socket] = []
    for number, (family, (host, _, *scope)) in enumerate(addresses, 1):
        try:
            listener = socket.create_server((host, port, *scope), family=family, backlog=1024)
        except OSError as error:
            # A name such as localhost can stand for an IPv6 address on a machine that has none.
            if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT) and (listeners or number < len(addresses)):
                continue
            cause = os.strerror(error.errno or 0)
            raise MoorageError(
                f"cannot listen on {host} port {port}: {cause}", hint="Choose another with --port."
            ) from None
        listeners.append(stack.enter_context(listener))
        port = listener.getsockname()[1]
    return listeners


def url_of(listener: socket.socket, *, has_tls: bool) -> str:
    host, port = listener.getsockname()[:2]
    scheme = "https" if has_tls else "http"
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}"


def publish(stack: ExitStack, home: Path, database: Database, url: str, *, has_proxy: bool) -> None:
    """Write the server's address to a file, which is removed when `stack` closes."""
    path = _address_file(home, database)
    make_folder(path.parent)
    replace_file(path, [json.dumps({"pid": os.getpid(), "url": url, "proxyUrl": url if has_proxy else ""}).encode()])
    stack.callback(path.unlink, missing_ok=True)


def published(home: Path, database: Database, key: str = "url") -> str | None:
    """Return the address of the store's server. It is valid only while a server holds the "serve" lock."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(_address_file(home, database).read_bytes())[key]) or None
    return None


def _address_file(home: Path, database: Database) -> Path:
    return home / "servers" / f"{digest(ascii(database.identity)) + 2**63:016x}.json"
