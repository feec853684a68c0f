"""`moorage setup` and its `--undo`, on settings files that people have written by hand."""

import io
import json
import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
import yaml

from moorage.cli import common
from moorage.platform import service_units
from moorage.services.setup.editors import json_text
from tests.support import service_manager
from tests.support.home import tree, write
from tests.support.transcripts import qwen, qwen_line, qwen_reply

SECRET = "hunter2-hunter2"
CLAUDE, CODEX, GEMINI = ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"
HERMES, OPENCODE = ".hermes/config.yaml", ".config/opencode/opencode.jsonc"
PLUGIN = ".pi/agent/extensions/moorage-recall.js"
PARSERS = {".toml": tomllib.loads, ".yaml": yaml.safe_load, ".json": json_text.parse, ".jsonc": json_text.parse}


@pytest.fixture(autouse=True)
def manager(home, monkeypatch):
    """A PATH with the stand-in service manager, and with no agent."""
    for name in ("systemctl", "launchctl"):
        script = f'#!/bin/sh\nexec "{sys.executable}" -P "{service_manager.__file__}" "$0" "$@"\n'
        write(home.path / "bin" / name, script.encode()).chmod(0o755)
    (home.path / "bin/env").symlink_to("/usr/bin/env")
    monkeypatch.setenv("PATH", f"{home.path}/bin")
    monkeypatch.setattr(service_units, "is_launchd", lambda: False)
    monkeypatch.setattr(service_manager, "PID", home.path / "service.pid")
    home.configure("[server]\nport = 0")
    yield
    if process := service_manager.running():
        process.kill()


def setup(home, *options, status=0):
    """Agree to everything but the service. Return each change's outcome by its agent and part."""
    changes = json.loads(home.run("setup", "--yes", "--no-service", "--json", *options, status=status).data)["changes"]
    return {(change["agent"], change["part"]): change["outcome"] for change in changes}


