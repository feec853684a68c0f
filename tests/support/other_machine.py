"""A second machine for runs: a real sshd on loopback, with a HOME, a store and a tmux server of its own."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager

from tests.support.fleet import KILLED_AT
from tests.support.home import write
from tests.support.sshd import Sshd


class OtherMachine:
    def __init__(self, server, fleet):
        self.server, self.home = server, server.home
        self.socket = f"{fleet.socket}-there"
        self.variables = {"MOORAGE_TMUX_SOCKET": self.socket, "MOORAGE_HOME": str(self.home.data), "LANG": "C.UTF-8"}
        self.variables |= {name: os.environ[name] for name in ("STARTED_BY_TEST", "PYTHONPATH") if name in os.environ}
        self.export(PATH=f"{self.home.path}/bin:/usr/bin:/bin:/usr/local/bin")
        self.install()

    def export(self, **variables):
        self.variables |= variables
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in self.variables.items())
        write(self.home.path / ".profile", f"echo Hello\n{''.join(lines)}".encode())

    def install(self, killed_at=None, *, then="exec"):
        """Install Moorage where `uv tool` would. With `killed_at`, its next use is killed at that step."""
        program, working = self.home.path / ".local/bin/moorage", f'{sys.executable} -m moorage "$@"'
        script = f"exec {working}"
        if killed_at:
            once = write(self.home.path / "once", b"")
            dying = shlex.join([sys.executable, "-c", KILLED_AT, killed_at])
            script = f'rm {once} 2>/dev/null && exec {dying} "$@"\n{then} {working}'
        write(program, f"#!/bin/sh\n{script}\n".encode()).chmod(0o755)

    def run(self, *arguments, status=0):
        command = [sys.executable, "-m", "moorage", *map(str, arguments)]
        done = subprocess.run(command, env={**self.variables, "HOME": self.home.path}, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    def runs(self):
        return json.loads(self.run("ls", "--json").stdout)["runs"]


@contextmanager
def other_machine(fleet, folder, needs):
    server = Sshd(folder, needs)
    fleet.home.configure(server.settings)
    server.start()
    machine = OtherMachine(server, fleet)
    try:
        yield machine
    finally:
        fleet.tmux("kill-server", socket=machine.socket)
        server.stop()
