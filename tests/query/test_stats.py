"""`sessions --file`, `stats`, `limits` and `statusline`."""

import json
import os
import subprocess
import time

import pytest

from moorage.cli.demo import SAMPLES
from tests.support.fleet import git
from tests.support.home import COMMAND, DATA, append, write
from tests.support.screens import in_loop, top
from tests.support.transcripts import (
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    envelope,
    lately,
    prompt,
    reply,
    tool_use,
    turns,
    uuid,
)

pytestmark = pytest.mark.usefixtures("on_each_backend")


def touches(home, path):
    return {
        each["id"]: (each["file"]["action"], each["file"]["seq"])
        for each in home.json("sessions", "--file", path)["sessions"]
    }


def test_a_file_is_found_across_agents_with_the_entry_to_jump_to(home):
    edit = {"file_path": "/w/app/src/a.py", "old_string": "x", "new_string": "y"}
    read = {"file_path": "/w/app/src/a.py"}
    claude(home.claude, 1, [prompt(1, "go"), *tool_use(2, "Edit", edit, "ok"), *tool_use(4, "Read", read, "y")])
    claude(
        home.claude,
        2,
        [prompt(10, "see src/a.py"), *tool_use(11, "Read", {"file_path": "/w/app/lib/a.py"}, "src/a.py")],
    )
    claude(home.claude, 3, [prompt(20, "go"), *tool_use(21, "Edit", edit, "no match", failed=True)])
    claude(home.claude, 4, [prompt(30, "go"), *tool_use(31, "Read", read, "y")])
    patch = "*** Begin Patch\n*** Update File: src/a.py\n-x\n+y\n*** End Patch"
    shell = json.dumps({"cmd": "wc -l <./a.py", "workdir": "/w/app/src"})
    for name, call in (
        ("patched", {"type": "custom_tool_call", "name": "apply_patch", "input": patch}),
        ("counted", {"type": "function_call", "name": "exec_command", "arguments": shell}),
    ):
        codex(home.codex, name, [codex_header(name), envelope(50, "response_item", call_id="c", **call)])
    assert touches(home, "/w/app/src/a.py") == {
        uuid(1): ("changed", 2),
        uuid(3): ("named", 2),
        uuid(4): ("read", 2),
        "patched": ("changed", 2),
        "counted": ("named", 2),
    }
    assert "--around 2" in home.run("sessions", "--file", "/w/app/src/a.py").err
    assert "No tool call" in home.run("sessions", "--file", "/w/app/a.py").err
    assert "--project" in home.run("sessions", "--file", home.path, status=2).err


def test_the_same_file_in_another_worktree_counts(home, monkeypatch):
    git((main := write(home.path / "shop/src/a.py", b"").parents[1]), "init", "-q")
    git(main, "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm", "Start", "--allow-empty")
    git(main, "worktree", "add", "-q", other := home.path / "other")
    lines = [prompt(1, "go", cwd=str(other)), *tool_use(2, "Write", {"file_path": f"{other}/src/a.py"}, "ok")]
    claude(home.claude, 1, lines)
    monkeypatch.chdir(main / "src")
    assert touches(home, "a.py") == {uuid(1): ("changed", 2)}
    assert touches(home, "../a.py") == {}


def test_the_samples_that_read_a_file_are_found(home):
    home.sync(SAMPLES, DATA / "agents")
    found = home.json("sessions", "--file", "/tmp/demo/shop/README.md")["sessions"]
    assert {each["agent"] for each in found} >= {"claude", "gemini"}


def test_stats_count_calls_failures_and_cache_hits_by_project_and_model(home):
    cached = {"input_tokens": 100, "cache_read_input_tokens": 300}
    work = [*tool_use(2, "Bash", {}, "ok"), *tool_use(4, "Bash", {}, "no", failed=True), *tool_use(6, "Read", {}, "ok")]
    lines = [prompt(1, "go"), *work, reply(8, "Done", usage=cached)]
    claude(home.claude, 1, lines)
    unanswered = reply(11, [{"type": "tool_use", "id": "t", "name": "Bash", "input": {}}], 9000, "claude-haiku-4-5")
    claude(home.claude, 2, [*({**line, "cwd": "/w/fork"} for line in lines), prompt(10, "more"), unanswered])
    found = home.json("stats")
    assert found["tools"] == [
        {"key": "Bash", "toolCalls": 3, "failedCalls": 1, "failureRate": 0.5},
        {"key": "Read", "toolCalls": 1, "failedCalls": 0, "failureRate": 0},
    ]
    figures = {
        row["key"]: (row["toolCalls"], row["failedCalls"], row["cacheHitRate"])
        for row in found["projects"] + found["models"]
    }
    assert figures == {
        "/w/app": (3, 1, 0.75),
        "/w/fork": (1, 0, None),
        "claude-sonnet-4-5-20250929": (3, 1, 0.75),
        "claude-haiku-4-5": (1, 0, None),
    }
    assert [row["key"] for row in found["sessions"]] == [uuid(2), uuid(1)]
    assert found["total"]["costMicros"] == home.total()["costMicros"]
    assert home.json("stats", "--until", "2026-03-01T10:00:04")["total"]["toolCalls"] == 1
    assert "33%" in home.run("stats").out
    assert "No tokens" in home.run("stats", "--since", "1d").out


