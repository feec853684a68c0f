"""The server on a large history, beside agentsview's. usage: scripts/benchmark server [OPTIONS]"""

import argparse
import asyncio
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median, quantiles
from unittest import mock
from urllib.parse import quote

import aiohttp
import psutil

import moorage
from benchmarks import harness
from benchmarks.commands import QUIET
from benchmarks.generate import generate
from benchmarks.harness import MOORAGE
from moorage.indexes.meaning.encoder import Encoder
from moorage.services import semantic
from moorage.store import connect

EMBEDDED = 2_000  # passages that get a vector of their own
# From words that are in a third of all entries to ones that are in none.
QUERIES = (
    *("the", "return", "error", "file", "import", "thread", "socket", "timeout", "encoding", "traceback", "semaphore"),
    *("deadlock", "mailbox", "zipfile", "idempotent", "quince", "keyword argument", "raise ValueError", "os.path.join"),
    *("event loop", "connection refused"),
)
QUESTIONS = (
    "why does the socket connection time out when reading a file?",
    "how did we parse the encoding of an email header?",
    "where was the deadlock between the two threads fixed?",
    "which session changed how zip archives are extracted?",
    "picking up the old folder failed after the test was removed",
)
STREAMS, AGENTS, LINES, LINE_SECONDS = 200, 50, 30, 1.0


class Server:
    def __init__(self, process, port, token=""):
        self.process, self.port, self.headers = psutil.Process(process.pid), port, {"Authorization": f"Bearer {token}"}

    def timed(self, path, method="GET"):
        connection, began = HTTPConnection("127.0.0.1", self.port), time.perf_counter()
        connection.request(method, path, headers=self.headers)
        response = connection.getresponse()
        body, seconds = response.read(), time.perf_counter() - began
        connection.close()
        if response.status != 200:
            sys.exit(f"{path} answered {response.status}: {body[:300]}")
        return seconds, json.loads(body)

    def get(self, path):
        return self.timed(path)[1]

    def peak(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def cpu_share(self, seconds):
        before = sum(self.process.cpu_times()[:2])
        time.sleep(seconds)
        return (sum(self.process.cpu_times()[:2]) - before) / seconds


@contextmanager
def started(command, home, port_option="--port", **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", **variables}
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command, port_option, str(port)], env=environment, stdout=quiet, stderr=quiet) as process:
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} ended as it started.")
                time.sleep(0.2)
            yield process, port
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def milliseconds(seconds):
    return f"{seconds * 1000:,.0f} ms"


def compared(label, ours, theirs, peer="agentsview", target=""):
    ratio = f"{median(theirs) / median(ours):.1f}× as fast"
    return [label, milliseconds(median(ours)), f"{peer}: {milliseconds(median(theirs))}", ratio, target]


def in_turn(*contenders):
    """Each is a server and its paths. Returns each one's times."""
    turns = zip(*([(server, path) for path in paths] for server, paths in contenders), strict=True)
    return zip(*([server.timed(path)[0] for server, path in turn] for turn in turns), strict=True)


def ranked_searches(server, label, target):
    for kind, queries in (("queries", QUERIES), ("questions", QUESTIONS)):
        times = [median(server.timed(f"/v1/search?q={quote(query)}")[0] for _ in range(3)) for query in queries]
        spread = f"{milliseconds(median(times))} / {milliseconds(max(times))}"
        yield [f"{label}, {len(queries)} {kind}: median / slowest", spread, "", "", target]


def wait_until_idle(server):
    while server.cpu_share(2) > 0.05:
        pass


def download_model():
    """Return the folder of the default model for search by meaning."""
    data = harness.PEERS / "semantic"
    if not any(data.glob("models/*/tokenizer.json")):
        environment = {**harness.download_environment(data), "MOORAGE_HOME": str(data)}
        subprocess.run([MOORAGE, "semantic", "on"], env=environment, stdout=sys.stderr, check=True)
    return next(data.glob("models/*/tokenizer.json")).parent


