"""The routes that act, and who may call them."""

import json
import re
import shlex
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path

import pytest

from moorage.core import times
from moorage.server import routes
from moorage.server.tokens import TokenFile
from tests.support.api import BEYOND_LOOPBACK, patched, serving
from tests.support.fleet import git, is_alive
from tests.support.home import wait_until, write
from tests.support.scripted_agent import heard
from tests.support.transcripts import claude, turns, uuid

ONE = f"/v1/sessions/{uuid(1)}"
RENAME, TITLE = f"{ONE}/rename", b'{"title": "Changed"}'


@pytest.fixture
def history(home):
    claude(home.claude, 1, turns(1, 1))
    home.sync()


def is_renamed(home):
    return home.sessions()[uuid(1)]["title"] == "Changed"


def bearer(credential):
    return {"Authorization": f"Bearer {credential}"}


def sign_in(home, server, *, may_act):
    token = TokenFile(home.data, may_act=may_act)
    token.ensure()
    page = server.ask("GET", f"/sign-in?code={token.new_pass('link')}").body
    return bearer(re.search(rb'moorage-pass" content="([^"]+)', page)[1].decode())


def screen(server):
    return server.ask("GET", "/v1/runs/1/screen", server.acting).body


def test_the_token_and_its_passes_gain_no_power(home, history):
    acting = [route for route in routes.ROUTES if route.method == "POST" or route.path.startswith("/v1/runs/")]
    assert len(acting) == 12
    with serving(home) as server:
        assert server.acting != bearer(server.token)
        for credential in (bearer(server.token), sign_in(home, server, may_act=False)):
            assert server.ask("GET", "/v1/access", credential).body["mayAct"] is False
            for route in acting:
                path = route.path.format(id=uuid(1), run=1)
                assert server.ask(route.method, path, credential).status in (401, 403), path
            assert server.ask("DELETE", ONE, credential | {"Origin": server.url}).status in (401, 403)
    assert uuid(1) in home.sessions()


def test_a_pass_that_may_act_does_so_until_it_is_revoked_or_old(home, history, monkeypatch):
    with serving(home) as server:
        credential = sign_in(home, server, may_act=True) | {"Origin": server.url}
        assert server.ask("POST", RENAME, credential, TITLE).status == 200
        assert is_renamed(home)
        with monkeypatch.context() as patch:
            then = times.now() - 8 * 86_400_000
            patch.setattr(times, "now", lambda: then)
            old = TokenFile(home.data, may_act=True).new_pass("page")
        assert server.ask("POST", RENAME, bearer(old), TITLE).status == 401
        home.run("token", "--rotate")
        assert server.ask("POST", RENAME, credential, TITLE).status == 401


def test_another_origin_may_not_act(home, history):
    with serving(home) as server:
        others = ["https://evil.example", "null", "", f"http://127.0.0.1:{server.port + 1}", [server.url, "null"]]
        for origin in (*others, server.url.replace("http", "https")):
            assert server.ask("POST", RENAME, server.acting | {"Origin": origin}, TITLE).status == 403
            assert server.ask("DELETE", ONE, server.acting | {"Origin": origin}).status == 403
        assert server.ask("POST", RENAME, server.acting | {"Host": "evil.example"}, TITLE).status == 403
    assert not is_renamed(home)


def test_the_page_may_erase_one_session_but_not_all(home, history):
    with serving(home) as server:
        from_page = server.acting | {"Origin": server.url}
        assert server.ask("DELETE", "/v1/sessions", from_page).status == 403
        assert server.ask("DELETE", ONE, from_page).status == 200


@pytest.fixture
def certificate(home, needs):
    cert, key = home.path / "cert.pem", home.path / "key.pem"
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [needs("openssl"), *shlex.split(options), "-out", cert, "-keyout", key], capture_output=True, check=True
    )
    return cert, key


@pytest.mark.parametrize("is_turned_on", [False, True], ids=["off", "on"])
def test_beyond_loopback_acting_has_to_be_turned_on(home, history, certificate, is_turned_on):
    cert, key = certificate
    options = [
        "--store",
        home.store,
        "--tls-cert",
        cert,
        "--tls-key",
        key,
        *(["--remote-actions"] if is_turned_on else []),
    ]
    with serving(home, *options, patches=BEYOND_LOOPBACK) as server:
        trusting = ssl.create_default_context(cafile=cert)
        server.connect = lambda: HTTPSConnection("127.0.0.1", server.port, context=trusting)
        server.ask("POST", RENAME, server.acting | {"Origin": server.url}, TITLE)
    assert is_renamed(home) == is_turned_on


