"""sessions, show, export and rename, as a person and a script see them."""

import json
import os
import re
import subprocess
from datetime import UTC, datetime
from unittest import mock

import pytest

from moorage.cli.demo import SAMPLES
from tests.support.home import COMMAND, append, write
from tests.support.hostile import ATTACK, SCRIPT, everywhere
from tests.support.terminal import on_terminal, pane
from tests.support.transcripts import claude, claude_lines, prompt, reply, stamp, tool_use, turns, uuid

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def test_sessions_are_newest_first_and_limited_unless_all(home):
    for number in range(32):
        claude(home.claude, number, turns(number * 2, 1))
    now = datetime.now(UTC).isoformat()
    claude(home.claude, 40, [prompt(99, "just now", timestamp=now)])
    listed = home.json("sessions")["sessions"]
    assert [each["id"] for each in listed] == [uuid(number) for number in (40, *range(31, 2, -1))]
    assert listed[0]["active"] is True
    assert listed[0]["resident"] is True
    assert len(home.sessions()) == 33
    assert (
        listed[1].items()
        >= {
            "agent": "claude",
            "title": "question62",
            "project": "/w/app",
            "parentId": None,
            "parentKind": None,
            "createdAt": stamp(62),
            "updatedAt": stamp(63),
            "eventCount": 2,
            "totalTokens": 100,
            "costMicros": 1500,
            "active": False,
            "resident": False,
        }.items()
    )
    assert "3 more sessions with --all" in home.run("sessions").err
    assert list(home.sessions("--since", "today")) == list(home.sessions("--since", "1h")) == [uuid(40)]


def test_a_session_is_named_by_id_prefix_or_title(home):
    home.sync(SAMPLES)
    shown = home.run("sessions", "--all").out.splitlines()[1:]
    assert len({home.json("show", line.split()[0])["session"]["id"] for line in shown}) == len(shown) == 26
    assert home.json("show", "check STOCK")["session"] == home.json("show", "check st")["session"]
    assert home.json("show", "check STOCK")["session"]["id"] == "a81817f855d8f1ae8"
    ambiguous = home.run("show", "Shop review", status=1).err
    assert "77777777-7777" in ambiguous
    assert "01a2ac30-9f17" in ambiguous
    for name in ("nothing like it", "", "%", "_"):
        assert "no session is called" in home.run("show", name, status=1).err


def test_a_users_title_outlasts_the_agents_until_it_is_cleared(home):
    path = claude(home.claude, 1, turns(1, 1))
    assert home.json("rename", uuid(1), "My", "own")["title"] == "My own"
    append(path, claude_lines(1, [{"type": "custom-title", "customTitle": "Theirs"}]))
    assert home.json("show", "My own")["session"]["id"] == uuid(1)
    assert home.json("rename", uuid(1), "")["title"] == "Theirs"
    assert "Keep it to 200" in home.run("rename", uuid(1), "x" * 201, status=2).err


def test_show_folds_tools_marks_compactions_and_hides_bookkeeping(home):
    home.sync(SAMPLES)
    shown = home.run("show", "66666666").out
    assert "  ▸ Bash seq 1 12000  long output\n" in shown
    assert "Conversation compacted" in shown
    assert "Preview (first 2KB)" not in shown
    assert "cost-state" not in shown
    for whole in (["show", "66666666", "--full"], ["export", "66666666"], ["export", "66666666", "--format", "html"]):
        assert "11999\n" in home.run(*whole).out
    assert "cost-state" in home.run("show", "66666666", "--all").out
    assert "<summary>Reply 64" in home.run("show", "01a2ac31-0c48").out
    assert "going back to an earlier point" in home.run("show", "77777777").out


def test_markdown_loses_no_text(home, monkeypatch):
    paths = [f"src/very/long/path/number/{number}/to/a/module.py" for number in range(3)]
    claude(home.claude, 1, [reply(1, f"See __init__.py\nand\n\n|a|b|c|\n|-|-|-|\n|{'|'.join(paths)}|")])
    monkeypatch.setenv("COLUMNS", "80")
    shown = home.run("show", uuid(1)).out
    assert "See __init__.py\n  and" in shown
    assert shown.count(".py") == 4
    assert "…" not in shown


def test_show_selects_entries_with_last_and_around(home):
    claude(home.claude, 1, [{"type": "mode"}, *turns(2, 20), {"type": "last-prompt"}])
    shown = home.json("show", uuid(1), "--last", 2)
    assert [event["seq"] for event in shown["events"]] == [40, 41]
    assert shown["totalEvents"] == 40
    assert shown["oldestSeq"] == 2
    assert shown["events"][1].items() >= {"id": uuid(1041), "parentId": uuid(1040), "at": stamp(41)}.items()
    assert [event["seq"] for event in home.json("show", uuid(1), "--around", 20)["events"]] == list(range(10, 31))
    assert "run from 1 to 42" in home.run("show", uuid(1), "--around", 43, status=1).err


def test_follow_prints_what_the_agent_writes_next(home):
    path = claude(home.claude, 1, turns(1, 1))
    with home.spawn("show", uuid(1), "--follow", "--json") as process:
        try:
            assert [json.loads(process.stdout.readline())["text"] for _ in range(2)] == ["question1", "answer2"]
            append(path, claude_lines(1, turns(3, 1)))
            assert [json.loads(process.stdout.readline())["text"] for _ in range(2)] == ["question3", "answer4"]
        finally:
            process.terminate()


