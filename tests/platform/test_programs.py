"""Starting programs on Windows, where npm installs each as a batch file. A prompt has to stay text."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from moorage.core.errors import Refused
from moorage.platform import programs, shell_lines
from moorage.platform.windows import batch_files
from moorage.runs import occupancy
from tests.support.home import COMMAND, write
from tests.support.systems import only_on_windows
from tests.support.transcripts import claude, prompt, uuid

HOSTILE = 'a & echo owned > owned.txt | "b" %PATH% ^ !c!\nsecond line 日本語 \\'
SCRIPT = "node_modules/agent/cli.js"
NPM_SHIM = r"""@ECHO off
SET dp0=%~dp0
IF EXIST "%dp0%\node.exe" (
  SET "_prog=%dp0%\node.exe"
) ELSE (
  SET "_prog=node"
)
endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%" FLAGS "%dp0%\node_modules\agent\cli.js" %*
"""
PRINT_ARGUMENTS = b"import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv[1:]])); sys.exit(7)"


def batch_file(folder, text, name="agent.cmd"):
    return str(write(folder / name, text.replace("\n", "\r\n").encode()))


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (NPM_SHIM.replace("FLAGS", ""), ["NODE"]),
        (NPM_SHIM.replace("FLAGS", "--no-warnings=DEP0040"), ["NODE", "--no-warnings=DEP0040"]),
        ('@SETLOCAL\n@IF EXIST x (\n) ELSE (\n  node  "%~dp0\\node_modules\\agent\\cli.js" %*\n)\n', ["NODE"]),
    ],
    ids=["npm", "with a flag", "pnpm"],
)
def test_a_shims_script_is_started_without_the_shim(home, text, start):
    command = batch_files.command_for([batch_file(home.path, text), HOSTILE], lambda name: "NODE")
    assert command == [*start, str(home.path / SCRIPT), HOSTILE]


def test_a_shims_native_program_is_started_without_the_shim(home):
    shim = batch_file(home.path, '@ECHO off\n"%dp0%\\node_modules\\agent\\agent.exe"   %*\n')
    assert batch_files.command_for([shim, HOSTILE], None) == [str(home.path / "node_modules/agent/agent.exe"), HOSTILE]


@pytest.mark.parametrize("argument", ["%PATH%", 'a" & calc', "one\ntwo"])
def test_another_batch_file_is_given_nothing_that_it_would_take_for_code(home, argument):
    with pytest.raises(Refused, match="batch file"):
        batch_files.command_for([batch_file(home.path, "@agent.exe %*\n"), argument], None)


def test_a_line_for_powershell_keeps_each_word_as_text(monkeypatch):
    monkeypatch.setattr(shell_lines, "_IS_POWERSHELL", True)
    line = shell_lines.in_sequence([["cd", r"C:\it's [x]"], [r"C:\My Tools\claude.exe", "--resume", "1e3", "$(a)’"]])
    assert line == (
        r"Set-Location -LiteralPath 'C:\it''s [x]'; if ($?) { & 'C:\My Tools\claude.exe' --resume '1e3' '$(a)’’' }"
    )


@pytest.fixture
def installed(home, monkeypatch):
    """Installs agents as npm does. Python stands in for Node.js, and the agent prints its folder and arguments."""
    folder = home.path / "npm"
    write(folder / SCRIPT, PRINT_ARGUMENTS)
    for name in ("claude", "cursor-agent"):
        batch_file(folder, NPM_SHIM.replace("FLAGS", ""), f"{name}.cmd")
    shutil.copy(sys._base_executable, folder / "node.exe")
    monkeypatch.setenv("PYTHONHOME", sys.base_prefix)
    monkeypatch.setenv("PATH", f"{folder};{sys.base_prefix}", prepend=";")
    return folder


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True)


@only_on_windows
def test_resume_starts_an_agent_from_npm_in_its_folder_and_ends_as_it_does(home, installed):
    claude(home.claude, 1, [prompt(1, "hello", cwd=str(home.path))])
    done = run("resume", uuid(1), "--", HOSTILE)
    assert json.loads(done.stdout) == [str(home.path), "--resume", uuid(1), HOSTILE]
    assert done.returncode == 7


@only_on_windows
def test_a_handed_off_prompt_stays_text(home, installed):
    claude(home.claude, 1, [prompt(1, HOSTILE, cwd=str(home.path))])
    [_, brief] = json.loads(run("handoff", uuid(1), "--to", "cursor", "--start").stdout)
    assert brief == home.json("handoff", uuid(1), "--to", "cursor")["prompt"]
    assert "echo owned > owned.txt" in brief
    assert not (home.path / "owned.txt").exists()


@only_on_windows
def test_any_other_batch_file_gets_its_arguments_as_text(home, installed):
    file = batch_file(home.path, f'@"{sys.executable}" "{installed / SCRIPT}" %*\n')
    arguments = ["a & echo b", "<c> | (d)", "e\\"]
    done = subprocess.run(programs.for_subprocess([file, *arguments]), stdin=subprocess.DEVNULL, capture_output=True)
    assert json.loads(done.stdout)[1:] == arguments


@only_on_windows
def test_a_program_in_the_current_folder_is_not_taken_for_an_agent(home, monkeypatch):
    batch_file(home.path, "@echo planted", "some-agent.cmd")
    monkeypatch.chdir(home.path)
    assert programs.find("some-agent") is None


def test_a_persons_own_wrapper_is_not_bypassed(home):
    wrapper = batch_file(home.path, '@set CLAUDE_CONFIG_DIR=D:\\work\n"%~dp0\\bin\\claude.exe" %*\n')
    assert wrapper in batch_files.command_for([wrapper, "--resume"], None)


def test_an_agent_that_node_runs_from_its_package_is_recognised():
    script = r"C:\Users\dev\AppData\Roaming\npm\node_modules\@google\gemini-cli\dist\index.js"
    assert occupancy.agent_of(SimpleNamespace(name="node", command=lambda: ["node", script])) == "gemini"
