"""Finding files, and following them as they grow, move and are rewritten."""

import json
import os
import pkgutil
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.agents import AGENTS
from moorage.cli.demo import SAMPLES
from moorage.core import codec
from moorage.ingest import generations
from moorage.ingest.parse import JsonLinesParser
from moorage.store.blocks import BLOCK_BYTES
from tests.support.home import DATA, append, tree, write
from tests.support.transcripts import (
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    pi,
    pi_turn,
    prompt,
    qwen,
    qwen_reply,
    reply,
    turns,
    uuid,
)

NOTHING = {"files": 0, "sessions": 0, "entries": 0, "problems": []}


def raw(home, session, *more):
    return home.run("export", session, "--format", "raw", *more).data


def test_the_agents_folders_are_found_and_only_read(home):
    home.add_samples()
    before = [tree(folder) for folder in (home.claude, home.codex, home.pi)]
    assert home.sync() == {"files": 31, "sessions": 26, "entries": 796, "problems": []}
    assert home.sync() == NOTHING
    assert home.sync("--reimport") == NOTHING
    assert [tree(folder) for folder in (home.claude, home.codex, home.pi)] == before


@pytest.mark.parametrize(
    ("variable", "folder", "sessions"),
    [
        ("CLAUDE_CONFIG_DIR", "claude", 9),
        ("CODEX_HOME", "codex", 11),
        ("PI_CODING_AGENT_DIR", "pi", 6),
        ("PI_CODING_AGENT_SESSION_DIR", "pi/sessions/--tmp-demo-shop--", 6),
    ],
)
def test_environment_overrides_are_followed(home, monkeypatch, variable, folder, sessions):
    monkeypatch.setenv(variable, str(SAMPLES / folder))
    assert home.sync()["sessions"] == sessions


def test_the_session_folder_in_pi_settings_is_followed(home):
    write(home.pi / "settings.json", json.dumps({"sessionDir": str(SAMPLES / "pi/sessions")}).encode())
    assert home.sync()["sessions"] == 6


def test_the_agent_is_identified_by_content(home):
    for number, agent in enumerate(("claude", "codex", "pi")):
        path = write(home.path / f"notes{number}.txt", (DATA / f"handbuilt/{agent}.jsonl").read_bytes())
        home.sync(path)
        [session] = home.sessions("--agent", agent)
        assert home.said(session) == ["Handed-over question", "Handed-over answer"]


def test_a_transcript_that_is_named_brings_its_side_files(home):
    home.sync(SAMPLES / "claude/projects/-tmp-demo-shop/44444444-4444-4444-8444-444444444444.jsonl")
    assert home.sessions()["a81817f855d8f1ae8"]["title"] == "Check stock"


def test_a_named_file_in_one_agents_folder_is_not_offered_to_the_others(home):
    like_cursors = b'{"role": "user", "message": {"content": [{"type": "text", "text": "Hello"}]}}\n'
    home.sync(write(home.claude / f"projects/-shop/{uuid(1)}.jsonl", like_cursors))
    home.sync(write(home.path / f"copies/{uuid(2)}.jsonl", like_cursors))
    assert {name: session["agent"] for name, session in home.sessions().items()} == {
        uuid(1): "claude",
        uuid(2): "cursor",
    }


def test_a_link_does_not_hide_whose_folder_a_named_file_is_in(home):
    like_cursors = b'{"role": "user", "message": {"content": [{"type": "text", "text": "Hello"}]}}\n'
    real = write(home.path / f"dotfiles/projects/-shop/{uuid(1)}.jsonl", like_cursors)
    home.claude.symlink_to(home.path / "dotfiles")
    home.sync(real)
    assert [session["agent"] for session in home.sessions().values()] == ["claude"]


def test_a_missing_path_is_an_error_before_anything_is_read(home):
    assert "there is no file or folder" in home.run("sync", SAMPLES, home.path / "nowhere", status=1).err
    assert home.sessions() == {}


def test_only_what_is_new_is_parsed(home, monkeypatch):
    path = claude(home.claude, 1, [prompt(n, f"word{n} " * 20_000) for n in range(100)])
    home.sync()
    append(path, claude_lines(1, turns(200, 1)))
    read, feed = [], JsonLinesParser.feed
    monkeypatch.setattr(JsonLinesParser, "feed", lambda parser, data: read.append(data) or feed(parser, data))
    assert home.sync() == {"files": 1, "sessions": 1, "entries": 2, "problems": []}
    assert 0 < sum(map(len, read)) < 6 * BLOCK_BYTES < path.stat().st_size / 5
    assert raw(home, uuid(1)) == path.read_bytes()


