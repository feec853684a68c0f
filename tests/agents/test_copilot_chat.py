import json
import shutil

import pytest

from tests.support import shown
from tests.support.agent_samples import install_samples
from tests.support.api import serving
from tests.support.home import append, wait_until, write
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, jsonl, turns

CHAT, OLD = "2f6a9c14-7b3d-4e58-a1c0-5d8e3b7f9a21", "91b7d3e0-0c4a-4f26-8e55-b3a6c2d7e810"


@pytest.fixture
def log(home):
    install_samples("copilot-chat")
    return next(home.path.rglob(f"{CHAT}.jsonl"))


def request(name, text, answer):
    return {"requestId": name, "message": {"text": text}, "response": [{"value": answer}], "modelState": {"value": 1}}


def whole(*requests, session=CHAT, **more):
    return jsonl([{"kind": 0, "v": {"sessionId": session, "requests": list(requests), **more}}])


def test_a_chat_shows_its_calls_diffs_title_and_folder(home, log):
    session = home.sessions()[CHAT]
    assert session["title"] == "Changing the stock list"
    assert session["cwd"] == "/w/fruit shop"
    assert shown.prompts(home, CHAT) == ["Swap the pears for quinces", "Now add the damsons"]
    assert shown.diffs(home, CHAT) == ["-pears\n+quinces", "+No pears.", "+damsons"]
    files, commands = shown.files_and_commands(home, CHAT)
    assert files == {"stock.txt": "changed", "notes.md": "changed"}
    assert commands == ["wc -l stock.txt"]
    assert shown.parts(home, CHAT, "result")[0]["text"] == "apples\npears"
    assert shown.parts(home, CHAT, "thinking")[0]["text"] == "The list comes first."
    assert "Adding them to `stock.txt`." in home.said(CHAT)[-1]
    assert home.costs("model")["claude-haiku-4.5"]["costMicros"] > 0


def test_a_log_that_grows_gives_the_same_history_as_a_whole_one(home, log):
    expected, lines = shown.history(home), log.read_bytes().splitlines(keepends=True)
    home.start_afresh()
    log.write_bytes(b"")
    for piece in (half for line in lines for half in (line[:30], line[30:])):
        append(log, piece)
        assert home.sync()["problems"] == []
    assert shown.history(home) == expected


def test_a_log_that_is_replaced_or_forked_repeats_nothing(home, log):
    first, second = request("r1", "Plant the quince", "Planted."), request("r2", "Water it", "Watered.")
    log.write_bytes(whole(first) + jsonl([{"kind": 2, "k": ["requests"], "v": [second]}]))
    before = home.total()
    log.write_bytes(whole(first, second))
    write(log.with_name("fork.jsonl"), whole(first, second, session="fork"))
    assert home.said(CHAT) == ["Plant the quince", "Planted.", "Water it", "Watered."]
    assert home.total() == before


def test_a_turn_that_was_undone_stays_in_the_history_but_is_not_handed_over(home, log):
    log.write_bytes(whole(request("r1", "Plant the quince", "Planted."), request("r2", "Fell it", "Felled.")))
    home.sync()
    append(log, jsonl([{"kind": 2, "k": ["requests"], "i": 1, "v": [request("r3", "Water it", "Watered.")]}]))
    assert "Felled." in home.said(CHAT)
    assert shown.handed_over(home, CHAT).endswith("Plant the quince\nPlanted.\nWater it\nWatered.")


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_chats_are_found_on_each_system_and_in_each_editor(home, log, monkeypatch, system):
    folder = shown.move_settings(home, monkeypatch, system)
    (folder / "Code").rename(folder / "Code - Insiders")
    write(next(folder.rglob("workspace.json")), b'{"folder": "file:///c%3A/shop"}')
    assert {name: session["cwd"] for name, session in home.sessions().items()} == {CHAT: "c:/shop", OLD: None}


def test_only_the_conversation_is_kept(home, log):
    append(log, jsonl([{"kind": 1, "k": ["inputState", "selectedModel"], "v": {"accountLabel": MARKER}}]))
    write(log.with_name("unused.jsonl"), whole(session="unused"))
    for name in ("state.vscdb", "redhat.java/cache.jsonl", "chatEditingSessions/1/state.json"):
        write(log.parents[1] / name, f"{MARKER} is not JSON\n".encode())
    assert home.sync()["problems"] == []
    assert home.sessions().keys() == {CHAT, OLD}
    assert traces(home) == []


def test_a_damaged_or_unknown_file_gets_one_line_and_the_rest_is_kept(home, log):
    append(log, b'{"kind":2,"k":["requ\n')
    write(log.with_name("gap.jsonl"), whole(session="gap") + b'{"kind":1,"k":["requests",9,"result"],"v":{}}\n')
    write(log.with_name("torn.json"), b'{"requests": [')
    write(log.with_name("newer.jsonl"), b'{"op": "start"}\n')
    assert sorted(problem["reason"] for problem in home.sync()["problems"]) == [
        "a line of gap.jsonl changes something that the chat does not have; the rest is kept",
        f"line 13 of {log.name} is damaged; the other lines are kept",
        "not a whole JSON document (torn.json); not kept",
        "not in a form that Moorage knows (newer.jsonl); not kept",
    ]
    assert len(shown.prompts(home, CHAT)) == 2


def test_copied_and_exported_chats_are_read_and_other_agents_transcripts_still_are(home, log):
    copy = shutil.copy(log, home.path / "copy.jsonl")
    exported = {"responderUsername": "GitHub Copilot", "requests": [request("r1", "Plant the quince", "Planted.")]}
    export = write(home.path / "chat.json", json.dumps(exported).encode())
    shutil.rmtree(home.path / ".config")
    assert home.sync(copy, export, claude(home.path / "elsewhere", 1, turns(1, 1)))["problems"] == []
    assert sorted(session["agent"] for session in home.sessions().values()) == ["claude", *["copilot-chat"] * 2]


def test_a_chat_in_a_new_workspace_is_followed_live(home, log):
    with serving(home) as server:
        server.catch_up()
        new = log.parents[2] / "other/chatSessions/new.jsonl"
        write(new, whole(request("r1", "Plant the greengage", "Planted."), session="new"))
        wait_until(lambda: home.hits("greengage", "--no-sync"), seconds=20)


def test_input_that_may_have_been_cached_is_priced_at_the_least_that_it_can_have_cost(home):
    install_samples("copilot-chat")
    models = home.costs("model")
    home.configure("".join(f'[prices."{model}"]\ninput = 100\ncache_read = 1\noutput = 0\n' for model in models))
    assert home.total()["costMicros"] == home.total()["input"] > 0
