import subprocess
from pathlib import Path

import pytest

from tests.support.fleet import commit, git
from tests.support.home import tree, write
from tests.support.terminal import on_terminal


def state(*folders):
    asked = (["for-each-ref"], ["status", "--porcelain=v2", "--branch", "--ignored"], ["diff"])
    return [git(folder, *question) for folder in folders for question in asked]


def test_diff_shows_all_of_the_runs_work_and_none_of_the_bases(fleet):
    commit(folder := fleet.worktree(), "done.txt", "committed\n")
    write(folder / "stock.txt", b"apples\n")
    write(folder / "new.txt", b"untracked \x1b]0;title\x07\n")
    write(folder / ".env", b"KEY=1")
    commit(fleet.project, "elsewhere.txt", "on main")
    before = state(folder)
    counts = {each["path"]: (each["added"], each["removed"]) for each in fleet.json("diff", 1)["files"]}
    assert counts == {"done.txt": (1, 0), "new.txt": (1, 0), "stock.txt": (0, 1)}
    assert "stock.txt" in fleet.run("diff", 1, "--stat").out
    assert state(folder) == before
    assert "\x1b[32m+untracked \x1b[0m" in on_terminal("diff", 1)
    subprocess.run(
        ["git", "apply"], input=fleet.run("diff", 1).data, cwd=fleet.project, check=True, capture_output=True
    )
    assert (fleet.project / "new.txt").read_bytes() == (folder / "new.txt").read_bytes()


@pytest.mark.parametrize("is_checked_out", [True, False])
@pytest.mark.parametrize(("outcome", "parents"), [("fast-forwarded", 1), ("merged", 2), ("squashed", 1)])
def test_merge_moves_the_base_and_keeps_the_users_own_changes(fleet, outcome, parents, is_checked_out):
    commit(folder := fleet.worktree(), "work.txt", "done")
    write(folder / "draft.txt", b"")
    if outcome != "fast-forwarded":
        commit(fleet.project, "other.txt", "meanwhile")
    if not is_checked_out:
        git(fleet.project, "switch", "-qc", "aside")
    write(fleet.project / "stock.txt", b"mine")
    done = fleet.json("merge", 1, *(["--squash"] if outcome == "squashed" else []))
    assert done["outcome"] == outcome
    assert done["commit"] == git(folder, "rev-parse", "main")
    assert done["uncommitted"] == 1
    assert len(git(folder, "rev-parse", "main^@").split()) == parents
    assert git(folder, "show", "main:work.txt") == "done"
    assert (fleet.project / "work.txt").exists() == is_checked_out
    assert git(fleet.project, "status", "--porcelain") == "M stock.txt"
    assert "nothing was merged" in fleet.run("merge", 1, status=3).err
    (folder / "draft.txt").unlink()
    assert fleet.json("merge", 1)["outcome"] == "unchanged"


@pytest.mark.parametrize("second", [["--squash"], []])
def test_a_later_merge_takes_only_what_came_after_a_squash(fleet, second):
    commit(folder := fleet.worktree(), "work.txt", "first")
    commit(folder, "scratch.txt", "for now")
    fleet.run("merge", 1, "--squash")
    commit(fleet.project, "other.txt", "meanwhile")
    for text in ("second", "third"):
        git(folder, "rm", "-q", "--ignore-unmatch", "scratch.txt")
        commit(folder, "work.txt", text)
        fleet.run("merge", 1, *second)
        assert (fleet.project / "work.txt").read_text() == text
        assert [(fleet.project / name).exists() for name in ("scratch.txt", "other.txt")] == [False, True]
    assert fleet.json("merge", 1, *second)["outcome"] == "unchanged"
    fleet.run("decommission", 1)


def test_work_that_was_squashed_and_then_reverted_is_merged_again(fleet):
    commit(fleet.worktree(), "work.txt", "done")
    fleet.run("merge", 1, "--squash")
    git(fleet.project, "revert", "--no-edit", "HEAD")
    assert fleet.json("merge", 1)["outcome"] == "merged"
    assert (fleet.project / "work.txt").exists()