@given(st.data())
def test_a_file_synced_at_any_byte_offsets_matches_one_synced_whole(home, data):
    name = data.draw(st.sampled_from(sorted(SAMPLES.glob("*/*s/**/*-*.jsonl"))))
    whole, place = name.read_bytes(), name.relative_to(SAMPLES)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), min_size=1, max_size=5)))
    views = []
    for ends in ([len(whole)], [*cuts, len(whole)]):
        home.start_afresh()
        for end in ends:
            assert home.sync(write(home.path / place, whole[:end]))["problems"] == []
        [session] = home.sessions()
        assert raw(home, session) == whole
        views.append((home.json("show", session, "--all"), home.total()))
    assert views[0] == views[1]


def test_a_last_line_without_a_newline_is_read_at_once_and_only_once(home):
    path = claude(home.claude, 1, turns(1, 1))
    path.write_bytes(path.read_bytes().rstrip())
    assert home.total()["output"] == 100
    append(path, b"\nnot json\n" + claude_lines(1, turns(3, 1)))
    report = home.sync()
    assert report["entries"] == 2
    assert [problem["line"] for problem in report["problems"]] == [3]


def test_a_file_that_is_moved_copied_or_linked_counts_once(home):
    path = claude(home.claude, 1, turns(1, 2))
    home.sync()
    elsewhere = home.claude / "projects/-w-other"
    elsewhere.mkdir()
    shutil.copy(path, elsewhere / "backup.jsonl")
    os.link(path, path.with_name("hard.jsonl"))
    moved = path.rename(elsewhere / path.name)
    (elsewhere / f"{uuid(9)}.jsonl").symlink_to(moved)
    (elsewhere / "loop").symlink_to(home.claude / "projects")
    assert home.sync() == NOTHING
    append(moved, claude_lines(1, turns(5, 1)))
    assert home.sync()["entries"] == 2
    assert list(home.sessions()) == [uuid(1)]
    assert home.total()["output"] == 300
    assert len(home.hits("question1")) == 1


def test_two_copies_in_one_sync_count_once_and_the_longer_is_stored(home):
    claude(home.path / "a", 1, turns(1, 1))
    longer = claude(home.path / "b", 1, turns(1, 3))
    claude(home.path / "c", 1, turns(1, 2))
    assert home.sync(home.path / "a", home.path / "b", home.path / "c")["entries"] == 6
    assert raw(home, uuid(1)) == longer.read_bytes()


@pytest.mark.parametrize("keep", [0, 10, 700])
def test_truncation_loses_nothing(home, keep):
    path = claude(home.claude, 1, turns(1, 3))
    whole = path.read_bytes()
    home.sync()
    os.truncate(path, keep)
    assert home.sync() == NOTHING
    assert raw(home, uuid(1)) == whole


def test_a_rewrite_starts_a_generation_and_all_are_stored(home):
    path = claude(home.claude, 1, turns(1, 3))
    first = path.read_bytes()
    home.sync()
    second = claude(home.claude, 1, turns(1, 1) + turns(11, 1)).read_bytes()
    assert home.sync()["entries"] == 2
    assert home.total()["output"] == 400
    assert len(home.hits("question5")) == 1
    assert len(home.hits("question1")) == 1
    assert raw(home, uuid(1)) == second
    assert raw(home, uuid(1), "--generation", 1) == first
    path.unlink()
    assert "chose generation 2 of 2" in home.run("restore", uuid(1)).err
    assert path.read_bytes() == second


def test_going_back_to_an_earlier_generation_makes_it_the_latest(home):
    first = claude(home.claude, 1, turns(1, 2)).read_bytes()
    home.sync()
    path = claude(home.claude, 1, turns(11, 1))
    home.sync()
    path.write_bytes(first)
    assert home.sync() == NOTHING
    assert raw(home, uuid(1)) == first


@pytest.mark.parametrize("size", [10, 40_000])
@pytest.mark.parametrize("grown", [False, True])
def test_an_edit_that_keeps_the_length_and_time_is_noticed(home, size, grown):
    path = claude(home.claude, 1, [prompt(n, f"word{n} " * size) for n in range(10)] + [reply(10, "apple")])
    home.sync()
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"apple", b"melon") + claude_lines(1, turns(20, 1)) * grown)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(home.hits("apple")) == 1
    assert len(home.hits("melon")) == 1
    assert home.total()["output"] == 100 + 100 * grown
    assert raw(home, uuid(1)) == path.read_bytes()


def test_a_rewrite_between_comparing_and_reading_does_not_replace_stored_bytes(home, monkeypatch):
    path = claude(home.claude, 1, turns(1, 2))
    first = path.read_bytes()
    home.sync()
    append(path, claude_lines(1, turns(5, 1)))
    find = generations.find

    def find_then_rewrite(*arguments):
        match = find(*arguments)
        claude(home.claude, 1, turns(21, 4))
        return match

    with monkeypatch.context() as patch:
        patch.setattr(generations, "find", find_then_rewrite)
        home.sync()
    assert raw(home, uuid(1)) == path.read_bytes()
    assert raw(home, uuid(1), "--generation", 1) == first


