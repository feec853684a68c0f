"""A store with every kind of record, and all that a user can see of one."""

import asyncio
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from datetime import date
from hashlib import sha256

import moorage
from moorage.adapters.openai_agents import MoorageSession
from moorage.cli.demo import SAMPLES
from tests.support.home import DATA, tree, write
from tests.support.provider import provider
from tests.support.systems import IS_WINDOWS
from tests.support.transcripts import claude, claude_lines, prompt, turns, uuid

ERASED = [prompt(900, "the erased quince"), *turns(901, 1)]
_CHOSEN = (
    "claude/projects/*/[2346]*",
    "codex/session_index.jsonl",
    "codex/sessions/*/*/*/*-01a2ac30-9[09]*",
    "codex/sessions/*/*/*/*-01a2ac30-936b*",
    "pi/sessions/*/*bbbb*",
)
_ASK = """
import json, os, urllib.request
said = {"model": "gpt-5.5", "system": "Be brief. " * 2000}
said["messages"] = [{"role": "user", "content": "a recorded medlar"}]
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(said).encode(), {"request-id": "req_1"})).read()
"""
_CHANGING = ("active", "resident", "costMicros", "unpricedTokens", "stale")  # with the day, or the prices


def fill(home):
    _sync(home)
    with moorage.open() as store:
        _write(store)
    with provider() as fake:
        assert home.spawn(
            "record", "--upstream", f"anthropic={fake.url}", "--", sys.executable, "-c", _ASK
        ).communicate()
    theirs = ("--store", home.path / "theirs.db")
    home.run(*theirs, "sync", claude(home.path / "theirs", 5, turns(500, 1)))
    home.run(*theirs, "push", home.store, "--all")
    home.run("push", home.path / "team.db", "--project", "app")
    home.configure("[sync]\nssh = ['false']")
    home.run("sync", "--host", "far", status=1)
    home.configure("")
    home.run("backup", home.path / "earlier.db")


def _sync(home):
    for path in (path for pattern in _CHOSEN for path in SAMPLES.glob(pattern)):
        (copy := home.path / "files" / path.relative_to(SAMPLES)).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    for name in ("gemini", "opencode/export"):
        shutil.copytree(DATA / "agents" / name, home.path / "files" / name)
    with closing(sqlite3.connect(home.path / "files/state.db")) as hermes:
        hermes.executescript((DATA / "agents/hermes/state.sql").read_text("utf-8"))
    titled = [*turns(1, 2), {"type": "summary", "summary": "A filed title", "leafUuid": uuid(1002)}]
    rewritten, partial = claude(home.claude, 1, titled), claude(home.claude, 2, ERASED)
    home.sync(home.path / "files", home.claude)
    rewritten.write_bytes(claude_lines(1, turns(3, 2)) + b"{torn\n")
    home.run("erase", uuid(2), "--yes")
    write(partial, claude_lines(2, [*ERASED, *turns(903, 1)]))
    home.run("rename", uuid(1), "A title of one's own")
    home.run("pin", uuid(1))


def _write(store):
    chat = store.create("chat", title="A chat", user="customer", metadata={"plan": "free"})
    first = chat.append({"role": "user", "content": "a library sloe"}, key="first")
    chat.append({"role": "assistant", "content": "long " * 9000}, usage={"model": "gpt-5.5", "input": 5, "output": 7})
    chat.append({"role": "user", "content": "more", "extra": (date(2026, 3, 1), b"\0", 2**70)})
    chat.set("todo", ["plums"])
    chat.push("log", 1)
    chat.label(first, "the start")
    chat.branch("retry", at=first)
    chat.fork(id="fork").append({"role": "user", "content": "a forked damson"})
    with chat.compaction(keep=1) as compaction:
        compaction.commit("summed up", rotate=True, usage={"output": 3})
    store.shared.set("setting", {"a": 1})
    store.create("gone").append({"role": "user", "content": "gone"}, usage={"output": 11})
    store.erase("gone")
    asyncio.run(MoorageSession("sdk", store).add_items([{"role": "user", "content": "an adapter's pear"}]))


def portrait(home, target):
    def ask(*arguments):
        return _lasting(home.json("--store", target, *arguments))

    seen = {"sessions": {}, "cost": ask("cost", "--by", "agent")["total"]}
    for session in ask("sessions", "--all")["sessions"]:
        name = session["id"]
        events = ask("export", name)["events"]
        raw = b"" if name == uuid(2) else home.run("--store", target, "export", name, "--format", "raw").data
        seen["sessions"][name] = {
            "session": session,
            "entries": sha256(json.dumps([[e["seq"], e["id"], e["payload"]] for e in events]).encode()).hexdigest(),
            "raw": sha256(raw).hexdigest(),
            "calls": [
                ask("show", name, "--request", call["number"])["request"]["messages"]
                for call in ask("show", name, "--calls")["calls"]
            ]
            if session["agent"] == "proxy"
            else [],
        }
    words = ("medlar", "sloe", "damson", "pear", "quince", "11999", "question500", "在庫")
    seen["hits"] = {
        word: sorted([hit["sessionId"], hit["seq"]] for hit in ask("search", "--exact", word, "--limit", 99)["hits"])
        for word in words
    }
    shutil.rmtree(back := home.path / "back", ignore_errors=True)
    home.run("--store", target, "restore", "66666666", "--to", back)
    seen["restored"] = {name: sha256(data).hexdigest() for name, data in tree(back).items()}
    if not IS_WINDOWS:
        seen["runs"] = [[run["num"], run["name"], run["state"]] for run in ask("ls", "--all")["runs"]]
    with moorage.open(target) as store:
        chat = store.get("chat")
        state = (
            chat.metadata,
            chat.get("todo"),
            chat.items("log"),
            chat.labels(),
            sorted(chat.branches()),
            chat.end_reason,
        )
        seen["library"] = sha256(
            repr([state, chat.context(), chat.latest().context(), store.shared.get("setting")]).encode()
        ).hexdigest()
        seen["adapter"] = asyncio.run(MoorageSession("sdk", store).get_items())
    return seen


def _lasting(value):
    if isinstance(value, dict):
        return {name: _lasting(each) for name, each in value.items() if name not in _CHANGING}
    return list(map(_lasting, value)) if isinstance(value, list) else value
