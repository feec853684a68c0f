"""The real Copilot CLI against the fake provider: its bill, restore and resume, runs, recording and handoff."""

import os
import shutil
import subprocess

import psutil
import pytest

from tests.support import programs
from tests.support.fleet import is_alive
from tests.support.home import COMMAND, append, wait_until
from tests.support.provider import EXTRAS, TOOL_OUTPUT, provider
from tests.support.real_agents import Crew, in_order
from tests.support.transcripts import claude, prompt, reply, tool_use, uuid

pytestmark = pytest.mark.programs

SESSION = "11111111-1111-4111-8111-111111111111"
CURRENT = "1.0.102"
WITHOUT_USAGE_RECORDS = "1.0.80"


class Copilot:
    def __init__(self, home, server, commands):
        self.home, self.provider, self.project = home, server, home.path / "shop"
        self.project.mkdir(exist_ok=True)
        self.environment = programs.cleared_environment(home, server, commands) | {
            "XDG_CACHE_HOME": str(commands.parents[1] / "cache"),  # where it unpacks itself, which takes seconds
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": f"{server.url}/v1",
            "COPILOT_PROVIDER_API_KEY": programs.KEY,
            "COPILOT_MODEL": "gpt-5.5",
        }

    def speak(self, dialect):
        self.environment |= {
            "chat": {},
            "responses": {"COPILOT_PROVIDER_WIRE_API": "responses"},
            "anthropic": {
                "COPILOT_PROVIDER_TYPE": "anthropic",
                "COPILOT_PROVIDER_BASE_URL": self.provider.url,
                "COPILOT_MODEL": "claude-sonnet-4.5",
            },
        }[dialect]

    def run(self, *command):
        options = {"cwd": self.project, "env": self.environment, "input": "", "text": True, "timeout": 120}
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    def say(self, text, session=SESSION, before=()):
        self.run(*before, "copilot", "--session-id", session, "--allow-all-tools", "-p", text)
        return self.sent()

    def resume(self, session, text, *options):
        self.run(*COMMAND, "resume", session, *options, "--", "--allow-all-tools", "-p", text)
        return self.sent()

    def sent(self):
        assert self.provider.calls[-1].refusal is None
        return " | ".join(text for _, text in self.provider.calls[-1].turns)

    def asked(self, word):
        return [call for call in self.provider.calls if word in str(call.turns)]

    def lose_everything(self):
        shutil.rmtree(self.home.path / ".copilot")

    def check_bill(self):
        expected = self.provider.bill() | {"uncountedCalls": 0, "unpricedTokens": 0}
        total = self.home.total()
        assert {name: total[name] for name in expected} == expected
        report = self.home.json("doctor")
        assert report["problems"] == []
        assert [each for each in report["warnings"] if each["check"] in ("unread", "record-types")] == []


@pytest.fixture(scope="module")
def installed():
    versions = (CURRENT, WITHOUT_USAGE_RECORDS)
    return {version: programs.from_npm(f"copilot-{version}", f"@github/copilot@{version}") for version in versions}


@pytest.fixture
def copilot(installed, home, request):
    with provider() as server:
        yield Copilot(home, server, installed[getattr(request, "param", CURRENT)])


@pytest.fixture
def crew(fleet, copilot, monkeypatch):
    for name in list(os.environ):
        if name not in ("MOORAGE_TMUX_SOCKET", "STARTED_BY_TEST", "TMUX_TMPDIR", "PYTHONPATH", "PYTEST_CURRENT_TEST"):
            monkeypatch.delenv(name)
    for name, value in copilot.environment.items():
        monkeypatch.setenv(name, value)
    return Crew(fleet, copilot)


def reboot(fleet):
    """The program is a child of npm's script for it, and takes a moment longer to exit."""
    children = psutil.Process(fleet.record(1).pane.agent.pid).children(recursive=True)
    fleet.kill_server()
    wait_until(lambda: not any(is_alive(child.pid) for child in children))
    wait_until(lambda: fleet.ls()[1]["state"] == "stopped")


def trust(crew):
    crew.until("waiting")
    crew.fleet.shows(1, "Do you trust")
    crew.run("send", 1, "--key", "Enter")


@pytest.mark.parametrize("copilot", [CURRENT, WITHOUT_USAGE_RECORDS], indirect=True)
def test_a_session_is_billed_exactly_and_resumes_after_its_files_are_lost(copilot, home):
    copilot.say("Remember the quince, and RUN_ECHO")
    copilot.check_bill()
    assert TOOL_OUTPUT in "\n".join(home.said(SESSION))
    transcript = home.path / ".copilot/session-state" / SESSION / "events.jsonl"
    written = transcript.read_bytes()
    copilot.lose_everything()
    home.run("restore", SESSION)
    assert transcript.read_bytes() == written
    copilot.lose_everything()
    sent = copilot.resume(SESSION, "And the medlar")
    assert in_order(sent, "Remember the quince", "Reply 1.", TOOL_OUTPUT, "Reply 2.", "And the medlar")
    copilot.say("/compact")
    assert list(home.sessions()) == [SESSION]
    copilot.check_bill()


def test_a_session_resumes_in_another_folder(copilot, home):
    copilot.say("Hello")
    (elsewhere := home.path / "elsewhere").mkdir()
    copilot.resume(SESSION, "Please ASK_FIRST", "--in", elsewhere)
    assert (elsewhere / "note.txt").exists()