def reformatted(data):
    return b"".join(json.dumps(json.loads(line), sort_keys=True).encode() + b"\n" for line in data.split(b"\n")[:-1])


RESAVES = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "no last newline": lambda data: data.rstrip(),
    "blank lines": lambda data: data.replace(b"\n", b" \n\n"),
    "utf-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "reformatted": reformatted,
}


@pytest.mark.parametrize("resave", RESAVES)
def test_an_editors_resave_adds_nothing(home, resave):
    home.add_samples()
    before = (home.sessions(), home.total(), home.hits("shop", "--limit", 999))
    for path in home.path.rglob("*.jsonl"):
        path.write_bytes(RESAVES[resave](path.read_bytes()))
    report = home.sync()
    assert report["entries"] == 0
    assert report["problems"] == []
    assert (home.sessions(), home.total(), home.hits("shop", "--limit", 999)) == before


@pytest.mark.parametrize("resave", RESAVES)
def test_a_file_first_seen_after_a_resave_is_read_and_comes_back_as_it_was(home, resave):
    path = claude(home.claude, 1, turns(1, 2))
    path.write_bytes(saved := RESAVES[resave](path.read_bytes()))
    assert home.said(uuid(1)) == ["question1", "answer2", "question3", "answer4"]
    path.unlink()
    home.run("restore", uuid(1))
    assert path.read_bytes() == saved


def test_a_rollout_that_is_archived_compressed_and_resumed_counts_once(home):
    path = codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "first", 100)])
    data = path.read_bytes()
    home.sync()
    packed = write(home.codex / f"archived_sessions/{path.name}.zst", codec.zstd().compress(data))
    path.unlink()
    assert home.sync() == NOTHING
    packed.unlink()
    codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "first", 100), *codex_turn(9, "second", 200)])
    assert home.total()["output"] == 200
    assert raw(home, uuid(1)) == path.read_bytes()


def test_a_rollout_first_seen_compressed_comes_back_compressed(home):
    turn = codex_turn(1, "quince " * 200_000, 100)
    path = codex(home.codex, uuid(1), [codex_header(uuid(1)), *turn])
    data, zstd = path.read_bytes(), codec.zstd()
    frames = zstd.compress(data[:100], 19) + zstd.compress(data[100:], 1)
    packed = write(home.codex / f"archived_sessions/{path.name}.zst", frames)
    path.unlink()
    assert len(home.hits("quince")) == 1
    assert raw(home, uuid(1)) == data
    assert home.json("restore", uuid(1))["written"] == []
    packed.unlink()
    assert home.json("restore", uuid(1))["paths"] == [str(packed)]
    assert packed.read_bytes() == frames


def test_a_path_that_now_holds_another_session_leaves_the_first_whole(home):
    first = pi(home.pi, uuid(1), pi_turn(1, "one"))
    data = first.read_bytes()
    home.sync()
    pi(home.pi, uuid(2), pi_turn(5, "two")).replace(first)
    assert sorted(home.sessions()) == [uuid(1), uuid(2)]
    assert raw(home, uuid(1)) == data


def test_read_commands_sync_first_but_never_into_a_named_store(home, monkeypatch):
    named = home.path / "named.db"
    assert "there is no store" in home.run("--store", named, "sessions", status=1).err
    assert not named.exists()
    home.run("--store", named, "sync", claude(home.path / "other", 2, turns(1, 1)))
    claude(home.claude, 1, turns(11, 1))
    assert home.sessions("--no-sync") == {}
    assert list(home.sessions("--store", named)) == [uuid(2)]
    assert list(home.sessions()) == [uuid(1)]
    monkeypatch.setenv("MOORAGE_STORE", str(named))
    assert list(home.sessions()) == [uuid(2)]
    assert list(home.sessions("--store", home.store)) == [uuid(1)]
    home.sync()
    assert sorted(home.sessions()) == [uuid(1), uuid(2)]


@pytest.mark.parametrize("command", [["sync"], ["sessions"], ["search", "x"], ["cost"]])
def test_with_no_history_commands_say_where_they_looked(home, command):
    result = home.run(*command, "--json")
    assert json.loads(result.out)
    for place in (home.claude / "projects", home.codex / "sessions", home.pi / "sessions", "moorage demo"):
        assert str(place) in result.err


