import os
import shlex
import socket
import ssl
import subprocess
from http.client import HTTPSConnection

import pytest

from moorage.services import server_address
from tests.support.api import BEYOND_LOOPBACK, patched, serving
from tests.support.home import wait_until
from tests.support.transcripts import claude, turns, uuid

ONE = f"/v1/sessions/{uuid(1)}"
ERASURES = {  # the method, headers and status of a request to erase
    "localhost": ("DELETE", {"Host": "localhost"}, 200),
    "localhost with a port": ("DELETE", {"Host": "localhost:7466"}, 200),
    "127.0.0.1": ("DELETE", {"Host": "127.0.0.1"}, 200),
    "[::1] with a port": ("DELETE", {"Host": "[::1]:80"}, 200),
    "localhost.evil.example": ("DELETE", {"Host": "localhost.evil.example"}, 403),
    "127.0.0.1.evil.example": ("DELETE", {"Host": "127.0.0.1.evil.example:80"}, 403),
    "evil.localhost": ("DELETE", {"Host": "evil.localhost"}, 403),
    "localhost with a dot": ("DELETE", {"Host": "localhost."}, 403),
    "localhost as a user": ("DELETE", {"Host": "localhost:80@evil.example"}, 403),
    "127.0.0.2": ("DELETE", {"Host": "127.0.0.2"}, 403),
    "0.0.0.0": ("DELETE", {"Host": "0.0.0.0"}, 403),
    "an empty host": ("DELETE", {"Host": ""}, 403),
    "a forwarded host": ("DELETE", {"Host": "evil.example", "X-Forwarded-Host": "localhost"}, 403),
    "two hosts": ("DELETE", {"Host": ["localhost", "evil.example"]}, 400),
    "origin null": ("DELETE", {"Origin": "null"}, 403),
    "an empty origin": ("DELETE", {"Origin": ""}, 403),
    "a loopback origin": ("DELETE", {"Origin": "http://localhost"}, 403),
    "POST": ("POST", {}, 405),
    "POST in disguise": ("POST", {"X-HTTP-Method-Override": "DELETE"}, 405),
    "PUT": ("PUT", {}, 405),
    "a preflight": ("OPTIONS", {"Origin": "https://evil.example", "Access-Control-Request-Method": "DELETE"}, 405),
    "no token": ("DELETE", {"Authorization": None}, 401),
    "an empty token": ("DELETE", {"Authorization": "Bearer "}, 401),
    "a wrong token": ("DELETE", {"Authorization": "Bearer " + "0" * 64}, 401),
    "a token that is not ASCII": ("DELETE", {"Authorization": b"Bearer \xff\xc3\xa9"}, 401),
}


@pytest.fixture
def history(home):
    claude(home.claude, 1, turns(1, 1))
    home.sync()


@pytest.mark.parametrize("case", ERASURES)
def test_only_a_request_that_passes_every_guard_erases(home, history, case):
    method, headers, status = ERASURES[case]
    with serving(home) as server:
        for path in (ONE, "/v1/sessions"):
            answer = server.ask(method, path, headers)
            assert answer.status == status
            assert (uuid(1) in home.sessions()) == (status != 200)
            assert status == 200 or answer.body["error"]
            assert not [name for name in answer.headers if name.lower().startswith("access-control")]
        assert server.log.count("Erased") == (2 if status == 200 else 0)


def test_a_request_that_says_more_than_an_erasure_understands_erases_nothing(home, history):
    with serving(home) as server:
        for path in ("/v1/sessions?agent=codex", "/v1/sessions?dryRun=true", f"{ONE}?dryRun=true"):
            server.delete(path, 400)
        for path in (
            "/v1/sessions/",
            "/v1/sessions/..",
            "/v1/sessions/00000000",
            f"{ONE}?also=missing",
            f"{ONE}?agent=pi",
        ):
            server.delete(path, 404)
        assert server.ask("DELETE", "/v1/sessions", body=b'{"ids": ["other"]}').status == 413
    assert uuid(1) in home.sessions()


