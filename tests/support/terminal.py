"""Programs on a real terminal: a bare pseudo-terminal, or a pane of a private tmux server."""

import os
import re
import shlex
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import pytest

from tests.support.home import COMMAND, wait_until

# A bar appears only if the machine is slow.
_PROGRESS_BAR = re.compile(r"(?:\rSyncing [█░]{20} [\d %,]+of [\d,]+ MB\x1b\[K)+\r\x1b\[K")


def on_terminal(*arguments, columns=100, has_keyboard=False, **variables):
    """All that `moorage` writes to a terminal, escapes included, apart from a progress bar."""
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, columns))
    environment = {**os.environ, "TERM": "xterm-256color", "PAGER": "", **variables}
    stdin = theirs if has_keyboard else None
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdin=stdin, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        output = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 65536):
                output += data
        os.close(ours)
    assert process.returncode == 0, output
    return _PROGRESS_BAR.sub("", output.decode().replace("\r\n", "\n"))


class Pane:
    def __init__(self, socket, environment):
        self._socket, self._environment = socket, environment

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-S", self._socket, "-f", os.devnull, *map(str, arguments)]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, timeout=30).stdout

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def wait_for(self, text):
        try:
            wait_until(lambda: text in self.screen())
        except AssertionError:
            raise AssertionError(f"{text!r} never appeared on:\n{self.screen()}") from None

    def press(self, key):
        self.tmux("send-keys", key)

    def type(self, text):
        self.tmux("send-keys", "-l", text)


@contextmanager
def pane(command, environment, folder, rows=40):
    with tempfile.TemporaryDirectory(prefix="tmux") as private:  # short, as a socket's path must be
        opened = Pane(f"{private}/socket", environment)
        script = f"{shlex.join(map(str, command))}; echo EXITED $?; sleep 600"
        opened.tmux("new-session", "-d", "-x", 120, "-y", rows, "-c", folder, "sh", "-c", script)
        try:
            yield opened
        finally:
            opened.tmux("kill-server")
