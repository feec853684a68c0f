"""The identity of this machine. The host name is not enough, because a Mac changes it with its network."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from moorage.platform import paths


def host_name() -> str:
    if sys.platform == "win32":
        import socket

        return socket.gethostname()
    return os.uname().nodename.removesuffix(".local")


def current_id() -> str:
    """Return this machine's saved id or, if it has none yet, the id that would be saved."""
    with suppress(OSError, ValueError):
        if saved_id := id_file().read_text(encoding="ascii").strip():
            return saved_id
    # The id is not random, so that a shared store still recognises a machine whose data folder was removed.
    return xxh3_64_hexdigest(os.fsencode(f"{system_id() or _network_address()} {host_name()} {id_file()}"))


def save_id() -> None:
    """Save the id, so that it survives a change of host name. If that fails, it lasts as long as the name does."""
    from moorage.platform.files import add_file, make_folder

    path = id_file()
    if not path.exists():
        with suppress(OSError):
            make_folder(path.parent)
            add_file(path, [f"{current_id()}\n".encode()])


@cache
def system_id() -> str:
    """Return a hash of the operating system's machine id, which is meant to stay private, or "" if it has none."""
    with suppress(OSError):
        if raw_id := _raw_system_id():
            return f"{xxh3_64_intdigest(raw_id):x}"
    return ""


def _raw_system_id() -> bytes:
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Microsoft\Cryptography") as key:
            return str(winreg.QueryValueEx(key, "MachineGuid")[0]).encode()
    return Path("/etc/machine-id").read_bytes().strip()


def id_file() -> Path:
    # Machines can share a home folder, so each has a file of its own there.
    return paths.moorage_folders()[0] / "-".join(filter(None, ("machine", system_id())))


@cache
def _network_address() -> int:
    import uuid

    return uuid.getnode()
