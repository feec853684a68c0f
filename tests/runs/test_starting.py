import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.fleet import IDLE, KILLED_AT, commit, git, is_alive, make_project
from tests.support.home import tree, wait_until, write

AWKWARD = ["a.b:c", 'it\'s "quoted"', "semi;", "#{pid} #S #(touch x)", "$HOME `id` ~ \\", "日本語 🛒"]
REPORT = """
import json, os, sys, time
with open(sys.argv[1] + ".new", "w") as file:
    json.dump({"cwd": os.getcwd(), "arguments": sys.argv[2:], "environment": dict(os.environ)}, file)
os.rename(file.name, sys.argv[1])
time.sleep(600)
"""


def launched(fleet, *options, arguments=()):
    """Start a program that tells what it was given."""
    report = fleet.home.path / "report"
    run = fleet.new(*options, command=[sys.executable, "-c", REPORT, report, *arguments])
    wait_until(report.exists)
    return run, json.loads(report.read_text())


@pytest.mark.usefixtures("on_each_backend")
def test_a_run_is_recorded_with_the_fields_that_scripts_rely_on(fleet):
    run = fleet.new()
    expected = {"num": 1, "name": "shop-01", "state": "active", "activity": "unknown", "agent": "command"}
    assert run.items() >= (expected | {"sessionId": None, "workspace": None, "terminalAt": None}).items()
    assert run["tmux"] == {"socket": fleet.socket, "session": "shop-01", "pane": "%0"}
    assert fleet.tmux("list-panes", "-aF", "#{pane_pid}") == str(psutil.Process(run["pid"]).ppid())
    assert psutil.Process(run["pid"]).cmdline()[1:] == ["600"]


@pytest.mark.parametrize("text", AWKWARD)
def test_awkward_names_paths_and_prompts_stay_text(fleet, home, monkeypatch, text):
    folder = make_project(home.path / f"{text} folder {text}")
    monkeypatch.setenv("MOORAGE_HOME", str(data := home.path / f"data {text}"))
    home.store = data / "store.db"
    run, told = launched(fleet, "--name", text, "--in", folder, "--prompt", text, arguments=[text])
    assert run["name"] == text
    assert told["cwd"] == str(folder)
    assert told["arguments"] == [text, text]
    assert fleet.ls()[1]["ownership"] == "owned"
    os.kill(run["pid"], signal.SIGQUIT)
    wait_until(lambda: fleet.ls()[1]["why"] == "it exited with status 131")
    assert fleet.json("stop", text)["outcome"] == "terminated"
    workspace = fleet.worktree("--in", folder)
    assert git(workspace, "rev-parse", "HEAD") == git(folder, "rev-parse", "HEAD")
    assert fleet.json("decommission", 2)["removed"] == str(workspace)
    assert not list(home.path.rglob("x"))


def test_a_folder_whose_name_is_not_utf8_or_has_a_newline_works(fleet, home):
    folder = home.path / os.fsdecode(b"caf\xe9\nbar")
    folder.mkdir()
    assert launched(fleet, "--in", folder)[1]["cwd"] == str(folder)
    assert fleet.json("stop", 1)["outcome"] == "terminated"


