import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from moorage.formats.editor_uris import path_of
from tests.support import shown
from tests.support.agent_samples import install_samples
from tests.support.api import serving
from tests.support.home import append, wait_until, write
from tests.support.traces import MARKER, traces
from tests.support.transcripts import jsonl

EDITOR, TERMINAL = "3e5d7a90-1b2c-4d6e-8f01-a2b3c4d5e6f7", "8a1c4f27-6d90-4b35-9e72-c05f3a8d1b64"
ONLY_TRANSCRIPT, SUBAGENT = "d2b96e41-0f7a-4c83-b5d9-71e4a6c3f208", "5f08c3b6-a9e2-47d1-8c64-2b7d90e1f3a5"


@pytest.fixture(autouse=True)
def samples(home):
    install_samples("cursor")


def find(home, pattern):
    return next(path for path in home.path.rglob(pattern) if not path.is_relative_to(home.data))


def open_database(path):
    """As Cursor does, so that what is written stays in the write-ahead log."""
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0")
    return closing(connection)


@pytest.fixture
def editor(home):
    with open_database(find(home, "state.vscdb")) as connection:
        yield connection


@pytest.fixture
def store(home):
    with open_database(find(home, "store.db")) as connection:
        yield connection


def put(editor, key, value):
    editor.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", (key, json.dumps(value)))


def chat(editor, name, bubbles, /, **more):
    for number, bubble in enumerate(bubbles):
        put(editor, f"bubbleId:{name}:{number}", bubble)
    headers = [{"bubbleId": str(number)} for number in range(len(bubbles))]
    put(editor, f"composerData:{name}", {"fullConversationHeadersOnly": headers, **more})


def blob(store, data):
    store.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (hashlib.sha256(data).hexdigest(), data))
    return hashlib.sha256(data).digest()


def listing(store, *messages):
    return b"".join(
        b"\n " + blob(store, json.dumps({"role": role, "content": text}).encode()) for role, text in messages
    )


def set_root(store, root, **more):
    meta = {"agentId": TERMINAL, "latestRootBlobId": blob(store, root).hex(), **more}
    store.execute("UPDATE meta SET value = ?", (json.dumps(meta).encode().hex(),))


def test_each_of_the_three_records_gives_a_session_with_its_calls(home):
    sessions = home.sessions()
    assert {name: (each["title"], each["cwd"], each["parentId"]) for name, each in sessions.items()} == {
        EDITOR: ("Changing the stock list", "/w/shop", None),
        TERMINAL: ("A note on medlars", "/w/shop", None),
        ONLY_TRANSCRIPT: ("Have a subagent count the damsons", "/w/shop", None),
        SUBAGENT: ("Count the damsons", "/w/shop", ONLY_TRANSCRIPT),
    }
    assert sessions[ONLY_TRANSCRIPT]["createdAt"].startswith("2026-03-01T10:04:00")
    assert shown.diffs(home, EDITOR) == [" apples\n-pears\n+quinces"]
    assert shown.files_and_commands(home, EDITOR) == ({"stock.txt": "changed"}, ["wc -l stock.txt"])
    assert shown.diffs(home, TERMINAL) == ["+No pears."]
    assert shown.prompts(home, TERMINAL) == ["Leave a note about the medlars"]
    assert [part["text"] for part in shown.parts(home, TERMINAL, "thinking")] == ["One line will do."]
    assert "Wrote the file." in shown.handed_over(home, TERMINAL)


@pytest.mark.parametrize("databases_first", [True, False])
def test_a_database_and_a_transcript_of_one_session_repeat_nothing_in_either_order(home, databases_first):
    def summary():
        counts = [
            len(shown.parts(home, name, kind)) for name in (EDITOR, TERMINAL) for kind in ("text", "call", "result")
        ]
        return counts, shown.bill(home, "--agent", "cursor")

    expected = summary()
    home.start_afresh()
    databases = {path: path.read_bytes() for path in (find(home, "state.vscdb"), find(home, "store.db"))}
    if databases_first:
        home.sync()
    for path in databases:
        path.unlink()
    assert home.sync("--reimport")["problems"] == []
    for path, data in databases.items():
        path.write_bytes(data)
    assert summary() == expected


