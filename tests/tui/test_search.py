"""The search screen, and the screen of similar sessions."""

import re

import pytest

from tests.support.screens import in_loop, top
from tests.support.transcripts import claude, lately, prompt, reply, tool_use, uuid


@pytest.fixture
def pools(home):
    first = [
        prompt(1, "Mend the pool timeout", gitBranch="fix/pool"),
        reply(2, "The [red]pool[/] is small"),
        *tool_use(3, "Bash", {"command": "grow pool"}, "pool is locked", failed=True),
    ]
    second = [
        prompt(11, "Explain the pool timeout to me"),
        *tool_use(12, "Read", {"file_path": "/w/app/db/pool.py"}, "pool = 4"),
    ]
    claude(home.claude, 1, lately(first))
    claude(home.claude, 2, lately(second, 20))
    home.sync()


@in_loop
async def test_hits_are_grouped_and_labelled_and_a_correction_is_noted(home, pools, source):
    async with top(source) as screen:
        await screen.press("/", *"pools timeuot")
        await screen.shows('"timeuot" is not in the history, so "timeout" was searched for')
        assert len(re.findall("^ Mend the pool timeout +claude", screen.text, re.MULTILINE)) == 1
        assert re.search(r"user +Mend the pool timeout\n +assistant The \[red\]pool\[/\] .* lacks timeuot", screen.text)
        home.run("erase", "--all", "--yes")
        await screen.lacks("timeout")


@pytest.mark.parametrize(
    ("keys", "kept", "dropped"),
    [
        (["tab", "left"], "pool = 4", "is small"),
        (["tab", "tab", *"read"], "pool = 4", "Mend"),
        ([*["tab"] * 3, *"db/pool.py"], "Explain", "Mend"),
        ([*["tab"] * 4, *"fix/pool"], "Mend", "Explain"),
        ([*["tab"] * 5, "space"], "is locked", "Explain"),
        (["shift+tab", "space"], "No hits", "Mend"),
    ],
    ids=["role", "tool", "file", "branch", "failed", "exact"],
)
@in_loop
async def test_each_filter_narrows_the_hits(home, pools, source, keys, kept, dropped):
    async with top(source) as screen:
        await screen.press("/", *"pools")
        await screen.shows("is small", "Explain")
        await screen.press(*keys)
        await screen.until(lambda: kept in screen.text and dropped not in screen.text)


@pytest.mark.parametrize("keys", [["l"], ["enter", "l"], ["/", *"mend", "ctrl+l"]], ids=["list", "timeline", "hits"])
@in_loop
async def test_sessions_like_this_one(home, pools, source, keys):
    async with top(source) as screen:
        await screen.shows("Mend the pool")
        await screen.press(*keys)
        await screen.shows("Sessions like Mend the pool timeout", "Explain the pool")
        await screen.press("enter")
        await screen.shows("3 entries")
        await screen.press("escape")
        home.run("erase", uuid(2), "--yes")
        await screen.lacks("Explain")
        home.run("erase", uuid(1), "--yes")
        await screen.lacks("Mend the pool")