def test_a_project_is_its_repository_across_worktrees(home, needs):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run([needs("git"), *identity, "-C", home.path, *arguments], check=True, capture_output=True)

    git("init", "shop")
    git("-C", "shop", "commit", "--allow-empty", "-m", "Start")
    git("-C", "shop", "worktree", "add", "../shop-fix")
    folders = ["shop", "shop/src", "shop-fix", "shop-fix/src", "shop/.claude/worktrees/removed", "plain"]
    for number, folder in enumerate(folders):
        claude(home.claude, number, [prompt(number, "hello", cwd=str(home.path / folder))])
    projects = [session["project"] for _, session in sorted(home.sessions().items())]
    assert projects == [(home.path / "shop").as_posix()] * 5 + [(home.path / "plain").as_posix()]
    assert len(home.sessions("--project", "shop")) == len(home.sessions("--project", home.path / "shop-fix")) == 5
    git("-C", "shop", "worktree", "remove", "../shop-fix")
    claude(home.claude, 2, [prompt(2, "hello", cwd=str(home.path / "shop-fix")), reply(3, "more")])
    assert home.sessions()[uuid(2)]["project"] == (home.path / "shop").as_posix()


def test_a_folder_of_the_users_called_projects_is_not_claude_codes(home):
    inner = home.path / "projects/evals" / uuid(9)
    write(inner / ".env", b"kumquat")
    codex(inner / "codex", uuid(1), [codex_header(uuid(1)), *codex_turn(1, "first", 100)])
    home.sync(home.path / "projects")
    assert list(home.sessions()) == [uuid(1)]
    assert home.total()["output"] == 100
    assert home.hits("--regex", "kumquat") == []


def test_side_files_come_back_through_a_linked_folder_and_hard_links(home):
    (home.path / "disk").mkdir()
    home.claude.mkdir()
    (home.claude / "projects").symlink_to(home.path / "disk")
    folders = [claude(home.claude, n, [prompt(n, "hi", cwd="/moved")]).with_suffix("") for n in (1, 2)]
    folders[1].mkdir()
    os.link(write(folders[0] / "memory.md", b"notes"), folders[1] / "memory.md")
    for session in home.sessions():
        home.run("restore", session, "--to", home.path / "back")
    assert tree(home.path / "back/projects") == tree(home.path / "disk")


def test_a_title_is_that_of_the_file_written_last(home):
    side = claude(home.claude, 1, turns(1, 1)).with_suffix("") / "custom-title.json"
    for title in "ABA":
        write(side, json.dumps({"customTitle": title}).encode())
        assert home.sessions()[uuid(1)]["title"] == title
    live = claude(home.claude, 1, [*turns(1, 1), {"type": "custom-title", "customTitle": "New"}])
    backup = write(home.path / "backup" / live.name, live.read_bytes().replace(b"New", b"Old"))
    os.utime(backup, (1e9, 1e9))
    home.sync(live, backup)
    assert home.sessions()[uuid(1)]["title"] == "New"


def test_an_edit_that_keeps_its_length_is_seen_when_it_comes_with_an_append(home):
    path = claude(home.claude, 1, [prompt(n, f"word{n:03} " * 5_000) for n in range(100)])
    home.sync()
    with path.open("r+b") as file:
        file.seek(file.read().index(b"word050"))
        file.write(b"quince ")
    append(path, claude_lines(1, turns(200, 1)))
    assert len(home.hits("quince")) == 1
    assert raw(home, uuid(1)) == path.read_bytes()


@pytest.mark.parametrize("where", ["parser.ClaudeParser.parse", "parser.ClaudeParser.identify"])
def test_a_parsers_exception_stops_only_what_it_was_reading(home, monkeypatch, where):
    def fail(*arguments):
        raise KeyError("odd")

    claude(home.claude, 1, turns(1, 1))
    pi(home.pi, uuid(2), pi_turn(1, "quince"))
    original = pkgutil.resolve_name(f"moorage.agents.claude.{where}")
    odd = lambda *given: (fail if "question1" in str(given) else original)(*given)  # noqa: E731
    monkeypatch.setattr(f"moorage.agents.claude.{where}", odd)
    assert len(home.sync()["problems"]) == 1
    assert len(home.hits("quince")) == 1


def test_a_skipped_file_is_read_once_its_format_is_known(home, monkeypatch):
    path = qwen(home.path / "elsewhere", [qwen_reply(1, 100)])
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(AGENTS["qwen"].parser, "identify", lambda *given: None)
        earlier_release.setattr(AGENTS["qwen"].parser, "identify_by_path", lambda *given: None)
        home.sync(path.parent)
        assert home.sessions("--no-sync") == {}
    with closing(sqlite3.connect(home.store)) as store, store:
        store.execute("DELETE FROM parser_versions WHERE agent = 'qwen'")
    home.sync(path.parent)
    assert list(home.sessions("--no-sync")) == [uuid(1)]
