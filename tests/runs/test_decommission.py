import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.runs import saved_work
from tests.support.fleet import IDLE, KILLED_AT, commit, git, is_alive, make_project
from tests.support.home import write

OWN_REFS = ["--glob=refs/worktree"]


def snapshot(folder):
    """All of a worktree that matters: each file with its mode, the index, and where HEAD is."""
    files = {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if path.is_symlink() or (path.is_file())
    }
    asked = (["status", "--porcelain=v2", "--branch", "-uall"], ["diff", "--cached"], ["rev-list", "HEAD", *OWN_REFS])
    return files, [git(folder, *question) for question in asked]


def modified(folder):
    write(folder / "stock.txt", b"plums\r\n").chmod(0o755)


def staged_then_modified(folder):
    write(folder / "stock.txt", b"staged")
    git(folder, "add", "stock.txt")
    write(folder / "stock.txt", b"and then changed")


def deleted(folder):
    (folder / "stock.txt").unlink()


def file_became_a_folder(folder):
    deleted(folder)
    write(folder / "stock.txt/inner", b"x")


def untracked_and_hidden(folder):
    git(folder, "config", "status.showUntrackedFiles", "no")
    write(folder / os.fsdecode(b'deep/caf\xe9 "a"\nb'), b"notes")
    (folder / "link").symlink_to("/nowhere")


def assumed_unchanged(folder):
    git(folder, "update-index", "--assume-unchanged", "stock.txt")
    write(folder / "stock.txt", b"local only")


def precious_ignored(folder):
    write(folder / ".env", b"KEY=only-here")
    write(folder / "data/shop.db", b"rows")


def nested_repository(folder):
    make_project(folder / "vendor/lib")


def unmerged_commit(folder):
    commit(folder, "work.txt", "done")


def detached_commit(folder):
    git(folder, "switch", "-q", "--detach")
    commit(folder, "work.txt", "done")


def commits_that_cancel_out(folder):
    commit(folder, "work.txt", "done")
    git(folder, "revert", "--no-edit", "HEAD")


def conflicted_merge(folder):
    git(folder, "switch", "-qc", "other")
    commit(folder, "stock.txt", "theirs")
    git(folder, "switch", "-q", "-")
    commit(folder, "stock.txt", "ours")
    git(folder, "merge", "other", check=False)
    git(folder, "branch", "-D", "other")


def submodule_with_its_own_commit(folder):
    library = make_project(Path.home() / "library")
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git(folder, "commit", "-qm", "Add the library")
    commit(folder / "lib", "patch.txt", "never pushed")


def file_in_an_empty_submodule(folder):
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{git(folder, 'rev-parse', 'HEAD')},lib")
    land(folder)
    write(folder / "lib/new.c", b"git never looks here")


def repository_in_a_tracked_folder(folder):
    commit(folder, "pkg/a.txt", "a")
    land(folder)
    git(folder / "pkg", "init", "-q")


def key_among_build_output(folder):
    write(folder / "node_modules/release.keystore", b"the only copy")


def output_that_a_filter_strips(folder):
    git(folder, "config", "filter.strip.clean", "sed /^output/d")
    commit(folder, ".gitattributes", "*.nb filter=strip")
    commit(folder, "results.nb", "code\noutput of six hours\n")
    land(folder)


def commit_under_a_ref_of_its_own(folder):
    detached_commit(folder)
    git(folder, "update-ref", "refs/worktree/keep", "HEAD")
    git(folder, "switch", "-q", "moorage/shop-01")


def merged_submodule_that_was_never_pushed(folder):
    submodule_with_its_own_commit(folder)
    git(folder, "add", "lib")
    land(folder)


def sparse_checkout_of_its_own(folder):
    commit(folder, "a/a.txt", "a")
    commit(folder, "b/b.txt", "b")
    land(folder)
    git(Path.home() / "shop", "sparse-checkout", "set", "a")
    git(folder, "sparse-checkout", "set", "a", "b")
    modified(folder)