def test_beyond_loopback_acting_needs_tls(home, history):
    command = [*patched(BEYOND_LOOPBACK), "serve", "--port", "0", "--store", home.store, "--remote-actions"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        first_line = process.stderr.readline()
        process.kill()
    assert b"acting needs TLS" in first_line


def test_no_pass_that_may_act_is_sent_unencrypted(home, history):
    with serving(home, "--store", home.store, patches=BEYOND_LOOPBACK) as server:
        credential = sign_in(home, server, may_act=True)
        assert server.ask("GET", ONE, credential).status == 200
    with serving(home) as server:
        assert server.ask("GET", "/v1/access", credential).body["mayAct"] is False


def test_actions_are_logged_without_what_was_typed(home, fleet):
    fleet.new()
    with serving(home) as server:
        server.post("/v1/runs/1/input", {"text": "hunter2"})
        server.post("/v1/runs/9/stop", status=404)
        assert "Action from 127.0.0.1 POST /v1/runs/1/input" in server.log
        assert "POST /v1/runs/9/stop was not done (NotFound)" in server.log
        assert "hunter2" not in server.log


def test_a_request_that_is_not_understood_does_nothing(home, fleet):
    run = fleet.new()
    with serving(home) as server:
        assert "dryRun" in server.post("/v1/runs/1/stop", {"dryRun": True}, 400)["error"]
        server.post("/v1/runs/1/stop?dryRun=true", status=400)
        for body in (b"{", b"\xff", b"[]", b'{"text": "\\ud800"}'):
            assert server.ask("POST", "/v1/runs/1/input", server.acting, body).status == 400
        assert server.ask("POST", "/v1/runs/1/stop", server.acting | {"Content-Length": 2**21}).status == 413
        assert "control character" in server.post("/v1/runs/1/input", {"text": "\x03"}, 400)["error"]
        assert "full path" in server.post("/v1/runs", {"folder": "shop"}, 400)["error"]
    assert is_alive(run["pid"])


def test_a_run_from_its_start_to_its_merge(home, fleet):
    with serving(home) as server:
        start = {"folder": "~/shop", "command": "sh -c 'read name; echo hi >$name; sleep 600'", "worktree": True}
        assert server.post("/v1/runs", start | {"name": "baker"})["run"] == 1
        server.post("/v1/runs/baker/input", {"text": "note.txt"})
        wait_until(lambda: "note.txt" in screen(server)["text"])
        wait_until(Path(fleet.ls()[1]["workspace"], "note.txt").exists)
        assert "+hi" in server.ask("GET", "/v1/runs/1/diff", server.acting).body["patch"]
        assert "uncommitted" in server.post("/v1/runs/1/merge", status=409)["error"]
        server.post("/v1/runs/1/merge", {"commit": "Add a note"})
        assert git(fleet.project, "log", "-1", "--format=%s") == "Add a note"
        server.post("/v1/runs/1/stop")
        assert screen(server)["live"] is False
        assert "not running" in server.post("/v1/runs/1/input", {"text": "x"}, 409)["error"]
        server.post("/v1/runs/1/resume")
    assert fleet.ls()[1]["state"] == "active"  # the run outlives the server


def test_an_answer_is_refused_once_another_question_has_opened(home, fleet, scripted_claude):
    fleet.json("new", "claude", "--prompt", "ASK and ASK")
    with serving(home) as server:
        first = wait_until(lambda: screen(server)["question"])
        fleet.run("send", 1, "2")  # someone answers at the terminal
        wait_until(lambda: len(heard(home)) == 2 and screen(server)["question"])
        fleet.run("wait", 1, "--until", "waiting")
        refusal = server.post("/v1/runs/1/answer", {"question": first["id"], "key": "1"}, 409)
        assert "another question" in refusal["error"]
        assert screen(server)["question"]["text"] == first["text"]
    assert heard(home) == ["ASK and ASK", "answer 2"]


def test_text_is_refused_by_a_question_that_enter_would_approve(home, fleet, scripted_claude):
    fleet.json("new", "claude", "--prompt", "Please ASK")
    with serving(home) as server:
        question = wait_until(lambda: screen(server)["question"])
        assert [choice["selected"] for choice in question["choices"]] == [True, False]
        refusal = server.post("/v1/runs/1/answer", {"question": question["id"], "text": "No, do not"}, 409)
    assert "takes no text" in refusal["error"]
    assert heard(home) == ["Please ASK"]


def test_a_double_tap_answers_one_question(home, fleet, scripted_claude):
    write(home.path / "slow", b"")
    fleet.json("new", "claude", "--prompt", "ASK and ASK")
    with serving(home) as server, ThreadPoolExecutor(2) as pool:
        answer = json.dumps({"question": wait_until(lambda: screen(server)["question"])["id"], "key": "1"}).encode()
        taps = pool.map(lambda acting: server.ask("POST", "/v1/runs/1/answer", acting, answer), [server.acting] * 2)
        assert sorted(tap.status for tap in taps) == [200, 409]


def test_text_that_was_meant_as_a_prompt_never_answers_a_question(home, fleet, scripted_claude):
    fleet.json("new", "claude", "--prompt", "Please ASK")
    fleet.run("wait", 1)
    with serving(home) as server:
        for body in ({"text": "1"}, {"text": ""}, {"keys": ["Enter"], "enter": False}):
            assert "has asked a question" in server.post("/v1/runs/1/input", body, 409)["error"]
    assert heard(home) == ["Please ASK"]