def test_a_compaction_costs_what_its_summary_was_billed(home):
    home.sync(SAMPLES, DATA / "agents")
    spent = {agent: home.json("stats", "--agent", agent)["total"] for agent in ("claude", "codex", "pi", "gemini")}
    found = {agent: (total["compactions"], total["compactionUsage"]["output"]) for agent, total in spent.items()}
    assert found == {"claude": (1, 215), "codex": (1, 244), "pi": (1, 529), "gemini": (1, 0)}
    assert "1 (not recorded)" in home.run("stats", "--agent", "gemini").out


def report(seconds, used, **more):
    windows = {"primary": {"used_percent": used, "window_minutes": 299, "resets_in_seconds": 3600}}
    windows["secondary"] = {"used_percent": 80, "window_minutes": 10080, "resets_at": int(time.time()) + 3 * 86_500}
    return envelope(seconds, "event_msg", type="token_count", rate_limits=windows | more)


def limits(home):
    return {(each["agent"], each["window"]): each for each in home.json("limits")["limits"]}


def test_limits_are_codexs_last_reading_and_a_window_that_has_reset_is_unknown(home):
    assert "No agent has reported" in home.run("limits").out
    codex(home.codex, "old", lately([codex_header("old"), *codex_turn(1, "a", 100), report(2, 11)], 120))
    assert limits(home)["codex", "5h"]["expired"] is True
    assert limits(home)["codex", "weekly"]["expired"] is False
    assert "unknown  has reset since it was at 11%" in home.run("limits").out
    silent = report(4, 0, primary=None, secondary=None)
    codex(
        home.codex,
        "new",
        lately([codex_header("new"), *codex_turn(1, "b", 100), report(2, 22), report(3, 33), silent], 10),
    )
    found = limits(home)["codex", "5h"]
    assert found["usedPercent"] == 33
    assert found["expired"] is False
    assert found["ageSeconds"] // 60 == 10
    assert "10m ago" in home.run("limits").out


@in_loop
async def test_top_shows_the_quota_readings(home):
    codex(home.codex, "new", lately([codex_header("new"), *codex_turn(1, "b", 100), report(2, 22)], 10))
    async with top() as screen:
        await screen.shows("codex     5h 22% resets in 49m   weekly 80% resets in 3d   read 10m ago")


def status_line(path, used=None, **more):
    given = {"session_id": path.stem, "transcript_path": str(path), "model": {"display_name": "Sonnet\x1b[2J"}, **more}
    if used:
        given["rate_limits"] = {"five_hour": {"used_percentage": used, "resets_at": time.time() + 900}}
    done = subprocess.run([*COMMAND, "statusline"], input=json.dumps(given), capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert "\x1b" not in done.stdout
    return done.stdout.strip().split(" · ")[1:]


def test_the_status_line_shows_the_cost_and_stores_the_quota(home):
    paid = [prompt(1, "go"), reply(2, "Done", output=100_000)]
    path, idle = claude(home.claude, 1, lately(paid, 0)), claude(home.claude, 2, turns(10, 1))
    claude(home.claude, 3, lately([prompt(20, "other"), reply(21, "Done", output=200_000)], 0))
    assert status_line(path, 23.5) == ["$1.50 session", "$4.50 today", "5h 24%"]
    append(path, claude_lines(1, lately([reply(3, "More", output=100_000)], 0)))
    assert status_line(path) == ["$3.00 session", "$6.00 today"]
    os.utime(idle, (time.time() - 600,) * 2)
    status_line(idle, 5)
    assert limits(home)["claude", "5h"]["usedPercent"] == 23.5
    home.configure("[history]\nenabled = false")
    assert status_line(path, 50) == ["$3.00 session", "5h 50%"]
    assert limits(home)["claude", "5h"]["usedPercent"] == 23.5
    home.configure("nonsense")
    assert status_line(path, 50)[0].startswith("cost unknown")