def land(folder):
    git(folder, "commit", "-qm", "More", "--allow-empty")
    git(Path.home() / "shop", "merge", "-q", "moorage/shop-01")


WORK = [
    *(file_in_an_empty_submodule, repository_in_a_tracked_folder, key_among_build_output),
    *(modified, staged_then_modified, deleted, file_became_a_folder, untracked_and_hidden, assumed_unchanged),
    *(precious_ignored, nested_repository, unmerged_commit, detached_commit, commits_that_cancel_out),
    *(conflicted_merge, submodule_with_its_own_commit, merged_submodule_that_was_never_pushed),
    *(output_that_a_filter_strips, commit_under_a_ref_of_its_own, sparse_checkout_of_its_own),
]


@pytest.mark.parametrize("do", WORK)
def test_unsaved_work_needs_force_and_is_then_restored_intact(fleet, do):
    run = fleet.new("--worktree")
    do(folder := Path(run["workspace"]))
    before = snapshot(folder)
    assert "Nothing was changed" in fleet.run("decommission", 1, status=3).err
    assert is_alive(run["pid"]) is True
    assert fleet.record(1).state == "active"
    assert snapshot(folder) == before
    assert fleet.json("decommission", 1, "--force")["removed"] == str(folder)
    assert list(folder.parent.iterdir()) == []
    assert git(fleet.project, "worktree", "list").count("\n") == 0
    git(fleet.project, "reflog", "expire", "--expire=now", "--all")
    git(fleet.project, "gc", "-q", "--prune=now")
    assert fleet.json("resume", 1)["state"] == "active"
    assert snapshot(folder) == before
    assert git(folder, "fsck", "--no-dangling") == ""


def test_what_is_saved_outlives_the_record_and_no_secret_becomes_a_git_object(fleet):
    precious_ignored(folder := fleet.worktree())
    detached_commit(folder)
    head, secret = git(folder, "rev-parse", "HEAD"), git(folder, "hash-object", ".env")
    saved = Path(fleet.json("decommission", 1, "--force")["saved"])
    assert [fleet.gc()["evicted"] for _ in range(4)] == [[], [1], [], []]
    assert (saved / "files/.env").read_text() == "KEY=only-here"
    assert git(fleet.project, "rev-parse", f"refs/moorage/saved/{saved.name}") == head
    assert git(fleet.project, "cat-file", "-t", secret, check=False) == ""


def test_build_output_and_unchanged_copies_are_no_reason_to_refuse(fleet, home):
    write(fleet.project / ".env", b"KEY=1")
    home.configure("[worktrees]\ncopy = ['.env']\ndisposable = ['cache.db']")
    folder = fleet.worktree()
    for name, data in (
        ("node_modules/a/b.js", b""),
        ("cache.db", b""),
        (".venv/.gitignore", b"*"),
        (".venv/bin/x", b""),
    ):
        write(folder / name, data)
    write(folder / ".env", b"KEY=2")
    key = write(folder / ".venv/release.keystore", b"")
    assert "2 precious ignored files (.env, .venv/release.keystore)" in fleet.run("decommission", 1, status=3).err
    key.unlink()
    write(folder / ".env", b"KEY=1")
    assert {"node_modules", "cache.db"} < set(fleet.json("decommission", 1)["discarded"])
    assert not folder.exists()


