import errno
import os
import shutil
import time

import pytest

from moorage.cli.demo import SAMPLES
from moorage.platform import files, permissions
from tests.support.home import append, tree, write
from tests.support.transcripts import claude, codex_header, codex_turn, jsonl, pi, pi_turn, prompt, stamp, turns, uuid

FORK, PARENT = "01a2ac30-936b-76c2-98c2-2a4bdbe31630", "01a2ac30-900d-7c31-9513-813f7cde9e8b"


@pytest.fixture
def kept(home):
    """The samples are in the store, and the agents have since deleted them."""
    home.add_samples()
    home.sync()
    home.remove_agents()


def test_every_file_comes_back_byte_for_byte_fresh_and_private(home, kept):
    start = time.time() - 1
    for session in home.json("sessions")["sessions"]:
        home.run("restore", session["id"])
    for agent, folder in (("claude", home.claude), ("codex", home.codex), ("pi", home.pi)):
        assert tree(folder) == {name: data for name, data in tree(SAMPLES / agent).items() if "/" in name}
        for path in folder.rglob("*"):
            assert path.stat().st_mtime >= start
            assert not permissions.is_exposed(path)
    assert home.sync()["entries"] == 0


def test_a_codex_fork_brings_its_ancestor_and_a_second_restore_writes_nothing(home, kept):
    first = home.json("restore", FORK)
    assert [path[-42:-6] for path in first["paths"]] == [FORK, PARENT]
    assert home.json("restore", FORK) == {**first, "written": []}


def test_an_ancestor_that_has_grown_is_left_as_it_is(home, kept):
    [parent] = map(home.path.joinpath, home.json("restore", PARENT)["paths"])
    append(parent, jsonl(codex_turn(1, "later", 9)))
    assert len(home.json("restore", FORK, "--no-sync")["written"]) == 1


def test_a_fork_gets_the_generation_that_its_offset_points_into(home, kept):
    [parent] = map(home.path.joinpath, home.json("restore", PARENT)["paths"])
    original = parent.read_bytes()
    parent.write_bytes(original.replace(b"\n", b"\r\n"))
    home.sync()
    home.remove_agents()
    assert "chose generation 1 of 2" in home.run("restore", FORK).err
    assert parent.read_bytes() == original


def test_a_missing_ancestor_is_named(home):
    home.sync(*SAMPLES.rglob(f"*{FORK}.jsonl"))
    assert home.json("restore", FORK)["missingAncestor"] == PARENT
    assert PARENT in home.run("resume", FORK, "--print", "--in", home.path, status=1).err


