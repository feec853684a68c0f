"""Which machine this is. Its host name cannot tell, because a Mac changes that with its network."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from moorage.platform import paths


def host_name() -> str:
    return os.uname().nodename.removesuffix(".local")


def stored_id() -> str:
    """Return this machine's id, or the one that `store_id` would give it."""
    with suppress(OSError, ValueError):
        if found := id_file().read_text(encoding="ascii").strip():
            return found
    # Not random, so that a machine whose data folder was removed is still itself to a shared store.
    return xxh3_64_hexdigest(os.fsencode(f"{system_id() or _network_address()} {host_name()} {id_file()}"))


def store_id() -> None:
    """Write the id down, so that it outlasts the host name. Where that fails, it lasts as long as the name does."""
    from moorage.platform.files import add_file, make_folder

    if not (path := id_file()).exists():
        with suppress(OSError):
            make_folder(path.parent)
            add_file(path, [f"{stored_id()}\n".encode()])


@cache
def system_id() -> str:
    """Return a hash of the operating system's own id for the machine, which is meant to stay private, or ""."""
    with suppress(OSError):
        if known := Path("/etc/machine-id").read_bytes().strip():
            return f"{xxh3_64_intdigest(known):x}"
    return ""


def id_file() -> Path:
    # Machines can share a home folder, so each has a file of its own there.
    return paths.moorage_folders()[0] / "-".join(filter(None, ("machine", system_id())))


@cache
def _network_address() -> int:
    import uuid

    return uuid.getnode()