@pytest.mark.parametrize(
    "how",
    [
        "merge",
        "squash",
        "squash, then edited",
        "squash with more, then edited",
        "rebase, then edited",
        "squash upstream",
    ],
)
def test_work_that_reached_the_base_in_any_way_counts_as_merged(fleet, home, how):
    folder, target = fleet.worktree(), fleet.project
    commits = [commit(folder, "stock.txt", "figs\n"), commit(folder, "work.txt", "done\n")]
    if "upstream" in how:
        git(home.path, "clone", "-q", fleet.project, target := home.path / "hub")
        git(fleet.project, "remote", "add", "-f", "origin", target)
        git(fleet.project, "branch", "-u", "origin/main")
    commit(target, "other.txt", "meanwhile")
    if how.startswith("rebase"):
        git(target, "cherry-pick", *commits)
    else:
        git(target, "merge", "--no-commit", *(["--squash"] if "squash" in how else []), commits[-1])
        if "with more" in how:
            Path(target, "other.txt").write_text("changed on the way")
        git(target, "commit", "-qam", "Land it")
    if "edited" in how:
        commit(target, "stock.txt", "dates\n")
    git(fleet.project, "fetch", "-q", "--all")
    commit(folder, "work.txt", "    done\n")  # only its indentation differs
    assert "not merged into main" in fleet.run("decommission", 1, status=3).err
    git(folder, "reset", "-q", "--hard", "HEAD~")
    assert fleet.json("decommission", 1)["removed"] == str(folder)


def test_work_that_the_agent_writes_as_it_stops_is_not_lost(fleet):
    run = fleet.script("trap 'echo last words >notes.txt; exit' TERM; echo ready; while :; do sleep 0.1; done", "-w")
    fleet.shows(1, "ready")
    assert "notes.txt" in fleet.run("decommission", 1, status=3).err
    assert Path(run["workspace"], "notes.txt").exists()


def test_a_stop_that_ends_unproven_leaves_the_worktree(fleet):
    script = "trap 'tmux rename-session elsewhere' TERM; echo ready; while :; do sleep 0.1; done"
    run = fleet.script(script, "-w")
    fleet.shows(1, "ready")
    assert fleet.json("decommission", 1, "--force", "--grace", "1s", status=4)["signalSent"]
    assert Path(run["workspace"]).is_dir()
    assert is_alive(run["pid"]) is True


def test_a_file_that_changes_during_the_save_stops_the_removal(fleet, monkeypatch):
    modified(folder := fleet.worktree())
    save = saved_work.save
    monkeypatch.setattr(
        saved_work, "save", lambda *arguments: (save(*arguments), write(folder / "stock.txt", b"from an editor"))[0]
    )
    assert "changed while" in fleet.run("decommission", 1, "--force", status=3).err
    assert (folder / "stock.txt").read_text() == "from an editor"


def test_nothing_is_removed_if_it_cannot_be_saved(fleet, home):
    modified(folder := fleet.worktree())
    write(home.data / "saved", b"a file is in the way")
    fleet.run("decommission", 1, "--force", status=1)
    assert (folder / "stock.txt").exists()


def test_nothing_is_removed_if_git_cannot_tell_what_the_worktree_contains(fleet):
    modified(folder := fleet.worktree())
    git(folder, "config", "status.aheadBehind", "not a boolean")
    fleet.run("decommission", 1, "--force", status=4)
    assert (folder / "stock.txt").exists()


def test_a_worktree_that_some_process_still_uses_is_refused(fleet, monkeypatch):
    monkeypatch.chdir(folder := fleet.worktree())  # the caller's own shell does not count
    with subprocess.Popen(IDLE, start_new_session=True) as editor:
        try:
            assert f"process {editor.pid}" in fleet.run("decommission", 1, status=3).err
        finally:
            editor.kill()
    assert fleet.json("decommission", 1)["removed"] == str(folder)
    assert "current folder has been removed" in fleet.run("new", "--", *IDLE, status=1).err


def test_the_setup_command_sees_restored_work_but_cannot_write_over_it(fleet, home):
    folder = fleet.worktree("--setup", f"cat .env >{home.path}/seen; echo example >.env; test ! -e broken")
    write(folder / ".env", b"KEY=real")
    write(folder / "broken", b"")
    fleet.run("decommission", 1, "--force")
    assert "set-up command exited" in fleet.run("resume", 1).err
    assert [(folder / ".env").read_text(), (home.path / "seen").read_text()] == ["KEY=real"] * 2


