"""Stands in for `systemctl` and `launchctl`, whose real ones would change this machine's login session.

It starts what the unit says, with only the unit's environment. A file `silent` in HOME makes it fail, and `stuck` makes
it only pretend to stop.
"""

import os
import plistlib
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

HOME = Path.home()
PID = HOME / "service.pid"


def running():
    with suppress(OSError, psutil.Error):
        pid, started = PID.read_text().split()
        process = psutil.Process(int(pid))
        return process if str(process.create_time()) == started and process.status() != psutil.STATUS_ZOMBIE else None
    return None


def start(command, variables):
    with (HOME / "service.log").open("ab") as log:
        process = subprocess.Popen(command, env={"HOME": str(HOME), **variables}, stdout=log, stderr=log, cwd="/")
    PID.write_text(f"{process.pid} {psutil.Process(process.pid).create_time()}")


def stop():
    if (process := running()) and not (HOME / "stuck").exists():
        process.terminate()
        while running():
            pass


def systemctl(user, verb, *arguments):
    if verb == "show":
        print("ActiveState=active\nSubState=running" if running() else "ActiveState=inactive\nSubState=dead")
    if verb in ("restart", "disable"):
        stop()
    if verb == "restart":
        unit = (HOME / ".config/systemd/user" / arguments[0]).read_text().replace("%%", "%")
        lines = [line.partition("=") for line in unit.splitlines()]
        [command] = [shlex.split(value) for key, _, value in lines if key == "ExecStart"]
        start(command, dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment"))


def launchctl(verb, target, file=None):
    if verb == "print":
        print("\tstate = running") if running() else sys.exit(113)
    if verb == "bootout":
        stop()
    if verb == "bootstrap":
        agent = plistlib.loads(Path(file).read_bytes())
        start(agent["ProgramArguments"], agent["EnvironmentVariables"])


if __name__ == "__main__":
    if (HOME / "silent").exists():
        sys.exit("Failed to connect to bus")
    {"systemctl": systemctl, "launchctl": launchctl}[os.path.basename(sys.argv[1])](*sys.argv[2:])
