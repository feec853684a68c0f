"""`moorage web`, its link and the page's pass."""

import json
import os
import re
import signal
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from moorage.core import times
from moorage.server.tokens import TokenFile
from tests.support.api import serving
from tests.support.home import wait_until, write
from tests.support.transcripts import claude, turns, uuid


def link(home):
    parts = urlsplit(home.json("web", "--no-browser")["url"])
    return f"{parts.path}?{parts.query}"


def sign_in(server, path):
    answer = server.ask("GET", path, {"Authorization": None})
    assert "Set-Cookie" not in answer.headers
    if answer.status == 303:
        return None
    return re.search(rb'name="moorage-pass" content="([^"]+)"', answer.body)[1].decode()


def status(server, given, method="GET"):
    return server.ask(method, "/v1/sessions", {"Authorization": f"Bearer {given}"}).status


def test_a_link_works_once_and_its_pass_only_reads(home):
    claude(home.claude, 1, turns(1, 1))
    with serving(home) as server:
        given = sign_in(server.catch_up(), path := link(home))
        assert server.token not in path + given
        assert sign_in(server, path) is None
        assert status(server, given) == 200
        assert status(server, given, "DELETE") == 401
        assert list(home.sessions()) == [uuid(1)]
        assert path.partition("=")[2] not in server.log
        home.run("token", "--rotate")
        assert status(server, given) == 401


def test_a_signed_code_pass_or_proxy_path_is_valid_only_for_its_own_purpose(home):
    with serving(home, "--record") as server:
        given, code = sign_in(server, link(home)), link(home).partition("=")[2]
        prefix = TokenFile(home.data).new_proxy_path().rpartition("/")[2]
        assert [status(server, value) for value in (code, prefix, "9" + given, "x")] == [401] * 4
        assert [sign_in(server, f"/sign-in?code={value}") for value in (given, prefix, "", "%ff-")] == [None] * 4
        assert TokenFile(home.data).launch_id_of(given) is None


def test_a_restart_keeps_the_pass_but_does_not_revive_a_link(home):
    with serving(home) as server:
        given = sign_in(server, path := link(home))
    with serving(home, "--port", server.port) as server:
        assert sign_in(server, path) is None
        assert status(server, given) == 200


def test_links_and_passes_expire(home, monkeypatch):
    with serving(home, patches={"server.sign_in:LINK_SECONDS": "0"}) as server:
        path = link(home)
        made = times.now()
        wait_until(lambda: times.now() > made)
        assert sign_in(server, path) is None
    with serving(home) as server:
        assert status(server, sign_in(server, link(home))) == 200
        monkeypatch.setattr(times, "now", lambda: made - 31 * 86_400_000)
        assert status(server, TokenFile(home.data).new_pass("page")) == 401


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
            # Anyone can read a browser's arguments, so it gets a private file.
            file = home.data / "sign-in.html"
            assert wait_until(lambda: opened.exists() and opened.read_text().strip()) == file.as_uri()
            assert f"url={url}" in file.read_text()
            assert file.stat().st_mode & 0o077 == 0
            with urlopen(url) as page:
                assert "script-src 'self';" in page.headers["Content-Security-Policy"]
            assert urlsplit(home.json("web", "--no-browser")["url"]).netloc == urlsplit(url).netloc
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
