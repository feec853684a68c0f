"""Agents that another package adds through an entry point."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.home import COMMAND, ROOT, append, write

GUIDE = (ROOT / "docs/new-agent.md").read_text(encoding="utf-8")
TOY, CHAT = (re.search(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1] for language in ("python", "json"))
OTHER_KINDS = """
from moorage.agents import *

def sessions(path, messages):
    records = [{"id": number, "text": text} for number, text in enumerate(messages, 1)]
    yield DocumentSession(FileRole(SessionName("toy", path.stem)), records)

class Parser(TranscriptParser):
    @staticmethod
    def content(record, view=0):
        return Content.of("user", [Part("text", str(record["text"]))])

    def parse(self, record):
        return ParsedRecord(self.content(record))

SPEC = AgentSpec(name="toy", label="Toy", home=Home("~/.toy"), parser=Parser, sources=[
    Documents("documents", read=lambda path, document: sessions(path, document["messages"])),
    TextFiles("logs", read=lambda path, text: sessions(path, text.split("\\n\\n"))),
    SqliteRows("rows.sqlite", read=lambda path, query, _: sessions(path, [r["t"] for r in query("SELECT t FROM m")])),
])
"""


@pytest.fixture
def plugin(home):
    def install(code, name="toy"):
        write(home.path / "site/moorage_toy.py", code.encode())
        info = home.path / "site/moorage_toy-1.dist-info"
        write(info / "METADATA", b"Name: moorage-toy\nVersion: 1\n")
        write(info / "entry_points.txt", f"[moorage.agents]\n{name} = moorage_toy:SPEC\n".encode())

    return install


def run(home, *arguments, status=0):
    """Run a command in a new process, which finds the plugin."""
    path = os.pathsep.join(filter(None, [str(home.path / "site"), os.environ.get("PYTHONPATH")]))
    done = subprocess.run([*COMMAND, *arguments], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout if "--json" in arguments else done.stdout + done.stderr


def message_texts(home, session):
    return [event["text"] for event in json.loads(run(home, "show", session, "--json"))["events"]]


def test_the_guides_agent_is_synced_searched_and_billed(home, plugin):
    plugin(TOY)
    write(home.path / ".toy/chats/first.jsonl", CHAT.encode())
    assert message_texts(home, "first") == ["Count the figs", "Seven."]
    assert "first" in run(home, "search", "figs", "--agent", "toy")
    total = json.loads(run(home, "cost", "--json"))["total"]
    assert total["input"] == 90
    assert total["costMicros"] > 0
    assert run(home, "export", "first", "--format", "raw") == CHAT


def test_a_missing_capability_is_named(home, plugin):
    plugin(TOY)
    write(home.path / ".toy/chats/first.jsonl", CHAT.encode())
    assert "cannot resume one" in run(home, "resume", "first", "--print", status=2)
    assert "cannot put one back" in run(home, "restore", "first", status=2)
    assert "cannot supervise it" in run(home, "new", "toy", status=2)
    assert "Handed 2 turns" in run(home, "handoff", "first", "--to", "claude", "--in", str(home.path))


def test_the_guides_example_counts_a_copied_file_once_and_each_record_without_an_id(home, plugin):
    plugin(TOY)
    records = [json.loads(line) for line in CHAT.splitlines()]
    again = [record | {"time": record["time"].replace("T10", "T11")} for record in records]
    chat = "".join(json.dumps(record | {"id": None}) + "\n" for record in records + again).encode()
    write(home.path / ".toy/chats/first.jsonl", chat)
    write(home.path / ".toy/chats/copy.jsonl", chat)
    assert message_texts(home, "first") == ["Count the figs", "Seven."] * 2
    assert json.loads(run(home, "cost", "--json"))["total"]["input"] == 180


@pytest.mark.parametrize("is_linked", [False, True])
def test_the_folder_decides_the_agent_before_the_content(home, plugin, is_linked):
    plugin(TOY)
    claudes_fields = {"type": "user", "sessionId": "first", "uuid": "u1", "message": {"content": "Hello"}}
    like_claudes = [json.loads(line) | claudes_fields for line in CHAT.splitlines()]
    folder = home.path / ("dotfiles" if is_linked else ".toy")
    write(folder / "chats/first.jsonl", "".join(json.dumps(record) + "\n" for record in like_claudes).encode())
    if is_linked:
        (home.path / ".toy").symlink_to(folder)
        run(home, "sync", str(folder))
    assert [session["agent"] for session in json.loads(run(home, "sessions", "--json"))["sessions"]] == ["toy"]


def test_a_negative_token_count_is_reported_and_lowers_no_total(home, plugin):
    plugin(TOY.replace("input=given", "input=given - 100"))
    write(home.path / ".toy/chats/first.jsonl", CHAT.encode())
    [problem] = json.loads(run(home, "sync", "--json"))["problems"]
    assert "a token count is negative" in problem["reason"]
    assert json.loads(run(home, "cost", "--json"))["total"]["input"] == 0
    assert message_texts(home, "first") == ["Count the figs", "Seven."]


def test_sessions_outlive_their_plugin(home, plugin):
    plugin(TOY)
    write(home.path / ".toy/chats/first.jsonl", CHAT.encode())
    run(home, "sync")
    assert "Count the figs" in home.run("show", "first").out
    assert len(home.hits("figs")) == 1
    assert "no installed package supports" in home.run("resume", "first", status=1).err
    assert home.json("doctor")["problems"] == []
    home.run("erase", "first", "--yes")
    assert json.loads(run(home, "sessions", "--json"))["sessions"] == []


@pytest.mark.parametrize(
    ("code", "name", "reason"),
    [
        ("import missing_module", "toy", "ModuleNotFoundError"),
        ("SPEC = 3", "toy", "must refer to an AgentSpec"),
        (TOY, "other", "must have the name of its spec"),
        (TOY.replace('name="toy"', 'name="claude"'), "claude", "is taken"),
        (re.sub(r"parser=\w+", 'parser="missing_module:Parser"', TOY), "toy", "ModuleNotFoundError"),
        (TOY.replace('name="toy"', 'name="toy", side_files="missing_module:RULES"'), "toy", "ModuleNotFoundError"),
        (re.sub(r"JsonLines\(.*?\)", "JsonLines(lambda home, environment: 1 / 0)", TOY), "toy", "ZeroDivisionError"),
    ],
    ids=["fails to import", "no spec", "another name", "a taken name", "no parser", "no side files", "no folder"],
)
def test_a_broken_plugin_is_reported_and_the_other_agents_are_synced(home, plugin, code, name, reason):
    plugin(code, name)
    home.add_samples()
    assert reason in run(home, "sync")
    assert reason in run(home, "doctor")
    assert len(home.sessions("--no-sync")) == 26


def test_documents_text_files_and_databases_are_followed_as_they_change(home, plugin):
    plugin(OTHER_KINDS)
    document = write(home.path / ".toy/documents/one.json", b'{"messages": ["fig"]}')
    log = write(home.path / ".toy/logs/two.md", b"plum")
    with closing(sqlite3.connect(home.path / ".toy/rows.sqlite", isolation_level=None)) as database:
        database.executescript("CREATE TABLE m (t); INSERT INTO m VALUES ('sloe')")
        run(home, "sync")
        database.execute("INSERT INTO m VALUES (?), (?)", (b"pear", b"\xff\x00"))
    document.write_bytes(b'{"messages": ["fig", "date"]}')
    append(log, b"\n\nquince")
    assert message_texts(home, "one") == ["fig", "date"]
    assert message_texts(home, "two") == ["plum", "quince"]
    assert message_texts(home, "rows") == ["sloe", "pear", "{'$base64': '/wA='}"]
