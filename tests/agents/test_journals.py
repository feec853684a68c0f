"""A long session in an agent's database is followed without reading all of it again."""

import json
import random

import pytest

from moorage.ingest import journals

OPENCODE_SESSION = "ses_d53ce5fccffe1QI5NyuNpgQ22o"


class Hermes:
    session = "first"

    def __init__(self, database):
        self.database = database

    def put(self, number, text, version=0):
        sql = "REPLACE INTO messages (id, session_id, role, content, timestamp) VALUES (?, 'first', 'user', ?, ?)"
        self.database.execute(sql, (1000 + number, text, 1_800_000_000 + number))

    def delete(self, number):
        self.database.execute("DELETE FROM messages WHERE id = ?", (1000 + number,))


class OpenCode:
    session = OPENCODE_SESSION

    def __init__(self, database):
        self.database = database

    def put(self, number, text, version=0):
        name, at = f"msg_z{number:04}", 1_800_000_000_000 + number
        message, part = {"role": "user", "time": {"created": at}}, {"type": "text", "text": text}
        sql = "INSERT OR IGNORE INTO message VALUES (?, ?, ?, ?, ?)"
        self.database.execute(sql, (name, self.session, at, at, json.dumps(message)))
        row = (f"p{name}", name, self.session, at, at + version, json.dumps(part))
        self.database.execute("REPLACE INTO part VALUES (?, ?, ?, ?, ?, ?)", row)

    def delete(self, number):
        self.database.execute("DELETE FROM part WHERE message_id = ?", (f"msg_z{number:04}",))
        self.database.execute("DELETE FROM message WHERE id = ?", (f"msg_z{number:04}",))


@pytest.fixture(params=["hermes", "opencode"])
def agent(request):
    agent = {"hermes": Hermes, "opencode": OpenCode}[request.param](request.getfixturevalue(request.param))
    for number in range(200):
        agent.put(number, f"message {number} " + "padding " * 200)  # more than one block in all
    return agent


def test_a_new_message_reads_neither_the_journal_nor_the_earlier_messages(home, agent, monkeypatch):
    home.sync()
    compared, checksum = [], journals._row_checksum
    monkeypatch.setattr(journals, "_row_checksum", lambda record: compared.append(record) or checksum(record))
    monkeypatch.setattr(journals, "compare_in_full", lambda *arguments: pytest.fail("the whole journal was read"))
    for number in range(200, 203):
        compared.clear()
        agent.put(number, f"quince {number}")
        assert home.sync()["problems"] == []
        assert home.said(agent.session, "--no-sync")[-1] == f"quince {number}"
        assert len(compared) < 80


def test_edits_and_deletions_anywhere_leave_nothing_for_a_full_comparison_to_find(home, agent):
    home.sync()
    chance, present = random.Random(7), list(range(200))
    for step in range(200, 224):
        chosen = chance.choice(present[-5:] if chance.random() < 0.6 else present)
        if step % 3 == 0:
            agent.put(chosen, f"edited at step {step}", version=step)
        elif step % 3 == 1:
            agent.delete(chosen)
            present.remove(chosen)
        agent.put(step, f"added at step {step}")
        present.append(step)
        assert home.sync()["entries"] > 0
        assert home.sync("--reimport")["entries"] == 0, f"step {step} was missed"
    assert home.json("doctor")["problems"] == []


def test_a_blob_that_is_not_text_is_stored_without_loss(home, hermes):
    hermes.execute("ALTER TABLE messages ADD COLUMN signature BLOB")
    hermes.execute("UPDATE messages SET signature = ?", (b"\x00\xff\xfe",))
    exported = json.loads(home.run("export", "helper", "--format", "raw").data)
    assert exported["messages"][0]["signature"] == {"$base64": "AP/+"}
