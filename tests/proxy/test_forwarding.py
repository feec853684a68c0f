import gzip
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.client import IncompleteRead

import apsw
import psutil
import pytest

from moorage.core.codec import zstd
from tests.support import wire
from tests.support.api import serving
from tests.support.home import COMMAND, wait_until, write
from tests.support.servers import free_port
from tests.support.terminal import pane
from tests.support.traces import MARKER, traces
from tests.support.wire import Script

ASK = wire.request("anthropic")
FRAMES = wire.frames(wire.REPLIES["anthropic"][0])


def calls(home):
    return [call for session in home.sessions() for call in home.json("show", session, "--calls")["calls"]]


@pytest.mark.usefixtures("on_each_backend")
def test_each_dialect_passes_as_it_is_and_becomes_a_session(home, recording, upstream):
    launch = recording()
    for dialect, (events, _) in wire.REPLIES.items():
        answer = gzip.compress(b"".join(wire.frames(events)))
        body = zstd().compress(json.dumps(wire.request(dialect, f"Plums in {dialect}?")).encode())
        script = Script(
            [bytes([byte]) for byte in answer], headers={"content-encoding": "gzip", "set-cookie": ["a", "b"]}
        )
        sent = {"content-encoding": "zstd", "x-odd": "kept"}
        response = launch.call(script, body, wire.PATHS[dialect] + "?a=%2F+b&a=c", sent)
        assert response.status == 200
        assert response.body == answer
        assert response.headers.get_all("set-cookie") == ["a", "b"]
        _, path, headers, received = upstream.requests[-1]
        assert path == wire.PATHS[dialect].removeprefix(f"/{dialect}").replace("/openai", "/v1") + "?a=%2F+b&a=c"
        assert received == body
        assert headers["host"] == upstream.url.removeprefix("http://")
        assert {name.lower() for name in headers} == {"host", "accept-encoding", "content-length", *sent}
    assert "recorded 4 calls in 4 sessions" in launch.finish()
    for dialect in wire.REPLIES:
        title = f"Plums in {dialect}?"
        assert "\n".join(home.said(title)) == f"{title}\n{wire.TEXT}\ncount plum"
        assert home.json("show", title, "--request", 1)["request"] == wire.request(dialect, title)
        assert wire.TEXT[:9] in home.run("export", title).out
        assert home.run("export", title, "--format", "raw").out.count("\n") >= 2
        home.run("resume", title, status=2)
    assert {name: home.total()[name] for name in wire.BILL} == {name: 4 * each for name, each in wire.BILL.items()}
    assert len(home.hits("在庫")) == 4
    assert len(home.hits("--regex", "Plums in")) == 4


def test_each_chunk_arrives_before_the_next_is_sent_and_a_hang_up_cancels_the_call(home, recording):
    launch, taken, cancelled = recording(), threading.Event(), threading.Event()
    chunks = [*FRAMES[:3], lambda _: taken.wait(), FRAMES[3], lambda ours: ours.recv(1) or cancelled.set()]
    with launch.open(Script(chunks), ASK) as response:
        assert response.read(len(first := b"".join(FRAMES[:3]))) == first
        taken.set()
        assert response.read(len(FRAMES[3])) == FRAMES[3]
    assert cancelled.wait(30)
    launch.finish()
    [call] = calls(home)
    assert call["status"] == 200
    assert call["error"] == "the client hung up"
    assert call["input"] == 100
    assert call["firstByteMs"] <= call["durationMs"]
    assert home.said("How many plums?")[-1] == wire.PIECES[0]


def test_a_client_that_hangs_up_before_any_answer_cancels_the_call_too(home, recording):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        launch = recording("--upstream", f"anthropic=http://127.0.0.1:{silent.getsockname()[1]}")
        client = wire.send(launch.url + wire.PATHS["anthropic"], ASK)
        with silent.accept()[0] as connection:
            connection.settimeout(30)
            client.close()
            while connection.recv(65536):
                pass
    launch.finish()
    assert [(call["status"], call["error"]) for call in calls(home)] == [(None, "the client hung up")]


