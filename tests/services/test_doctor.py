import json
import os
import random
import signal
import stat
import subprocess
import sys
from contextlib import closing

import apsw
import pytest
from msgspec.structs import replace

import moorage
from moorage import store
from moorage.agents.claude import parser
from moorage.cli.demo import SAMPLES
from moorage.services.doctor import routine
from tests.support import everything
from tests.support.home import DATA, append, contents, tree, write
from tests.support.transcripts import claude, claude_lines, prompt, reply, turns, uuid


def sql(home, statement, *given):
    with closing(store.connect(str(home.store))) as database, database.write() as transaction:
        assert transaction.execute(statement, *given)


def doctor(home, *options, status=0):
    return json.loads(home.run("doctor", "--json", *options, status=status).data)


def checks(home):
    problems = doctor(home, status=1)["problems"]
    assert all(problem["fix"] for problem in problems)
    return {problem["check"] for problem in problems}


def long_session(home, lines=900):
    """Of four blocks."""
    noise = random.Random(1)
    return claude(home.claude, 1, [reply(n, f"word{n} {noise.randbytes(400).hex()}") for n in range(1, lines)])


@pytest.mark.usefixtures("on_each_backend")
def test_each_kind_of_derived_damage_is_found_and_repaired_with_every_seq_unchanged(home):
    everything.fill(home)
    before = everything.portrait(home, home.store)
    assert doctor(home)["problems"] == []
    of_one = f"session = (SELECT key FROM sessions WHERE id = '{uuid(1)}')"
    words = "entry" if home.new_server_store else "rowid"
    sql(home, f"UPDATE ledger SET output = 1 WHERE {of_one}")
    assert checks(home) == {"ledger"}
    sql(home, "UPDATE holders SET number = number + 1")
    sql(home, "UPDATE sessions SET event_count = 77 WHERE id = 'fork'")
    sql(home, f"DELETE FROM entries WHERE {of_one} AND seq = 2")
    sql(home, f"DELETE FROM search WHERE {words} IN (SELECT {words} FROM search WHERE {words} % 3 = 0)")
    sql(home, "UPDATE ledger SET copied = 0 WHERE copied = 1")
    assert checks(home) == {"ledger", "payloads", "totals", "entries", "index"}
    sql(home, "UPDATE sessions SET event_count = 4 WHERE id = 'fork'")
    done = doctor(home, "--repair")
    assert done["problems"] == []
    assert done["lost"] == []
    assert everything.portrait(home, home.store) == before
    assert home.json("--store", done["backup"], "cost")["total"]["output"] != before["cost"]["output"]


def test_a_repair_of_a_healthy_store_changes_no_row(home):
    home.sync(SAMPLES, DATA / "agents", DATA / "cases")
    before = contents(home.store)
    doctor(home, "--repair")
    after = contents(home.store)
    assert [name for name in before if after[name] != before[name]] == ["backups"]


@pytest.mark.usefixtures("on_each_backend")
@pytest.mark.parametrize("harm", ["UPDATE blocks SET data = substr(data, 9)", "DELETE FROM blocks"])
def test_a_damaged_block_affects_no_other_and_is_read_again(home, harm):
    original = long_session(home).read_bytes()
    home.sync()
    sql(home, f"{harm} WHERE number = 1")
    said = home.said(uuid(1))
    assert said[0][:6] == "word1 "
    assert said[-1][:8] == "word899 "
    assert 200 < sum("damaged" in text for text in said) < 260
    assert len(home.hits("word300")) == len(home.hits("--regex", "word899")) == 1
    assert checks(home) == {"blocks"}
    done = doctor(home, "--repair")
    assert done["blocksReadAgain"] == 1
    assert done["lost"] == []
    assert home.run("export", uuid(1), "--format", "raw").data == original


@pytest.mark.parametrize("source", ["gone", "edited", "edited, and its checksum lost"])
def test_a_block_that_cannot_be_read_again_is_named_and_the_rest_is_kept(home, source):
    path = long_session(home)
    total = home.total()
    sql(
        home,
        f"{'DELETE FROM blocks' if 'lost' in source else 'UPDATE blocks SET data = substr(data, 9)'} WHERE number = 1",
    )
    original = path.read_bytes()
    path.unlink() if source == "gone" else path.write_bytes(original.replace(b"word300", b"edit300"))
    done = doctor(home, "--repair", "--no-sync")
    [lost] = done["lost"]
    assert "1 block of" in lost["what"]
    assert lost["sessions"] == [uuid(1)]
    assert "blocks" in {warning["check"] for warning in done["warnings"]}
    assert home.total("--no-sync") == total
    assert "is damaged" in home.run("--no-sync", "restore", uuid(1), "--to", home.path / "back", status=1).err
    copy = home.json("--no-sync", "repair", uuid(1))["sessionId"]
    assert 600 < len(home.said(copy, "--no-sync")) < 899
    home.sync(write(home.path / "found" / path.name, original))
    assert doctor(home, "--repair", "--no-sync")["blocksReadAgain"] == 1


