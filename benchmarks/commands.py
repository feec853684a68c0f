"""Timing Moorage's commands as whole processes, from a clean install, with and without a running server."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from statistics import median

import psutil

from benchmarks.harness import PEERS, ROOT, run

QUIET = {"AGENTSVIEW_NO_DAEMON": "1", "AGENTSVIEW_TELEMETRY_ENABLED": "0", "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1"}
WORD = "semaphore"


@cache
def installed():
    """The bin folder of a new install. Packages that are only for the tests can slow down the start of Python."""
    folder, uv = PEERS / "moorage", ROOT / ".tools/bin/uv"
    subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--reinstall-package", "moorage"]
    subprocess.run([*install, "-p", folder, ROOT], check=True)
    return folder / "bin"


def moorage(home, *arguments, stdin=b""):
    return run([installed() / "moorage", *arguments], home, stdin=stdin, MOORAGE_HOME=str(home / "moorage"))


def bare_start(home):
    return run([installed() / "python", "-c", "pass"], home)


def ripgrep(home):
    return run([shutil.which("rg"), "--ignore-case", "--count", WORD, home / ".claude"], home)


def first_sync(home, lines):
    shutil.rmtree(home / "moorage", ignore_errors=True)
    done = moorage(home, "sync", "--json")
    report = json.loads(done.output)
    if report["entries"] < lines or report["problems"]:
        sys.exit(f"The sync kept {report}, but the history has {lines} lines.")
    return done


@contextmanager
def serving(home):
    """Run `moorage serve`, from when it has caught up and merged its index."""
    environment = {"HOME": str(home), "LANG": "C.UTF-8", "MOORAGE_HOME": str(home / "moorage")}
    command = [installed() / "moorage", "serve", "--port", "0"]
    with psutil.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            while not (home / "moorage/watcher.sock").exists() or server.cpu_percent(2) > 5:
                if server.poll() is not None:
                    sys.exit("The server ended as it started.")
                time.sleep(0.2)
            yield
        finally:
            server.terminate()


def in_turn(rounds, *contenders):
    """Each contender's runs. They alternate, so that a busy moment of the machine's falls on all alike."""
    return list(zip(*([contender() for contender in contenders] for _ in range(rounds)), strict=True))


def seconds(runs):
    return median(each.seconds for each in runs)


def ratio(ours, theirs):
    """The median of each round's ratio of our time to theirs."""
    return median(one.seconds / other.seconds for one, other in zip(ours, theirs, strict=True))


def faster(label, ours, peer, theirs, target=""):
    said = f"{1 / ratio(ours, theirs):.1f}× as fast"
    return [label, f"{seconds(ours):.3g} s", f"{peer}: {seconds(theirs):.3g} s", said, target]


def slower(label, ours, peer, theirs, target=""):
    said = f"{ratio(ours, theirs):.1f}× its time"
    return [label, f"{seconds(ours):.3g} s", f"{peer}: {seconds(theirs):.3g} s", said, target]
