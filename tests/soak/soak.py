"""Everything at once on one store, with processes killed at random. usage: python -m tests.soak.soak SECONDS"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import moorage
from tests.support.fleet import fleet_in
from tests.support.home import COMMAND, ROOT, Home, write
from tests.support.provider import provider
from tests.support.servers import free_port
from tests.support.transcripts import claude, prompt, uuid

# Stands in for Claude Code: it reports its session, and writes a line every two seconds.
_AGENT = """#!/bin/sh
folder=${2%/*} session=$4 transcript=$HOME/.claude/projects/shop/$4.jsonl n=0
hook() {
    printf '{"session_id":"%s","transcript_path":"%s","hook_event_name":"%s"}' $session $transcript $1 |
        sh $folder/hook.sh $1 >/dev/null 2>&1
}
hook SessionStart
while :; do
    n=$((n + 1))
    printf '{"type":"assistant","sessionId":"%s","cwd":"%s","uuid":"%s","parentUuid":null,"message":%s}\\n' \\
        $session $PWD $session-$$-$n \\
        '{"id":"'$session-$$-$n'","model":"m","role":"assistant","content":"line '$n'","usage":{"output_tokens":1}}' \\
        >>$transcript
    sleep 2
done
"""
_ASK = """
import json, os, sys, urllib.request
sys.tracebacklimit = 0  # its proxy may be killed
said = {"model": "m", "messages": [{"role": "user", "content": sys.argv[1]}]}
urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(said).encode()).read()
"""
_KILLED = -9
MOST_MEMORY, MOST_FILES, MOST_LOG = 200e6, 100, 100e6


class Soak:
    def __init__(self, fleet, upstream, seconds, runs):
        self.fleet, self.home, self.upstream, self.runs = fleet, fleet.home, upstream, runs
        self.seconds, self.port, self.dice = seconds, free_port(), random.Random(1)
        self.alive, self.stopping = {}, threading.Event()
        self.done, self.samples = Counter(), []
        self.proxy = None
        self.written, self.recorded, self.erased = [], [], []

    def run(self):
        write(self.home.path / "bin/claude", _AGENT.encode()).chmod(0o755)
        (self.home.claude / "projects/shop").mkdir(parents=True)
        for _ in range(self.runs):
            self.fleet.with_pid(self.fleet.json("new", "claude"))
        self.token, self.began = self.home.run("token").out.strip(), time.monotonic()
        jobs = [self.serve, self.write, self.write, self.write, self.sync, self.record, self.erase, self.revive]
        jobs += [self.ask, self.kill, self.measure]
        with ThreadPoolExecutor(len(jobs)) as pool:
            started = [pool.submit(self.repeat, job, f"{job.__name__}{at}") for at, job in enumerate(jobs)]
            self.stopping.wait(self.seconds)
            self.stopping.set()
            while not all(each.done() for each in started):
                for process in [each for name, each in list(self.alive.items()) if name.startswith(("serve", "write"))]:
                    process.kill()
                time.sleep(0.1)
        for each in started:
            each.result()
        self.fleet.kill_server()
        return self.verify()

    def repeat(self, job, name):
        try:
            for number in itertools.takewhile(lambda _: not self.stopping.is_set(), itertools.count()):
                self.stopping.wait(job(name, number) or 0)
        finally:
            self.stopping.set()

    def call(self, name, *command, allowed=(0,)):
        """Returns its status, and what it printed on stdout and stderr."""
        with subprocess.Popen(
            map(str, command), stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT, text=True
        ) as process:
            self.alive[name] = process
            out, err = process.communicate()
            del self.alive[name]
        assert process.returncode in (*allowed, _KILLED), (command, err)
        assert "Traceback" not in err, (command, err)
        self.done[name.rstrip("0123456789") + (" killed" if process.returncode == _KILLED else "")] += 1
        return process.returncode, out, err

    def serve(self, name, number):
        self.call(name, *COMMAND, "serve", "--port", self.port, "--record", "--upstream", f"anthropic={self.upstream}")

    def write(self, name, number):
        said = self.call(name, sys.executable, "-m", "tests.soak.workers", name, number)[1]
        self.written += said.split("\n")[:-1]

    def sync(self, name, number):
        self.call(name, *COMMAND, "sync")
        return 2

    def record(self, name, number):
        command = ["record", "--upstream", f"anthropic={self.upstream}", "--", sys.executable, "-c", _ASK]
        status, _, said = self.call(name, *COMMAND, *command, text := f"recorded{number}")
        self.recorded += [text] if status == 0 and "unrecorded" not in said else []
        return 3

    def erase(self, name, number):
        claude(self.home.claude, number, [prompt(number, word := f"doomed{number}x")])
        status = self.call(name, *COMMAND, "erase", uuid(number), "--yes", allowed=(0, 4))[0]
        self.erased += [word] if status != _KILLED else []
        return 5

    def revive(self, name, number):
        stopped = [
            run
            for run in json.loads(self.call(name, *COMMAND, "ls", "--json")[1] or '{"runs": []}')["runs"]
            if run["state"] != "active"
        ]
        for run in stopped:
            self.call(name, *COMMAND, "resume", run["num"], allowed=(0, 1, 3))
        return 3

    def ask(self, name, number):
        if not self.proxy:
            told = self.call(name, *COMMAND, "token", "--proxy", "--json", allowed=(0, 1))[1]
            self.proxy = told and json.loads(told)["ANTHROPIC_BASE_URL"]
            return 1
        path = ("sessions", "search?q=line", "usage", "runs", "events")[number % 5]
        said = json.dumps({"model": "m", "messages": [{"role": "user", "content": f"served{number}"}]})
        headers = {"Authorization": f"Bearer {self.token}"}
        for request in (
            ("GET", f"/v1/{path}", None, headers),
            ("POST", f"{urlsplit(self.proxy).path}/v1/messages", said),
        ):
            connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
            with closing(connection), suppress(ConnectionError, HTTPException):  # the server may have been killed
                connection.request(*request)
                with connection.getresponse() as response:
                    assert response.status == 200, response.read()
                    self.done["answered"] += bool(response.read(5))
        return 0.5

    def kill(self, name, number):
        """The server is spared after a third of the time, and one writer always, to see whether they grow."""
        spared = ("write1", *(["serve0"] if time.monotonic() - self.began > self.seconds / 3 else []))
        victims = [process for name, process in list(self.alive.items()) if name not in spared]
        panes = self.fleet.tmux("list-panes", "-aF", "#{pane_pid} #{pane_dead}").split("\n")
        with suppress(psutil.Error, ValueError):
            pane = psutil.Process(
                int(self.dice.choice([each for each in panes if each.endswith(" 0")] or [""]).split(" ")[0])
            )
            victims += pane.children()[:1]
        with suppress(psutil.Error, IndexError):
            self.dice.choice(victims).kill()
            self.done["kills"] += 1
        return self.dice.uniform(0.5, 4)

    def measure(self, name, number):
        with suppress(KeyError, psutil.Error, FileNotFoundError):
            both = [psutil.Process(self.alive[each].pid) for each in ("serve0", "write1")]
            figures = [figure for each in both for figure in (each.memory_info().rss, each.num_fds())]
            self.samples.append((*figures, Path(f"{self.home.store}-wal").stat().st_size))
        return 1

    def verify(self):
        home = self.home
        assert home.sync()["problems"] == []
        with moorage.open() as store:
            writers = [store.get(f"write{at}") for at in (1, 2, 3)]
            kept = [[message["content"] for message in each.context()] for each in writers]
            assert [each.get("count", 0) for each in writers] == list(map(len, kept))
        assert set(self.written) <= set(itertools.chain(*kept))
        transcripts = list((home.claude / "projects/shop").iterdir())
        for path in transcripts:
            assert home.run("export", path.stem, "--format", "raw").data == path.read_bytes()
        lines = sum(path.read_bytes().count(b"\n") for path in transcripts)
        costs = home.costs("agent")
        assert costs["claude"]["output"] == lines
        assert costs["library"]["output"] == sum(map(len, kept))
        assert [word for word in self.recorded if not home.hits(word, "--no-sync")] == []
        assert [word for word in self.erased if home.hits(word, "--no-sync")] == []
        files = b"".join(path.read_bytes() for path in home.data.glob("store.db*"))
        assert [word for word in self.erased if word.encode() in files] == []
        assert home.json("doctor")["problems"] == []
        server_memory, server_files, writer_memory, writer_files, log = zip(*self.samples, strict=True)
        assert max(server_memory + writer_memory) < MOST_MEMORY
        assert max(server_files + writer_files) < MOST_FILES
        assert max(log) < MOST_LOG
        counts = {
            "commits": len(self.written),
            "lines": lines,
            "calls": len(self.recorded),
            "erasures": len(self.erased),
        }
        fifth = len(self.samples) // 5 + 1
        names = ("server's memory", "server's files", "writer's memory", "writer's files", "log")
        peaks = {
            name: [max(column[at : at + fifth]) for at in range(0, len(column), fifth)]
            for name, column in zip(names, zip(*self.samples, strict=True), strict=True)
        }
        return {"acknowledged": counts, "processes": dict(self.done), "peaks in each fifth": peaks}


def soak(fleet, patch, seconds, runs):
    patch.setenv("PATH", str(fleet.home.path / "bin"), prepend=os.pathsep)
    with provider() as fake:
        return Soak(fleet, fake.url, seconds, runs).run()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        home, path = Home(Path(scratch, "home")), os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=str(home.path), MOORAGE_HOME=str(home.data), PATH=path, LANG="C.UTF-8")
        with fleet_in(home, patch) as started:
            print(json.dumps(soak(started, patch, float(sys.argv[1]), 20)))