def test_reading_a_block_again_does_not_bring_erased_lines_back(home):
    path = claude(home.claude, 1, [prompt(1, "xylophonic")])
    home.run("erase", uuid(1), "--yes")
    append(path, claude_lines(1, turns(2, 1)))
    home.sync()
    sql(home, "UPDATE blocks SET data = substr(data, 9)")
    assert doctor(home, "--repair")["blocksReadAgain"] == 0
    assert home.hits("--regex", "xylophonic") == []


@pytest.mark.parametrize(
    "harm", ["UPDATE blobs SET data = substr(data, 9)", "UPDATE entries SET body = substr(body, 1, 9) WHERE seq = 1"]
)
def test_a_damaged_payload_is_named_and_its_session_continues(home, harm):
    said = [{"role": "user", "content": text} for text in ("plum " * 9000, "sloe")]
    with moorage.open() as opened:
        (chat := opened.create("chat")).extend(said)
        sql(home, harm)
        with pytest.raises(moorage.StorageError, match="is damaged"):
            chat.context()
        assert checks(home) == {"payloads"}
        assert len(home.hits("sloe")) == 1
        assert {name for each in doctor(home, "--repair")["lost"] for name in each["sessions"]} == {"chat"}
        chat.append(said[0])
        assert chat.context() == said[::-1]


def test_a_damaged_cursor_is_rebuilt(home):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    sql(home, "UPDATE generations SET cursor = substr(cursor, 2)")
    append(path, claude_lines(1, turns(3, 1)))
    assert checks(home) == {"integrity"}
    assert "damaged" in home.sync()["problems"][0]["reason"]
    doctor(home, "--repair")
    assert len(home.said(uuid(1))) == 4


def pages_of(home, name, kind="leaf"):
    with closing(apsw.Connection(str(home.store))) as connection:
        return [
            row[0]
            for row in connection.execute("SELECT pageno FROM dbstat WHERE name = ? AND pagetype = ?", (name, kind))
        ]


def scribble(home, *pages):
    with home.store.open("r+b") as file:
        for page in pages:
            file.seek((page - 1) * 2048)
            file.write(random.Random(page).randbytes(2048))


