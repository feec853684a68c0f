"""Naming a run in history commands, commands for several runs, and what becomes of a run's branch."""

from pathlib import Path

import pytest

from tests.support.fleet import commit, git, is_alive
from tests.support.home import write
from tests.support.transcripts import claude, prompt, uuid


def start(fleet, text, *options):
    return fleet.json("new", "claude", "--prompt", text, *options)


def branches(fleet):
    return git(fleet.project, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()


def test_every_history_command_takes_a_runs_name_or_number(fleet, home, scripted_claude):
    session = start(fleet, "Mend the quince", "--name", "beta")["sessionId"]
    fleet.run("wait", "beta")
    for name in ("beta", 1):
        assert home.said(name) == ["Mend the quince", "Done with Mend the quince"]
    assert home.json("show", "beta", "--brief")["session"]["id"] == session
    assert "quince" in home.run("export", "beta").out
    assert home.hits("quince", "--session", "beta")
    assert home.json("handoff", "beta", "--to", "codex")["parentId"] == session
    assert home.json("pin", "beta")["sessions"][0]["id"] == session
    for arguments in (["cost", "beta"], ["restore", "beta"], ["repair", "beta"], ["search", "--like", "beta"]):
        home.run(*arguments)
    home.run("erase", "beta", "--yes", "--keep-shared")
    assert session not in home.sessions()
    assert "no conversation of run 1" in home.run("show", "beta", status=1).err


def test_a_name_that_is_also_another_sessions_erases_neither(fleet, home, scripted_claude):
    start(fleet, "Mend the quince", "--name", uuid(7)[:8])
    fleet.run("wait", 1)
    claude(home.claude, 7, [prompt(70, "Another")])
    assert "could be any of these" in home.run("erase", uuid(7)[:8], "--yes", status=1).err
    assert len(home.sessions()) == 2


def test_wait_takes_several_runs_and_prints_the_reply_or_the_question(fleet, home, scripted_claude):
    start(fleet, "HOLD on")
    start(fleet, "Please ASK")
    first = fleet.run("wait", 1, 2, "--any")
    assert first.out == "2 shop-02 waiting\n"
    assert "Do you want to proceed?" in first.err
    late = fleet.json("wait", 1, 2, "--timeout", "0s", status=1)["runs"]
    assert "the activity of run 1 (shop-01) is working" in late[0]["error"]
    assert [choice["label"] for choice in late[1]["question"]["choices"]] == ["Yes", "No"]
    write(home.path / "release", b"")
    alone = fleet.run("wait", 1)
    assert alone.out == "idle\n"
    assert alone.err == "Done with HOLD on\n"
    assert fleet.json("wait", 1)["reply"] == "Done with HOLD on"


def test_stop_and_decommission_take_several_and_go_on_after_a_refusal(fleet):
    runs = [fleet.new("--worktree") for _ in range(3)]
    assert "no run 'nine'" in fleet.run("stop", 1, "nine", status=1).err
    assert is_alive(runs[0]["pid"])
    assert [each["outcome"] for each in fleet.json("stop", 1, 2)["runs"]] == ["terminated"] * 2
    Path(runs[1]["workspace"], "draft").write_text("half")
    done = fleet.json("decommission", 1, 2, 3, status=3)["runs"]
    assert "uncommitted" in done[1]["error"]
    assert [run["state"] for run in fleet.ls().values()] == ["decommissioned", "stopped", "decommissioned"]


def test_ls_says_whether_a_branch_is_ahead_merged_or_in_conflict(fleet):
    ahead, conflicting, squashed, _ = (fleet.worktree() for _ in range(4))
    commit(ahead, "a.txt", "a")
    commit(ahead, "b.txt", "b")
    commit(conflicting, "stock.txt", "plums\n")
    commit(squashed, "stock.txt", "figs\n")
    fleet.run("merge", 3, "--squash")
    assert [run["merge"] for run in fleet.ls().values()] == ["ahead", "conflict", "merged", None]
    assert "2 ahead" in fleet.run("ls").out
    commit(squashed, "stock.txt", "figs\ndates\n")
    assert fleet.ls()[3]["merge"] == "ahead"


def test_merge_commits_the_uncommitted_work_but_not_what_was_copied_in(fleet):
    write(fleet.project / "local.cfg", b"secret")
    tree = fleet.worktree("--copy", "local.cfg")
    write(tree / "new/file.txt", b"new")
    (tree / "stock.txt").unlink()
    merged = fleet.json("merge", 1, "--commit", "-n Add the file")
    assert merged["committed"] == git(fleet.project, "rev-parse", "main")
    assert git(fleet.project, "log", "-1", "--format=%s") == "-n Add the file"
    assert git(fleet.project, "ls-files").split() == [".gitignore", "new/file.txt"]
    assert fleet.json("merge", 1, "--commit", "Again")["outcome"] == "unchanged"


def test_a_commit_that_a_hook_refuses_changes_nothing(fleet):
    tree = fleet.worktree()
    write(tree / "draft", b"half")
    write(fleet.project / ".git/hooks/pre-commit", b"#!/bin/sh\necho lint failed >&2; exit 1").chmod(0o755)
    assert "lint failed" in fleet.run("merge", 1, "--commit", "Try", status=1).err
    assert git(tree, "status", "--porcelain") == "?? draft"


def test_work_is_not_committed_in_the_middle_of_a_turn(fleet, scripted_claude):
    tree = Path(start(fleet, "HOLD on", "--worktree")["workspace"])
    write(tree / "draft", b"half")
    assert "middle of a turn" in fleet.run("merge", 1, "--commit", "Try", status=3).err


def test_decommission_removes_a_merged_branch_and_resume_brings_it_back(fleet):
    tree = fleet.worktree()
    tip = commit(tree, "a.txt", "a")
    fleet.run("merge", 1, "--squash")
    assert fleet.json("decommission", 1)["removedBranch"] == "moorage/shop-01"
    assert branches(fleet) == ["main"]
    assert fleet.ls()[1]["merge"] == "merged"
    assert fleet.json("merge", 1)["outcome"] == "unchanged"
    fleet.run("resume", 1)
    assert git(fleet.project, "rev-parse", "moorage/shop-01") == tip


def test_a_branch_stays_until_it_is_merged_and_two_sweeps_agree(fleet):
    commit(fleet.worktree(), "a.txt", "a")
    fleet.run("decommission", 1, "--force")
    sweep = ("gc", "--confirm-after", "0")
    assert [fleet.json(*sweep)["removedBranches"] for _ in range(2)] == [[], []]
    git(fleet.project, "merge", "moorage/shop-01")
    assert [fleet.json(*sweep)["removedBranches"] for _ in range(2)] == [[], ["moorage/shop-01"]]
    assert branches(fleet) == ["main"]


@pytest.mark.parametrize("need", ["named", "base", "checked_out"])
def test_a_merged_branch_stays_if_the_user_named_it_or_something_needs_it(fleet, home, need):
    branch = "mine" if need == "named" else "moorage/shop-01"
    tree = fleet.worktree(*(["--branch", branch] if need == "named" else []))
    if need == "base":
        fleet.worktree("--base", branch)
    if need == "checked_out":
        git(tree, "worktree", "add", "--force", home.path / "second", branch)
    fleet.run("decommission", 1)
    assert branch in branches(fleet)


def test_a_branch_that_gains_a_commit_after_the_proof_stays(fleet, monkeypatch):
    from moorage.runs import branches as run_branches

    fleet.worktree()
    prove = run_branches.removable_tip

    def prove_then_commit(*arguments):
        tip = prove(*arguments)
        later = git(fleet.project, "commit-tree", "-p", tip, "-m", "Later", "HEAD^{tree}")
        git(fleet.project, "branch", "-f", "moorage/shop-01", later)
        return tip

    monkeypatch.setattr(run_branches, "removable_tip", prove_then_commit)
    assert fleet.json("decommission", 1)["removedBranch"] is None
    assert "moorage/shop-01" in branches(fleet)
