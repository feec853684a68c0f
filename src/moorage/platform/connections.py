"""Ask the operating system which process owns a network connection."""

from contextlib import suppress


def is_from_a_descendant(peer: tuple[str, int] | None) -> bool:
    """Return whether a connection's other end belongs to a descendant of this process."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            addresses = (
                connection.laddr
                for connection in process.net_connections("tcp")
                if connection.status == psutil.CONN_ESTABLISHED
            )
            if any((address.ip.removeprefix("::ffff:"), address.port) == peer for address in addresses):
                return True
    return False