def test_no_token_or_key_reaches_the_store(home, editor, store):
    editor.execute("INSERT INTO ItemTable VALUES ('cursorAuth/accessToken', ?)", (MARKER,))
    put(editor, "cursorAuth/refreshToken", MARKER)
    result = json.dumps({"afterContentId": "cursorAuth/refreshToken"})
    bubbles = [
        {"type": 1, "text": "Plant the greengage", "mcpDescriptors": [{"env": MARKER}]},
        {"type": 2, "toolFormerData": {"name": "edit_file_v2", "result": result, "toolCallBinary": MARKER}},
    ]
    keys = {"blobEncryptionKey": MARKER, "speculativeSummarizationEncryptionKey": MARKER}
    chat(editor, "keyed", bubbles, modelConfig={"apiKey": MARKER}, **keys)
    set_root(store, listing(store, ("user", "Plant the bullace")), **keys)
    for name in ("cli-config.json", "projects/w-shop/mcp-auth.json", "projects/w-shop/terminals/1.jsonl"):
        write(home.path / ".cursor" / name, json.dumps({"token": MARKER}).encode())
    write(find(home, "store.db").with_name("meta.json"), json.dumps(keys).encode())
    assert home.sync()["problems"] == []
    assert home.sync(home.path / ".config", home.path / ".cursor", find(home, "state.vscdb"))["problems"] == []
    assert home.hits("greengage")
    assert home.hits("bullace")
    assert traces(home) == []
    for session in home.sessions():
        assert MARKER not in home.run("export", session, "--format", "raw").out


def test_a_reply_that_is_still_growing_is_kept_once_it_is_whole(home, editor):
    prompt = {"type": 1, "text": "Plant the quince"}
    chat(editor, "live", [prompt, {"type": 2, "text": "Plan"}], status="generating")
    assert home.said("live") == ["Plant the quince"]
    refused = {"name": "run_terminal_cmd", "rawArgs": '{"command": "dig"}', "userDecision": "rejected"}
    chat(editor, "live", [prompt, {"type": 2, "text": "Planting."}, {"type": 2, "toolFormerData": refused}])
    assert home.said("live")[:3] == ["Plant the quince", "Planting.", "run_terminal_cmd dig"]
    assert [part["refused"] for part in shown.parts(home, "live", "result")] == [True]
    assert home.sessions()["live"]["uncountedCalls"] == 1


def test_early_chats_subagents_and_emptied_rows_are_read(home, editor):
    inside = [{"type": 1, "bubbleId": "a", "text": "Plant the quince"}, {"type": 2, "bubbleId": "b", "text": "Done."}]
    put(editor, "composerData:early", {"conversation": inside, "subagentInfo": {"parentComposerId": EDITOR}})
    editor.execute("UPDATE cursorDiskKV SET value = NULL WHERE key LIKE 'bubbleId:%'")
    assert home.sync()["problems"] == []
    assert home.said("early") == ["Plant the quince", "Done."]
    assert home.sessions()["early"]["parentId"] == EDITOR
    assert home.said(EDITOR)[-1] == "The list has quinces now."  # from its transcript


def test_messages_that_a_summary_replaced_are_kept_but_not_handed_over(home, store):
    archive = blob(store, listing(store, ("user", "Plant the quince"), ("assistant", "Planted.")))
    later = listing(store, ("user", "[Previous conversation summary]: It is planted."), ("user", "Water it"))
    set_root(store, later + b"\x6a " + archive)
    assert shown.prompts(home, TERMINAL) == ["Plant the quince", "Water it"]
    handed = shown.handed_over(home, TERMINAL)
    assert "It is planted." in handed
    assert "Planted." not in handed


