import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.core import times
from moorage.runs import records, sweep
from moorage.store import runs
from tests.support.fleet import DAY, IDLE, commit, git
from tests.support.home import contents, tree, write


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on, by milliseconds."""
    real, offset = times.now, [0]
    monkeypatch.setattr(times, "now", lambda: real() + offset[0])
    return lambda millis: offset.__setitem__(0, offset[0] + millis)


def decommissioned_run(fleet, *options):
    run = fleet.new(*options)
    fleet.run("stop", run["num"])
    fleet.run("delete", run["num"])
    return run


def why(report, num=1):
    return next(each["why"] for each in report["kept"] if each["num"] == num)


def twice(fleet, key="evicted"):
    return [fleet.gc()[key] for _ in range(2)]


def during_the_sweep(monkeypatch, change):
    """Do something after a sweep has chosen its candidates, and before it acts."""
    evict = sweep._Sweep._evict
    monkeypatch.setattr(sweep._Sweep, "_evict", lambda *arguments: (change(), evict(*arguments)))


@pytest.mark.usefixtures("on_each_backend")
def test_a_record_goes_after_seven_days_and_two_sweeps_a_minute_apart(fleet, later):
    decommissioned_run(fleet)
    later(7 * DAY - 300_000)
    for _ in range(2):
        assert "kept for 7d" in why(fleet.json("gc"))
        later(100_000)
    later(200_000)
    for _ in range(2):
        assert "yet to agree" in why(fleet.json("gc"))
        later(31_000)
    assert fleet.json("gc")["evicted"] == [1]
    assert fleet.ls() == {}


def test_eviction_needs_no_tmux_and_touches_no_file_and_no_history(fleet, home, monkeypatch):
    home.add_samples()
    decommissioned_run(fleet)
    decommissioned_run(fleet)
    fleet.alter(1, session_id=min(home.sessions()))
    fleet.gc()
    before, files = contents(home.store), (tree(fleet.project), tree(home.data / "runs"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        assert fleet.gc()["evicted"] == [1, 2]
    assert contents(home.store) == before | {"runs": [], "suspects": []}
    assert (tree(fleet.project), tree(home.data / "runs")) == files
    fleet.new()
    assert twice(fleet, "removedLaunchFolders") == [0, 2]
    assert [str(folder) for folder in home.data.glob("runs/*/*")] == [fleet.record(1).folder]


def test_a_record_that_is_not_terminal_is_never_evicted(fleet, later):
    fleet.new()
    fleet.run("new", "--setup", "false", "--", *IDLE, status=1)
    later(400 * DAY)
    assert twice(fleet) + twice(fleet) == [[]] * 4
    assert [each["why"] for each in fleet.gc()["kept"]] == ["it is active", "it is errored"]


def test_a_dry_run_changes_nothing_and_never_counts(fleet, home):
    decommissioned_run(fleet)
    fleet.new()
    fleet.kill_server()
    before = contents(home.store)
    for _ in range(2):
        report = fleet.gc("--dry-run")
        assert report["evicted"] == []
        assert [each["state"] for each in report["reconciled"]] == ["stopped"]
    assert contents(home.store) == before
    assert fleet.gc()["evicted"] == []
    assert fleet.gc("--dry-run")["evicted"] == [1]
    assert list(fleet.ls()) == [1, 2]
    assert fleet.gc()["evicted"] == [1]


def test_a_record_stays_while_its_workspace_exists_and_a_lapse_starts_the_count_again(fleet, home):
    folder, aside = Path(decommissioned_run(fleet, "--worktree")["workspace"]), home.path / "aside"
    assert twice(fleet) == [[], []]
    folder.rename(aside)
    assert fleet.gc()["evicted"] == []
    aside.rename(folder)
    assert "still exists" in why(fleet.gc())
    shutil.rmtree(folder)
    assert twice(fleet) == [[], [1]]


def test_a_revival_between_two_sweeps_starts_the_count_again(fleet):
    decommissioned_run(fleet)
    fleet.gc()
    fleet.run("resume", 1)
    fleet.run("decommission", 1)
    assert twice(fleet) == [[], [1]]


@pytest.mark.parametrize("cause", ["a loop", "an unmounted disk"])
def test_a_record_stays_while_its_workspace_cannot_be_checked(fleet, home, cause):
    folder = Path(decommissioned_run(fleet, "--worktree")["workspace"])
    shutil.rmtree(folder.parent)
    if cause == "a loop":
        folder.parent.symlink_to(folder.parent)
    else:
        fleet.alter(1, workspace=replace(fleet.record(1).workspace, mount=str(home.data)))
    assert twice(fleet) == [[], []]
    assert "cannot be checked" in why(fleet.gc())
    fleet.run("decommission", 1, status=4)


def test_a_record_stays_while_its_process_runs(fleet):
    fleet.new()
    fleet.run("delete", 1, "--force")
    assert twice(fleet) == [[], []]
    fleet.run("stop", 1)
    assert twice(fleet) == [[], [1]]


@pytest.mark.parametrize("change", ["revived", "workspace is back"])
def test_each_candidate_is_read_and_probed_again_just_before_it_goes(fleet, home, monkeypatch, change):
    folder = Path(decommissioned_run(fleet, "--worktree")["workspace"])
    shutil.rmtree(folder)
    fleet.gc()

    def revive():
        with fleet.database() as database:
            records.transition(database, fleet.record(1), "provisioning", revive=True)

    during_the_sweep(monkeypatch, revive if change == "revived" else folder.mkdir)
    assert fleet.gc()["evicted"] == []
    assert list(fleet.ls()) == [1]


def test_another_machines_records_are_never_swept(fleet, later):
    decommissioned_run(fleet)
    fleet.new()
    fleet.run("stop", 2)
    before = [fleet.alter(num, machine="laptop", pane=None) for num in (1, 2)]
    later(400 * DAY)
    assert twice(fleet) == [[], []]
    assert [fleet.record(1), fleet.record(2)] == before


@pytest.mark.parametrize(("active", "dated"), [(-20, -20), (None, -30), (-40, -30), (5, 0)])
def test_an_undated_record_is_dated_first_and_evicted_only_later(fleet, monkeypatch, active, dated):
    decommissioned_run(fleet)
    now = times.now()
    monkeypatch.setattr(times, "now", lambda: now)
    fleet.alter(1, terminal_at=None, created_at=now - 30 * DAY, active_at=active and now + active * DAY)
    assert fleet.gc("--dry-run")["dated"] == [1]
    assert fleet.record(1).terminal_at is None
    report = fleet.gc()
    assert report["dated"] == [1]
    assert report["evicted"] == []
    assert fleet.record(1).terminal_at == now + dated * DAY
    assert twice(fleet) == [[], [1]]


def test_a_sweep_marks_at_most_five_runs_stopped_for_30_days_as_decommissioned(fleet, later):
    folder = fleet.worktree()
    for _ in range(6):
        fleet.new()
    fleet.kill_server()
    fleet.json("gc")
    for num in range(1, 7):  # the longest stopped go first
        fleet.alter(num, stopped_at=times.now() - num * 60_000)
    fleet.alter(7, stopped_at=times.now() + 2 * DAY)
    later(29 * DAY)
    assert fleet.json("gc")["decommissioned"] == []
    later(DAY + 1)
    assert [fleet.json("gc")["decommissioned"] for _ in range(3)] == [[2, 3, 4, 5, 6], [1], []]
    assert [run["state"] for run in fleet.ls().values()] == ["decommissioned"] * 6 + ["stopped"]
    assert (folder / "stock.txt").exists()


def orphan(fleet):
    """A worktree of ours that was away while its record was evicted."""
    folder = Path(decommissioned_run(fleet, "--worktree")["workspace"])
    folder.rename(aside := fleet.home.path / "aside")
    assert twice(fleet) == [[], [1]]
    aside.rename(folder)
    return folder


def test_an_orphaned_worktree_goes_once_two_sweeps_agree(fleet):
    folder = orphan(fleet)
    assert [fleet.gc("--dry-run")["removedWorktrees"], fleet.gc()["removedWorktrees"]] == [[], []]
    assert fleet.gc("--dry-run")["removedWorktrees"] == [str(folder)]
    assert folder.exists()
    assert fleet.gc()["removedWorktrees"] == [str(folder)]
    assert not folder.exists()
    assert str(folder) not in git(fleet.project, "worktree", "list")


def of_another_store(fleet, folder):
    with fleet.database() as database, database.write() as transaction:
        transaction.execute("UPDATE identity SET id = 'another'")
        assert runs.store_id(transaction) == "another"
    return "not marked"


def unmarked(fleet, folder):
    Path(git(folder, "rev-parse", "--absolute-git-dir"), "moorage.json").unlink()
    return "not marked"


def named_by_a_deleted_run(fleet, folder):
    decommissioned_run(fleet, "--in", folder)
    fleet.alter(1, terminal_at=times.now() + DAY)
    return "names it"


def uncommitted(fleet, folder):
    write(folder / "notes.txt", b"")
    return "uncommitted"


def unmerged(fleet, folder):
    commit(folder, "work.txt", "done")
    return "not merged"


def precious(fleet, folder):
    write(folder / ".env", b"")
    return "precious"


def unreadable(fleet, folder):
    write(Path(git(folder, "rev-parse", "--absolute-git-dir"), "index"), b"damaged")
    return "cannot be checked"


def locked(fleet, folder):
    git(folder, "worktree", "lock", folder)
    return "locked"


@pytest.mark.parametrize(
    "hold", [of_another_store, unmarked, named_by_a_deleted_run, uncommitted, unmerged, precious, unreadable, locked]
)
def test_an_orphan_stays_and_the_sweep_says_why(fleet, hold):
    cause = hold(fleet, folder := orphan(fleet))
    assert twice(fleet, "removedWorktrees") == [[], []]
    assert cause in fleet.gc()["keptWorktrees"][0]["why"]
    assert (folder / "stock.txt").exists()


@pytest.mark.parametrize("use", ["works there", "has a file open"])
def test_an_orphan_that_a_process_uses_stays(fleet, use):
    folder = orphan(fleet)
    with (folder / "stock.txt").open() as file:
        user = subprocess.Popen(IDLE, **({"cwd": folder} if use == "works there" else {"stdin": file}))
    try:
        assert twice(fleet, "removedWorktrees") == [[], []]
        assert f"process {user.pid}" in fleet.gc()["keptWorktrees"][0]["why"]
    finally:
        user.kill()
        user.wait()
    assert twice(fleet, "removedWorktrees") == [[], [str(folder)]]


def test_an_orphan_is_checked_again_just_before_it_goes(fleet, monkeypatch):
    folder = orphan(fleet)
    fleet.gc()
    during_the_sweep(monkeypatch, lambda: uncommitted(fleet, folder))
    assert fleet.gc()["removedWorktrees"] == []
    assert (folder / "notes.txt").exists()