def test_a_terminal_gets_markdown_highlighting_and_bars_and_no_color_turns_colour_off(home):
    claude(home.claude, 1, [prompt(1, "日本語 " * 40), reply(2, "It is **bold**.\n\n```python\nimport os\n```")])
    shown = on_terminal("show", uuid(1))
    assert "\x1b[1mbold\x1b[0m" in shown
    assert re.search(r"\x1b\[[0-9;]+mimport\x1b\[0m", shown)
    assert "█" in on_terminal("cost")
    assert "\x1b[1;31mbold\x1b[0m" in on_terminal("search", "bold")
    for command in (["sessions"], ["cost"], ["search", "bold"], ["show", uuid(1)]):
        plain = on_terminal(*command, columns=80, NO_COLOR="")
        assert "\x1b" not in plain
        assert plain == COLOUR.sub("", on_terminal(*command, columns=80))
        assert max(len(line) + len(re.findall("[日本語]", line)) for line in plain.splitlines()) <= 80


def test_show_uses_the_pager(home, needs):
    needs("tmux"), needs("less")
    claude(home.claude, 1, turns(1, 200))
    with pane([*COMMAND, "show", uuid(1)], dict(os.environ), home.path) as screen:
        screen.wait_for("question1")
        assert "answer400" not in screen.screen()
        screen.press("q")
        screen.wait_for("EXITED 0")
        assert "Error" not in screen.screen()


@pytest.mark.parametrize(
    "command",
    [
        ["sessions"],
        ["sessions", "--json"],
        ["show", uuid(1), "--full", "--all"],
        ["show", uuid(1), "--json"],
        ["search", "marker"],
        ["search", "--regex", "marker"],
        ["cost", "--by", "model"],
        ["cost", "--by", "project", "--csv"],
        ["prices"],
        *(["export", uuid(1), "--format", form] for form in ("raw", "json", "markdown", "html")),
    ],
    ids=lambda command: " ".join(command),
)
def test_transcript_text_cannot_drive_the_terminal(home, command):
    everywhere(home, ATTACK)
    append(home.claude / f"projects/-w-app/{uuid(1)}.jsonl", f"marker {ATTACK}\n".encode())
    write(home.claude / f"projects/{ATTACK}/bad.jsonl", b"junk\n")
    shown = on_terminal(*command)
    assert "\x1b[8m" not in shown
    assert re.findall("[\0-\x08\x0b-\x1f\x7f-\x9f\u202e]", COLOUR.sub("", shown)) == []


def test_a_progress_bar_is_cleared_before_a_problem_is_printed(home):
    write(home.claude / "projects/-w-app/bad.jsonl", b"junk\n")
    events = []
    with (
        mock.patch("moorage.cli.terminal.ProgressLine.clear", side_effect=lambda: events.append("clear")),
        mock.patch("moorage.cli.common.report_problems", side_effect=lambda report: events.append("problems")),
    ):
        home.run("sessions")
    assert events[:2] == ["clear", "problems"]


def test_the_html_page_runs_and_loads_nothing_even_without_its_policy(home, needs):
    browser = needs("chromium", "chromium-browser", "google-chrome")
    everywhere(home, SCRIPT)
    page = home.run("export", uuid(1), "--format", "html").out
    assert "default-src 'none'" in page
    bare = re.sub("<meta http-equiv[^>]*>", "", page)
    control = "<p id=proof></p><script>proof.textContent='scripts' + ' run here: ' + (document.title == 'ran')</script>"
    path = write(home.path / "page.html", bare.replace("</body>", control).encode())
    quiet = ["--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    command = [browser, "--headless", *quiet, f"--user-data-dir={home.path / 'browser'}", "--dump-dom", path.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "scripts run here: false" in document
    assert document.count("<script") == 1
    assert document.count("<img") == 0
    assert 'href="javascript' not in document


def test_exports(home):
    fence = "```\nnested\n```"
    image = {"type": "image", "source": {"media_type": "image/png", "data": "aGk="}}
    lines = [prompt(1, [image]), reply(2, "cut short:\n```py\nx"), *tool_use(3, "Bash", {"command": "ls"}, fence)]
    claude(home.claude, 1, [*lines, {"type": "mode"}])
    exported = home.json("export", uuid(1))
    assert [event["payload"] for event in exported["events"]][:4] == [{"sessionId": uuid(1), **line} for line in lines]
    markdown = home.run("export", uuid(1)).out
    assert "```py\nx\n```\n" in markdown
    assert f"```bash\nls\n```\n\n````text\n{fence}\n````\n" in markdown
    home.run("export", uuid(1), "-o", home.path / "out.html")
    assert 'src="data:image/png;base64,aGk="' in (home.path / "out.html").read_text(encoding="utf-8")
    assert "cannot write" in home.run("export", uuid(1), "-o", home.path / "no/out.md", status=1).err


def test_an_export_never_replaces_a_transcript_or_the_store(home):
    path = claude(home.claude, 1, turns(1, 1))
    data = path.read_bytes()
    home.configure("")
    for target in (path, write(home.claude / "settings.json", b"{}"), home.store, home.data / "config.toml"):
        home.run("export", uuid(1), "--format", "markdown", "-o", target, status=3)
    assert path.read_bytes() == data
    assert home.said(uuid(1)) == ["question1", "answer2"]