def test_a_worktree_that_failed_to_come_back_does_not_replace_the_saved_work(fleet):
    modified(folder := fleet.worktree())
    before = snapshot(folder)
    fleet.run("decommission", 1, "--force")
    (hook := write(fleet.project / ".git/hooks/post-checkout", b"#!/bin/sh\nexit 1")).chmod(0o755)
    fleet.run("resume", 1, status=1)
    fleet.run("decommission", 1)
    hook.unlink()
    fleet.run("resume", 1)
    assert snapshot(folder) == before


def test_work_on_a_branch_with_no_commit_yet_is_saved(fleet):
    git(folder := fleet.worktree(), "checkout", "-q", "--orphan", "pages")
    modified(folder)
    fleet.run("decommission", 1, "--force")
    fleet.run("resume", 1)
    assert (folder / "stock.txt").read_bytes() == b"plums\r\n"


def test_the_folder_that_a_run_was_started_in_is_never_removed(fleet):
    fleet.new()
    assert fleet.json("decommission", 1, "--force")["removed"] is None
    assert (fleet.project / "stock.txt").exists()


@pytest.mark.parametrize("usurper", ["folder", "link", "worktree"])
def test_something_else_at_the_worktrees_path_is_never_removed(fleet, usurper):
    folder, other = fleet.worktree(), fleet.worktree()
    git(fleet.project, "worktree", "remove", folder)
    if usurper == "folder":
        make_project(folder)
    elif usurper == "link":
        folder.symlink_to(other)
    else:
        git(fleet.project, "worktree", "add", "-q", "--detach", folder)
    assert "no longer the worktree" in fleet.json("decommission", 1, "--force")["left"]
    assert (folder / "stock.txt").exists()


def test_a_worktree_that_another_run_works_in_stays_until_that_one_goes(fleet):
    folder = fleet.worktree()
    fleet.new("--in", folder)
    assert "run 2" in fleet.json("decommission", 1, "--force")["left"]
    fleet.run("decommission", 2)
    assert folder.is_dir()
    assert fleet.json("decommission", 1)["removed"] == str(folder)


def test_a_locked_worktree_stays(fleet):
    git(fleet.project, "worktree", "lock", folder := fleet.worktree())
    assert "locked" in fleet.json("decommission", 1, "--force")["left"]
    assert folder.is_dir()


def test_gits_entry_for_another_missing_worktree_is_not_pruned(fleet, home):
    git(fleet.project, "worktree", "add", "-q", "--detach", away := home.path / "on-a-stick")
    shutil.rmtree(away)
    fleet.worktree()
    fleet.run("decommission", 1)
    assert str(away) in git(fleet.project, "worktree", "list")


@pytest.mark.parametrize("since", ["deleted", "moved on", "checked out"])
def test_saved_work_comes_back_whatever_became_of_its_branch(fleet, since):
    unmerged_commit(folder := fleet.worktree())
    modified(folder)
    before = snapshot(folder)[0]
    fleet.run("decommission", 1, "--force")
    if since == "deleted":
        git(fleet.project, "branch", "-D", "moorage/shop-01")
    else:
        git(fleet.project, "switch", "-q", "moorage/shop-01")
    if since == "moved on":
        commit(fleet.project, "stock.txt", "newer")
        git(fleet.project, "switch", "-q", "main")
    assert fleet.json("resume", 1)["branch"] == "moorage/shop-01" + ("-restored" if since != "deleted" else "")
    assert snapshot(folder)[0] == before


@pytest.mark.parametrize(
    ("command", "step"),
    [
        ("decommission", "saved_work:save:after"),
        ("decommission", "worktrees:remove:before"),
        ("decommission", "worktrees:_remove_git_folder:before"),
        ("decommission", "worktrees:finish_removal:before"),
        ("resume", "worktrees:write_marker:before"),
        ("resume", "saved_work:restore_paths:after"),
    ],
)
def test_a_kill_during_a_decommission_or_a_restore_loses_nothing(fleet, command, step):
    staged_then_modified(folder := fleet.worktree())
    precious_ignored(folder)
    before = snapshot(folder)
    if command == "resume":
        fleet.run("decommission", 1, "--force")
    arguments = [command, "1", *(["--force"] if command == "decommission" else [])]
    assert subprocess.run([sys.executable, "-c", KILLED_AT, step, *arguments]).returncode == -9
    fleet.run("resume", 1)
    assert snapshot(folder) == before
    assert list(folder.parent.iterdir()) == [folder]


