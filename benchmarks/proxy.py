"""What the proxy adds to a call, beside claude-tap; and what it stores. usage: scripts/benchmark proxy"""

import asyncio
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from aiohttp import web

from benchmarks import harness
from benchmarks.generate import Corpus
from benchmarks.harness import MOORAGE
from benchmarks.server import started

CALLS, CHUNKS, STREAMS, TURNS = 150, 40, 100, 200
_SENT = re.compile(rb"@([0-9.]+)@")


def provide(port):
    """Answers with the text in the request's metadata, or else with chunks that say when they were sent."""
    numbers = count()

    async def answer(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        text = request.headers.get("x-reply")
        await request.read()
        await response.prepare(request)

        async def send(kind, **fields):
            await response.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

        usage = {"input_tokens": 10, "output_tokens": 1}
        await send("message_start", message={"id": f"msg_{next(numbers)}", "model": "m", "usage": usage, "content": []})
        await send("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for _ in range(1 if text else CHUNKS):
            await asyncio.sleep(0.002)
            piece = json.loads(text) if text else f"@{time.monotonic():.6f}@"
            await send("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
        await send("content_block_stop", index=0)
        await send("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 100})
        await send("message_stop")
        return response

    application = web.Application(client_max_size=2**26, handler_args={"max_field_size": 2**16})
    application.router.add_post("/v1/messages", answer)
    web.run_app(application, host="127.0.0.1", port=port, print=None)


class Client:
    def __init__(self, url):
        parts = urlsplit(url)
        self.connection, self.path = HTTPConnection(parts.hostname, parts.port), f"{parts.path}/v1/messages"
        self.connection.connect()
        self.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def call(self, body, reply=None):
        """The time to the first byte of the body, each chunk's time on the way, and the body."""
        headers = {"content-type": "application/json", **({"x-reply": json.dumps(reply)} if reply else {})}
        began, first, delays, received = time.monotonic(), None, [], b""
        self.connection.request("POST", self.path, body, headers)
        response = self.connection.getresponse()
        while data := response.read1():
            first, received = first or time.monotonic() - began, received + data
            delays += [time.monotonic() - float(sent) for sent in _SENT.findall(data)]
        return first, delays, received

    def close(self):
        self.connection.close()


@contextmanager
def recording(home, upstream):
    command = [
        MOORAGE,
        "record",
        "--upstream",
        f"anthropic={upstream}",
        "--",
        "sh",
        "-c",
        "echo $ANTHROPIC_BASE_URL; cat",
    ]
    environment = {"HOME": str(home), "MOORAGE_HOME": str(home), "PATH": "/usr/bin:/bin"}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process.stdout.readline().strip()


@contextmanager
def serving(home, upstream):
    home.mkdir()
    with started([MOORAGE, "serve", "--record", "--upstream", f"anthropic={upstream}"], home, MOORAGE_HOME=str(home)):
        time.sleep(2)
        asking = [MOORAGE, "token", "--proxy", "--json"]
        said = subprocess.check_output(asking, env={"HOME": str(home), "MOORAGE_HOME": str(home)})
        yield json.loads(said)["ANTHROPIC_BASE_URL"]


def moorage(home, *arguments):
    return json.loads(harness.run([MOORAGE, *arguments, "--json"], home, MOORAGE_HOME=str(home)).output)


def encoded(messages, **more):
    return json.dumps({"model": "m", "max_tokens": 100, "stream": True, "messages": messages, **more}).encode()


def latency(home, upstream, text):
    tap = [
        harness.python_peer("claude-tap==0.1.146") / "claude-tap",
        "--tap-no-launch",
        "--tap-no-live",
        "--tap-no-open",
    ]
    tap += ["--tap-host", "127.0.0.1", "--tap-target", upstream]
    with ExitStack() as stack:
        urls = [upstream, stack.enter_context(recording(home, upstream))]
        urls.append(f"http://127.0.0.1:{stack.enter_context(started(tap, home, '--tap-port'))[1]}")
        urls.append(stack.enter_context(serving(home / "served", upstream)))
        clients, results = [stack.enter_context(closing(Client(url))) for url in urls], [[] for _ in urls]
        system = text(45_000)  # as large as Claude Code's first request
        for _ in range(CALLS):
            body = encoded([{"role": "user", "content": text(1000)}], system=system)
            for client, own in zip(clients, results, strict=True):
                time.sleep(0.05)  # so that each one's recording does not fall on the next
                own.append(client.call(body))
    assert [moorage(each, "cost")["total"]["output"] for each in (home, home / "served")] == [100 * CALLS] * 2
    for label, target, pick in (("first byte", "2 ms", lambda r: [r[0]]), ("chunk", "0.2 ms", lambda r: r[1])):
        direct, record, theirs, serve = (median(each for one in own for each in pick(one)) * 1000 for own in results)
        for name, ours in (("record", record), ("serve", serve)):
            yield [
                f"`{name}` adds to a {label} ({direct:.2f} ms direct)",
                f"{ours - direct:.2f} ms",
                f"claude-tap: {theirs - direct:.2f} ms",
                f"{(ours - direct) / (theirs - direct):.2f} of it",
                target,
            ]


def concurrent(home, upstream):
    def stream(number):
        with closing(Client(url)) as client:
            return client.call(encoded([{"role": "user", "content": f"stream {number}"}]))[2]

    with recording(home, upstream) as url, ThreadPoolExecutor(STREAMS) as pool:
        received = list(pool.map(stream, range(STREAMS)))
    kept = moorage(home, "search", "--regex", "@[0-9.]+@", "--limit", "1000")["hits"]
    stamps = {tuple(_SENT.findall(each)) for each in received if each.endswith(b'"message_stop"}\n\n')}
    intact = sum(len(each) == CHUNKS and list(each) == sorted(each) for each in stamps)
    yield [f"Of {STREAMS} streams at once, intact and recorded", f"{intact} and {len(kept)}", "", "", "All"]


def storage(home, upstream, text):
    moorage(home, "sync")
    empty, system, said, sent = harness.size_of(home), text(10_000), [], 0
    with recording(home, upstream) as url, closing(Client(url)) as client:
        for _ in range(TURNS):
            asked, reply = text(1000), text(1000)
            marked = [{"type": "text", "text": asked, "cache_control": {"type": "ephemeral"}}]
            client.call(body := encoded([*said, {"role": "user", "content": marked}], system=system), reply)
            said += [{"role": "user", "content": asked}, {"role": "assistant", "content": reply}]
            sent += len(body)
            time.sleep(0.02)
    [session] = moorage(home, "sessions")["sessions"]
    assert moorage(home, "show", session["id"], "--request", str(TURNS))["request"] == json.loads(body)
    distinct = len(system.encode()) + sum(len(each["content"].encode()) for each in said)
    grown = harness.size_of(home) - empty
    label = f"{TURNS} turns: {distinct / 1e3:.0f} kB distinct, {sent / 1e6:.0f} MB sent"
    yield [label, f"{grown / 1e3:.0f} kB, indexed", "", f"{grown / distinct:.2f} of what is distinct", "2"]


def main():
    harness.python_peer("claude-tap==0.1.146")
    harness.go_offline("benchmarks.proxy")
    chance, source = random.Random(1), "".join(text for _, text in Corpus().files)

    def text(length):
        return source[(start := chance.randrange(len(source) - length)) : start + length]

    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as scratch:
        homes = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(3)]
        with started([sys.executable, "-m", "benchmarks.proxy"], scratch) as (_, port):
            upstream = f"http://127.0.0.1:{port}"
            rows = [
                *latency(homes[0], upstream, text),
                *concurrent(homes[1], upstream),
                *storage(homes[2], upstream, text),
            ]
    print(harness.machine())
    harness.print_table(["", "Moorage", "Peer", "Ratio", "Target"], rows)


if __name__ == "__main__":
    provide(int(sys.argv[2])) if sys.argv[1:2] == ["--port"] else main()
