"""The real agents as runs: what they are doing, which session they are in, and going on after a reboot."""

import json
import shutil
import time
import tomllib
from pathlib import Path

import psutil
import pytest

from tests.support.api import serving
from tests.support.fleet import git, is_alive
from tests.support.home import tree, wait_until, write
from tests.support.terminal import pane

pytestmark = pytest.mark.agents

NAMES = ["claude", "codex", "pi"]
ASKING = {"claude": ["--permission-mode", "manual"], "codex": ["-a", "on-request", "-s", "read-only"], "pi": []}
NEW_SESSION = {"claude": "/clear", "codex": "/new", "pi": "/new"}


def settings(home):
    codex = tomllib.loads((home.codex / "config.toml").read_text())
    codex.pop("tui", None)  # Codex notes there which tips it has shown
    return codex, (home.claude / "settings.json").read_bytes(), (home.pi / "models.json").read_bytes()


def refuses_text_at_each_choice(crew, home):
    """Codex drops such text, and Claude Code puts it in its input box. Either way, Enter would not mean it."""
    with serving(home) as server:
        for cause, key in (("takes no text", "Up"), ("did not take the text", "Down")):
            question = server.ask("GET", "/v1/runs/1/screen", server.acting).body["question"]
            assert "Please ASK_FIRST" not in question["text"]
            answer = {"question": question["id"], "text": "no, do not"}
            assert cause in server.post("/v1/runs/1/answer", answer, 409)["error"]
            wait_until(lambda: "no, do" not in crew.run("peek", 1).out)
            question = server.ask("GET", "/v1/runs/1/screen", server.acting).body["question"]
            server.post("/v1/runs/1/answer", {"question": question["id"], "key": key})


@pytest.mark.parametrize("agent", NAMES)
def test_a_run_works_waits_and_resumes_after_a_reboot(crew, home, agent):
    fleet, provider = crew.fleet, crew.agents.provider
    write(home.claude / "settings.json", b"{}")
    before = settings(home)
    crew.json("new", agent, "--", *ASKING[agent])
    crew.until("idle")
    crew.run("send", 1, "Remember the quince.\nHOLD_REPLY")
    assert fleet.ls()[1]["activity"] == "working"
    provider.released.set()
    crew.until("idle")
    assert "Remember the quince.\nHOLD_REPLY" in crew.sent_with("quince")
    if agent != "pi":  # which never asks
        crew.run("send", 1, "Please ASK_FIRST")
        crew.until("waiting")
        time.sleep(1)  # a question ignores keys for a moment
        crew.run("send", 1, "no, do not", status=3)
        refuses_text_at_each_choice(crew, home)
        assert not (fleet.project / "note.txt").exists()
        crew.run("send", 1, {"claude": "1", "codex": "y"}[agent])
        crew.until("idle")
        assert (fleet.project / "note.txt").exists()
    listed = fleet.ls()[1]
    assert listed["totalTokens"] == home.sessions()[listed["sessionId"]]["totalTokens"] > 0

    fleet.kill_server()
    assert fleet.ls()[1]["state"] == "stopped"
    [back] = crew.json("resume", "--all")["runs"]
    assert back["state"] == "active"
    assert back["sessionId"] == listed["sessionId"]
    assert all(flag in fleet.record(1).arguments for flag in ASKING[agent])
    crew.until("idle")
    assert "quince" in crew.ask("And the medlar?")
    assert list(home.sessions()) == [listed["sessionId"]]
    assert crew.json("stop", 1)["outcome"] == "terminated"
    assert settings(home) == before


@pytest.mark.parametrize("agent", NAMES)
def test_escape_leaves_it_idle_and_an_api_error_leaves_it_failed(crew, agent):
    crew.json("new", agent, "--prompt", "HOLD_REPLY")
    wait_until(lambda: any(call.asks("HOLD_REPLY") for call in crew.agents.provider.calls))
    assert crew.fleet.ls()[1]["activity"] == "working"
    crew.run("send", 1, "--key", "Escape")
    crew.until("idle")
    if agent == "claude":  # which puts the prompt back for editing
        wait_until(lambda: "❯\xa0HOLD_REPLY" in crew.run("peek", 1).out)
        assert "has unsent text" in crew.run("send", 1, "FAIL_REQUEST", status=3).err
        crew.run("send", 1, "--key", "C-u")
    crew.run("send", 1, "--no-enter", "FAIL_")
    crew.run("send", 1, "REQUEST")
    crew.fleet.shows(1, "scripted failure")
    assert "ended in an error" in crew.run("wait", 1, "--timeout", "40s", status=1).err
    assert crew.fleet.ls()[1]["activity"] == "failed"
    crew.agents.provider.released.set()
    crew.ask("Once more, and HOLD_REPLY")  # which takes the place of the cue to fail