def test_the_run_that_started_the_tmux_server_can_go_while_another_lives(fleet):
    first, second = fleet.new("--worktree"), fleet.new("--worktree")
    assert fleet.json("decommission", 1)["removed"] == first["workspace"]
    assert is_alive(second["pid"]) is True


def test_a_worktree_with_a_folder_that_cannot_be_read_stays(fleet, needs):
    (hidden := write((folder := fleet.worktree()) / "data/results", b"rows").parent).chmod(0)
    ordinary = [needs("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    said = subprocess.check_output([*ordinary, sys.executable, "-m", "moorage", "decommission", "1", "--json"])
    hidden.chmod(0o700)
    assert b"cannot be read" in said
    assert (folder / "data/results").exists()


def locked(folder):
    git(folder, "worktree", "lock", folder)


@pytest.mark.parametrize("do", [locked, staged_then_modified, detached_commit, submodule_with_its_own_commit])
def test_a_moved_worktree_is_not_recreated_over_its_git_metadata(fleet, home, do):
    do(folder := fleet.worktree())
    fleet.run("stop", 1)
    before, away = snapshot(folder), folder.rename(home.path / "on-a-stick")
    assert "move it back" in fleet.run("resume", 1, status=3).err
    away.rename(folder)
    fleet.run("resume", 1)
    assert snapshot(folder) == before


@pytest.mark.parametrize("is_put_away_again", [False, True])
def test_work_that_is_done_after_an_interrupted_resume_is_kept(fleet, is_put_away_again):
    modified(folder := fleet.worktree("--setup", "true"))
    fleet.run("decommission", 1, "--force")
    assert (
        subprocess.run(
            [sys.executable, "-c", KILLED_AT, "worktree_setup:run_setup_command:before", "resume", "1"]
        ).returncode
        == -9
    )
    write(folder / "stock.txt", b"an afternoon of work")
    if is_put_away_again:
        fleet.run("decommission", 1, "--force")
    fleet.run("resume", 1)
    assert (folder / "stock.txt").read_text() == "an afternoon of work"


@pytest.mark.parametrize("how", ["detached", "reset"])
def test_commits_that_are_only_in_the_reflog_are_saved(fleet, how):
    folder = fleet.worktree()
    if how == "detached":
        git(folder, "switch", "-q", "--detach")
    stray = commit(folder, "idea.txt", "worth keeping")
    git(folder, *(["switch", "-q", "-"] if how == "detached" else ["reset", "-q", "--hard", "HEAD^"]))
    assert stray[:10] in fleet.run("decommission", 1).out
    git(fleet.project, "reflog", "expire", "--expire=now", "--all")
    git(fleet.project, "gc", "-q", "--prune=now")
    assert git(fleet.project, "show", f"{stray}:idea.txt") == "worth keeping"
    fleet.run("resume", 1)
    assert stray in git(folder, "reflog", "--format=%H")


def test_an_agent_in_mid_turn_is_not_ended_without_force(fleet, home, monkeypatch):
    # It stands in for Gemini CLI, which shows in its pane's title that it is working.
    write(home.path / "bin/gemini", "#!/bin/sh\nprintf '\\033]2;✦ Working\\007'; exec sleep 600".encode()).chmod(0o700)
    monkeypatch.setenv("PATH", f"{home.path}/bin:{os.environ['PATH']}")
    run = fleet.with_pid(fleet.json("new", "gemini"))
    assert "middle of a turn" in fleet.run("decommission", 1, status=3).err
    assert is_alive(run["pid"]) is True
    assert fleet.json("decommission", 1, "--force")["outcome"] == "terminated"