def add_vectors(store, model):
    """Embedding every passage would take hours, so the first vectors are used again. Comparing them is no quicker."""
    made, embed, chance = [], Encoder.passage, random.Random(1)

    def passage(encoder, text):
        if len(made) == EMBEDDED:
            return chance.choice(made)
        made.append(embed(encoder, text))
        return made[-1]

    with closing(connect(str(store))) as database, mock.patch.object(Encoder, "passage", passage):
        semantic.turn_on(database, str(model), print)
        semantic.catch_up(database)


def fused_searches(home, model):
    """Give the store its vectors, and time searches by words and meaning together."""
    data = {"MOORAGE_HOME": f"{home}/moorage"}
    add_vectors(home / "moorage/store.db", model)
    count = json.loads(harness.run([MOORAGE, "semantic", "status", "--json"], home, **data).output)["vectors"]
    token = harness.run([MOORAGE, "token"], home, **data).output.strip()
    with started([MOORAGE, "serve"], home, **data) as own:
        server = Server(*own, token)
        wait_until_idle(server)
        yield from ranked_searches(server, f"With {count:,} vectors", "150 ms")


def reads(ours, theirs):
    lists = in_turn((ours, ["/v1/sessions?archived=true"] * 21), (theirs, ["/api/v1/sessions?limit=200"] * 21))
    yield compared("A list of 200", *lists, target="50 ms")
    listed = ours.get("/v1/sessions?archived=true&limit=2000")["sessions"]
    full = random.Random(1).sample([each["id"] for each in listed if each["eventCount"] >= 500], 21)
    pages = (ours, [f"/v1/sessions/{name}" for name in full])
    messages = (theirs, [f"/api/v1/sessions/{name}/messages?limit=500&direction=desc" for name in full])
    yield compared("A page of 500", *in_turn(pages, messages), target="1.2×")
    yield from ranked_searches(ours, "Search", "50 ms")
    # The peer takes half a minute for some, so it gets every third.
    queries, search = [quote(query) for query in QUERIES[::3]], "/api/v1/search/content?limit=20"
    search += "&include_one_shot=true&include_automated=true&include_children=true&pattern="
    searches, default, fts = in_turn(
        (ours, [f"/v1/search?exact=true&q={query}" for query in queries]),
        (theirs, [f"{search}{query}" for query in queries]),
        (theirs, [f"{search}{query}&mode=fts" for query in queries]),
    )
    yield compared(f"Exact search, {len(queries)} of the queries", searches, default, target="3×")
    yield compared(f"Exact search, {len(queries)} of the queries", searches, fts, "agentsview `--fts`, messages only")


async def live(ours, home):
    """The delay of each event at each reader, and how many were lost."""
    folder, delays = home / ".claude/projects/-live", {"line": [], "commit": []}
    folder.mkdir()

    async def read(response):
        seen = set()
        with suppress(TimeoutError):
            async with asyncio.timeout(LINES * LINE_SECONDS * 2 + 10):
                async for line in response.content:
                    if (at := line.find(b'"text":"live ')) > 0:
                        kind, name, sent = line[at + 13 : at + 80].split()[:3]
                        delays[kind.decode()].append(time.time() - float(sent))
                        seen.add(name)
                        if len(seen) == (AGENTS + 1) * LINES:
                            break
        return (AGENTS + 1) * LINES - len(seen)

    async def agent(number):
        name, chance = f"{number:08}-0000-4000-8000-{os.urandom(6).hex()}", random.Random(number)
        for line in range(LINES):
            await asyncio.sleep(chance.uniform(0, 2 * LINE_SECONDS))
            message = {"role": "user", "content": f"live line {number}.{line} {time.time()} " + "words " * 150}
            record = {"type": "user", "sessionId": name, "uuid": os.urandom(16).hex(), "message": message}
            with (folder / f"{name}.jsonl").open("a") as file:
                file.write(json.dumps(record) + "\n")

    async def library():
        async with moorage.open_async(home / "moorage/store.db") as store:
            session = await store.create()
            for line in range(LINES):
                await asyncio.sleep(LINE_SECONDS)
                await session.append(f"live commit library.{line} {time.time()} words")

    async with aiohttp.ClientSession(headers=ours.headers, connector=aiohttp.TCPConnector(limit=0)) as client:
        responses = [await client.get(f"http://127.0.0.1:{ours.port}/v1/events") for _ in range(STREAMS)]
        idle = await asyncio.to_thread(ours.cpu_share, 15)
        outcomes = await asyncio.gather(*map(read, responses), *map(agent, range(AGENTS)), library())
    return delays, sum(outcomes[:STREAMS]), idle