def answer(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")
    return path.read_bytes()


def test_it_finds_agents_by_their_folder_or_their_program_and_offers_the_hook_only_when_asked(home):
    home.claude.mkdir()
    write(home.path / "bin/codex", b"#!/bin/sh\n").chmod(0o755)
    assert list(setup(home)) == [("claude", "MCP server"), ("claude", "status line"), ("codex", "MCP server")]
    added = [change for change, outcome in setup(home, "--prompt-hook").items() if outcome == "done"]
    assert added == [("claude", "prompt hook"), ("codex", "prompt hook")]
    assert list(setup(home, "--undo", "--prompt-hook")) == added[::-1]


def test_a_second_run_changes_nothing_and_undo_leaves_no_file_behind(home):
    for folder in (home.claude, home.codex, home.gemini, home.qwen, home.pi, home.opencode, home.hermes):
        folder.mkdir(parents=True)
    before = tree(home.path)
    assert set(setup(home, "--prompt-hook", "--dry-run").values()) == {"planned"}
    assert tree(home.path) == before
    assert list(setup(home, "--prompt-hook").values()) == ["done"] * 16
    after = tree(home.path)
    assert set(setup(home, "--prompt-hook").values()) == {"unchanged"}
    assert set(setup(home, "--undo", "--dry-run").values()) == {"planned"}
    assert tree(home.path) == after
    assert set(setup(home, "--undo").values()) == {"done"}
    assert tree(home.path) == before


LAYOUTS = [
    (GEMINI, "{}"),
    (GEMINI, '{"mcpServers":{"a":{"env":{"K":"SECRET"}}},"n":1.50,"hooks":{"BeforeAgent":[]}}'),
    (GEMINI, '\ufeff{\r\n\t"é": "SECRET // no comment" // why\r\n\t/* } */\r\n}\r\n'),
    (
        GEMINI,
        '{\n    "mcpServers": {\n        // none yet\n    },\n    "hooks": {"BeforeAgent": [{"a": "SECRET"}]}\n}\n',
    ),
    (OPENCODE, '// top\n{\n  "mcp": {\n    "a": {"k": ["SECRET",],}, // mine\n  },\n}\n'),
    (CODEX, 'model = "x"  # why\n\n[mcp_servers.a]\nenv = { K = "SECRET" }\n\n# about b\n[b]\nc = 1'),
    (CODEX, 'mcp_servers.a.command = "SECRET"\r\n'),
    (CODEX, "[mcp_servers]\n"),
    (CODEX, 'mcp_servers = {a = {command = "SECRET"}}\n'),
    (HERMES, "# only a comment\n"),
    (HERMES, "mcp_servers:\n    a:\n        key: 'SECRET'  # why\n\n# about b\nb: |\n  text\n  more\n"),
    (HERMES, "mcp_servers: {}\nhooks:\n  pre_llm_call:\n  - command: SECRET\nlast: yes"),
    (HERMES, "mcp_servers:  # none yet\nhooks:\n  pre_llm_call:\n    - command: SECRET\n      timeout: 3\n"),
    (HERMES, '{"model": {"api_key": "SECRET"}, "hooks": {"pre_llm_call": []}}'),
]


@pytest.mark.parametrize(("name", "text"), LAYOUTS)
def test_the_rest_of_a_file_is_kept_byte_for_byte_and_is_never_shown(home, name, text):
    original = text.replace("SECRET", SECRET)
    file = write(home.path / name, original.encode())
    agent = file.parent.name.lstrip(".")
    shown = home.run("setup", "--yes", "--prompt-hook", "--agent", agent)
    changed = file.read_bytes().decode()
    assert "'moorage': {" in str(PARSERS[file.suffix](changed.lstrip("\ufeff")))
    characters = iter(changed)
    assert all(character in characters for character in original), "characters were only added"
    assert SECRET not in shown.out + shown.err + (home.data / "setup.json").read_text("utf-8")
    setup(home, "--undo")
    assert file.read_bytes().decode() == original


def test_a_link_and_a_mode_are_kept(home):
    target = write(home.path / "dotfiles/claude.json", b"{}")
    target.chmod(0o640)
    home.claude.mkdir()
    (home.path / CLAUDE).symlink_to(target)
    setup(home)
    assert (home.path / CLAUDE).is_symlink()
    assert "statusLine" in json.loads(target.read_bytes())
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_read_only_file_is_refused(home):
    write(home.path / CODEX, b"").chmod(0o444)
    assert "is read-only" in home.run("setup", "--yes", "--no-service", status=3).out
    assert setup(home, "--undo") == {}


@pytest.mark.parametrize(
    ("name", "text"), [(GEMINI, '{\n"k": SECRET}'), (CODEX, "\nk = SECRET"), (HERMES, "a: 1\nk: SECRET: [")]
)
def test_a_file_that_cannot_be_parsed_is_refused_and_the_others_are_set_up(home, name, text):
    file = write(home.path / name, broken := text.replace("SECRET", SECRET).encode())
    home.pi.mkdir(parents=True)
    shown = home.run("setup", "--yes", "--no-service", status=3).out
    assert "cannot be parsed at line 2\n  Correct the file" in shown
    assert SECRET not in shown
    assert file.read_bytes() == broken
    assert (home.pi / "mcp.json").exists()


def test_an_edit_that_would_change_anything_else_is_refused(home):
    file = write(home.path / HERMES, text := b"mcp_servers: &shared\n  a: 1\nb: 2\nc: |\n  no final line break")
    assert setup(home, "--prompt-hook", status=3)["hermes", "prompt hook"] == "refused"
    setup(home, "--undo")
    assert file.read_bytes() == text


def test_what_the_user_has_put_there_is_not_replaced(home):
    hooks = {"UserPromptSubmit": [{"hooks": [{"command": "moorage recall --timeout 1"}]}]}
    write(home.path / CLAUDE, json.dumps({"statusLine": {"command": SECRET}, "hooks": hooks}).encode())
    write(home.path / ".claude.json", b'{"mcpServers": {"moorage": {"args": ["mcp", "--project", "."]}}}')
    write(home.path / OPENCODE, b'{"mcp": {"servers": {"moorage": {}}}}')
    before = tree(home.path)
    shown = home.run("setup", "--yes", "--agent", "claude", "--prompt-hook").out
    shown += home.run("setup", "--yes", "--agent", "opencode").out
    assert shown.count("Skipped. You have one of your own") == 4
    assert SECRET not in shown
    assert tree(home.path) == before


def test_an_equal_entry_that_the_user_added_is_not_undone(home):
    home.codex.mkdir()
    setup(home)
    (home.data / "setup.json").unlink()
    assert set(setup(home).values()) == {"unchanged"}
    assert setup(home, "--undo") == {}


def test_each_change_is_asked_about(home, monkeypatch):
    home.claude.mkdir()
    answer(monkeypatch, "")
    assert "pass --yes" in home.run("setup", status=3).err
    answer(monkeypatch, "n\ny\nn\n")
    assert '+ statusLine = {"type": "command"' in home.run("setup").out
    assert not (home.path / ".claude.json").exists()
    assert (home.path / CLAUDE).exists()
    assert not service_units.unit_file().exists()


@pytest.mark.parametrize("moment", ["replacing", "creating", "removing"])
def test_a_file_that_changes_after_it_was_shown_is_refused(home, monkeypatch, moment):
    home.codex.mkdir()
    if moment == "replacing":
        write(home.path / CODEX, b"a = 1\n")
    if moment == "removing":
        setup(home)
    monkeypatch.setattr(common, "confirm", lambda question: write(home.path / CODEX, b"a = 2\n"))
    shown = home.run("setup", "--no-service", *(["--undo"] if moment == "removing" else []), status=3).out
    assert "has changed since the change was shown" in shown
    assert (home.path / CODEX).read_bytes() == b"a = 2\n"


def test_undo_leaves_an_empty_file_that_was_there_before(home):
    write(home.path / CODEX, b"")
    setup(home)
    setup(home, "--undo")
    assert (home.path / CODEX).read_bytes() == b""


def test_undo_keeps_later_edits(home):
    for folder in (home.claude, home.codex, home.hermes):
        folder.mkdir()
    setup(home, "--prompt-hook")
    edit(home.path / CLAUDE, '"UserPromptSubmit": [', '"UserPromptSubmit": [{"mine": 1},')
    for name, text in ((CODEX, "\n# about b\n[b]\nc = 1\n"), (HERMES, "# mine\n")):
        write(home.path / name, (home.path / name).read_bytes() + text.encode())
    assert set(setup(home, "--undo").values()) == {"done"}
    assert json.loads((home.path / CLAUDE).read_bytes()) == {"hooks": {"UserPromptSubmit": [{"mine": 1}]}}
    assert (home.path / CODEX).read_text("utf-8").strip() == "# about b\n[b]\nc = 1"
    assert (home.path / HERMES).read_bytes() == b"# mine\n"


@pytest.mark.parametrize(
    ("name", "part", "old", "new"),
    [
        (CODEX, "MCP server", '"mcp"]', '"mcp", "--project", "."]'),
        (CODEX, "MCP server", '"mcp"]', '"mcp"]  # why'),
        (".codex/hooks.json", "prompt hook", '"timeout": 5', '"timeout": 9'),
        (PLUGIN, "prompt hook", "5000", "9000"),
    ],
    ids=["value", "comment", "hook", "plugin"],
)
def test_undo_leaves_what_has_been_edited_and_says_so(home, name, part, old, new):
    agent = name[1:].split("/")[0]
    setup(home, "--prompt-hook", "--agent", agent)
    edited = edit(home.path / name, old, new)
    assert setup(home, "--undo", status=3)[agent, part] == "refused"
    assert (home.path / name).read_bytes() == edited


def test_undo_says_when_it_cannot_tell(home):
    setup(home, "--agent", "codex")
    write(home.path / CODEX, b"[broken")
    assert setup(home, "--undo", status=4) == {("codex", "MCP server"): "unknown"}
    write(home.path / CODEX, b"")
    assert setup(home, "--undo") == {("codex", "MCP server"): "unchanged"}
    assert setup(home, "--undo") == {}
    write(home.data / "setup.json", b"[{")
    assert "cannot tell what setup has added" in home.run("setup", "--undo", status=4).err


def server_command(home):
    entry = tomllib.loads((home.path / CODEX).read_text("utf-8"))["mcp_servers"]["moorage"]
    return [entry["command"], *entry["args"]]


def test_the_command_works_with_a_bare_environment_and_is_updated_when_moorage_moves(home):
    setup(home, "--agent", "codex")
    environment = {"HOME": str(home.path), "PATH": os.environ["PATH"]}
    done = subprocess.run([*server_command(home)[:-1], "sync"], env=environment, capture_output=True)
    assert done.returncode == 0
    assert home.store.exists()
    (home.path / "bin/moorage").symlink_to(Path(sysconfig.get_path("scripts"), "moorage"))
    assert setup(home, "--agent", "codex") == {("codex", "MCP server"): "done"}
    assert server_command(home)[-2:] == ["moorage", "mcp"]
    setup(home, "--undo")
    assert not (home.path / CODEX).exists()


def test_qwen_codes_status_line_shows_the_cost_of_its_own_session(home, monkeypatch):
    qwen(home.qwen, [qwen_line(1, "user", message={"role": "user", "parts": [{"text": "Hi"}]}), qwen_reply(2, 100_000)])
    [session] = home.sessions()
    setup(home, "--agent", "qwen")
    command = json.loads((home.qwen / "settings.json").read_bytes())["ui"]["statusLine"]["command"]
    answer(monkeypatch, json.dumps({"session_id": session}))
    assert "$1.00 session" in home.run(*command[command.index("statusline") :].split()).out


def test_a_stores_password_is_not_written(home):
    target = f"postgresql://me:{SECRET}@127.0.0.1:1/x"
    assert SECRET not in home.run("setup", "--yes", "--agent", "codex", "--store", target, status=3).err
    assert not home.codex.exists()


def test_the_service_is_installed_and_removed(home):
    home.run("setup", "--yes")
    assert service_manager.running()
    home.run("setup", "--undo", "--yes")
    assert service_manager.running() is None
    assert not service_units.unit_file().exists()


def test_a_service_that_is_not_as_setup_left_it_stays(home):
    home.run("setup", "--yes")
    edit(service_units.unit_file(), "[Service]", "[Service]\nNice=5")
    assert "It is there already" in home.run("setup", "--yes").out
    assert "moorage service uninstall" in home.run("setup", "--undo", "--yes", status=3).out
    assert service_manager.running()


def test_a_machine_without_a_service_manager_is_not_offered_the_service(home):
    write(home.path / "silent", b"")
    assert [change["outcome"] for change in home.json("setup", "--yes")["changes"]] == ["skipped"]
