import os
import shlex

import psutil
import pytest

from tests.support.fleet import git, is_alive
from tests.support.home import COMMAND, wait_until
from tests.support.terminal import pane


def recorder(fleet):
    """A run that writes down each byte that is typed at it."""
    heard = fleet.home.path / "heard"
    fleet.script(f"stty raw -echo; echo ready; exec cat >{heard}")
    wait_until(heard.exists)
    return heard


@pytest.mark.parametrize(
    "text", ["Enter", "a; b;", "-n #{pid} 'x' \"y\" $z \\", "two\nlines\t日本語", "x" * 200_000], ids=len
)
def test_text_arrives_as_it_is(fleet, text):
    heard = recorder(fleet)
    fleet.tmux("copy-mode", "-t", "shop-01:")  # someone has scrolled up
    fleet.run("send", 1, "--", text)
    wait_until(lambda: heard.read_bytes().endswith(b"\r"))
    assert heard.read_bytes() == text.encode() + b"\r"
    assert fleet.tmux("list-buffers") == ""


def test_keys_are_named_and_control_characters_are_not_text(fleet):
    heard = recorder(fleet)
    assert "control character" in fleet.run("send", 1, "a\x1b[201~b", status=2).err
    assert "no key called" in fleet.run("send", 1, "--key", "Escap", status=2).err
    fleet.run("send", 1, "a", "--no-enter", "-k", "C-c", "-k", ";", "-k", "'", "-k", "Escape")
    wait_until(lambda: heard.read_bytes() == b"a\x03;'\x1b")


def test_ctrl_c_reaches_the_program(fleet):
    fleet.new()
    fleet.run("send", 1, "--key", "C-c")
    assert fleet.json("wait", 1, "--until", "exited", "--timeout", "30s")["why"] == "it exited with status 130"


def test_keys_never_reach_a_synchronised_neighbour(fleet, home):
    heard = recorder(fleet)
    neighbour = int(fleet.tmux("split-window", "-dPF", "#{pane_pid}", "-t", "shop-01:", "sleep 600"))
    fleet.tmux("set-option", "-w", "-t", "shop-01:", "synchronize-panes", "on")
    fleet.run("send", 1, "--key", "C-c", status=3)
    fleet.run("send", 1, "hello")
    wait_until(lambda: heard.read_bytes() == b"hello\r")
    assert is_alive(neighbour)


def test_peek_shows_the_screen_or_its_last_lines_and_outlives_the_pane(fleet):
    fleet.script("seq 100; read go")
    fleet.shows(1, "100")
    assert fleet.run("peek", 1).out.split()[0] != "1"
    assert fleet.run("peek", 1, "-n", 99).out.split() == [str(number) for number in range(2, 101)]
    fleet.run("send", 1, "")
    fleet.run("wait", 1, "--until", "exited")
    assert "has exited" in fleet.run("send", 1, "anyone?", status=1).err
    fleet.run("stop", 1)
    assert fleet.json("peek", 1, "-n", 1) == {"text": "100", "live": False}


def test_wait_gives_up_after_its_timeout(fleet):
    fleet.new()
    assert "activity of run 1" in fleet.run("wait", 1, "--until", "exited", "--timeout", "200ms", status=1).err
    assert "--until exited" in fleet.run("wait", 1, status=2).err
    assert "length of time" in fleet.run("wait", 1, "--timeout", "soon", status=2).err


def test_attach_works_from_a_terminal_in_another_tmux_and_from_a_run(fleet, home):
    fleet.script(f"echo in the first; read go; {shlex.join(COMMAND)} attach 2; sleep 600")
    fleet.script("echo in the second; sleep 600", "--name", "two #[bold]")
    assert b"needs a terminal" in home.spawn("attach", 1).communicate()[1]
    with pane([*COMMAND, "attach", 1], dict(os.environ, TERM="xterm"), home.path) as outer:
        outer.wait_for("in the first")
        outer.press("Enter")
        outer.wait_for("in the second")
        outer.wait_for("2 two [bold]")
        outer.press("C-b")
        outer.press("d")
        outer.wait_for("EXITED 0")
    assert [run["state"] for run in fleet.ls().values()] == ["active"] * 2


def test_a_pane_on_another_server_is_adopted_by_its_whole_name(fleet):
    theirs = f"{fleet.socket}-theirs"
    pid, other = fleet.stranger("api", ["cat"], theirs), fleet.stranger("api-server", ["cat"], theirs)
    fleet.run("adopt", "ap", "--socket", theirs, status=1)
    run = fleet.json("adopt", "api", "--socket", theirs)
    assert run["state"] == "active"
    assert run["workspace"] is None
    assert run["tmux"] == {"socket": theirs, "session": "api", "pane": "%0"}
    assert "already" in fleet.run("adopt", "%0", "--socket", theirs, status=3).err
    fleet.run("send", 1, "hello")
    fleet.shows(1, "hello")
    assert fleet.json("decommission", 1)["outcome"] == "terminated"
    assert is_alive(pid) is False
    assert is_alive(other) is True
    assert fleet.project.is_dir()


def test_a_job_is_adopted_without_the_shell_that_it_runs_in(fleet):
    shell = psutil.Process(fleet.stranger("mine", ["bash", "--norc"]))
    fleet.tmux("send-keys", "-t", "mine", "sleep 700 & sleep 701", "Enter")
    wait_until(lambda: [child.name() for child in shell.children()] == ["sleep"] * 2)
    other, job = sorted(shell.children(), key=psutil.Process.cmdline)
    assert fleet.json("adopt", "mine")["task"] == "sleep 701"
    fleet.run("send", 1, "--key", "C-z")
    wait_until(lambda: "Stopped" in fleet.run("peek", 1).out)
    assert "suspended" in fleet.run("send", 1, "touch typed", status=3).err
    assert fleet.json("stop", 1, "--grace", "0")["outcome"] == "terminated"
    assert "someone else's shell" in fleet.run("send", 1, "touch typed", status=3).err
    assert [is_alive(each.pid) for each in (job, other, shell)] == [False, True, True]


def test_a_session_of_several_panes_lists_them(fleet):
    fleet.stranger("api")
    fleet.tmux("split-window", "-dt", "api:", "sleep 600")
    assert "could be any of 2 panes" in fleet.run("adopt", "api", status=1).err


def test_an_adopted_worktree_is_a_workspace_that_is_never_removed(fleet, home):
    git(fleet.project, "worktree", "add", "-qb", "mine", folder := home.path / "mine")
    assert "main checkout" in fleet.run("adopt", fleet.project, status=2).err
    run = fleet.json("adopt", folder)
    assert run["state"] == "stopped"
    assert run["workspace"] == str(folder)
    assert run["branch"] == "mine"
    assert run["base"] == "main"
    fleet.run("adopt", folder, status=3)
    assert "did not make it" in fleet.json("decommission", 1, "--force")["left"]
    assert [fleet.gc()["evicted"] for _ in range(2)] == [[], []]
    assert (folder / "stock.txt").exists()
