"""The commands of docs/team-server.md, as the image runs them. No container is involved."""

import json
import os
import re
from urllib.parse import urlsplit

from tests.support.api import BEYOND_LOOPBACK, serving
from tests.support.home import ROOT, wait_until
from tests.support.transcripts import claude, turns, uuid


def test_the_images_command_serves_what_a_member_pushes(home, target_on, monkeypatch):
    [verb, *flags] = json.loads(re.search(r"^CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
    assert verb == "serve"
    store, role = target_on("postgres"), f"ann_{os.urandom(4).hex()}"
    monkeypatch.setenv("MOORAGE_STORE", store)
    flags = [flag.replace("0.0.0.0", "127.0.0.1") for flag in flags]
    with serving(home, *flags, patches=BEYOND_LOOPBACK) as server:
        home.run("members", "add", "ann", "--role", role, "--all-projects")
        link = home.json("web", "--no-browser", "--url", "https://moorage.example")["url"]
        assert server.ask("GET", f"/sign-in?{urlsplit(link).query}").status == 200
        home.run("backup", home.data / "team.backup")
        with monkeypatch.context() as laptop:
            laptop.delenv("MOORAGE_STORE")
            laptop.setenv("MOORAGE_HOME", str(home.path / "laptop"))
            laptop.setenv("MOORAGE_USER", "ann")
            claude(home.claude, 1, turns(1, 1))
            home.run("push", store.replace("//test@", f"//{role}@"), "--all")
        assert wait_until(lambda: server.listed("archived=true"))[uuid(1)]["user"] == "ann"
