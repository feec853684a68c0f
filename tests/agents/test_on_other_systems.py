"""Where agents keep their history on Windows and macOS, and how they name the folder of a Windows project."""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path, PureWindowsPath

import pytest

from moorage.agents import AGENTS
from moorage.agents.base.restorer import restorer_of
from moorage.agents.codex import settings as codex_settings
from moorage.agents.cursor import projects as cursor_projects
from moorage.agents.cursor import transcripts as cursor_transcripts
from moorage.agents.gemini import projects as gemini_projects
from moorage.core.model import SessionName
from tests.support.agent_samples import install_samples
from tests.support.home import write

SHOP, SHARE = r"C:\Users\dev\Shop", r"\\server\share\Shop"
SESSION = "3e5d7a90-1b2c-4d6e-8f01-a2b3c4d5e6f7"
WINDOWS = {"OSTYPE": "msys", "USERPROFILE": "/u"}


def usual_place(agent, cwd):
    return restorer_of(AGENTS[agent]).usual_place(SessionName(agent, SESSION), cwd, 0)


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"OSTYPE": "darwin", "HOME": "/u"}, "/u/.hermes"),
        (WINDOWS, "/u/AppData/Local/hermes"),
        (WINDOWS | {"LOCALAPPDATA": "/local"}, "/local/hermes"),
        (WINDOWS | {"HERMES_HOME": "/moved"}, "/moved"),
    ],
)
def test_hermes_is_found_on_each_system(variables, folder):
    assert AGENTS["hermes"].with_environment(variables).home() == Path(folder)


@pytest.mark.parametrize("program", ["hermes-agent/venv/Scripts/hermes.exe", "bin/hermes.exe", "bin/hermes.cmd"])
def test_hermes_imports_with_the_python_of_its_installer_for_windows(home, program):
    python = home.path / "hermes-agent/venv/Scripts/python.exe"
    write(python, b"MZ")
    write(home.path / program, b"MZ")
    command = restorer_of(AGENTS["hermes"]).import_command(str(home.path / program), Path("session.json"))
    assert Path(command[0]) == python


@pytest.mark.parametrize(
    ("agent", "cwd", "folder"),
    [
        ("claude", SHOP, "C--Users-dev-Shop"),
        ("droid", SHOP, "-C-Users-dev-Shop"),
        ("gemini", SHOP, "shop"),
        ("kimi", SHOP, "wd_shop_" + hashlib.sha256(b"C:/Users/dev/Shop").hexdigest()[:12]),
        ("pi", SHOP, "--C--Users-dev-Shop--"),
        ("pi", SHARE, "---server-share-Shop--"),
        ("qwen", SHOP, "c--users-dev-shop"),
        ("qwen", "/Users/dev/Shop", "-Users-dev-Shop"),
    ],
)
def test_a_project_gets_the_folder_that_its_agent_would_give_it(agent, cwd, folder):
    assert usual_place(agent, cwd).split("/")[1] == folder


@pytest.mark.parametrize(("project", "is_side"), [("C--Users-dev", True), ("c--work", True), ("my--app", False)])
def test_a_claude_session_of_a_windows_project_has_a_side_folder(home, project, is_side):
    assert AGENTS["claude"].side_files.is_side_folder(str(home.path / "projects" / project / SESSION)) is is_side


def test_the_place_of_a_claude_subagents_details_has_forward_slashes(monkeypatch):
    monkeypatch.setattr("moorage.agents.claude.files.PurePath", PureWindowsPath)
    place = AGENTS["claude"].side_files.place("projects/C--w/agent-a.jsonl", "agent-a.meta.json")
    assert place == "projects/C--w/agent-a.meta.json"


@pytest.mark.parametrize("agent", ["openhands", "vibe"])
def test_the_places_of_a_rebuilt_session_have_forward_slashes(monkeypatch, agent):
    monkeypatch.setattr(f"moorage.agents.{agent}.restorer.PurePath", PureWindowsPath)
    places = restorer_of(AGENTS[agent]).rebuild(usual_place(agent, SHOP), [{"session": {"id": SESSION}}], None)
    assert places
    assert [place for place in places if "\\" in place] == []


def test_a_transcript_of_claude_desktop_is_recognised_by_its_windows_path(home):
    session = home.path / "local-agent-mode-sessions/account/organisation/local_1"
    write(session.with_suffix(".json"), json.dumps({"userSelectedFolders": [SHOP]}).encode())
    transcript = PureWindowsPath(session, f".claude/projects/C--w/{SESSION}.jsonl")
    role = AGENTS["claude-desktop"].parser.identify_by_path("claude-desktop", transcript)
    assert role.session.id == SESSION
    assert role.cwd == SHOP


@pytest.mark.parametrize("cwd", [SHOP, "c:/Users/dev/Shop"])
def test_gemini_lists_a_windows_project_in_lower_case(cwd):
    write(AGENTS["gemini"].home() / "projects.json", json.dumps({"projects": {SHOP.lower(): "shop-2"}}).encode())
    assert usual_place("gemini", cwd).startswith("tmp/shop-2/")


@pytest.mark.parametrize(("on_disk", "expected"), [(SHOP, SHOP), (r"D:\linked", SHOP.lower())])
def test_a_gemini_chat_from_windows_gets_its_folder_despite_the_hash(monkeypatch, on_disk, expected):
    chats_parent = AGENTS["gemini"].home() / "tmp/shop"
    write(chats_parent / ".project_root", SHOP.lower().encode())
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", lambda path: on_disk)
        found = gemini_projects.find_project(chats_parent, gemini_projects.project_hash(SHOP))
    assert found == expected


def test_a_cursor_project_is_looked_for_on_its_drive(tmp_path, monkeypatch):
    monkeypatch.setenv("OSTYPE", "msys")
    monkeypatch.chdir(tmp_path)
    # Where there are no drives, a folder in the current one stands in.
    folder = (tmp_path.resolve() if tmp_path.drive else Path("C:\\")) / "my shop"
    folder.mkdir(parents=True)
    name = re.sub("[^A-Za-z0-9]+", "-", str(folder))
    assert Path(cursor_projects.folder_of(Path(name[0].lower() + name[1:]))) == folder


def test_a_cursor_transcript_in_another_home_gives_way_to_the_databases_there(home, tmp_path, monkeypatch):
    def records(root):
        transcripts = sorted(root.glob(".cursor/projects/*/agent-transcripts/*/*.jsonl"))
        return [list(session.records()) for path in transcripts for session in cursor_transcripts.read(path, True)]

    monkeypatch.setenv("OSTYPE", "linux")
    install_samples("cursor")
    expected, other = records(home.path), tmp_path / "other"
    (other / "AppData").mkdir(parents=True)
    shutil.move(home.path / ".cursor", other / ".cursor")
    shutil.move(home.path / ".config", other / "AppData/Roaming")
    assert len(expected) == 3
    assert records(other) == expected


def test_codex_has_the_settings_for_all_users_in_program_data(home, monkeypatch):
    monkeypatch.setenv("OSTYPE", "msys")
    monkeypatch.setenv("PROGRAMDATA", str(home.path))
    write(home.path / "OpenAI/Codex/config.toml", b'model_provider = "company"')
    assert codex_settings.provider(home.path / ".codex") == "company"