@pytest.mark.parametrize("agent", NAMES)
def test_a_trust_prompt_is_waiting_and_fires_the_command_once(crew, home, agent):
    untrusted, told = write(home.path / "new/.pi/extensions/none.js", b"export default () => {}"), home.path / "told"
    git(untrusted.parents[2], "init", "-q")
    home.configure(f"[runs]\non_waiting = 'echo $MOORAGE_NUM $MOORAGE_NAME >>{told}'")
    crew.json("new", agent, "--in", untrusted.parents[2], "--prompt", "Remember the quince")
    crew.until("waiting")
    wait_until(told.exists)
    time.sleep(1.5)
    assert told.read_text() == "1 new-01\n"
    # Its prompt was never taken up, so it is given again.
    crew.fleet.kill_server()
    crew.json("resume", "--all")
    crew.until("waiting")
    time.sleep(1)
    crew.run("send", 1, *(["--key", "Down"] if agent == "claude" else []), "--key", "Enter")
    crew.until("idle")
    assert crew.sent_with("quince").count("quince") == 1


@pytest.mark.parametrize("agent", NAMES)
def test_a_run_follows_a_new_session_and_resumes_it_from_the_store(crew, home, monkeypatch, agent):
    variable = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "pi": "PI_CODING_AGENT_DIR"}[agent]
    usual, moved = getattr(home, agent), home.path / "moved"
    shutil.copy(home.path / ".claude.json", write(usual / ".claude.json", b""))
    usual.rename(moved)
    with monkeypatch.context() as patch:
        patch.setenv(variable, str(moved))
        first = crew.start(agent, "Remember the quince")["sessionId"]
    crew.run("send", 1, NEW_SESSION[agent])
    if agent == "codex":  # which asks where
        crew.until("waiting")
        crew.run("send", 1, "1")
        crew.until("idle")
    assert "quince" not in crew.ask("Remember the damson")
    second = crew.fleet.ls()[1]["sessionId"]
    assert second not in (None, first)
    # No sync is asked for: the run keeps its own transcript after each turn.
    wait_until(lambda: second in {hit["sessionId"] for hit in home.hits("Reply", "--no-sync")})
    crew.fleet.kill_server()
    time.sleep(1.5)
    for transcript in moved.rglob(f"*{second}.jsonl"):
        transcript.unlink()
    assert "restored" in crew.run("resume", 1).err
    sent = crew.ask("And the medlar?")
    assert "damson" in sent
    assert "quince" not in sent
    assert crew.fleet.ls()[1]["sessionId"] == second
    assert not usual.exists()


@pytest.mark.parametrize("agent", NAMES)
def test_a_fork_has_the_conversation_and_its_own_worktree(crew, agent):
    source = crew.start(agent, "Remember the quince", "--worktree")
    Path(source["workspace"], "draft.txt").write_text("half done")
    fork = crew.json("fork", 1, "--prompt", "Try damsons")
    crew.until("idle", 2)
    assert "quince" in crew.sent_with("damsons")
    assert Path(fork["workspace"], "draft.txt").read_text() == "half done"
    assert "damsons" not in crew.ask("And the medlar?", 1)
    runs = crew.fleet.ls()
    assert runs[2]["sessionId"] not in (None, source["sessionId"])
    crew.run("decommission", 2, "--force")
    crew.run("resume", 2)
    assert "damsons" in crew.ask("And the sloe?", 2)


@pytest.mark.parametrize("agent", NAMES)
def test_a_long_and_awkward_prompt_arrives_intact(crew, agent):
    prompt = "--help; #{pid} 'a' \"b\" $(id) `id` \\n 日本語\n" + "stock line\n" * 10_000 + "the end;"
    crew.start(agent, prompt)
    assert prompt in crew.sent_with("the end;")


@pytest.mark.parametrize("agent", NAMES)
def test_an_agent_that_refuses_its_flags_fails_new(crew, agent):
    failed = crew.run("new", agent, "--", "-Z", status=1)
    assert "exited with status" in failed.err
    assert "-Z" in failed.err


