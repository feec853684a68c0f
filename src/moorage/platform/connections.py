"""Asking the operating system which process holds a network connection."""

from contextlib import suppress


def is_from_a_descendant(peer: tuple[str, int] | None) -> bool:
    """Ask the system whether a connection's other end is held by the command, or by a process that it started."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            ends = (each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_ESTABLISHED)
            if any((end.ip.removeprefix("::ffff:"), end.port) == peer for end in ends):
                return True
    return False