@pytest.mark.parametrize("change", ["edited", "shorter", "longer", "empty", "side file", "link"])
def test_a_file_that_differs_is_never_overwritten_and_nothing_is_written(home, kept, change):
    paths = [home.path / path for path in home.json("restore", "66666666")["paths"]]
    target = paths[-1 if change == "side file" else 0]
    data = target.read_bytes()
    home.remove_agents()
    versions = {"shorter": data[:-9], "longer": data + b"{}\n", "empty": b""}
    write(target, versions.get(change, data.replace(b"1", b"2")))
    if change == "link":
        target.unlink()
        target.symlink_to(home.path / "planted")
    before = tree(home.path / ".claude")
    assert str(target) in home.run("restore", "66666666", "--no-sync", status=3).err
    assert tree(home.path / ".claude") == before
    assert not (home.path / "planted").exists()


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_that_appears_at_the_last_moment_is_not_overwritten(home, monkeypatch, hard_links):
    def no_links(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", no_links)
    target = home.path / "folder/file"
    target.parent.mkdir()

    def chunks():
        yield b"ours"
        target.write_bytes(b"theirs")

    with pytest.raises(FileExistsError):
        files.add_file(target, chunks())
    files.add_file(target.with_name("other"), [b"ours"])
    assert tree(target.parent) == {"file": b"theirs", "other": b"ours"}


@pytest.mark.parametrize("hostile", ["../../../escape", "/tmp/escape", "..", "a/../../..", "x" * 250, "-rf"])
def test_no_id_or_path_in_a_transcript_escapes_the_target_folder(home, hostile):
    sources = {
        "a": [prompt(1, "hi", sessionId=hostile, cwd=hostile)],
        "b": [prompt(2, "hi", sessionId=hostile, cwd=hostile, isSidechain=True, agentId=hostile + "b")],
        "c": [{**codex_header(hostile + "c"), "cwd": hostile}, *codex_turn(1, "hi", 1)],
        "d": [{"type": "session", "id": hostile + "d", "timestamp": stamp(0), "cwd": hostile}, *pi_turn(1, "hi")],
    }
    home.sync(*(write(home.path / f"in/{name}.jsonl", jsonl(records)) for name, records in sources.items()))
    deep = home.path / "one/two/three/four"
    before = set(tree(home.path.parent))
    for session in home.sessions():
        home.run("restore", "--to", deep, "--", session)
    new = [name for name in set(tree(home.path.parent)) - before if not name.startswith("home/moorage/")]
    assert len(new) == 4
    assert all(name.startswith("home/one/two/three/four/") for name in new)


def test_a_symlinked_folder_does_not_escape_the_target_folder(home, kept):
    outside = home.path / "outside"
    outside.mkdir()
    for link, flags in (
        (home.claude / "projects/-tmp-demo-shop", []),
        (home.path / "to/projects", ["--to", home.path / "to"]),
    ):
        link.parent.mkdir(parents=True)
        link.symlink_to(outside)
        assert "leads outside" in home.run("restore", "11111111", *flags, status=3).err
    assert list(outside.iterdir()) == []


def test_the_agents_own_folder_may_be_a_link_or_an_override(home, kept, monkeypatch):
    (home.path / "disk").mkdir()
    home.claude.mkdir()
    (home.claude / "projects").symlink_to(home.path / "disk")
    home.run("restore", "11111111")
    monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", str(home.path / "disk/flat"))
    home.run("restore", "aaaaaaaa")
    assert sorted(name.split("/")[0] for name in tree(home.path / "disk")) == ["-tmp-demo-shop", "flat"]


@pytest.fixture
def stand_in(home, monkeypatch):
    """Programs by the agents' names that only print how they were started; tests/e2e runs the real ones."""
    for name in ("claude", "codex", "pi"):
        write(home.path / "bin" / name, b'#!/bin/sh\npwd; printf "%s\\n" "$@"; exit 7\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(home.path / "bin"))


def test_resume_restores_the_session_and_execs_the_agent_in_its_folder(home, stand_in):
    project = home.path / "my project; $(x)"
    project.mkdir()
    path = claude(home.claude, 1, [prompt(1, "hi", cwd=str(project))])
    home.sync()
    path.unlink()
    process = home.spawn("resume", uuid(1), "--", "--model", "a b")
    assert process.communicate()[0].decode().split("\n")[:-1] == [str(project), "--resume", uuid(1), "--model", "a b"]
    assert process.returncode == 7
    assert path.exists()


def test_resume_leaves_the_agents_own_file_alone(home):
    path = pi(home.pi, uuid(1), pi_turn(1, "one"))
    home.sync()
    data = pi(home.pi, uuid(1), pi_turn(5, "two")).read_bytes()
    launch = home.json("resume", uuid(1), "--in", home.path, "--no-sync")
    assert launch["command"] == ["pi", "--session", str(path)]
    assert launch["written"] == []
    assert path.read_bytes() == data


def test_resume_says_what_is_missing_before_it_writes(home, kept, stand_in):
    claude(home.path / "other", 1, turns(1, 1))
    home.sync(home.path / "other")
    assert "--in DIR" in home.run("resume", uuid(1), status=1).err
    assert "44444444" in home.run("resume", "a81817f8", "--in", home.path, status=2).err
    shutil.rmtree(home.path / "bin")
    assert "`claude` is not on the PATH" in home.run("resume", uuid(1), "--in", home.path, status=1).err
    assert not home.claude.exists()


@pytest.mark.parametrize("wreck", [b"\0" * 900, b"oops", b"oops\n"])
def test_a_damaged_file_is_reported_and_does_not_displace_the_good_copy(home, wreck):
    path = claude(home.claude, 1, turns(1, 2))
    good = path.read_bytes()
    home.sync()
    path.write_bytes(wreck)
    assert len(home.sync()["problems"]) == 1
    assert "Move that file away" in home.run("resume", uuid(1), "--print", "--in", home.path, status=3).err
    assert path.read_bytes() == wreck
    path.unlink()
    assert "damaged" in home.run("restore", uuid(1)).err
    assert path.read_bytes() == good


def test_resume_does_not_continue_quietly_from_a_truncated_file(home, kept):
    fork, parent = map(home.path.joinpath, home.json("restore", FORK)["paths"])
    resume = ["resume", FORK, "--print", "--in", home.path]
    os.truncate(fork, 5000)
    assert "no longer holds all" in home.run(*resume).err
    os.truncate(parent, 5000)
    assert parent.name in home.run(*resume, status=3).err
    parent.unlink()
    os.truncate(fork, 0)
    assert fork.name in home.run(*resume, status=3).err
