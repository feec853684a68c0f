"""Nothing is signalled, killed or typed into unless it is proven to be the run's own pane."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.platform import processes
from moorage.runs import pane_processes, tmux
from tests.support.fleet import IDLE, is_alive
from tests.support.home import COMMAND, wait_until

STUBBORN = "trap '' TERM HUP; echo ready; while :; do sleep 0.1; done"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("moorage.runs.ownership._EXIT_SECONDS", 0.2)


def listener(fleet, name):
    """A stranger that writes down all that is typed at it. Returns its pid and that file."""
    heard = fleet.home.path / "heard"
    pid = fleet.stranger(name, ["sh", "-c", f"exec cat >{heard}"])
    wait_until(heard.exists)
    return pid, heard


def reuse_name(fleet, run):
    fleet.stranger("keeps-the-server")
    fleet.tmux("kill-pane", "-t", run["tmux"]["pane"])
    wait_until(lambda: not fleet.record(1).is_alive())
    return listener(fleet, "shop-01")


def restart_server(fleet, run):
    token = fleet.record(1).pane.token
    fleet.kill_server()
    found = listener(fleet, "shop-01")
    assert fleet.tmux("list-panes", "-aF", "#{pane_id}") == run["tmux"]["pane"]
    fleet.tmux("set-option", "-p", "@moorage_token", token)  # as a plug-in that restores sessions might
    return found


def respawn_pane(fleet, run):
    heard = fleet.home.path / "heard"
    fleet.tmux("respawn-pane", "-k", "-t", run["tmux"]["pane"], f"exec cat >{heard}")
    wait_until(lambda: heard.exists() and not is_alive(run["pid"]))
    return int(fleet.tmux("list-panes", "-aF", "#{pane_pid}")), heard


TAKEOVERS = [reuse_name, restart_server, respawn_pane]


@pytest.mark.parametrize("take_over", TAKEOVERS)
def test_a_foreign_tmux_session_with_the_runs_name_is_never_touched(fleet, take_over):
    stranger, heard = take_over(fleet, fleet.new())
    for command in (["send", 1, "rm -rf"], ["send", 1, "--key", "C-c"], ["peek", 1], ["attach", 1]):
        assert "someone else's" in fleet.run(*command, status=3).err
    assert fleet.json("stop", 1).items() >= {"outcome": "foreign", "signalSent": False}.items()
    assert fleet.record(1).state == "stopped"
    assert fleet.json("decommission", 1, "--force")["outcome"] == "foreign"
    assert "Someone else's" in fleet.json("delete", 1)["leftRunning"]
    assert fleet.json("resume", 1)["tmux"]["session"] != "shop-01"
    assert fleet.json("stop", 1)["outcome"] == "terminated"
    assert is_alive(stranger) is True
    assert heard.read_text() == ""


@pytest.mark.parametrize("take_over", TAKEOVERS)
def test_a_pane_whose_owner_changes_after_the_check_is_not_killed(fleet, take_over):
    run = fleet.new()
    pane = fleet.record(1).pane
    stranger, _ = take_over(fleet, run)
    assert tmux.call_if_ours(pane, ["kill-pane", "-t", "shop-01:"]) is None
    assert is_alive(stranger)


@pytest.mark.parametrize("field", ["server_pid", "server_started", "id", "token"])
def test_each_id_of_a_pane_must_match(fleet, impatient, field):
    run = fleet.new()
    pane = fleet.record(1).pane
    value = getattr(pane, field)
    wrong = replace(pane, **{field: value + (1 if isinstance(value, int) else "9")})
    assert tmux.call_if_ours(wrong, ["kill-pane", "-t", pane.id]) is None
    fleet.alter(1, pane=wrong)
    assert fleet.json("stop", 1, status=4)["signalSent"] is False
    assert is_alive(run["pid"])


def test_a_name_that_is_a_prefix_of_another_matches_only_itself(fleet):
    longer, stranger = fleet.new("--name", "api-server"), fleet.stranger("api-gateway")
    assert "Did you mean api-server" in fleet.run("stop", "api-serve", status=1).err
    fleet.run("stop", "", status=1)
    short = fleet.new("--name", "api")
    assert [fleet.json("stop", "api")["outcome"] for _ in range(2)] == ["terminated", "absent"]
    assert [is_alive(pid) for pid in (short["pid"], longer["pid"], stranger)] == [False, True, True]


def test_a_name_in_use_by_a_foreign_tmux_session_is_left_to_it(fleet):
    stranger = fleet.stranger("shop-01")
    assert fleet.new()["tmux"]["session"].startswith("shop-01-")
    assert fleet.json("stop", 1)["outcome"] == "terminated"
    assert is_alive(stranger)


def unlink_socket(fleet, run):
    os.unlink(fleet.socket)
    return "socket"


def start_another_server(fleet, run):
    os.unlink(fleet.socket)
    fleet.stranger("shop-01")
    return "is alive"


def rename_session(fleet, run):
    fleet.tmux("rename-session", "-t", "shop-01", "mine-now")
    return "mine-now"


def lose_an_id(fleet, run):
    fleet.alter(1, pane=replace(fleet.record(1).pane, token=None))
    return "lacks"


def move_to_another_machine(fleet, run):
    fleet.alter(1, machine="laptop")
    return "another machine"


def break_tmux(fleet, run):
    Path(fleet.home.path, "bin").mkdir()
    (broken := fleet.home.path / "bin/tmux").write_text(
        "#!/bin/sh\necho 'error connecting to x (Permission denied)' >&2; exit 1"
    )
    broken.chmod(0o755)
    os.environ["PATH"] = f"{broken.parent}:{os.environ['PATH']}"
    return "Permission denied"


@pytest.mark.parametrize(
    "obscure", [unlink_socket, start_another_server, rename_session, lose_an_id, move_to_another_machine, break_tmux]
)
def test_what_cannot_be_verified_is_not_changed_even_by_force(fleet, monkeypatch, impatient, obscure):
    run = fleet.new("--worktree")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.environ["PATH"])
        cause = obscure(fleet, run)
        before = fleet.record(1)
        for command in (["stop", 1], ["decommission", 1, "--force"]):
            result = fleet.json(*command, status=4)
            assert result["outcome"] == "unproven"
            assert result["signalSent"] is False
            assert cause in result["why"]
            assert result["livenessKnown"] == (obscure is not move_to_another_machine)
        for command in (["send", 1, "x"], ["peek", 1], ["attach", 1], ["resume", 1]):
            fleet.run(*command, status=4)
        fleet.run("delete", 1, status=3)
        assert fleet.ls()[1]["state"] == "active"
        assert fleet.ls()[1]["ownership"] == "unverifiable"
        assert fleet.gc()["reconciled"] == []
        assert fleet.record(1) == before
        assert "unknown" in fleet.json("delete", 1, "--force")["leftRunning"]
    assert is_alive(run["pid"]) is True
    assert Path(run["workspace"]).is_dir()


def test_a_missing_socket_proves_nothing_until_its_server_is_gone(fleet):
    run = fleet.new()
    os.kill(run["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(run["pid"]))
    os.unlink(fleet.socket)
    assert f"kill -USR1 {run['server']}" in fleet.run("stop", 1, status=4).err
    os.kill(run["server"], signal.SIGKILL)
    wait_until(lambda: not is_alive(run["server"]))
    assert fleet.json("stop", 1)["outcome"] == "absent"


def test_a_frozen_server_is_an_error_and_not_an_absence(fleet, monkeypatch):
    run, ended = fleet.new(), fleet.new()
    os.kill(ended["pid"], signal.SIGKILL)
    with monkeypatch.context() as patch, fleet.frozen(run):
        patch.setattr(tmux, "TIMEOUT_SECONDS", 0.3)
        for num in (1, 2):
            assert "did not answer" in fleet.json("stop", num, status=4)["why"]
        assert "active?" in fleet.run("ls").out
        assert "did not answer" in fleet.run("new", "--", *IDLE, status=4).err
    assert is_alive(run["pid"])
    wait_until(lambda: fleet.tmux("list-sessions", "-F", "#S").split() == ["shop-01", "shop-02"])
    assert fleet.json("stop", 1)["outcome"] == "terminated"


def test_a_server_that_freezes_during_the_grace_period_leaves_the_stop_unproven(fleet, monkeypatch):
    run = fleet.script("trap 'kill -STOP $(echo $TMUX | cut -d, -f2)' TERM; echo ready; while :; do sleep 0.1; done")
    fleet.shows(1, "ready")
    monkeypatch.setattr(tmux, "TIMEOUT_SECONDS", 1)
    result = fleet.json("stop", 1, "--grace", "500ms", status=4)
    os.kill(run["server"], signal.SIGCONT)
    assert result["signalSent"] is True
    assert result["alive"] is True
    assert is_alive(run["pid"]) is True
    assert fleet.record(1).state == "active"


def test_an_agent_that_outlived_its_server_is_not_absent_and_is_not_started_twice(fleet, impatient):
    run = fleet.script(STUBBORN)
    fleet.shows(1, "ready")
    fleet.tmux("kill-server")
    wait_until(lambda: not is_alive(run["server"]))
    assert str(run["pid"]) in fleet.json("stop", 1, status=4)["why"]
    fleet.run("resume", 1, status=4)
    fleet.run("resume", "--all", status=4)
    assert is_alive(run["pid"]) is True
    assert fleet.tmux("list-sessions") == ""


def test_an_agent_that_outlived_its_wrapper_is_still_running(fleet):
    run = fleet.script(STUBBORN)
    fleet.shows(1, "ready")
    os.kill(wrapper := fleet.record(1).pane.process.pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(wrapper))
    fleet.run("resume", 1, status=3)
    assert fleet.json("stop", 1, "--grace", "0")["outcome"] == "terminated"
    assert not is_alive(run["pid"])


def test_stop_sends_sigterm_first_and_waits_for_the_grace_period(fleet, home):
    fleet.script(f"trap 'sleep 0.5; touch {home.path}/saved; exit' TERM; echo ready; while :; do sleep 0.1; done")
    fleet.shows(1, "ready")
    assert fleet.json("stop", 1).items() >= {"outcome": "terminated", "signalSent": True, "alive": False}.items()
    assert (home.path / "saved").exists()
    assert fleet.record(1).state == "stopped"
    assert fleet.tmux("list-sessions") == ""


def test_stop_ends_every_descendant_and_nothing_else(fleet, home):
    def child(name, launcher):
        script = f"trap '' TERM HUP; echo $$ >{home.path}/{name}.pid; exec sleep 600"
        return f"{launcher} sh -c {shlex.quote(script)} >/dev/null 2>&1"

    inner = f"{fleet.socket}-inner"
    script = [
        f"{child('nohup', 'nohup')} &",
        f"{child('bare', 'setsid env -i')} &",  # known only as a child
        f"({child('orphan', 'env -i')} &)",  # only by its terminal session
        f"({child('daemon', 'setsid')} &)",  # only by its environment
        f"tmux -S {inner} -f /dev/null new-session -d {shlex.quote(child('spared', 'exec'))}",
        STUBBORN,
    ]
    run, neighbour = fleet.script("\n".join(script)), fleet.new()
    wait_until(lambda: sum(bool(file.read_text()) for file in home.path.glob("*.pid")) == 5)
    window = int(fleet.tmux("new-window", "-dPF", "#{pane_pid}", "-t", "shop-01:", "sleep 600"))
    pids = {file.stem: int(file.read_text()) for file in home.path.glob("*.pid")}
    assert "was killed" in fleet.json("stop", 1, "--grace", "200ms")["why"]
    assert [name for name, pid in pids.items() if is_alive(pid)] == ["spared"]
    assert [is_alive(pid) for pid in (run["pid"], neighbour["pid"], window)] == [False, True, True]


def test_a_process_that_cannot_be_ended_is_not_reported_as_ended(fleet, monkeypatch):
    fleet.script("(trap '' HUP; exec setsid sleep 600) & echo ready; exec sleep 600")
    fleet.shows(1, "ready")
    monkeypatch.setattr(pane_processes, "_KILL_SECONDS", 0)
    monkeypatch.setattr(processes, "send_signal", lambda *arguments: False)  # as for another user's process
    assert "did not end" in fleet.json("stop", 1, "--grace", "0", status=4)["why"]


def test_a_run_can_stop_itself(fleet):
    fleet.script(f"read go; {shlex.join(COMMAND)} stop 1; sleep 600")
    fleet.run("send", 1, "go")
    wait_until(lambda: fleet.record(1).state == "stopped")


def test_a_reused_pid_is_not_signalled():
    with subprocess.Popen(IDLE) as bystander:
        try:
            now = processes.identify(bystander.pid)
            for earlier in (replace(now, started="1"), replace(now, boot="before the reboot")):
                assert processes.is_alive(earlier) is False
                assert processes.send_signal(earlier, signal.SIGKILL) is False
            elsewhere = replace(now, namespace="a container")
            assert processes.is_alive(elsewhere) is None
            assert processes.send_signal(elsewhere, signal.SIGKILL) is False
        finally:
            bystander.kill()


def test_another_machines_run_is_never_probed(fleet, monkeypatch):
    fleet.new()
    fleet.kill_server()
    before = fleet.alter(1, machine="laptop")
    monkeypatch.setattr(tmux, "call", lambda *arguments, **options: pytest.fail("tmux was asked"))
    assert "command@laptop" in fleet.run("ls").out
    fleet.run("resume", "--all")
    assert "another machine" in fleet.gc()["kept"][0]["why"]
    assert fleet.record(1) == before


def test_delete_touches_only_the_record_and_says_what_it_left(fleet):
    run = fleet.new("--worktree")
    assert "moorage stop 1" in fleet.run("delete", 1, status=3).err
    assert "own agent is still running" in fleet.json("delete", 1, "--force")["leftRunning"]
    assert is_alive(run["pid"]) is True
    assert Path(run["workspace"]).is_dir()
    assert fleet.json("stop", 1)["outcome"] == "terminated"
    assert fleet.record(1).state == "deleted"
    assert fleet.json("delete", 1) == {"leftRunning": None}


@pytest.mark.parametrize("name", ["tmux-watcher", "tmux"])
def test_a_descendant_is_not_spared_for_its_name(fleet, home, name):
    (program := home.path / name).symlink_to(shutil.which("sleep"))
    fleet.script(f"trap '' HUP; {program} 600 & echo $! >{home.path}/pid; wait")
    pid = int(wait_until(lambda: (home.path / "pid").exists() and (home.path / "pid").read_text()))
    fleet.run("stop", 1)
    assert not is_alive(pid)