def mcp_start(home):
    """The time from starting `moorage mcp`, with nothing synced yet, to its answer to `initialize`."""
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).encode() + b"\n"
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "MOORAGE_HOME": f"{home}/moorage"}
    began = time.perf_counter()
    with subprocess.Popen([MOORAGE, "mcp"], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(request)
        process.stdin.flush()
        if "result" not in json.loads(process.stdout.readline()):
            sys.exit("`moorage mcp` refused `initialize`.")
        return time.perf_counter() - began


def measure(home, model):
    starts = [mcp_start(home) for _ in range(11)]
    yield ["From starting `moorage mcp` to its first answer", milliseconds(median(starts)), "", "", "500 ms"]
    agentsview, data = harness.python_peer("agentsview==0.46.1") / "agentsview", {"MOORAGE_HOME": f"{home}/moorage"}
    harness.run([agentsview, "sync"], home, **QUIET)
    token = harness.run([MOORAGE, "token"], home, **data).output.strip()
    with started([MOORAGE, "serve"], home, **data) as own:
        ours, waits = Server(*own, token), []
        while not (status := ours.timed("/v1/status"))[1]["caughtUp"]:
            waits.append(status[0])
            time.sleep(0.1)
        if len(waits) > 10:
            yield ["A request during the first sync", milliseconds(median(waits)), "", "", ""]
        # With no watching or syncing of its own, the peer has only the requests to work on.
        with started([agentsview, "serve", "--no-browser", "--no-update-check", "--no-sync"], home, **QUIET) as peer:
            theirs = Server(*peer)
            wait_until_idle(theirs)  # it fills a core as it starts, which would slow both
            wait_until_idle(ours)  # it merges its index after the first sync
            yield from reads(ours, theirs)
            their_peak = max(Server(each, 0).peak() for each in (theirs.process, *theirs.process.children()))
        yield ["CPU when idle", f"{ours.cpu_share(30):.1%} of a core", "", "", ""]
        delays, lost, idle = asyncio.run(live(ours, home))
        yield [f"CPU when idle, with {STREAMS} streams", f"{idle:.1%} of a core", "", "", ""]
        yield ["Events lost", f"{lost} of {STREAMS * (AGENTS + 1) * LINES:,}", "", "", "0"]
        for kind, times in delays.items():
            spread = " / ".join(map(milliseconds, (median(times), quantiles(times, n=100)[98], max(times))))
            yield [f"From a {kind} to the stream: median / 99% / most", spread, "", "", "250 ms"]
        peak, ratio = f"{ours.peak() / 1e6:.0f} MB", f"{ours.peak() / their_peak:.2f} of it"
        yield ["Peak memory", peak, f"agentsview, reading only: {their_peak / 1e6:.0f} MB", ratio, "200 MB"]
    if model:
        yield from fused_searches(home, model)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=2000)
    parser.add_argument("--home", type=Path, help="keep the history and the peer's store there, for the next run")
    parser.add_argument("--words-only", action="store_true", help="skip search by meaning")
    options = parser.parse_args()
    harness.python_peer("agentsview==0.46.1")
    model = None if options.words_only else download_model()
    harness.go_offline("benchmarks.server")
    with ExitStack() as stack:
        home = options.home or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-benchmark-")))
        if not (home / ".claude").exists():
            generate(home / ".claude", options.megabytes)
        for made in (home / "moorage", home / ".claude/projects/-live"):
            shutil.rmtree(made, ignore_errors=True)
        print(f"{harness.machine()}. History: {harness.size_of(home / '.claude') / 1e9:.1f} GB\n")
        harness.print_table(["", "Moorage", "Peer", "Ratio", "Target"], measure(home, model))


if __name__ == "__main__":
    main()
