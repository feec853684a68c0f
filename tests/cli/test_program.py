"""The command as a whole: start-up, settings, errors, completion and the demo."""

import json
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import apsw
import pytest

from moorage.agents import AGENTS
from moorage.cli import COMMANDS
from moorage.cli.demo import SAMPLES
from tests.support.home import append, write
from tests.support.transcripts import claude, claude_lines, prompt, reply, turns, uuid

HEAVY = {"rich", "aiohttp", "textual", "psycopg", "genai_prices", "pygments"}
SLOW_STANDARD_MODULES = {"asyncio", "concurrent.futures", "dataclasses", "logging", "ssl", "subprocess"}
MODULES = Path(__file__).with_name("quick_command_modules.json")


def loaded(code, stdin="{}"):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {code}"
    done = subprocess.run([sys.executable, "-c", script], input=stdin, capture_output=True, text=True, check=True)
    return set(done.stderr.splitlines()[-1].split())


def test_heavy_libraries_load_only_when_needed(home):
    claude(home.claude, 1, turns(1, 1))
    run = "import moorage.cli; sys.argv[1:] = [{!r}]; moorage.cli.main()".format
    assert "genai_prices" in loaded(run("cost"))
    for code in ("import moorage", run("--help"), run("cost"), run("sessions")):
        assert loaded(code) & HEAVY == set()


@pytest.mark.parametrize("command", ["search quince", "sessions", "cost", "statusline", "sync"])
def test_a_quick_command_loads_only_the_modules_that_are_listed_for_it(home, command):
    """Imports are most of a quick command's time. After adding one on purpose, run this with ADD_TO_SNAPSHOTS=1."""
    claude(home.claude, 1, [prompt(1, "quince"), reply(2, "medlar")])
    time.sleep(0.05)  # a file that has only just been written is read again by the next sync
    home.run("cost")
    code = f"import moorage.cli; sys.argv[1:] = {command.split()!r}; moorage.cli.main()"
    modules = loaded(code) - loaded("pass")
    own = {name.removeprefix("moorage.") for name in modules if name.startswith("moorage.")}
    own -= {f"agents.{name.replace('-', '_')}" for name in AGENTS}  # a sync needs each agent's spec
    others = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"moorage"}
    listed = json.loads(MODULES.read_text())
    if os.environ.get("ADD_TO_SNAPSHOTS"):
        listed[command] = " ".join(sorted(own | others))
        MODULES.write_text(json.dumps(listed, indent=0) + "\n")
    assert (own | others) - set(listed[command].split()) == set()
    assert modules & SLOW_STANDARD_MODULES == set()


def test_the_status_line_stores_a_reply_without_loading_slow_modules_or_other_agents_readers(home):
    path = claude(home.claude, 1, [prompt(1, "quince"), reply(2, "medlar")])
    home.run("cost")
    payload = json.dumps({"session_id": uuid(1), "transcript_path": str(path)})
    code = "import moorage.cli; sys.argv[1:] = ['statusline']; moorage.cli.main()"
    loaded(code, payload)  # the first one looks at every folder
    append(path, claude_lines(1, [reply(3, "sloe")]))
    modules = loaded(code, payload) - loaded("pass")
    assert "sloe" in home.run("--no-sync", "show", uuid(1)).out
    assert modules & SLOW_STANDARD_MODULES == set()
    assert [name for name in modules if name.startswith("moorage.agents.cursor.")] == []


def ended_after(command):
    """End a process as the program does, after a stand-in for the command, which is an expression for its status."""
    script = f"import atexit, moorage.cli as cli; cli._run_anywhere = lambda: {command}; cli.main_and_end_process()"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)


def test_what_an_exit_handler_prints_is_not_lost():
    ended = ended_after("atexit.register(print, 'Goodbye') and 3")
    assert ended.stdout == "Goodbye\n"
    assert ended.returncode == 3


def test_an_exit_status_as_large_as_those_of_windows_is_passed_on():
    ended = ended_after(0xC000013A)
    assert ended.stderr == ""
    assert ended.returncode & 0xFF == 0x3A


def test_the_demo_uses_a_throwaway_store_and_none_of_the_users_history(home, monkeypatch):
    claude(home.claude, 1, turns(1, 1))
    monkeypatch.setenv("MOORAGE_STORE", str(home.path / "named.db"))
    shown = home.run("demo").out
    for text in ("26 sessions", "Echo test", "A tiny demo shop", "403,350"):
        assert text in shown
    assert len(home.json("demo")["sessions"]) == 26
    assert [path.name for path in home.path.iterdir()] == [".claude"]


