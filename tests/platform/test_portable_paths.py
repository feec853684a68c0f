"""Paths from Windows and WSL, and the history that has them, read the same on every system."""

import pytest

from moorage.core import portable_paths
from tests.support.home import write
from tests.support.transcripts import claude, claude_lines, prompt, tool_use, uuid

SPELLINGS = [r"C:\Users\Dev\Shop", r"c:\users\dev\shop", "C:/Users/Dev/Shop", r"\\?\C:\Users\Dev\Shop"]


@pytest.mark.parametrize("spelling", [*SPELLINGS, "/mnt/c/Users/Dev/Shop"])
def test_every_spelling_of_a_windows_folder_compares_equal(spelling):
    assert portable_paths.comparable(spelling) == "c:/users/dev/shop"


@pytest.mark.parametrize("spelling", [r"\\wsl$\Debian\home\Dev", r"\\wsl.localhost\Ubuntu\home\Dev", "/home/Dev"])
def test_a_folder_in_wsl_keeps_its_case(spelling):
    assert portable_paths.comparable(spelling) == "/home/Dev"


@pytest.mark.parametrize("path", [r"/home/a\b", "/mnt/data/Shop", "é:/x", "relative"])
def test_another_systems_path_is_left_alone(path):
    assert portable_paths.comparable(path) == path


def test_no_path_leads_above_its_drive():
    assert portable_paths.normal(r"c:\a\..\..\b" + "\\") == "C:/b"


def test_a_folder_is_one_project_in_any_case_and_from_either_side_of_wsl(home):
    folders = [*SPELLINGS, "/mnt/c/Users/Dev/Shop", r"C:\Users\Dev\Shop\.claude\worktrees\fix"]
    for number, folder in enumerate([*folders, r"D:\Users\Dev\Shop"], 1):
        claude(home.claude, number, [prompt(number * 10, "hello", cwd=folder)])
    sessions = home.sessions()
    assert [sessions[uuid(number)]["project"] for number in range(1, 7)] == ["C:/Users/Dev/Shop"] * 6
    assert sessions[uuid(7)]["project"] == "D:/Users/Dev/Shop"
    assert len(home.sessions("--project", r"c:\users\dev\shop")) == 6
    assert len(home.sessions("--project", r"dev\shop")) == 7


def test_a_file_on_windows_is_shown_and_found_within_its_project(home):
    edit = tool_use(2, "Write", {"file_path": r"c:\Users\Dev\Shop\src\cart.py", "content": "x"}, "ok")
    claude(home.claude, 1, [line | {"cwd": SPELLINGS[0]} for line in (prompt(1, "write it"), *edit)])
    assert "Write src/cart.py" in home.run("show", uuid(1)).out
    assert list(home.sessions("--file", r"C:\users\dev\shop\src\cart.py")) == [uuid(1)]
    assert home.sessions("--file", r"C:\users\dev\other\src\cart.py") == {}


def test_a_transcript_with_windows_line_ends_is_restored_byte_for_byte(home):
    data = claude_lines(1, [prompt(1, "日本語\x1a", cwd=SPELLINGS[0])]).replace(b"\n", b"\r\n")
    path = write(home.claude / f"projects/C--Users-Dev-Shop/{uuid(1)}.jsonl", data)
    home.sync()
    path.unlink()
    home.run("restore", uuid(1))
    assert path.read_bytes() == data