def test_only_a_chat_that_the_command_line_still_has_is_resumed(home):
    assert home.json("resume", TERMINAL, "--in", home.path)["command"] == ["cursor-agent", "--resume", TERMINAL]
    find(home, "store.db").unlink()
    for session in (TERMINAL, EDITOR):
        assert "does not have this session" in home.run("resume", session, "--print", "--in", "/", status=1).err


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_sessions_are_found_on_each_system_and_in_moved_folders(home, monkeypatch, system):
    shown.move_settings(home, monkeypatch, system)
    for variable, folder in (("CURSOR_CONFIG_DIR", "chats"), ("CURSOR_DATA_DIR", "projects")):
        shutil.move(home.path / ".cursor" / folder, home.path / variable / folder)
        monkeypatch.setenv(variable, str(home.path / variable))
    sessions = home.sessions()
    assert [sessions[name]["title"] for name in (EDITOR, TERMINAL)] == ["Changing the stock list", "A note on medlars"]
    assert len(sessions) == 4


def test_a_copied_folder_is_read_and_a_projects_name_leads_to_its_folder(home, monkeypatch):
    monkeypatch.delenv("OSTYPE", raising=False)  # the name is of a real folder, so the system has to be the real one
    (folder := home.path / "fruit shop.v2").mkdir()
    name = "-".join("".join(letter if letter.isalnum() else " " for letter in str(folder)).split())
    copy = home.path / "copy" / name
    shutil.move(home.path / ".cursor/projects/w-shop/agent-transcripts", copy / "agent-transcripts")
    assert home.sync(copy)["problems"] == []
    assert {each["agent"] for each in home.sessions().values()} == {"cursor"}
    assert home.sessions()[SUBAGENT]["cwd"] == str(folder)


def test_damaged_databases_get_a_line_each_and_the_transcripts_stand_in(home):
    for name in ("state.vscdb", "store.db"):
        find(home, name).write_bytes(b"damaged" * 1000)
    assert [os.path.basename(problem["path"]) for problem in home.sync()["problems"]] == ["store.db", "state.vscdb"]
    assert len(home.sessions()) == 4


def test_a_damaged_row_gets_one_line_and_stops_no_other_chat(home, editor):
    chat(editor, "0-first", [{"type": 1, "text": "Plant the quince"}, {}])
    editor.execute("INSERT INTO cursorDiskKV VALUES ('bubbleId:0-first:1', '{\"ty')")
    [problem] = home.sync()["problems"]
    assert problem["reason"] == "the row bubbleId:0-first:1 is damaged; the other rows are kept"
    assert home.said("0-first") == ["Plant the quince"]
    assert home.sessions()[EDITOR]["title"] == "Changing the stock list"


def test_an_erased_chat_that_goes_on_keeps_only_what_is_new(home, editor):
    old = [{"type": 1, "text": MARKER}, {"type": 2, "text": f"Noted: {MARKER}"}]
    chat(editor, "erased", old, name=MARKER)
    home.sync()
    home.run("erase", "erased", "--yes")
    chat(editor, "erased", [*old, {"type": 1, "text": "Something new"}], name=f"{MARKER} again")
    assert home.said("erased") == ["Something new"]
    assert traces(home) == []


def test_each_record_is_followed_live(home, editor, store):
    with serving(home) as server:
        server.catch_up()
        chat(editor, "live", [{"type": 1, "text": "greengage"}])
        set_root(store, listing(store, ("user", "bullace")))
        line = {"role": "assistant", "message": {"content": [{"type": "text", "text": "sloe"}]}}
        append(find(home, f"{SUBAGENT}.jsonl"), jsonl([line]))
        wait_until(lambda: all(home.hits(word, "--no-sync") for word in ("greengage", "bullace", "sloe")), seconds=20)
    assert {each["agent"] for each in home.sessions().values()} == {"cursor"}


def test_a_folder_can_be_given_as_a_path_of_the_file_system():
    assert path_of({"fsPath": "/w/fig shop"}) == "/w/fig shop"
