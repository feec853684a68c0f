import json
import shutil
from hashlib import sha256

from tests.support.home import DATA, append, tree, write
from tests.support.transcripts import jsonl, stamp, uuid

HEADER = {"sessionId": uuid(1), "projectHash": sha256(b"/w/app").hexdigest(), "startTime": stamp(0)}
TOKENS = {"input": 1000, "cached": 600, "output": 20, "thoughts": 5, "tool": 0}


def prompt(number, text):
    return {"id": uuid(number), "timestamp": stamp(number), "type": "user", "content": [{"text": text}]}


def answer(number, text, **more):
    return prompt(number, "") | {"type": "gemini", "content": text, "model": "gemini-2.5-pro", "tokens": TOKENS, **more}


def chat(home, data, suffix="jsonl"):
    write(home.gemini / "tmp/app/.project_root", b"/w/app")
    return write(home.gemini / f"tmp/app/chats/session-2026-03-01T10-00-00000000.{suffix}", data)


def test_a_message_that_is_written_again_is_shown_and_billed_once(home):
    call = {"id": "read_1", "name": "read_file", "args": {"file_path": "stock.txt"}, "status": "executing"}
    path = chat(home, jsonl([HEADER, prompt(2, "quince?"), answer(3, "Looking.", tokens=None), answer(3, "Looking.")]))
    home.sync()
    done = call | {"status": "success", "result": [{"functionResponse": {"response": {"output": "seven"}}}]}
    append(path, jsonl([answer(3, "Looking.", toolCalls=[call]), answer(3, "Looking.", toolCalls=[done])]))
    assert home.said(uuid(1)) == ["quince?", "Looking.", "read_file stock.txt", "seven"]
    total = home.total()
    assert total["input"] == 400
    assert total["cacheRead"] == 600
    assert total["output"] == 25
    assert home.sessions()[uuid(1)]["project"] == "/w/app"


def test_what_is_rewound_or_removed_was_still_billed_and_is_not_handed_over(home):
    turns = [prompt(2, "quince"), answer(3, "One."), prompt(4, "medlar"), answer(5, "Two."), {"$rewindTo": uuid(4)}]
    turns += [prompt(6, "sloe"), answer(7, "Three."), {"$patch": {"removeIds": [uuid(6), uuid(7)]}}]
    chat(home, jsonl([HEADER, *turns, prompt(8, "damson"), answer(9, "Four.")]))
    assert home.total()["output"] == 100
    assert len(home.hits("medlar")) == 1
    new = home.json("handoff", uuid(1), "--to", "pi", "--in", home.path)["sessionId"]
    assert home.said(new) == ["quince", "One.", "damson", "Four."]


def test_a_rewritten_older_chat_keeps_its_removed_messages_and_is_restored_as_last_seen(home):
    path = chat(home, json.dumps(HEADER | {"messages": [prompt(2, "quince"), answer(3, "One.")]}).encode(), "json")
    assert home.sync()["problems"] == []
    latest = HEADER | {"messages": [prompt(2, "quince"), answer(3, "One."), prompt(4, "medlar"), answer(5, "Two.")]}
    path.write_text(json.dumps(latest, indent=2))
    assert home.said(uuid(1)) == ["quince", "One.", "medlar", "Two."]
    assert home.total()["output"] == 50
    path.write_text(json.dumps(latest)[:-30])
    assert "not a whole JSON document" in home.sync()["problems"][0]["reason"]
    path.unlink()
    home.run("restore", uuid(1))
    assert json.loads(path.read_text()) == latest
    assert len(home.hits("--regex", "quince")) == 1
    assert home.json("doctor")["problems"] == []
    chat(home, jsonl([HEADER, *latest["messages"]]))  # as a newer Gemini CLI converts it
    assert len(home.said(uuid(1))) == 4
    assert home.total()["output"] == 50


def test_the_samples_come_back_byte_for_byte(home):
    shutil.copytree(DATA / "agents/gemini", home.gemini)
    for session in home.sessions():
        home.run("restore", session, "--to", home.path / "back")
    assert tree(home.path / "back") == {name: data for name, data in tree(home.gemini).items() if "chats" in name}


def test_a_repaired_copy_includes_the_records_that_only_remove_messages(home):
    first = [prompt(2, "quince"), answer(3, "One.")]
    chat(home, jsonl([HEADER, *first, prompt(4, "medlar"), {"$set": {"messages": first}}]) + b"{torn\n")
    copy = home.json("repair", uuid(1))["sessionId"]
    assert home.said(home.json("handoff", copy, "--to", "pi", "--in", home.path)["sessionId"]) == ["quince", "One."]


def test_a_summary_beside_a_new_message_brings_no_erased_text_back(home):
    path = chat(home, jsonl([HEADER, prompt(2, "xylophonic")]))
    home.run("erase", uuid(1), "--yes")
    append(path, jsonl([{"$set": {"messages": [prompt(3, "<state_snapshot> xylophonic"), prompt(4, "new")]}}]))
    assert home.hits("--regex", "xylophonic") == []


def test_a_sandboxed_chat_is_found(home):
    chat(home, jsonl([HEADER, prompt(2, "quince"), answer(3, "One.")]))
    (home.path / ".cache").mkdir(exist_ok=True)
    home.gemini.rename(home.path / ".cache/.gemini")
    assert home.said(uuid(1)) == ["quince", "One."]