def test_a_squash_can_undo_an_earlier_one_and_until_then_the_run_is_unmerged(fleet):
    folder = fleet.worktree()
    for text in ("first", "second"):
        commit(folder, "work.txt", text)
        fleet.run("merge", 1, "--squash")
    commit(folder, "work.txt", "first")
    fleet.run("decommission", 1, status=3)
    assert fleet.json("merge", 1, "--squash")["outcome"] == "squashed"
    assert (fleet.project / "work.txt").read_text() == "first"
    fleet.run("decommission", 1)


def test_a_reverted_squash_is_merged_again_although_its_files_have_changed_since(fleet):
    stock = "apples\n" + "pears\n" * 8
    commit(folder := fleet.worktree(), "stock.txt", stock)
    fleet.run("merge", 1)
    commit(folder, "work.txt", "done")
    commit(folder, "stock.txt", stock.replace("apples", "figs"))
    fleet.run("merge", 1, "--squash")
    git(fleet.project, "revert", "--no-edit", "HEAD")
    commit(fleet.project, "stock.txt", stock + "plums\n")
    fleet.run("merge", 1, "--squash")
    assert (fleet.project / "work.txt").exists()


def test_saved_work_that_was_never_committed_is_not_reported_as_merged(fleet):
    (fleet.worktree() / "work.txt").write_text("draft")
    fleet.run("decommission", 1, "--force")
    assert "moorage resume 1" in fleet.run("merge", 1, status=3).err


def test_a_conflict_changes_nothing(fleet):
    commit(folder := fleet.worktree(), "stock.txt", "figs")
    commit(fleet.project, "stock.txt", "dates")
    before = state(folder, fleet.project)
    assert "conflicts with main in 1 file:\n  stock.txt" in fleet.run("merge", 1, status=3).err
    assert state(folder, fleet.project) == before


@pytest.mark.parametrize("name", ["stock.txt", "untracked.txt", ".env"])
def test_a_merge_never_overwrites_a_file_of_the_users(fleet, name):
    write((folder := fleet.worktree()) / name, b"the run's")
    git(folder, "add", "-f", name)
    git(folder, "commit", "-qm", "Work")
    git(fleet.project, "config", "merge.autoStash", "true")
    write(fleet.project / name, b"the user's")
    before = state(fleet.project)
    fleet.run("merge", 1, status=3)
    assert (fleet.project / name).read_text() == "the user's"
    assert state(fleet.project) == before


def test_a_base_that_is_being_rebased_is_not_moved(fleet):
    commit(fleet.worktree(), "work.txt", "done")
    git(fleet.project, "rebase", "--exec", "false", "HEAD~", check=False)
    before = state(fleet.project)
    fleet.run("merge", 1, status=3)
    assert state(fleet.project) == before


def test_a_fork_starts_from_its_sources_work_and_leaves_that_alone(fleet):
    commit(folder := fleet.worktree(), "done.txt", "committed")
    write(folder / "draft/new.txt", b"untracked")
    (folder / "stock.txt").unlink()
    before = state(folder)[1:]
    fork = fleet.json("fork", 1)
    copy = Path(fork["workspace"])
    assert fork["base"] == "main"
    assert fork["branch"] == "moorage/shop-02"
    assert {**tree(copy), ".git": b""} == {**tree(folder), ".git": b""}
    assert state(folder)[1:] == before
    assert fleet.json("fork", 1, "--no-worktree")["cwd"] == str(folder)


def test_merge_follows_the_repositorys_attributes(fleet):
    commit(fleet.project, ".gitattributes", "stock.txt merge=union\n")
    commit(fleet.worktree(), "stock.txt", "figs\n")
    commit(fleet.project, "stock.txt", "dates\n")
    assert fleet.json("merge", 1)["outcome"] == "merged"
    assert (fleet.project / "stock.txt").read_text() == "dates\nfigs\n"


def test_a_decommissioned_run_is_merged_from_the_branch_that_it_was_last_on(fleet):
    git(folder := fleet.worktree(), "switch", "-qc", "feature")
    commit(folder, "work.txt", "done")
    fleet.run("decommission", 1, "--force")
    assert fleet.json("merge", 1)["branch"] == "feature"
    assert (fleet.project / "work.txt").exists()
