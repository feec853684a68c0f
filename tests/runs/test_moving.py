"""Moving a run to another machine, through a real sshd. tests/e2e/test_moving.py does so with the real agents."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.services.move import send
from tests.support import scripted_agent
from tests.support.fleet import KILLED_AT, commit, git, is_alive
from tests.support.home import wait_until, write


def running(runs):
    return [run["name"] for run in runs if run["state"] == "active"]


def start_claude(fleet, there, text="Mend the quince"):
    scripted_agent.install(there.home)
    run = fleet.json("new", "claude", "--worktree", "--prompt", text)
    fleet.run("wait", 1, "--until", "working" if "HOLD" in text else "idle")
    return fleet.with_pid(run)


def test_the_conversation_the_commits_and_the_uncommitted_work_arrive(fleet, there, scripted_claude):
    run = start_claude(fleet, there)
    tree = Path(run["workspace"])
    tip = commit(tree, "done.txt", "done")
    write(tree / "staged.txt", b"first")
    git(tree, "add", "staged.txt")
    write(tree / "staged.txt", b"second")
    write(tree / "a folder/run.sh", b"\xff\0").chmod(0o755)
    write(tree / ".env", b"KEY=1")
    write(tree / "node_modules/big.js", b"built")
    (tree / "link").symlink_to("/nowhere")
    (tree / "stock.txt").unlink()

    copy = Path(fleet.json("move", 1, "--to", "box")["cwd"])
    assert copy.is_relative_to(there.home.path)
    assert git(copy, "rev-parse", "HEAD") == tip
    assert git(copy, "status", "--porcelain", "--branch") == git(tree, "status", "--porcelain", "--branch")
    assert git(copy, "show", ":staged.txt") == "first"
    assert (copy / "staged.txt").read_bytes() == b"second"
    assert (copy / ".env").read_bytes() == b"KEY=1"
    assert os.access(copy / "a folder/run.sh", os.X_OK)
    assert os.readlink(copy / "link") == "/nowhere"
    assert not (copy / "node_modules").exists()
    assert git(there.home.path / "shop", "status", "--porcelain") == ""

    [listed] = fleet.json("ls", "--host", "box")["runs"]
    assert listed["activity"] == "idle"
    assert listed["sessionId"] == run["sessionId"]
    assert "1 ahead" in fleet.run("ls", "--host", "box").out
    assert "Done with Mend the quince" in there.run("show", 1).stdout
    assert not is_alive(run["pid"])
    assert (tree / ".env").exists()
    assert "moved to box, where it is run 1" in fleet.run("ls").out
    assert "was moved to box" in fleet.run("resume", 1, status=3).err
    assert "may be out of date" in fleet.run("merge", 1, "--commit", "Stale", status=3).err
    assert "It is run 1 on box" in fleet.run("send", 1, "Hello", status=1).err


def test_a_clone_that_is_there_gets_a_worktree_and_keeps_its_own_branches(fleet, there):
    clone = there.home.path / "code/shop"
    git(fleet.project, "clone", ".", clone)
    git(clone, "branch", "moorage/shop-01")
    before = git(clone, "for-each-ref")
    commit(fleet.project, "later.txt", "later")
    write(fleet.project / "draft", b"half")
    write(fleet.project / "large.db", b"mine")
    fleet.new()
    moved = fleet.run("move", 1, "--to", "box", "--in", "~/code/shop")
    assert "left here, as ignored files or submodules: large.db" in moved.err
    copy = Path(there.runs()[0]["cwd"])
    assert (copy / "later.txt").exists()
    assert (copy / "draft").read_bytes() == b"half"
    assert set(before.splitlines()) < set(git(clone, "for-each-ref").splitlines())


def test_what_cannot_work_is_refused_with_the_next_step(fleet, there, scripted_claude):
    fleet.json("new", "claude", "--prompt", "Hello")
    fleet.run("wait", 1)
    assert "on box: `claude` is not on the PATH" in fleet.run("move", 1, "--to", "box", status=1).err
    scripted_agent.install(there.home)
    write(there.home.path / "shop/theirs", b"")
    assert "--in DIR" in fleet.run("move", 1, "--to", "box", status=1).err
    assert "not a host" in fleet.run("move", 1, "--to=-oProxyCommand=x", status=2).err
    (there.home.path / ".local/bin/moorage").unlink()
    assert "runs.remote_command" in fleet.run("ls", "--host", "box", status=1).err
    assert running(fleet.ls().values()) == ["shop-01"]


def test_a_run_is_not_moved_in_the_middle_of_a_turn(fleet, there, scripted_claude):
    start_claude(fleet, there, "HOLD on")
    assert "middle of a turn" in fleet.run("move", 1, "--to", "box", status=3).err


def test_the_original_stays_unless_the_copy_is_proven_to_run(fleet, there, scripted_claude):
    run = start_claude(fleet, there)
    write(there.home.path / "untrusted", b"")
    failure = fleet.run("move", 1, "--to", "box", status=1).err
    assert "Do you trust this folder?" in failure
    assert "Run 1 is still here." in failure
    assert is_alive(run["pid"])
    assert there.runs() == []
    (there.home.path / "untrusted").unlink()
    fleet.run("move", 1, "--to", "box")
    [copy] = there.runs()
    assert copy["name"] == "shop-01"
    assert copy["branch"] == "moorage/shop-01"


def test_work_that_is_done_during_the_move_is_not_left_behind(fleet, there, monkeypatch):
    tree = fleet.worktree()
    stop = send.stop.stop_locked
    monkeypatch.setattr(send.stop, "stop_locked", lambda *run: write(tree / "last", b"words") and stop(*run))
    assert "changed while it was being moved" in fleet.run("move", 1, "--to", "box", status=3).err
    assert running(fleet.ls().values()) == ["shop-01"]
    assert there.runs() == []


@pytest.mark.parametrize(
    ("step", "is_moved"),
    [
        ("moorage.services.move.checkout:unpack_work:after", False),
        ("moorage.services.move.receive:select.select:after", False),
        ("records:log:after", True),
    ],
    ids=["unpacking", "deciding", "answering"],
)
def test_a_receiver_that_is_killed_leaves_exactly_one_run(fleet, there, step, is_moved):
    fleet.worktree()
    there.install(step)
    fleet.run("move", 1, "--to", "box", status=0 if is_moved else 1)
    assert running(fleet.ls().values()) == ([] if is_moved else ["shop-01"])
    assert running(there.runs()) == (["shop-01"] if is_moved else [])


def test_a_copy_that_was_never_kept_takes_no_input(fleet, there):
    fleet.worktree()
    there.install("moorage.services.move.receive:_prove_running:after", then="exit 1;")
    fleet.run("move", 1, "--to", "box", status=1)
    assert running(fleet.ls().values()) == ["shop-01"]
    assert "move was not completed" in there.run("send", 1, "hello", status=3).stderr
    there.install()
    fleet.run("move", 1, "--to", "box")
    assert running(there.runs()) == ["shop-01"]


@pytest.mark.parametrize(
    ("step", "is_moved"),
    [
        ("stop:stop_locked:before", False),
        ("moorage.services.move.send:records.amend:after", False),
        ("moorage.services.move.settle:record_decision:before", True),
    ],
    ids=["stopping", "asking", "recording"],
)
def test_a_sender_that_is_killed_leaves_exactly_one_run(fleet, there, step, is_moved):
    fleet.worktree()
    assert subprocess.run([sys.executable, "-c", KILLED_AT, step, "move", "1", "--to", "box"]).returncode == -9
    if fleet.ls()[1]["state"] != "active":
        assert "`moorage resume 1` finds out" in fleet.run("ls").out
        fleet.run("resume", 1, status=3 if is_moved else 0)
    wait_until(lambda: running(there.runs()) == (["shop-01"] if is_moved else []))
    assert running(fleet.ls().values()) == ([] if is_moved else ["shop-01"])


def test_while_the_outcome_is_unknown_the_original_is_not_resumed(fleet, there):
    fleet.worktree()
    there.install("records:log:after", then="exit 1;")
    assert "cannot tell whether run 1" in fleet.run("move", 1, "--to", "box", status=4).err
    fleet.run("resume", 1, status=4)
    assert running(there.runs()) == ["shop-01"]
    assert running(fleet.ls().values()) == []


def test_a_run_that_comes_back_goes_on_from_its_latest_state(fleet, there, scripted_claude):
    start_claude(fleet, there)
    [transcript] = fleet.home.claude.rglob("*.jsonl")
    older = write(there.home.claude / transcript.relative_to(fleet.home.claude), transcript.read_bytes())
    earlier_state = older.read_bytes()
    fleet.run("send", 1, "And the medlar")
    fleet.run("wait", 1)
    assert "an earlier state of the conversation" in fleet.run("move", 1, "--to", "box").err
    assert older.read_bytes() == transcript.read_bytes()
    assert [path.read_bytes() for path in older.parent.glob("*.old")] == [earlier_state]
    assert there.run("show", 1).stdout.count("Done with Mend the quince") == 1
    assert "before-move" not in there.run("sync").stderr


def test_a_run_is_not_moved_onto_itself(fleet, there):
    fleet.worktree()
    there.export(MOORAGE_HOME=str(fleet.home.data))
    assert "where the run is already" in fleet.run("move", 1, "--to", "box", status=1).err
