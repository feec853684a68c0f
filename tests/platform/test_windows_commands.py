"""The commands that work differently on Windows."""

import json
import os
import subprocess
from urllib.request import Request, urlopen

import pytest

from moorage.cli import RUN_COMMANDS
from moorage.platform import systems
from tests.support.home import COMMAND, wait_until, write
from tests.support.systems import is_wine, not_on_windows, only_on_windows
from tests.support.transcripts import claude, prompt, uuid


@pytest.mark.parametrize("command", [*([name] for name in RUN_COMMANDS), ["resume", "--all"]], ids=" ".join)
def test_a_run_command_says_in_one_line_that_it_needs_wsl(home, monkeypatch, command):
    monkeypatch.setattr(systems, "HAS_TMUX", False)
    [line] = home.run(*command, status=1).err.splitlines()
    assert "install Moorage in WSL" in line


def test_a_pipe_gets_utf8_and_plain_line_ends(home):
    claude(home.claude, 1, [prompt(1, "日本語 café 🛒")])
    output = subprocess.run([*COMMAND, "show", uuid(1)], stdin=subprocess.DEVNULL, capture_output=True).stdout
    assert "日本語 café 🛒\n".encode() in output
    assert b"\r" not in output


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(home, monkeypatch, tmp_path):
    claude(home.claude, 1, [prompt(1, "hello")])
    monkeypatch.chdir(tmp_path)
    assert home.sync("~/.claude")["sessions"] == 1
    home.run("export", uuid(1), "-o", os.path.join("~", "notes.md"))
    home.run("export", uuid(1), "-o", "~notes.md")
    home.run("restore", uuid(1), "--to", "~/copy")
    assert "hello" in (home.path / "notes.md").read_text(encoding="utf-8")
    assert (tmp_path / "~notes.md").exists()
    assert list((home.path / "copy").rglob("*.jsonl"))


def test_a_folder_that_is_named_tilde_is_not_the_home_folder(home, monkeypatch, tmp_path):
    claude(home.claude, 1, [prompt(1, "at home")])
    claude(tmp_path / "~" / ".claude", 2, [prompt(2, "in the folder")])
    monkeypatch.chdir(tmp_path)
    home.sync("./~/.claude")
    assert list(home.sessions("--no-sync")) == [uuid(2)]


@only_on_windows
def test_what_setup_gives_an_agent_runs_as_it_is_and_on_the_same_store(home, monkeypatch):
    claude(home.claude, 1, [prompt(1, "hello")])
    home.run("setup", "--yes", "--no-service")
    line = json.loads((home.claude / "settings.json").read_bytes())["statusLine"]["command"]
    monkeypatch.delenv("MOORAGE_HOME")
    done = subprocess.run(line.split(), input=b"{}", capture_output=True)
    assert b"today" in done.stdout, done.stderr
    assert home.store.exists()


@not_on_windows
@pytest.mark.parametrize("name", ["a:stream", "nul.txt", "ends with a dot."])
def test_a_side_file_whose_name_windows_forbids_is_not_restored_there(home, monkeypatch, name):
    path = claude(home.claude, 1, [prompt(1, "hello")])
    write(path.with_suffix("") / "tool-results" / name, b"saved")
    home.sync()
    monkeypatch.setattr("moorage.platform.paths._FORBIDS_NAMES", True)
    assert "does not allow" in home.run("restore", uuid(1), "--to", home.path / "out", status=3).err
    assert not (home.path / "out").exists()


@only_on_windows
@pytest.mark.skipif(not (is_wine() or os.environ.get("CI")), reason="it changes this user's login")
def test_the_service_starts_now_and_at_login_comes_back_after_a_crash_and_can_be_removed(home):
    import winreg

    import psutil

    from moorage.platform.windows_service import LOGIN_KEY, LOGIN_NAME

    def at_login():
        with winreg.OpenKey(winreg.HKEY_CURRENT_USER, LOGIN_KEY) as key:
            return winreg.QueryValueEx(key, LOGIN_NAME)[0]

    def server():
        return [json.loads(file.read_bytes()) for file in (home.data / "servers").glob("*.json")]

    home.configure("[server]\nport = 0\n")
    claude(home.claude, 1, [prompt(1, "hello")])
    try:
        assert home.json("service", "install")["running"] is True
        assert "pythonw.exe" in at_login()
        [first] = server()
        psutil.Process(first["pid"]).kill()
        [second] = wait_until(lambda: [one for one in server() if one["pid"] != first["pid"]])
        token = home.json("token")["token"]
        request = Request(f"{second['url']}/v1/sessions?archived=true", headers={"Authorization": f"Bearer {token}"})
        wait_until(lambda: uuid(1).encode() in urlopen(request).read())
    finally:
        home.run("service", "uninstall")
    assert "Stopped." in (home.data / "server.log").read_text(encoding="utf-8")
    with pytest.raises(FileNotFoundError):
        at_login()
