"""Having the standby process run this process's command. See `standby.py` for the other side.

The point is to save the time that imports take, so this module loads nothing that Python has not loaded already.
"""

import os
import sys

SOCKET_NAME = "standby.sock"
YES = b"y"

_ANSWER_SECONDS = 0.1


def run_in_standby(arguments: list[str]) -> int | None:
    """Return the command's exit status, or None if no standby process has started it."""
    if sys.platform == "win32":  # which cannot fork
        return None
    path = os.path.join(likely_data_folder(), SOCKET_NAME)
    streams = (sys.stdin, sys.stdout, sys.stderr)
    if None in streams or streams != (sys.__stdin__, sys.__stdout__, sys.__stderr__) or not os.access(path, os.W_OK):
        return None
    import _socket  # `socket` is many times slower to import

    connection = _socket.socket(_socket.AF_UNIX)
    try:
        try:
            connection.settimeout(_ANSWER_SECONDS)
            connection.connect(path)
            request = _request(arguments)
            connection.sendall(len(request).to_bytes(4) + request)
            if connection.recv(1) != YES:
                return None
            # It can start only once it has the streams, so a command never runs both there and here.
            descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
            connection.sendmsg([YES], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        except OSError:
            return None
        connection.settimeout(None)
        status = connection.recv(1)
    finally:
        connection.close()
    if not status:
        raise OSError(0, "the server stopped while it ran this command\nRun the command again.")
    return status[0]


def likely_data_folder() -> str:
    """Return what `paths.moorage_folders` would, but without its imports. A wrong guess only finds no standby."""
    if override := os.environ.get("MOORAGE_HOME"):
        return os.path.expanduser(override)
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.path.join(os.environ.get("XDG_DATA_HOME") or os.path.expanduser(usual), "moorage")


def surroundings(folder: str) -> str:
    """Describe all that two processes must share for a command in that folder to do the same in both."""
    if sys.platform == "win32":
        return ""
    statuses = [os.stat(path) for path in (folder, os.path.expanduser("~"), __file__)]
    files = [(status.st_dev, status.st_ino) for status in statuses]
    return ascii((os.geteuid(), sys.prefix, sys.getfilesystemencoding(), files))


def _request(arguments: list[str]) -> bytes:
    folder = os.getcwd()
    fields = [surroundings(folder), folder, str(sys.stdout.encoding), str(len(arguments)), *arguments]
    return os.fsencode("\0".join([*fields, *(f"{name}={value}" for name, value in os.environ.items())]))
