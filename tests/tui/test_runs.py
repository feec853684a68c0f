"""Runs in `top`, and `top` in a real tmux."""

import os
import re

import pytest

from tests.support.api import serving
from tests.support.fleet import is_alive
from tests.support.home import COMMAND, wait_until
from tests.support.relay import relayed
from tests.support.screens import in_loop, top
from tests.support.scripted_agent import heard
from tests.support.terminal import pane

ECHO = "sh -c 'echo got:$0; while read line; do echo heard:$line; done'"


@in_loop
async def test_keys_start_answer_stop_and_resume_a_run(home, fleet, source):
    async with top(source) as screen:
        await screen.press("n", *"plums", "tab", "ctrl+u", *ECHO, "tab", "tab", "space", "enter")
        await screen.says("Started run 1")
        await screen.shows("● running", "got:plums")
        run = fleet.with_pid(fleet.ls()[1])
        assert run["workspace"]
        await screen.press("i", *"--yes", "enter")
        await screen.says("Sent to run 1")
        await screen.shows("heard:--yes")
        await screen.press("s", "n")
        assert is_alive(run["pid"])
        await screen.press("s", "y")
        await screen.shows("· stopped")
        assert is_alive(run["pid"]) is False
        assert fleet.ls()[1]["state"] == "stopped"
        await screen.press("r", "y")
        await screen.says("Resumed run 1")
        await screen.shows("● running")
        assert fleet.with_pid(fleet.ls()[1])["pid"] != run["pid"]


@in_loop
async def test_an_answer_is_for_the_question_on_show(home, fleet, scripted_claude, source):
    fleet.json("new", "claude", "--prompt", "Please ASK")
    async with top(source) as screen:
        await screen.shows("◆ waiting")
        await screen.press("i")
        await screen.shows("Answer run 1", "Do you want to proceed?")
        await screen.until(lambda: screen.app.screen._pane.question)
        await screen.press(*"no", "enter")
        await screen.says("Give one character")
        await screen.press("ctrl+u", "2", "enter")
        await screen.says("Sent to run 1")
    assert heard(home) == ["Please ASK", "answer 2"]


@in_loop
async def test_a_start_that_fails_says_why(fleet):
    async with top() as screen:
        await screen.press("n", "tab", "ctrl+u", *"no-such-program", "enter")
        await screen.says("no-such-program")
        assert fleet.ls() == {} or fleet.ls()[1]["state"] != "active"


@in_loop
async def test_waiting_runs_come_first_and_another_stores_are_not_acted_on(home, fleet, three):
    runs = [fleet.new("--name", name) for name in ("first", "second", "third")]
    activities = {1: "idle", 2: "waiting", 3: "working"}
    with serving(home) as server, relayed(server) as relay:
        relay.alter(
            "GET /v1/runs",
            lambda status, found: (
                status,
                {"runs": [run | {"activity": activities[run["num"]]} for run in found["runs"]]},
            ),
        )
        async with top(relay.url) as screen:
            await screen.shows("◆ waiting")
            assert re.findall(r"\d (first|second|third)|(quince) jam", screen.text)[:4] == [
                ("second", ""),
                ("third", ""),
                ("first", ""),
                ("", "quince"),
            ]
            await screen.until(lambda: screen.app.why_not_act)
            await screen.press("s", "y")
            await screen.says("needs a credential that may act")
            await screen.press("a")
            await screen.says("on the server's machine")
    assert all(is_alive(run["pid"]) for run in runs)


def test_bare_moorage_in_a_real_tmux(home, fleet, three):
    fleet.script("echo inside the run; sleep 600", "--name", "baker")
    with pane(COMMAND, dict(os.environ), fleet.project, rows=24) as screen:
        screen.tmux("resize-window", "-x", 80, "-y", 24)
        for text in ("baker", "quince jam", "inside the run", "q quit"):
            screen.wait_for(text)
        screen.press("a")
        wait_until(lambda: fleet.tmux("list-clients"))
        fleet.tmux("detach-client", "-s", fleet.ls()[1]["tmux"]["session"])
        screen.wait_for("quince jam")
        screen.press("/")
        screen.wait_for("Type to search")
        screen.type("medl")
        screen.wait_for("medlar answer")
        screen.press("Enter")
        screen.wait_for("2 entries")
        screen.press("x")
        screen.wait_for("y erase")
        screen.press("C-c")
        wait_until(lambda: "y erase" not in screen.screen())
        screen.press("x")
        screen.wait_for("y erase")
        screen.press("y")
        screen.wait_for("Erased 1 session")
        screen.press("C-c")
        screen.wait_for("EXITED 0")
        assert "Traceback" not in screen.screen()
        assert len(home.sessions()) == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["top", "--server", "ftp://x"], "not a server's URL"),
        (["top", "--server", "https://far.invalid"], "Set MOORAGE_TOKEN"),  # ours is not sent there
        (["--store", "missing.db"], "no store"),
    ],
)
def test_a_usage_error_is_one_line(home, needs, arguments, complaint):
    needs("tmux")
    home.run("token")
    with pane([*COMMAND, *arguments], dict(os.environ), home.path) as screen:
        screen.wait_for("EXITED")
        assert complaint in screen.screen()
        assert "Traceback" not in screen.screen()


def test_without_a_terminal_there_is_help_or_a_hint(home):
    assert "needs a terminal" in home.run("top", status=2).err
    assert "Usage: moorage" in home.run(status=2).err


def test_keys_in_one_burst_reach_the_screen_that_the_first_opens_and_a_bad_filter_is_named(home, fleet, three):
    fleet.new("--name", "baker")
    with pane(COMMAND, dict(os.environ), fleet.project, rows=24) as screen:
        screen.wait_for("baker")
        screen.type("fsince:bogus\r")
        screen.wait_for("cannot read 'bogus'")
        screen.type("/damson")
        screen.wait_for("damson answer")