def test_every_route_needs_the_token_and_a_loopback_host(home, history):
    with serving(home) as server:
        paths = server.ask("GET", "/openapi.json", {"Authorization": None}).body["paths"]
        for path in (each.format(id=uuid(1), seq=1, number=1, run=1) for each in paths):
            wanted = 401 if path.startswith("/v1/") else 200
            assert server.ask("GET", f"{path}?token={server.token}", {"Authorization": None}).status == wanted
            assert server.ask("GET", path, {"Host": "evil.example"}).status == 403
        assert server.ask("GET", "/%76%31/sessions", {"Authorization": None}).status == 401
    assert len(paths) > 10


def test_beyond_loopback_a_store_must_be_named_and_erasing_is_off(home):
    claude(home.claude, 1, turns(1, 1))
    refused = subprocess.run([*patched(BEYOND_LOOPBACK), "serve", "--port", "0"], capture_output=True, timeout=10)
    assert refused.returncode == 2
    assert b"--store" in refused.stderr
    assert not home.data.exists()
    with serving(home, "--store", home.store, patches=BEYOND_LOOPBACK) as server:
        server.catch_up()
        assert "erasing is off" in server.log
        assert server.ask("GET", ONE, {"Host": "team.example"}).status == 200
        for path in (ONE, "/v1/sessions"):
            assert "beyond loopback" in server.delete(path, 403)["error"]
            assert uuid(1) in home.sessions()


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("127.0.0.1", True),
        ("localhost", True),
        ("[::1]", True),
        ("0.0.0.0", False),
        ("::", False),
        ("192.0.2.1", False),
    ],
)
def test_only_loopback_addresses_count_as_loopback(host, expected):
    assert server_address.are_loopback(server_address.resolve(host)) is expected
    assert not server_address.are_loopback(server_address.resolve(host) + server_address.resolve("192.0.2.1"))


def test_refusals_are_logged_once_in_a_while_with_a_count_and_never_with_the_token(home, history):
    with serving(home, patches={"server.access:_LOG_SECONDS": "2"}) as server:
        for _ in range(6):
            server.ask("DELETE", f"{ONE}?token={server.token}", {"Origin": server.token})
        for bad in (f"Bearer {server.token}\x01", f"Bearer {server.token}" + "x" * 70_000):
            with socket.create_connection(("127.0.0.1", server.port)) as raw:
                raw.sendall(f"GET /v1/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: {bad}\r\n\r\n".encode())
                answer = raw.recv(10_000)
                assert answer[9:10] == b"4"
                assert b'{"error":' in answer
                assert server.token.encode() not in answer
        wait_until(lambda: "Refused 5 requests: a request with an Origin" in server.log)
        assert server.log.count("Refused") == 2
        assert server.token not in server.log


def test_the_token_is_private_and_can_be_replaced_while_the_server_runs(home):
    with serving(home) as server:
        assert (home.data / "token").stat().st_mode & 0o777 == 0o600
        fresh = home.json("token", "--rotate")["token"]
        server.get("/v1/status", 401)
        server.token = fresh
        server.get("/v1/status")
        os.chmod(home.data / "token", 0o644)
        server.get("/v1/status", 401)
    assert "--rotate" in home.run("serve", status=3).err


def test_an_empty_token_file_lets_nobody_in(home):
    with serving(home) as server:
        (home.data / "token").write_text("\n")
        server.token = ""
        server.get("/v1/status", 401)


def test_it_serves_tls(home, needs):
    cert, key = home.path / "cert.pem", home.path / "key.pem"
    options = shlex.split("req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1")
    subprocess.run([needs("openssl"), *options, "-out", cert, "-keyout", key], capture_output=True, check=True)
    with serving(home, "--tls-cert", cert, "--tls-key", key) as server:
        trusting = ssl.create_default_context(cafile=cert)
        server.connect = lambda: HTTPSConnection("127.0.0.1", server.port, context=trusting)
        assert server.url[:6] == "https:"
        assert server.get("/v1/sessions")["sessions"] == []
    assert "belong together" in home.run("serve", "--tls-cert", cert, status=2).err
