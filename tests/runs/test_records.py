import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from moorage.core import times
from moorage.core.errors import Refused
from moorage.core.times import parse_duration
from moorage.runs import records, worktrees
from tests.support.fleet import DAY, IDLE, make_project
from tests.support.home import append, contents, tree, wait_until, write
from tests.support.terminal import on_terminal
from tests.support.transcripts import claude, claude_lines, turns, uuid


@pytest.mark.usefixtures("on_each_backend")
def test_terminal_at_is_stamped_once_and_cleared_on_revival(fleet):
    fleet.new()
    fleet.run("stop", 1)
    assert fleet.ls()[1]["terminalAt"] is None
    fleet.run("decommission", 1)
    stamp = fleet.ls()[1]["terminalAt"]
    assert abs(times.from_record(stamp) - times.now()) < 60_000
    for command, state in (
        ("decommission", "decommissioned"),
        ("stop", "decommissioned"),
        *[("delete", "deleted")] * 2,
    ):
        fleet.run(command, 1)
        assert fleet.ls()[1]["state"] == state
        assert fleet.ls()[1]["terminalAt"] == stamp
    assert fleet.json("resume", 1).items() >= {"num": 1, "state": "active", "terminalAt": None}.items()


@pytest.mark.parametrize("ending", ["decommission", "delete"])
def test_only_resume_revives_a_terminal_record(fleet, ending):
    fleet.new()
    fleet.kill_server()
    fleet.run(ending, 1)
    before = fleet.record(1)
    with fleet.database() as database:
        for state in ("provisioning", "active", "stopped", "errored"):
            with pytest.raises(Refused):
                records.transition(database, before, state)
    assert fleet.json("resume", "--all")["runs"] == fleet.json("gc")["reconciled"] == []
    assert fleet.record(1) == before


def test_a_number_and_a_serial_are_the_lowest_free_and_stay_taken_until_eviction(fleet, home):
    for _ in range(3):
        fleet.new()
    fleet.run("stop", 2)
    fleet.run("delete", 2)
    other = fleet.new("--in", make_project(home.path / "till"))
    assert other["num"] == 4
    assert other["name"] == "till-01"
    assert "taken by run 2" in fleet.run("new", "--name", "shop-02", "--", *IDLE, status=3).err
    assert [fleet.gc()["evicted"] for _ in range(2)] == [[], [2]]
    assert "deleted" not in fleet.run("ls").out
    again = fleet.new()
    assert again["num"] == 2
    assert again["name"] == "shop-02"
    assert {num: run["name"] for num, run in fleet.ls().items()} == {
        1: "shop-01",
        2: "shop-02",
        3: "shop-03",
        4: "till-01",
    }


def test_the_table_is_aligned_and_its_colours_strip_to_the_plain_one(fleet):
    write(fleet.worktree("--name", "日本語の🛒") / "new.txt", b"")
    fleet.new("--prompt", "9", "--name", "e\u0301clair")
    fleet.new()
    fleet.new()
    fleet.run("delete", 3, "--force")
    fleet.run("decommission", 4)
    plain, coloured = fleet.run("ls").out, on_terminal("ls", columns=200)
    assert re.sub(r"\x1b\[\d+m", "", coloured) == plain == on_terminal("ls", columns=200, NO_COLOR="")
    assert "\x1b[35m1\x1b[0m  \x1b[36m日本語の🛒\x1b[0m" in coloured
    heading, first, second, tombstone = plain.splitlines()
    assert heading.split() == ["NUM", "NAME", "STATE", "ACTIVITY", "AGENT", "BRANCH", "MERGE", "COST", "AGE", "TASK"]
    assert {cell_len(line.partition("active")[0]) for line in (first, second)} == {heading.index("STATE")}
    assert tombstone == "  3  -- deleted --"
    assert heading.index("NAME") == 5
    assert "*" in first
    assert "*" not in second
    assert first.endswith("sleep 600")
    assert "decommissioned" in fleet.run("ls", "--all").out
    assert max(map(cell_len, on_terminal("ls", columns=90, NO_COLOR="").splitlines())) <= 90


def test_ls_shows_the_observed_state_and_changes_nothing(fleet, home):
    assert fleet.json("ls") == {"runs": []}
    assert not home.data.exists()
    home.add_samples()
    run = fleet.new("--worktree")
    Path(run["workspace"], "stock.txt").touch()  # git would like to note that in its index
    fleet.kill_server()

    def everything():
        return contents(home.store), tree(fleet.project), tree(home.data / "runs")

    before = everything()
    assert fleet.ls()[1]["state"] == "stopped"
    assert everything() == before
    assert fleet.record(1).state == "active"


def test_a_new_worktrees_files_are_older_than_its_index_and_an_edit_of_the_same_size_is_seen(fleet):
    stock = fleet.worktree() / "stock.txt"
    assert int(stock.stat().st_mtime) < int((worktrees.require_git_folder(str(stock.parent)) / "index").stat().st_mtime)
    assert fleet.ls()[1]["dirty"] is False
    stock.write_bytes(b"x" * stock.stat().st_size)
    assert fleet.ls()[1]["dirty"] is True


def test_a_checkout_that_git_cannot_read_is_not_shown_as_clean(fleet):
    fleet.new()
    write(fleet.project / ".git/index", b"damaged")
    assert fleet.ls()[1]["dirty"] is None


