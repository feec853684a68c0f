"""`moorage web`, its link and its cookie."""

import json
import os
import signal
from http.cookies import SimpleCookie
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from moorage import times
from moorage.server.tokens import TokenFile
from tests.support.api import serving
from tests.support.home import wait_until, write
from tests.support.transcripts import claude, turns, uuid


def link(home):
    parts = urlsplit(home.json("web", "--no-browser")["url"])
    return f"{parts.path}?{parts.query}"


def sign_in(server, path):
    answer = server.ask("GET", path, {"Authorization": None})
    assert answer.status == 303
    return next(iter(SimpleCookie(answer.headers.get("Set-Cookie", "")).values()), None)


def status(server, cookie, method="GET", value=None, **headers):
    given = {"Authorization": None, "Cookie": f"{cookie.key}={value or cookie.value}"}
    return server.ask(
        method, "/v1/sessions", given | {name.replace("_", "-"): text for name, text in headers.items()}
    ).status


def test_a_link_works_once_and_its_cookie_only_reads(home):
    claude(home.claude, 1, turns(1, 1))
    with serving(home) as server:
        cookie = sign_in(server.catch_up(), path := link(home))
        assert (cookie["httponly"], cookie["samesite"], server.token in path + cookie.value) == (True, "Strict", False)
        assert sign_in(server, path) is None
        assert (status(server, cookie), status(server, cookie, "DELETE"), list(home.sessions())) == (
            200,
            401,
            [uuid(1)],
        )
        assert [status(server, cookie, Sec_Fetch_Site=site) for site in ("same-origin", "same-site", "cross-site")] == [
            200,
            401,
            401,
        ]
        assert path.partition("=")[2] not in server.log
        home.run("token", "--rotate")
        assert status(server, cookie) == 401


def test_no_signed_text_serves_another_purpose(home):
    with serving(home, "--record") as server:
        cookie, code = sign_in(server, link(home)), link(home).partition("=")[2]
        prefix = TokenFile(home.data).new_prefix().rpartition("/")[2]
        assert [status(server, cookie, value=value) for value in (code, prefix, "9" + cookie.value, "x")] == [401] * 4
        assert [sign_in(server, f"/sign-in?code={value}") for value in (cookie.value, prefix, "", "%ff-")] == [None] * 4
        assert TokenFile(home.data).launch_of(cookie.value) is None


def test_a_restart_keeps_the_cookie_but_does_not_revive_a_link(home):
    with serving(home) as server:
        cookie = sign_in(server, path := link(home))
    with serving(home, "--port", server.port) as server:
        assert (sign_in(server, path), status(server, cookie)) == (None, 200)


def test_links_and_cookies_expire(home, monkeypatch):
    with serving(home, patches={"server.signing_in:LINK_SECONDS": "0"}) as server:
        path = link(home)
        made = times.now()
        wait_until(lambda: times.now() > made)
        assert sign_in(server, path) is None
    with serving(home) as server:
        cookie = sign_in(server, link(home))
        monkeypatch.setattr(times, "now", lambda: made - 31 * 86_400_000)
        assert status(server, cookie, value=TokenFile(home.data).new_pass("cookie")) == 401


@pytest.mark.parametrize("path", ["/page/../tokens.py", "/page/%2e%2e/tokens.py", "/page/", "/page//etc/passwd"])
def test_only_the_pages_own_files_are_served(home, path):
    with serving(home) as server:
        assert server.ask("GET", path).status == 404


def test_web_starts_a_server_if_need_be_and_opens_the_browser(home):
    opened = home.path / "opened"
    (script := write(home.path / "browser", f'#!/bin/sh\necho "$1" > {opened}\n'.encode())).chmod(0o700)
    with home.spawn("web", "--port", 0, "--json", env={**os.environ, "BROWSER": str(script)}) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert wait_until(lambda: opened.exists() and opened.read_text().strip()) == url
            with urlopen(url) as page:
                assert "script-src 'self';" in page.headers["Content-Security-Policy"]
            assert urlsplit(home.json("web", "--no-browser")["url"]).netloc == urlsplit(url).netloc
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