def test_upstream_errors_reach_the_client_unchanged_and_are_recorded(home, recording):
    launch = recording()
    for status, body in ((429, b'{"error": {"message": "Slow down"}}'), (500, b"<h1>Oops</h1>"), (307, b"Moved")):
        response = launch.call(Script([body], status, {"retry-after": "7", "location": "/elsewhere"}), ASK)
        assert response.status == status
        assert response.body == body
        assert response.headers["retry-after"] == "7"
    with pytest.raises(IncompleteRead) as cut:
        launch.call(Script([*FRAMES[:5], None]), ASK)
    assert cut.value.partial == b"".join(FRAMES[:5])
    launch.call(Script([b"[]"]), None, "/anthropic/v1/models", method="GET")
    upgrade = {"connection": "upgrade", "upgrade": "websocket"}
    assert launch.call(None, None, "/openai/responses", upgrade, "GET").status == 426
    launch.finish()
    assert [(call["status"], call["error"]) for call in calls(home)] == [
        (429, "Slow down"),
        (500, "<h1>Oops</h1>"),
        (307, "the answer ended before the reply did"),
        (200, "the provider's answer was cut short"),
        (200, None),
    ]
    assert home.said("How many plums?") == ["How many plums?", wire.TEXT[:9]]
    assert "passed through: GET /v1/models" in home.run("show", "How many plums?", "--calls").out


def test_a_dead_upstream_is_a_502_that_names_the_cause(home, recording, upstream):
    launch = recording("--upstream", f"anthropic=http://127.0.0.1:{(port := free_port())}")
    response = launch.call(None, ASK, f"/anthropic/v1/messages?key={MARKER}")
    assert response.status == 502
    assert f"127.0.0.1:{port}: Connection refused" in response.body.decode()
    assert MARKER not in launch.finish()
    assert upstream.requests == []
    assert calls(home)[0]["status"] == 502
    assert traces(home) == []


