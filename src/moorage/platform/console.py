"""Making the standard streams behave on Windows as they do elsewhere."""

import errno
import io
import sys


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        stream.reconfigure(errors="replace")
        if sys.platform == "win32":
            # A pipe would get the system's old code page, and other line ends than those that were stored.
            stream.reconfigure(encoding="utf-8", errors="replace", newline="\n")
            if stream.isatty():
                _allow_escape_codes(stream.fileno())


def is_closed_pipe(error: OSError) -> bool:
    """Tell whether a write failed because its reader has gone."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)


if sys.platform == "win32":

    def _allow_escape_codes(descriptor: int) -> None:
        import ctypes
        import msvcrt

        enable_virtual_terminal_processing = 4
        handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.c_ulong()
        if ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(mode)):
            ctypes.windll.kernel32.SetConsoleMode(handle, mode.value | enable_virtual_terminal_processing)
