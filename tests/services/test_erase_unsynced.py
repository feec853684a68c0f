"""Nothing that a session held when it was erased comes back, even if no sync had read it."""

import pytest

from moorage.core.errors import StorageError
from tests.support.home import append, write
from tests.support.traces import MARKER, traces
from tests.support.transcripts import (
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    lately,
    prompt,
    turns,
    uuid,
)

pytestmark = pytest.mark.usefixtures("on_each_backend")


def erase(home):
    home.run("erase", uuid(1), "--yes", "--no-sync")


def grow_and_move(path, folder):
    """Add a line that no sync has read to a transcript, and move it."""
    moved = write(folder / path.name, path.read_bytes() + claude_lines(1, [prompt(3, MARKER)]))
    path.unlink()
    return moved


def afterwards(number):
    return lately([prompt(number, "afterwards")], minutes=-1)


def spawned_by(parent):
    return {"subagent": {"thread_spawn": {"parent_thread_id": uuid(parent), "depth": parent}}}


def test_a_file_that_was_moved_and_has_grown(home):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    stashed = grow_and_move(path, home.path / "stash")
    erase(home)
    moved = write(home.claude / "projects/-w-other" / path.name, stashed.read_bytes())
    assert home.sessions() == {}
    assert traces(home) == []
    append(moved, claude_lines(1, lately([prompt(4, "afterwards")], minutes=-1)))
    assert home.said(uuid(1)) == ["afterwards"]
    assert traces(home) == []
    home.sync("--reimport", moved)
    assert MARKER in home.said(uuid(1))


def test_subagents_that_were_never_synced(home):
    codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "Go", 100)])
    home.sync()
    erase(home)
    for number in (2, 3):  # these are dated before the erasure, and were out of its sight
        header = codex_header(uuid(number), source=spawned_by(number - 1))
        codex(home.codex, uuid(number), [header, *codex_turn(number, MARKER, 100)])
    assert home.sessions() == {}
    assert traces(home) == []


def test_an_erasure_finds_unsynced_subagents_and_stores_no_other_session(home):
    codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "Go", 100)])
    home.sync()
    for number, parent in ((3, 1), (2, 3)):
        header = codex_header(uuid(number), source=spawned_by(parent))
        codex(home.codex, uuid(number), [header, *codex_turn(number, MARKER, 100)])
    claude(home.claude, 4, turns(1, 1))
    assert home.json("erase", uuid(1), "--yes", "--no-sync")["sessions"] == 3
    assert home.sessions("--no-sync") == {}


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_line_in_another_project_folder_does_not_return_in_a_fork(home, is_copied):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    moved = grow_and_move(path, home.claude / "projects/-w-other")
    if is_copied:
        claude(home.claude, 1, turns(1, 1))
    erase(home)
    moved.unlink()
    claude(home.claude, 2, [prompt(3, MARKER), prompt(4, "its own")])
    assert home.said(uuid(2)) == ["its own"]
    assert traces(home) == []


def test_a_line_in_a_file_that_is_out_of_sight_does_not_return_in_a_fork(home):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    grow_and_move(path, home.path / "stash")
    erase(home)
    claude(home.claude, 2, [*turns(1, 1), prompt(3, MARKER), *afterwards(4)])
    assert home.said(uuid(2)) == ["afterwards"]
    assert traces(home) == []


@pytest.mark.parametrize("in_one_sync", [False, True])
def test_a_line_that_a_later_sync_skipped_does_not_return_in_a_fork(home, in_one_sync):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    erase(home)
    write(home.claude / "projects/-w-another" / path.name, path.read_bytes() + claude_lines(1, [prompt(3, MARKER)]))
    if not in_one_sync:
        home.sync()
    claude(home.claude, 2, [prompt(3, MARKER), *afterwards(4)])
    assert home.said(uuid(2)) == ["afterwards"]
    assert traces(home) == []


def test_a_copy_that_could_not_be_synced_first_does_not_return_in_a_fork(home, monkeypatch):
    path = claude(home.claude, 1, turns(1, 1))
    monkeypatch.setattr("moorage.ingest.source_files._CLOCK_TICK", -1)  # or a file just written is read again
    home.sync()
    copy = write(home.claude / "projects/-w-other" / path.name, claude_lines(1, [prompt(3, MARKER)]))

    def fail(*arguments):
        raise StorageError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("moorage.ingest.importer.Importer.import_files", fail)
        erase(home)
    copy.unlink()
    claude(home.claude, 2, [*turns(1, 1), prompt(3, MARKER), *afterwards(4)])
    assert home.said(uuid(2)) == ["afterwards"]


def test_a_session_that_stays_keeps_its_lines_when_the_erased_one_was_out_of_sight(home):
    path = claude(home.claude, 1, turns(1, 1))
    kept = [*turns(1, 1), prompt(5, "kept")]
    fork = claude(home.claude, 2, kept)
    home.sync()
    grow_and_move(path, home.path / "stash")
    home.run("erase", uuid(1), "--yes", "--no-sync", "--keep-shared")
    write(fork, claude_lines(2, [{"type": "mode"}, *kept, prompt(6, "rewritten")]))
    claude(home.claude, 3, [*kept, *afterwards(7)])
    claude(home.claude, 4, [*turns(1, 1), prompt(3, MARKER), *afterwards(8)])
    assert home.said(uuid(2)) == ["question1", "answer2", "kept", "rewritten"]
    assert home.said(uuid(3)) == ["question1", "answer2", "kept", "afterwards"]
    assert traces(home) == []


def test_retention_takes_no_lines_from_a_fork_that_is_synced_later(home):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    path.unlink()
    home.run("gc", "--retention-days", 1)
    claude(home.claude, 2, [*turns(1, 1), prompt(3, "its own")])
    assert home.said(uuid(2)) == ["its own"]


def test_side_files_that_turn_up_later(home):
    claude(home.claude, 1, turns(1, 1))
    side = write(home.path / f"stash/{uuid(1)}/tool-results/out.txt", MARKER.encode()).parents[1]
    write(side / "subagents/agent-a1.jsonl", claude_lines(1, [prompt(9, MARKER, isSidechain=True)]))
    home.sync()
    erase(home)
    side.rename(home.claude / "projects/-w-app" / side.name)
    assert home.sessions() == {}
    assert traces(home) == []


def test_a_line_that_was_half_written(home):
    line = claude_lines(1, [prompt(3, MARKER)])
    append(path := claude(home.claude, 1, turns(1, 1)), line[:-4])
    home.sync()
    erase(home)
    append(path, line[-4:] + claude_lines(1, lately([prompt(4, "afterwards")], minutes=-1)))
    assert home.said(uuid(1)) == ["afterwards"]
    assert traces(home) == []