def test_https_proxy_is_honoured(recording, upstream, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", upstream.url)
    response = recording("--upstream", "anthropic=https://provider.invalid").call(Script([], 403), ASK)
    assert response.status == 502
    assert b"the proxy answered 403" in response.body
    assert upstream.requests[0][:2] == ("CONNECT", "provider.invalid:443")


def test_a_request_needs_the_secret_and_cannot_choose_its_upstream(recording, upstream):
    launch = recording()
    with wire.upstream() as other:
        host = other.url.removeprefix("http://")
        for path in (f"/anthropic@{host}/", f"/{other.url}/", "/anthropic/../x", "/openai/%2e%2e/x", "x/anthropic/v1"):
            assert launch.call(None, ASK, path).status == 404
        launch.url, own = launch.url.rpartition("/")[0] + "/guess", launch.url
        assert launch.call(Script([]), ASK).status == 404
        launch.url = own
        launch.call(None, ASK, f"/anthropic//{host}/", {"Host": host, "X-Forwarded-Host": host})
        assert len(upstream.requests) == 1
        assert other.requests == []
    assert recording().url.rpartition("/")[2] != launch.url.rpartition("/")[2]


def test_keys_reach_the_provider_and_nothing_else(home, recording, upstream):
    launch, sent = (
        recording(),
        {"authorization": f"Bearer {MARKER}a", "x-api-key": f"{MARKER}b", "cookie": f"c={MARKER}c"},
    )
    quoted = json.dumps({"error": {"message": f"Wrong: {MARKER}a, {MARKER}b, {MARKER}c, {MARKER}d"}}).encode()
    packed = {"content-encoding": "gzip"}
    for script in (Script(FRAMES, headers={"set-cookie": MARKER}), Script([gzip.compress(quoted)], 200, packed)):
        launch.call(script, ASK, f"/anthropic/v1/messages?key={MARKER}d", sent)
        assert {name: upstream.requests[-1][2][name] for name in sent} == sent
    assert MARKER not in launch.finish()
    assert traces(home) == []
    assert calls(home)[1]["error"] == "Wrong: …, …, …, …"


def test_a_locked_store_stalls_no_request_and_gets_the_calls_later(home, recording):
    home.sync()
    launch = recording(patches={"proxy.record_command:DRAIN_SECONDS": "0.2"})
    with closing(apsw.Connection(str(home.store))) as holder:
        holder.execute("BEGIN IMMEDIATE")
        for number in range(3):
            assert launch.call(wire.said("Yes.", number), ASK).status == 200
        assert "3 calls not recorded yet" in launch.finish()
    wait_until(lambda: len(calls(home)) == 3)


@pytest.mark.parametrize("fault", ["store", "backlog", "recorder"])
def test_what_cannot_be_stored_is_counted_and_shown(home, recording, fault):
    options = ["--store", f"postgresql://127.0.0.1:{free_port()}/none"] if fault == "store" else []
    launch = recording(*options, patches={"proxy.recorder_client:BACKLOG_BYTES": "10"} if fault == "backlog" else None)
    if fault == "recorder":
        children = psutil.Process(launch.process.pid).children
        [recorder] = wait_until(lambda: [each for each in children() if "moorage.proxy.recorder" in each.cmdline()])
        recorder.suspend()
    for number in range(2):
        assert launch.call(wire.said("Yes.", number), ASK).status == 200
    if fault == "recorder":
        launch.call(None, None, "/nowhere")
        time.sleep(0.3)
        recorder.kill()
        wait_until(lambda: not recorder.is_running())
        launch.call(wire.said("Yes.", 3), ASK)
    assert "2 calls went through the proxy unrecorded" in launch.finish()
    assert "2 calls went through the proxy unrecorded" in home.run("sessions").err
    assert len(calls(home)) == (fault == "recorder")


def test_nothing_is_recorded_while_history_is_off(home, recording):
    home.configure("[history]\nenabled = false")
    launch = recording()
    assert launch.call(Script(FRAMES), ASK).status == 200
    assert "not recorded" in launch.finish()
    assert not home.store.exists()


def test_record_keeps_the_commands_output_status_and_signals(home, upstream):
    for script, status in (("cat; exit 7", 7), ("cat; kill -SEGV $$", -signal.SIGSEGV), ("cat; yes | head -0", 0)):
        done = subprocess.run([*COMMAND, "record", "--", "sh", "-c", script], input=b"typed", capture_output=True)
        assert done.returncode == status
        assert done.stdout == b"typed"
        assert done.stderr.count(b"\n") == 1
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        waiting = (
            f"import signal, sys, time; signal.signal({number:d}, lambda *_: sys.exit(5)); print(); time.sleep(60)"
        )
        with home.spawn("record", "--", sys.executable, "-uc", waiting) as process:
            process.stdout.readline()
            process.send_signal(number)
            assert process.wait() == 5
    assert home.spawn("record", "--", "no-such-program").communicate()[1].startswith(b"moorage: `no-such-program`")
    assert MARKER not in home.run("record", "--upstream", f"openai=https://u:{MARKER}@x/", "true", status=2).err


def test_the_command_has_the_terminal_gets_ctrl_c_once_and_can_be_suspended(home, upstream, needs):
    needs("tmux")
    program = write(
        home.path / "program.py",
        b"import os, signal, sys\nseen = []\nsignal.signal(2, lambda *_: seen.append(1))\n"
        b"print('ready', os.isatty(0))\n"
        b"for line in sys.stdin:\n    print('interrupts', len(seen))\n    os.kill(os.getpid(), signal.SIGTSTP)\n",
    )
    with pane(["bash", "--norc"], os.environ, home.path) as terminal:
        terminal.type(shlex.join([*COMMAND, "record", "--", sys.executable, str(program)]) + "\n")
        for keys, shown in (([], "ready True"), (["C-c", "Enter"], "interrupts 1"), ([], "Stopped")):
            for key in keys:
                terminal.press(key)
                time.sleep(0.7)
            terminal.wait_for(shown)
        terminal.type("fg; echo status $?\n")
        time.sleep(0.5)
        terminal.press("C-d")
        terminal.wait_for("status 0")


def test_the_server_offers_the_proxy_only_when_asked_and_by_a_secret_url(home, upstream):
    with serving(home) as server:
        assert "--record" in home.run("token", "--proxy", status=1).err
        assert "--record" in server.get("/proxy/x/anthropic", 404)["error"]
    with serving(home, "--record") as server, server.stream() as stream:
        url = home.json("token", "--proxy")["ANTHROPIC_BASE_URL"]
        upstream.scripts.append(Script(FRAMES))
        for base, status in ((url.replace("-", "0-"), 404), (url, 200)):
            with closing(wire.send(f"{base}/v1/messages", ASK)) as connection, connection.getresponse() as response:
                assert response.status == status
                assert response.read()
        session = stream.next()["sessionId"]
        assert server.get(f"/v1/sessions/{session}/calls") == home.json("show", session, "--calls")
        assert server.get(f"/v1/sessions/{session}/calls/1")["request"] == ASK
        assert server.get("/v1/status")["lostCalls"] == 0
        assert server.token not in url
        assert server.stop() == 0


def test_a_run_can_be_recorded(home, fleet, upstream):
    upstream.scripts.append(Script(FRAMES))
    call = f"urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', {json.dumps(ASK).encode()}).read()"
    script = f"import os, time; from urllib.request import urlopen; {call}; time.sleep(600)"
    fleet.new("--record", command=[sys.executable, "-c", script])
    wait_until(lambda: calls(home))
    assert fleet.json("stop", 1)["outcome"] == "terminated"
    assert "status 3" in fleet.run("new", "--record", "--", "sh", "-c", "exit 3", status=1).err