def test_a_session_that_a_run_is_in_gets_no_second_process(crew, home):
    run = crew.start("pi", "Remember the quince")
    assert home.sessions()[run["sessionId"]]["active"]
    transcript = crew.fleet.record(1).transcript
    for second in (
        ["resume", run["sessionId"], "--detach", "--name", "twin"],
        ["new", "pi", "--", "--session", transcript],
    ):
        assert "is in the session" in crew.run(*second, status=3).err
    assert "is in the session" in home.spawn("resume", run["sessionId"]).communicate()[1].decode()
    assert list(crew.fleet.ls()) == [1]


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_session_that_is_open_outside_moorage_gets_no_second_process(crew, home, agent):
    run = crew.start(agent, "Remember the quince")
    crew.run("stop", 1)
    resuming = {"claude": ["claude", "--continue"], "codex": ["codex", "resume", "--last", "--no-daemon"]}[agent]
    with pane(resuming, crew.agents.environment, crew.fleet.project) as outside:
        outside.wait_for("Reply")
        time.sleep(1)
        assert f"is in the session {run['sessionId']}" in crew.run("resume", 1, status=3).err


@pytest.mark.parametrize("agent", NAMES)
def test_a_session_from_history_becomes_a_run(crew, home, agent):
    crew.agents.say(agent, "Remember the quince")
    [session] = home.sessions()
    home.remove_agents()
    crew.agents.configure()
    assert crew.json("resume", session, "--detach")["sessionId"] == session
    assert "quince" in crew.ask("And the medlar?")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agent_in_the_users_own_shell_is_adopted_with_its_session(crew, home, agent):
    fleet = crew.fleet
    shell = fleet.stranger("mine", ["bash", "--norc"])
    fleet.tmux("send-keys", "-t", "mine", "sleep 600 &", "Enter")
    job = wait_until(psutil.Process(shell).children)[0].pid
    fleet.tmux(
        "send-keys", "-t", "mine", f"{agent} {'--no-daemon' if agent == 'codex' else ''} 'Remember the quince'", "Enter"
    )
    wait_until(lambda: "Reply" in fleet.tmux("capture-pane", "-pt", "mine"))
    [session] = wait_until(home.sessions)
    run = crew.json("adopt", "mine")
    assert run["agent"] == agent
    assert run["sessionId"] == session
    assert run["tmux"]["session"] == "mine"
    crew.until("idle")
    agent_pid = fleet.record(1).pane.agent.pid
    assert crew.json("stop", 1)["outcome"] == "terminated"
    # The shell is the user's, and a prompt that reached it would be run as a command.
    crew.run("send", 1, "touch typed", status=3)
    crew.run("resume", 1)
    assert "quince" in crew.ask("And the medlar?")
    assert [is_alive(pid) for pid in (agent_pid, shell, job)] == [False, True, True]


def test_the_bell_rings_on_an_attached_terminal_when_a_run_starts_waiting(crew, home):
    home.configure("[runs]\nbell = true")
    crew.json("new", "claude", "--", *ASKING["claude"])
    crew.until("idle")
    with crew.agents.in_pane("attach", "1") as outer:
        wait_until(lambda: crew.fleet.tmux("list-clients"))
        assert outer.tmux("display", "-p", "#{window_bell_flag}") == "0\n"
        crew.run("send", 1, "Please ASK_FIRST")
        wait_until(lambda: outer.tmux("display", "-p", "#{window_bell_flag}") == "1\n")


def test_a_session_whose_record_was_evicted_gets_its_saved_work_back(crew):
    run = crew.start("claude", "Remember the quince", "--worktree")
    Path(run["workspace"], "draft.txt").write_text("half done")
    crew.run("decommission", 1, "--force")
    assert [crew.fleet.gc()["evicted"] for _ in range(2)] == [[], [1]]
    back = crew.json("resume", run["sessionId"], "--detach")
    assert Path(back["workspace"], "draft.txt").read_text() == "half done"
    assert "quince" in crew.ask("And the medlar?")


def test_the_users_own_hooks_and_settings_flag_still_work(crew, home):
    told = home.path / "told"
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": f"echo stopped >>{told}"}]}]}}
    crew.json("new", "claude", "--", "--settings", json.dumps(hooks), "Remember the quince")
    wait_until(told.exists)
    crew.until("idle")
    assert "hook" in [sign["source"] for sign in crew.json("ls", "--evidence")["runs"][0]["evidence"]]
    # A prompt that came among the flags is not one of them.
    crew.run("stop", 1)
    crew.run("resume", 1)
    assert crew.ask("And the medlar?").count("quince") == 1


def test_a_hook_whose_files_are_gone_does_not_fail_the_agent(crew):
    crew.start("claude", "Remember the quince")
    folder = Path(crew.fleet.record(1).folder)
    assert "hook.sh" in tree(folder)
    (folder / "hook.sh").unlink()
    assert "quince" in crew.ask("And the medlar?")
    assert "hook error" not in crew.run("peek", 1).out.lower()