@pytest.mark.parametrize(
    ("ending", "state", "comes_back"),
    [
        ("exit 0", "stopped", False),
        ("exit 3", "errored", False),
        ("kill -TERM $$", "stopped", True),
        ("", "stopped", True),
    ],
)
def test_resume_all_resumes_only_interrupted_runs(fleet, ending, state, comes_back):
    fleet.script(f"read go; {ending}\nsleep 600")
    fleet.new()
    fleet.run("stop", 2)
    fleet.run("send", 1, "go")
    if ending:
        assert fleet.run("wait", 1, "--until", "exited").out == "exited\n"
    fleet.kill_server()
    assert fleet.ls()[1]["state"] == state
    assert [run["num"] for run in fleet.json("resume", "--all")["runs"]] == [1] * comes_back
    assert fleet.json("resume", "--all")["runs"] == []


def test_five_worktrees_come_back_though_one_other_run_cannot(fleet, home):
    (gone := home.path / "gone").mkdir()
    fleet.new("--in", gone)
    folders = [str(fleet.worktree()) for _ in range(5)]
    fleet.kill_server()
    gone.rmdir()
    result = fleet.json("resume", "--all", status=1)
    assert [(run["cwd"], run["ownership"]) for run in result["runs"]] == [(folder, "owned") for folder in folders]
    assert "is gone" in result["failed"][0]["why"]
    assert fleet.json("resume", 1, "--in", home.path)["cwd"] == str(home.path)


def test_a_failed_resume_does_not_save_its_flags_or_block_the_next_resume(fleet, monkeypatch):
    fleet.new()
    fleet.kill_server()
    with monkeypatch.context() as patch:
        patch.setattr("moorage.runs.launch._SURVIVAL_SECONDS", 30)
        assert "bogus" in fleet.run("resume", 1, "--", "--bogus", status=1).err
    assert [run["state"] for run in fleet.json("resume", "--all")["runs"]] == ["active"]


def test_a_live_run_is_not_started_twice(fleet, home):
    run = fleet.new()
    assert "running already" in fleet.run("resume", 1, status=3).err
    os.kill(run["pid"], signal.SIGKILL)
    wait_until(lambda: not fleet.record(1).is_alive())
    racing = [home.spawn("resume", 1) for _ in range(4)]
    assert sorted((process.communicate(), process.returncode)[1] for process in racing) == [0, 3, 3, 3]
    assert fleet.tmux("list-panes", "-aF", "#{pane_dead}") == "0"


def test_rename_keeps_the_runs_number_and_ownership(fleet, home):
    fleet.new()
    fleet.new()
    assert (
        fleet.json("rename", 1, "Shop", "review").items()
        >= {"num": 1, "name": "Shop review", "ownership": "owned"}.items()
    )
    fleet.run("rename", "shop-02", "Shop review", status=3)
    assert fleet.new()["name"] == "shop-01"
    assert [fleet.ls()[num]["ownership"] for num in (1, 3)] == ["owned"] * 2
    home.add_samples()
    home.sync()
    assert "could be any of these" in fleet.run("resume", "Shop review", status=1).err


@pytest.mark.usefixtures("on_each_backend")
def test_numbers_are_unique_when_many_are_allocated_at_once(fleet):
    fleet.new()
    draft = fleet.record(1)

    def draw(serial):
        with fleet.database() as database:
            return records.create(database, replace(draft, id=str(serial), pane=None), None).num

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(draw, range(64))) == list(range(2, 66))


def test_a_process_that_cannot_be_checked_is_not_marked_as_gone(fleet):
    fleet.new()
    fleet.kill_server()
    pane = fleet.record(1).pane
    fleet.alter(1, pane=replace(pane, agent=replace(pane.agent, namespace="a container")))
    assert fleet.gc()["reconciled"] == []
    assert fleet.ls()[1]["state"] == "active"


def test_ls_counts_replies_that_no_sync_has_seen_and_each_once(fleet, home):
    fleet.new()
    path = claude(home.claude, 1, turns(1, 2))
    fleet.alter(1, agent="claude", session_id=uuid(1), transcript=str(path))
    assert fleet.ls()[1]["totalTokens"] == 200
    home.sync()
    append(path, claude_lines(1, turns(5, 1)))
    assert fleet.ls()[1]["totalTokens"] == 300
    assert home.sessions("--no-sync")[uuid(1)]["totalTokens"] == 200


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("[runs]\ngrace = 'soon'", "'soon'"),
        ("[runs]\nretention = 7", "runs.retention"),
        ("[runs]\nbel = true", "Did you mean runs.bell?"),
        ("[worktrees]\ncopy = '.env'", "worktrees.copy"),
        ("[projects.shop]\nset_up = 'make'", "Did you mean projects.shop.setup?"),
    ],
)
def test_a_bad_setting_is_named(home, setting, named):
    home.configure(setting)
    error = home.run("gc", status=2).err
    assert named in error
    assert "config.toml" in error


def test_durations_are_parsed_as_people_type_them():
    typed = ["0", "90", "500ms", "1.5s", " 2 MIN", "12h", "7d", "2w"]
    assert list(map(parse_duration, typed)) == [0, 90_000, 500, 1_500, 120_000, DAY // 2, 7 * DAY, 14 * DAY]