@pytest.mark.parametrize(
    "part", ["entries", "sessions", "ledger", "search_data", "generations", "blocks", "header", "end"]
)
def test_a_damaged_file_is_salvaged_and_what_the_agents_still_have_comes_back(home, part):
    home.add_samples()
    long_session(home)
    with moorage.open() as opened:
        opened.create("chat").append({"role": "user", "content": "a library sloe"})
    before = home.total(), {name: sorted(home.said(name)) for name in home.sessions()}
    if part == "header":
        write(home.store, bytes(100) + home.store.read_bytes()[100:])
    elif part == "end":
        os.truncate(home.store, home.store.stat().st_size - 5000)
    else:
        pages = pages_of(home, part, "overflow" if part == "blocks" else "leaf")
        scribble(home, pages[len(pages) // 2])
    damaged = home.store.read_bytes()
    assert checks(home) == {"integrity"}
    done = doctor(home, "--repair")
    assert done["problems"] == []
    assert tree(home.data)[os.path.basename(done["backup"])] == damaged
    assert (home.total(), {name: sorted(home.said(name)) for name in home.sessions()}) == before
    assert len(home.hits("sloe")) == len(home.hits("word450")) == 1
    with moorage.open() as opened:
        opened.get("chat").append({"role": "user", "content": "on"})
        assert len(opened.get("chat").context()) == 2


def test_library_entries_that_are_lost_are_counted_and_the_session_continues(home):
    with moorage.open() as opened:
        opened.create("chat").extend([{"role": "user", "content": f"{n} " + "plum " * 40} for n in range(200)])
    pages = pages_of(home, "entries")
    scribble(home, pages[0], pages[3], pages[9], pages[-1])
    lost = doctor(home, "--repair")["lost"]
    left = len(home.said("chat"))
    assert 165 < left < 200
    assert f"{200 - left} entries of chat" in [each["what"] for each in lost]
    with moorage.open() as opened:
        opened.get("chat").append({"role": "user", "content": "on"})
        assert len(opened.get("chat").context()) == left + 1


def test_a_salvage_keeps_erased_lines_out_and_continues_after_a_kill(home, monkeypatch):
    path = claude(home.claude, 1, [prompt(1, "xylophonic")])
    home.run("erase", uuid(1), "--yes")
    scribble(home, *pages_of(home, "erasing"))
    with monkeypatch.context() as patch:
        patch.setattr("os.ftruncate", lambda *arguments: signal.raise_signal(signal.SIGINT))
        home.run("doctor", "--repair", status=130)
    assert "doctor --repair" in home.run("sessions", status=1).err
    assert os.path.exists(doctor(home, "--repair")["backup"])
    append(path, claude_lines(1, turns(2, 1)))
    assert home.hits("xylophonic") == []
    assert len(home.hits("answer3")) == 1
    home.store.write_bytes(b"")
    assert "is empty" in home.run("doctor", status=1).err


def test_a_damaged_file_is_not_replaced_under_another_program(home):
    long_session(home)
    home.sync()
    scribble(home, pages_of(home, "entries")[2])
    before = home.store.read_bytes()
    hold = "import sys, moorage; store = moorage.open(); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert "another program" in home.run("doctor", "--repair", status=3).err
    assert home.store.read_bytes() == before


def test_a_file_that_was_never_a_store_is_left_alone(home):
    notes = write(home.path / "notes.db", b"my notes, which matter\n" * 500)
    assert "left as it was" in home.run("--store", notes, "doctor", "--repair", status=1).err
    assert tree(home.path) == {"notes.db": b"my notes, which matter\n" * 500}


def test_modes_tmux_and_the_agents_clean_up_each_have_a_fix(home, monkeypatch):
    assert "no store yet" in home.run("doctor").out
    claude(home.claude, 1, turns(1, 1))
    home.sync()
    monkeypatch.setenv("PATH", "/nowhere")
    assert {warning["check"] for warning in doctor(home)["warnings"]} == {"tmux", "clean-up"}
    home.store.chmod(0o644)
    write(home.claude / "settings.json", b'{"cleanupPeriodDays": 3}')
    said = home.run("doctor", status=1).out
    assert all(text in said for text in ("chmod 600", "after 3 days", "cleanupPeriodDays", "2 problems."))
    write(home.claude / "settings.json", b'{"cleanupPeriodDays": 9999}')
    doctor(home, "--repair")
    assert stat.S_IMODE(home.store.stat().st_mode) == 0o600


@pytest.mark.usefixtures("on_each_backend")
def test_a_newer_parser_reads_old_history_again_and_continues_after_a_stop(home, monkeypatch):
    with monkeypatch.context() as older:
        read = parser.ClaudeParser.parse
        older.setattr(parser.ClaudeParser, "parse", lambda *given: replace(read(*given), content=None, reply=None))
        for number in (1, 2, 3):
            claude(home.claude, number, turns(10 * number, 2))
        home.run("rename", uuid(1), "Mine")
        assert home.hits("question10") == []
        assert home.total()["output"] == 0
    home.remove_agents()
    monkeypatch.setattr("moorage.store.parser_versions.SHARED_VERSION", 1000)
    monkeypatch.setattr("moorage.store.session_batches._SESSIONS_AT_ONCE", 1)
    shown = []

    def stop_once(progress, done, total):
        shown.append((done, total))
        if len(shown) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("moorage.cli.common.SyncProgress.rereading", stop_once)
    home.run("sessions", status=130)
    assert [hit["seq"] for hit in home.hits("answer13")] == [4]
    assert [each["title"] for each in home.sessions().values()] == ["question30", "question20", "Mine"]
    assert home.total()["output"] == 600
    assert shown == [(0, 3), (1, 3), (0, 2), (1, 2)]
    assert doctor(home)["problems"] == []


@pytest.mark.usefixtures("on_each_backend")
def test_a_routine_check_reads_what_changed_says_what_it_skipped_and_is_full_when_that_is_due(home, monkeypatch):
    monkeypatch.setattr(routine, "_SMALL_STORE_BYTES", 0)
    claude(home.claude, 1, turns(1, 2))
    home.sync()
    assert doctor(home)["skipped"] is None
    assert doctor(home)["skipped"]["sessions"] == 1
    assert "Skipped 1 unchanged session" in home.run("doctor").out

    sql(home, "UPDATE ledger SET output = 1")
    assert doctor(home)["problems"] == []
    with monkeypatch.context() as patch:
        patch.setattr(routine, "_FULL_EVERY_MS", 0)
        assert checks(home) == {"ledger"}
    assert checks(home) == {"ledger"}  # the next check does not forget it
    assert doctor(home, "--repair")["skipped"] is None

    with moorage.open(home.store) as opened:
        opened.create("chat").append({"role": "user", "content": "new"})
    claude(home.claude, 2, turns(10, 1))
    home.sync()
    sql(home, "UPDATE entries SET body = ? WHERE body IS NOT NULL", b"\xff\xff")
    sql(home, "UPDATE blocks SET data = ?", b"\0")
    routinely, fully = doctor(home, status=1), doctor(home, "--full", status=1)
    assert {one["check"]: one["sessions"] for one in routinely["problems"]} == {
        "blocks": [uuid(2)],
        "payloads": ["chat"],
    }
    assert fully["problems"][0]["sessions"] == [uuid(1), uuid(2)]