def test_the_environment_and_a_100_kb_prompt_arrive_intact_and_are_on_no_command_line_of_tmux(fleet, home, monkeypatch):
    spy = write(
        home.path / "bin/tmux", f'#!/bin/sh\necho "$@" >>{home.path}/calls\nexec {shutil.which("tmux")} "$@"'.encode()
    )
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{spy.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("ONLY_THE_FIRST", "1")
    first = fleet.new()
    monkeypatch.delenv("ONLY_THE_FIRST")
    monkeypatch.setenv("SECRET", "hunter2;\n#{pid} \udce9")
    prompt = "quince; #S 'a' \"b\"\n" * 5_300
    _, told = launched(fleet, "--prompt-file", write(home.path / "prompt", prompt.encode()))
    assert told["arguments"] == [prompt]
    added = {"TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TMUX", "TMUX_PANE", "MOORAGE_LAUNCH", "PWD", "LC_CTYPE"}
    assert {k: v for k, v in told["environment"].items() if k not in added} == {
        k: v for k, v in os.environ.items() if k not in added
    }
    calls = (home.path / "calls").read_text()
    assert "new-session" in calls
    assert "quince" not in calls
    assert "hunter2" not in calls
    assert "ONLY_THE_FIRST" not in psutil.Process(first["server"]).environ()
    assert not [name for name, data in tree(home.data).items() if b"hunter2" in data]


def test_launch_files_are_private(fleet, home):
    fleet.new("--prompt", "600")
    for path in (home.data / "runs").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


@pytest.mark.parametrize(
    ("ending", "said"), [("exit 7", "status 7"), ("exit 0", "status 0"), ("kill -SEGV $$", "status 139")]
)
def test_a_program_that_dies_at_once_fails_new_with_its_status_and_output(fleet, monkeypatch, ending, said):
    monkeypatch.setattr("moorage.runs.launch._SURVIVAL_SECONDS", 30)
    failed = fleet.run("new", "--", "sh", "-c", f"printf 'no \\033[31mkey\\n'; {ending}", status=1)
    assert said in failed.err
    assert "  no key\n" in failed.err
    assert fleet.ls()[1]["state"] == "errored"
    assert fleet.tmux("list-sessions") == ""
    assert fleet.run("peek", 1).out == "no key\n"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["aider"], 2, "moorage new -- aider"),
        (["--", "no-such-program"], 1, "not on the PATH"),
        (["--name", "12", "--", *IDLE], 2, "cannot be a run's name"),
        (["--name", "a\x1b[31m", "--", *IDLE], 2, "cannot be a run's name"),
        (["--prompt", "x" * 140_000, "--", *IDLE], 2, "moorage send"),
        (["--base", "nowhere", "--", *IDLE], 1, "no branch or commit"),
        (["--branch", "a b", "--", *IDLE], 2, "does not allow a branch"),
        (["--branch=-f", "--", *IDLE], 2, "does not allow a branch"),
        (["--branch", "main", "--", *IDLE], 3, "is checked out in"),
        (["--copy", "../x", "--", *IDLE], 2, "not within the checkout"),
        (["--in", "..", "--worktree", "--", *IDLE], 1, "in no git checkout"),
    ],
)
def test_a_usage_error_says_why_and_leaves_nothing(fleet, home, arguments, status, said):
    assert said in fleet.run("new", *arguments, status=status).err
    assert fleet.ls() == {}
    assert git(fleet.project, "branch", "--format=%(refname)") == "refs/heads/main"
    assert not list(home.data.glob("runs/*/*"))


def test_without_tmux_only_the_commands_that_need_it_complain(fleet, home, monkeypatch):
    run = fleet.new()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(home.path))
        assert "tmux is not on the PATH" in fleet.run("new", "--", "/bin/sleep", "9", status=1).err
        assert "tmux is not on the PATH" in fleet.run("ls").err
        assert fleet.json("stop", 1, status=4)["outcome"] == "unproven"
        assert "PATH" not in fleet.run("sessions").err + fleet.run("gc").err
    assert is_alive(run["pid"])


def test_a_home_too_deep_for_a_socket_gets_a_short_one(fleet, home, monkeypatch):
    monkeypatch.setenv("MOORAGE_TMUX_SOCKET", str(home.path / ("deep" * 30)))
    assert "too long" in fleet.run("new", "--", *IDLE, status=2).err
    monkeypatch.delenv("MOORAGE_TMUX_SOCKET")
    monkeypatch.setenv("MOORAGE_HOME", str(data := home.path / ("deep" * 30)))
    home.store = data / "store.db"
    socket = Path(fleet.new()["tmux"]["socket"])
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    assert fleet.json("stop", 1)["outcome"] == "terminated"
    socket.unlink()


def test_a_worktree_gets_its_base_its_files_and_its_setup(fleet, home):
    commit(fleet.project, "config/tracked.txt", "t")
    git(fleet.project, "branch", "release")
    commit(fleet.project, "web/later.txt", "on main only")
    write(fleet.project / ".env", b"KEY=1").chmod(0o600)
    write(fleet.project / "config/a.db", b"a")
    home.configure(
        "[worktrees]\ncopy = ['.env']\nsetup = 'false'\n[projects.shop]\nsetup = 'echo $MOORAGE_NAME $PWD >made'"
    )
    run, told = launched(fleet, "--base", "release", "--copy", "conf*")
    workspace = Path(run["workspace"])
    assert told["cwd"] == str(workspace)
    assert run["branch"] == "moorage/shop-01"
    assert run["base"] == "release"
    assert not (workspace / "web").exists()
    assert [(workspace / name).read_text() for name in (".env", "config/a.db")] == ["KEY=1", "a"]
    assert stat.S_IMODE((workspace / ".env").stat().st_mode) == 0o600
    assert (workspace / "made").read_text() == f"shop-01 {workspace}\n"
    inner = fleet.new("--worktree", "--in", fleet.project / "web")
    assert inner["cwd"] == f"{inner['workspace']}/web"
    assert inner["project"] == str(fleet.project)