def test_the_home_is_private(home):
    claude(home.claude, 1, turns(1, 1))
    home.run("cost")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in home.data.iterdir()}
    assert stat.S_IMODE(home.data.stat().st_mode) == 0o700
    assert modes == {0o600}


def test_without_moorage_home_the_platforms_folders_are_used(home, monkeypatch):
    monkeypatch.delenv("MOORAGE_HOME")
    home.run("sync")
    usual = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    assert (home.path / usual / "moorage/store.db").exists()


def test_a_store_set_in_the_config_file_is_the_users_own_and_catches_up(home):
    home.configure('\ufeffstore = "elsewhere.db"\r\n')
    claude(home.claude, 1, turns(1, 1))
    assert list(home.sessions()) == [uuid(1)]
    assert (home.data / "elsewhere.db").exists()
    assert not home.store.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stor = 'x'", "Did you mean store?"),
        ("[prices.m]\nouput = 1", "Did you mean prices.m.output?"),
        ("[prices.gpt-5.5]\ninput = 1", '[prices."gpt-5.5"]'),
        ("[prices.m]\ninput = -1", ">= 0"),
        ("[prices.m]\ninput = nan", ">= 0"),
        ("[prices.m]\ninput = 1,5", "line 2"),
    ],
)
def test_a_bad_setting_is_named(home, text, message):
    home.configure(text)
    error = home.run("cost", status=2).err
    assert message in error
    assert "config.toml" in error


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["sesions"], "Did you mean 'sessions'?"),
        (["cost", "--since", "01/02/2026"], "Write the year first"),
        (["cost", "--until", "2026-02-30"], "cannot read '2026-02-30' as a date"),
        (["cost", "--agent", "clod"], "claude, claude-ai, "),
        (["cost", "--csv", "--json"], "not both"),
        (["search", "x", "--limit"], "requires an argument"),
        (["search", "word " * 9 + " ".join(map(str, range(1000)))], "1,000 at most"),
        (["--store", "", "sessions"], "--store is empty"),
    ],
)
def test_a_usage_error_exits_2_with_a_hint(home, command, message):
    assert message in home.run(*command, status=2).err


def test_a_file_that_is_not_a_usable_store_is_refused_untouched(home):
    home.sync(SAMPLES)
    for path, sql in ((home.store, "PRAGMA user_version = 999"), (home.path / "other.db", "CREATE TABLE t (x)")):
        connection = apsw.Connection(str(path))
        connection.execute(sql)
        connection.close()
    write(home.path / "text.db", b"my notes, which matter\n" * 20)
    for name, message in (
        (home.store, "Upgrade"),
        ("other.db", "another program's"),
        ("text.db", "not a Moorage store"),
    ):
        before = (home.path / name).read_bytes()
        assert message in home.run("--store", home.path / name, "sync", status=1).err
        assert (home.path / name).read_bytes() == before
    assert "is a folder" in home.run("--store", home.path, "sync", status=1).err


def test_a_damaged_block_is_noticed_and_no_file_is_written(home):
    home.sync(claude(home.path / "files", 1, turns(1, 1)))
    connection = apsw.Connection(str(home.store))
    connection.execute("UPDATE blocks SET checksum = checksum + 1")
    connection.close()
    assert "is damaged" in home.run("restore", uuid(1), status=1).err
    assert [path for path in home.claude.rglob("*") if path.is_file()] == []


def test_a_closed_pipe_and_an_ascii_locale_give_no_traceback(home):
    claude(home.claude, 1, turns(1, 2000))
    with home.spawn("show", uuid(1)) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    home.sync(SAMPLES)
    process = home.spawn("sessions", env={**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert b"Echo test" in process.communicate()[0]
    assert process.returncode == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(home, command):
    assert COMMANDS[command][:40] in home.run("--help").out
    assert f"Usage: moorage {command}" in home.run(command, "--help").out


def test_bash_completes_commands_and_session_ids(home, needs):
    home.sync(SAMPLES)
    script = """eval "$(moorage completion bash)"
    try() { COMP_WORDS=(moorage "$@"); COMP_CWORD=$#; COMPREPLY=()
        _moorage_completion moorage; echo "${COMPREPLY[@]}"; }
    try res; try show 7777; try cost --by m"""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [needs("bash"), "-c", script], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["restore resume", "77777777-7777-4777-8777-777777777777", "month model"]
