import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.platform import service_units
from tests.support import service_manager
from tests.support.api import serving
from tests.support.home import COMMAND, tree, wait_until, write
from tests.support.transcripts import claude, turns, uuid


@pytest.fixture(autouse=True)
def manager(home, monkeypatch):
    for name in ("systemctl", "launchctl"):
        script = f'#!/bin/sh\nexec "{sys.executable}" -P "{service_manager.__file__}" "$0" "$@"\n'
        write(home.path / "bin" / name, script.encode()).chmod(0o755)
    monkeypatch.setenv("PATH", f"{home.path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(service_units, "is_launchd", lambda: False)
    monkeypatch.setattr(service_manager, "PID", home.path / "service.pid")
    home.configure("[server]\nport = 0")
    yield
    if process := service_manager.running():
        process.kill()


@pytest.mark.parametrize("is_launchd", [False, True])
def test_the_service_syncs_the_shells_agent_folders_and_uninstall_leaves_the_history(home, monkeypatch, is_launchd):
    monkeypatch.setattr(service_units, "is_launchd", lambda: is_launchd)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(moved := home.path / 'odd %h $HOME "name" \\ <é>'))
    claude(moved, 1, turns(1, 1))
    assert "not installed" in home.run("service", "status").out
    for _ in range(2):
        said = home.run("service", "install").out
        assert all(text in said for text in ("running", "http://127.0.0.1:", "~/moorage/store.db", "for ever"))
    wait_until(lambda: uuid(1) in home.sessions("--no-sync"))
    assert home.run("sync").err == ""
    with monkeypatch.context() as patch:
        patch.setenv("MOORAGE_HOME", str(home.path / "another"))
        status = home.json("service", "status")
    assert status["installed"] is True
    assert status["running"] is True
    assert status["store"] == str(home.store)
    assert "history is still in ~/moorage/store.db" in home.run("service", "uninstall").out
    assert service_manager.running() is None
    assert not service_units.unit_file().exists()
    assert list(home.sessions("--no-sync")) == [uuid(1)]


def test_systemd_accepts_the_unit(home, needs, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("systemd is for Linux")
    monkeypatch.setenv("CODEX_HOME", str(home.path / 'odd %h $HOME "name" \\ é'))
    home.run("service", "install")
    environment = {"HOME": str(home.path), "XDG_RUNTIME_DIR": str(home.path)}
    command = [needs("systemd-analyze"), "--user", "verify", service_units.unit_file()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stderr == ""
    assert service_units.unit_file().stat().st_mode & 0o777 == 0o600


def test_the_service_can_reach_the_ssh_agent(home, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(home.path / "agent.sock"))
    home.run("service", "install")
    assert f"SSH_AUTH_SOCK={home.path}/agent.sock" in service_units.unit_file().read_text(encoding="utf-8")


def test_a_path_cannot_add_a_line_to_the_unit(home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", "/x\nExecStartPre=/bin/false")
    home.run("service", "install", status=2)
    assert not service_units.unit_file().exists()


def test_an_unresponsive_service_manager_gives_an_unknown_status(home):
    home.run("service", "install")
    silent = write(home.path / "silent", b"")
    assert json.loads(home.run("service", "status", "--json", status=4).data)["running"] is None
    assert "could not tell" in home.run("service", "status", status=4).out
    assert "could not tell" in home.run("service", "uninstall", "--purge", "--yes", status=4).err
    silent.rename(home.path / "stuck")
    assert "still running" in home.run("service", "uninstall", "--purge", "--yes", status=4).err
    assert service_units.unit_file().exists()
    assert home.store.exists()


def test_nothing_is_installed_where_there_is_no_manager(home):
    write(home.path / "silent", b"")
    assert "Nothing was installed" in home.run("service", "install", status=1).err
    assert not service_units.unit_file().exists()


def test_install_fails_if_the_server_does_not_start(home, monkeypatch):
    monkeypatch.setattr("moorage.services.background_service._START_SECONDS", 1)
    home.configure("[server]\ntls_cert = 'missing.pem'")
    assert "did not come up" in home.run("service", "install", status=1).err
    wait_until(lambda: "not running" in home.run("service", "status").out)


def test_purge_lists_asks_and_spares_work(fleet, home):
    claude(home.claude, 1, turns(1, 1))
    for worktree in (fleet.worktree(), fleet.worktree()):
        Path(worktree, "draft.txt").write_text("half done")
    fleet.run("decommission", 2, "--force")
    write(home.data / "notes.txt", b"mine")
    home.run("service", "install")
    assert "may still be running" in home.run("service", "uninstall", "--purge", "--yes", status=3).err
    fleet.run("stop", 1)
    declined = subprocess.run([*COMMAND, "service", "uninstall", "--purge"], input=b"n\n", capture_output=True)
    assert declined.returncode == 3
    assert b"store.db" in declined.stderr
    assert service_manager.running()
    spared = {
        name: data
        for name, data in tree(home.data).items()
        if name.startswith(("worktrees", "saved", "notes", "config"))
    }
    assert "Kept ~/moorage/worktrees" in home.run("service", "uninstall", "--purge", "--yes").out
    assert tree(home.data) == spared
    assert len(spared) > 6
    assert len(tree(home.claude)) == 1


def test_purge_leaves_a_store_that_is_served_and_a_file_that_is_no_store(home):
    with serving(home):
        assert "running already" in home.run("service", "install", status=3).err
        assert "still using" in home.run("service", "uninstall", "--purge", "--yes", status=3).err
    thesis = write(home.path / "thesis.txt", b"chapter one " * 100)
    home.run("service", "uninstall", "--purge", "--yes", "--store", thesis, status=1)
    assert home.store.exists()
    assert thesis.exists()


def test_purge_removes_the_services_store_and_no_other(home):
    home.sync()
    home.run("service", "install", "--store", own := home.path / "service.db")
    home.run("service", "uninstall", "--purge", "--yes", "--store", home.store, status=3)
    home.run("service", "uninstall", "--purge", "--yes")
    assert not own.exists()
    assert home.store.exists()