def test_a_branch_is_new_or_existing_or_a_remotes_and_a_default_one_is_never_reused(fleet, home):
    origin = make_project(home.path / "origin")
    git(origin, "switch", "-qc", "theirs")
    theirs = commit(origin, "theirs.txt", "t")
    git(fleet.project, "remote", "add", "-f", "origin", origin)
    git(fleet.project, "switch", "-qc", "moorage/shop-01")
    old = commit(fleet.project, "old.txt", "o")
    git(fleet.project, "switch", "-q", "main")
    main = git(fleet.project, "rev-parse", "HEAD")
    for options, branch, tip in (
        ([], "moorage/shop-01-2", main),
        (["--branch", "fresh"], "fresh", main),
        (["--branch", "moorage/shop-01"], "moorage/shop-01", old),
        (["--branch", "theirs"], "theirs", theirs),
    ):
        workspace = fleet.worktree(*options)
        assert git(workspace, "branch", "--show-current") == branch
        assert git(workspace, "rev-parse", "HEAD") == tip


def test_a_failed_setup_leaves_an_errored_run_that_resume_finishes(fleet, home):
    failed = fleet.run("new", "--setup", f"test -e {home.path}/ready", "--", *IDLE, status=1)
    assert "set-up command exited with status 1" in failed.err
    assert fleet.ls()[1]["state"] == "errored"
    assert fleet.tmux("list-sessions") == ""
    (home.path / "ready").touch()
    assert fleet.json("resume", 1)["state"] == "active"


@pytest.mark.usefixtures("on_each_backend")
def test_twenty_runs_started_at_once_get_their_own_numbers_names_panes_and_worktrees(fleet, home):
    started = [home.spawn("new", "--json", "--worktree", "--", *IDLE) for _ in range(20)]
    outputs = [process.communicate() for process in started]
    assert [err for _, err in outputs] == [b""] * 20
    runs = [json.loads(out) for out, _ in outputs]
    assert sorted(run["num"] for run in runs) == list(range(1, 21))
    assert sorted(run["name"] for run in runs) == [f"shop-{serial:02}" for serial in range(1, 21)]
    assert len({run["tmux"]["pane"] for run in runs}) == len({run["branch"] for run in runs}) == 20
    assert {(run["state"], run["ownership"], run["dirty"]) for run in fleet.ls().values()} == {
        ("active", "owned", False)
    }


@pytest.mark.parametrize(
    ("step", "has_started"),
    [
        ("records:create:after", False),
        ("worktrees:write_marker:before", False),
        ("worktree_setup:run_setup_command:after", False),
        ("launch:_open_pane:after", False),
        ("launch:tag_pane:after", False),
        ("launch:_send_launch:before", False),
        ("launch:_send_launch:after", True),
        ("records:transition:before", True),
    ],
)
def test_killing_the_new_command_leaves_no_unrecorded_agent(fleet, home, step, has_started):
    starts = home.path / "starts"
    arguments = ["new", "--worktree", "--", "sh", "-c", f"echo $$ >>{starts}; exec sleep 600"]
    assert subprocess.run([sys.executable, "-c", KILLED_AT, step, *arguments]).returncode == -9
    wait_until(starts.exists if has_started else lambda: fleet.tmux("list-sessions") == "")
    assert fleet.record(1).state == "provisioning"
    state = "active" if has_started else "errored"
    assert fleet.ls()[1]["state"] == state
    assert [each["state"] for each in fleet.gc()["reconciled"]] == [fleet.record(1).state] == [state]
    assert starts.exists() == has_started
    fleet.run("resume", "--all")
    assert starts.read_text().split() == [str(fleet.record(1).pane.agent.pid)]
    assert fleet.json("decommission", 1)["outcome"] == "terminated"
    assert list((home.data / "worktrees").iterdir()) == []


def test_a_new_command_in_progress_is_not_mistaken_for_a_crashed_one(fleet, home):
    gate = home.path / "gate"
    with home.spawn("new", "--setup", f"touch {gate}; while test -e {gate}; do sleep 0.05; done", "--", *IDLE) as slow:
        try:
            wait_until(gate.exists)
            assert fleet.ls()[1]["state"] == "provisioning"
            assert fleet.gc()["reconciled"] == fleet.gc("--dry-run")["reconciled"] == []
        finally:
            gate.unlink()
            slow.communicate()
    assert fleet.record(1).state == "active"