@pytest.mark.parametrize(
    ("copilot", "dialect"),
    [(CURRENT, "chat"), (CURRENT, "responses"), (CURRENT, "anthropic"), (WITHOUT_USAGE_RECORDS, "chat")],
    indirect=["copilot"],
)
def test_a_recording_and_the_transcript_become_one_session_billed_once(copilot, home, dialect):
    copilot.speak(dialect)
    copilot.provider.extras |= EXTRAS
    copilot.say("Please RUN_ECHO", before=[*COMMAND, "record", "--"])
    copilot.check_bill()
    assert list(home.sessions()) == [SESSION]
    assert len([call for call in home.json("show", SESSION, "--calls")["calls"] if call["dialect"]]) == 2
    said = "\n".join(home.said(SESSION))
    assert [said.count(text) for text in ("Please RUN_ECHO", "Reply 1.", TOOL_OUTPUT, "Reply 2.")] == [1] * 4
    assert home.total()["cacheWrite"] == (1400 if dialect == "anthropic" else 0)
    copilot.say("/compact", before=[*COMMAND, "record", "--"])
    copilot.check_bill()
    assert list(home.sessions()) == [SESSION]


def test_it_continues_a_handoff_with_the_turns_in_order(copilot, home):
    lines = [
        prompt(1, "Remember the quince"),
        *tool_use(2, "Bash", {"command": "ls"}, "seven crates"),
        *tool_use(4, "Bash", {"command": "cat none"}, "no such file", failed=True),
        reply(6, "Noted."),
    ]
    claude(home.claude, 1, lines)
    before = home.total()
    new = home.json("handoff", uuid(1), "--to", "copilot", "--in", copilot.project)["sessionId"]
    assert home.total() == before
    sent = copilot.resume(new, "And the medlar")
    assert in_order(sent, "Remember the quince", "seven crates", "no such file", "Noted.", "And the medlar")
    listed = home.sessions()[new]
    assert listed["agent"] == "copilot"
    assert listed["parentId"] == uuid(1)
    assert listed["parentKind"] == "continuation"
    assert listed["totalTokens"] == sum(copilot.provider.bill().values())
    assert listed["uncountedCalls"] == 0


def test_it_continues_a_repaired_copy(copilot, home):
    copilot.say("Remember the quince, and RUN_ECHO")
    append(home.path / ".copilot/session-state" / SESSION / "events.jsonl", b'{"type":"user.mess\0\0\0\n')
    new = home.json("repair", SESSION)["sessionId"]
    assert in_order(copilot.resume(new, "And the medlar"), "Remember the quince", TOOL_OUTPUT, "And the medlar")
    total = home.total()
    assert {name: total[name] for name in copilot.provider.bill()} == copilot.provider.bill()


def test_a_run_works_and_resumes_after_a_reboot_that_lost_its_history(crew, copilot, home):
    fleet, server = crew.fleet, copilot.provider
    crew.json("new", "copilot")
    trust(crew)
    crew.until("idle")
    crew.run("send", 1, "Remember the quince.\nHOLD_REPLY")
    wait_until(lambda: copilot.asked("HOLD_REPLY"))
    crew.until("working")
    server.released.set()
    crew.until("idle")
    assert "Remember the quince.\nHOLD_REPLY" in crew.sent_with("quince")
    wait_until(lambda: home.hits("Reply", "--no-sync"))  # the run keeps its own history
    session = fleet.ls()[1]["sessionId"]
    assert list(home.sessions()) == [session]

    reboot(fleet)
    copilot.lose_everything()
    [back] = crew.json("resume", "--all")["runs"]
    assert back["sessionId"] == session
    trust(crew)
    crew.until("idle")
    assert "quince" in crew.ask("And the medlar?")
    crew.run("send", 1, "FAIL_REQUEST")
    fleet.shows(1, "scripted failure")
    assert "ended in an error" in crew.run("wait", 1, "--timeout", "40s", status=1).err
    assert crew.json("stop", 1)["outcome"] == "terminated"


def test_a_recorded_run_waits_for_permission_and_follows_a_new_session(crew, copilot, home):
    crew.json("new", "copilot", "--record", "--prompt", "Please ASK_FIRST")
    trust(crew)
    crew.fleet.shows(1, "Do you want to run")
    crew.until("waiting")
    assert not (crew.fleet.project / "note.txt").exists()
    crew.run("send", 1, "--key", "Enter")
    crew.until("idle")
    assert (crew.fleet.project / "note.txt").exists()
    first = crew.fleet.ls()[1]["sessionId"]
    crew.run("send", 1, "/clear")
    wait_until(lambda: "Reply 2." not in crew.run("peek", 1).out)
    assert "ASK_FIRST" not in crew.ask("Hello again")
    second = crew.fleet.ls()[1]["sessionId"]
    crew.run("stop", 1)
    wait_until(lambda: home.sessions().keys() == {first, second})
    assert first != second
    copilot.check_bill()


def test_a_turn_that_is_cut_short_is_not_a_finished_one(crew, copilot):
    crew.json("new", "copilot", "--prompt", "HOLD_REPLY")
    trust(crew)
    wait_until(lambda: copilot.asked("HOLD_REPLY"))
    crew.until("working")
    assert "middle of a turn" in crew.run("decommission", 1, status=3).err
    reboot(crew.fleet)
    crew.json("resume", "--all")
    trust(crew)
    crew.until("interrupted")
    crew.run("send", 1, "Once more, HOLD_REPLY")
    wait_until(lambda: copilot.asked("Once more"))
    crew.until("working")
    crew.run("send", 1, "--key", "C-c")
    crew.until("idle")
