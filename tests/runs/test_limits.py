"""Runs that meet a usage limit. tests/e2e/test_limits.py does the same with the real agents."""

import time

import psutil
import pytest

from moorage.agents import AGENTS
from moorage.agents.base.launcher import launcher_of
from moorage.core import times
from moorage.platform import config
from moorage.runs.hooks import LaunchFiles
from moorage.runs.observe import observe
from moorage.runs.supervisor import Supervisor
from moorage.services import usage_limits
from tests.support import wire
from tests.support.home import wait_until, write
from tests.support.scripted_agent import heard

pytestmark = pytest.mark.usefixtures("scripted_claude")


def start_limited(fleet, reset_in, *options, settings=""):
    fleet.home.configure(f'[runs]\nlimit_margin = "0s"\n{settings}')
    reset = int(time.time() + reset_in)
    write(fleet.home.path / "limit", str(reset).encode())
    fleet.json("new", "claude", "--prompt", "Mend it", *options)
    fleet.run("wait", 1, "--until", "limited", "--timeout", "30s")
    return reset


def without_watcher(fleet):
    """End the run's own watcher, and return a function that does one of its checks."""
    psutil.Process(fleet.record(1).pane.watcher.pid).kill()

    def check():
        with fleet.database() as database:
            usage_limits.check(Supervisor(database, config.load()), observe(fleet.record(1)))

    return check


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(usage_limits, "_SETTLING_MS", 0)


def test_a_limit_is_shown_with_its_reset_and_nothing_is_done_unless_asked(fleet, at_once):
    reset = start_limited(fleet, -5, settings="bell = true")
    without_watcher(fleet)()
    assert heard(fleet.home) == ["Mend it"]
    listed = fleet.ls()[1]
    assert listed["resetsAt"] == times.iso(reset * 1000)
    assert listed["onLimit"] is None
    assert "its limit was reset at" in fleet.run("ls").out
    assert "usage limit" in fleet.run("wait", 1, status=1).err
    assert fleet.run("wait", 1, "--until", "failed").out == "limited\n"


def test_the_turn_is_continued_once_and_not_before_the_reset(fleet):
    reset = start_limited(fleet, 6, "--on-limit", "wait")
    assert "it will be continued" in fleet.run("ls").out
    (fleet.home.path / "limit").unlink()
    assert fleet.run("wait", 1, "--timeout", "40s").out == "idle\n"
    assert time.time() >= reset
    assert heard(fleet.home) == ["Mend it", usage_limits.AFTER_RESET]
    assert "log: Continued the turn after a usage limit (try 1 of 5)" in wait_until(
        lambda: fleet.ls()[1]["log"] and fleet.run("ls", "--evidence").out
    )
    wait_until(lambda: fleet.record(1).limit_tries == 0)


def test_a_limit_is_acted_on_once_even_if_the_agent_takes_no_notice(fleet, at_once):
    start_limited(fleet, -5, "--on-limit", "wait")
    check = without_watcher(fleet)
    agent = psutil.Process(fleet.record(1).pane.agent.pid)
    agent.suspend()
    check()
    check()
    assert fleet.run("peek", 1).out.count("has been reset") == 1


def test_it_gives_up_after_the_stated_tries_and_tells_the_webhook(fleet, at_once):
    with wire.upstream() as webhook:
        webhook.scripts += [wire.Script([b"{}"])]
        start_limited(fleet, -5, settings=f'on_limit = "wait"\nlimit_tries = 1\nwebhook = "{webhook.url}/topic"')
        assert "usage limit" in fleet.run("wait", 1, "--timeout", "40s", status=1).err
        assert heard(fleet.home) == ["Mend it", usage_limits.AFTER_RESET]
        assert fleet.ls()[1]["log"][-1]["text"] == "Gave up, because it was still limited after 1 try."
        [request] = wait_until(lambda: webhook.requests)
    assert request[1] == "/topic"
    assert request[3] == b"Run 1 (shop-01) is limited."


def test_a_prompt_whose_hook_is_half_done_does_not_make_a_limited_run_look_idle(fleet, at_once):
    start_limited(fleet, 3600)
    wait_until(lambda: observe(fleet.record(1)).signs[0].source == "hook")
    run = fleet.record(1)
    time.sleep(0.05)
    LaunchFiles(run).write("last-prompt", b"{}")  # the hook writes this before the file that names its event
    assert observe(run).activity == "working"


def test_nothing_is_typed_into_a_pane_that_is_not_proven_to_be_the_runs(fleet, at_once, monkeypatch):
    start_limited(fleet, -5, "--on-limit", "wait")
    check = without_watcher(fleet)
    limited = observe(fleet.record(1))
    fleet.tmux("rename-session", "-t", "shop-01", "other")
    monkeypatch.setattr(usage_limits, "observe", lambda run: limited)  # the pane changes just after the last look
    with fleet.database() as database:
        usage_limits.check(Supervisor(database, config.load()), limited)
    check()
    assert heard(fleet.home) == ["Mend it"]
    assert "cannot tell that the pane" in fleet.ls()[1]["log"][-1]["text"]


def test_the_limit_and_the_policy_outlast_a_reboot(fleet):
    reset = start_limited(fleet, 3600, "--on-limit", "wait")
    fleet.kill_server()
    fleet.run("resume", "--all")
    listed = fleet.ls()[1]
    assert listed["activity"] == "limited"
    assert listed["resetsAt"] == times.iso(reset * 1000)
    assert listed["onLimit"] == "wait"


def test_if_the_other_agent_does_not_start_the_first_one_is_back(fleet):
    write(fleet.home.path / "bin/codex", b"#!/bin/sh\necho not signed in; exit 1").chmod(0o755)
    start_limited(fleet, 3600, "--on-limit", "codex")
    session = fleet.ls()[1]["sessionId"]
    assert "usage limit" in fleet.run("wait", 1, "--timeout", "40s", status=1).err
    listed = fleet.ls()[1]
    assert listed["state"] == "active"
    assert listed["agent"] == "claude"
    assert listed["sessionId"] == session
    assert "exited with status 1" in listed["log"][-1]["text"]


def test_a_policy_that_cannot_work_is_refused_at_the_start(fleet):
    assert "choose wait, none" in fleet.run("new", "claude", "--on-limit", "wiat", status=2).err
    assert "from itself" in fleet.run("new", "claude", "--on-limit", "claude", status=2).err
    assert "not on the PATH" in fleet.run("new", "claude", "--on-limit", "codex", status=1).err
    assert "cannot tell" in fleet.run("new", "--on-limit", "wait", "--", "sleep", "9", status=2).err
    assert fleet.ls() == {}


@pytest.mark.parametrize(
    ("text", "activity"),
    [
        ("You've hit your weekly limit · resets Jan 4", "limited"),
        ("5-hour limit reached ∙ resets 3pm", "limited"),
        ("API Error: Request rejected (429) · This request would exceed your account's rate limit.", "failed"),
        ("API Error: Rate limit reached", "failed"),
    ],
)
def test_claude_codes_usage_limit_is_told_from_a_rate_limit(text, activity):
    message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    record = {"type": "assistant", "isApiErrorMessage": True, "error": "rate_limit", "message": message}
    assert launcher_of(AGENTS["claude"]).activity_from_record(record) == activity
