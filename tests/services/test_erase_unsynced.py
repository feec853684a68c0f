"""Nothing that a session held when it was erased comes back, even if no sync had read it."""

import pytest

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


def test_a_file_that_was_moved_and_has_grown(home):
    path = claude(home.claude, 1, turns(1, 1))
    home.sync()
    moved = write(
        home.claude / "projects/-w-other" / path.name, path.read_bytes() + claude_lines(1, [prompt(3, MARKER)])
    )
    path.unlink()
    erase(home)
    assert home.sessions() == {}
    assert traces(home) == []
    append(moved, claude_lines(1, lately([prompt(4, "afterwards")], minutes=-1)))
    assert home.said(uuid(1)) == ["afterwards"]
    assert traces(home) == []
    home.sync("--reimport", moved)
    assert MARKER in home.said(uuid(1))


def test_subagents_that_were_never_synced(home):
    def spawned_by(parent):
        return {"subagent": {"thread_spawn": {"parent_thread_id": uuid(parent), "depth": parent}}}

    codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "Go", 100)])
    home.sync()
    for number in (2, 3):
        header = codex_header(uuid(number), source=spawned_by(number - 1))
        codex(home.codex, uuid(number), [header, *codex_turn(number, MARKER, 100)])
    erase(home)
    assert home.sessions() == {}
    assert traces(home) == []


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
