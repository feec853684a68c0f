"""`send`, when an agent is slow to read or changes its mind."""

import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from moorage.runs import pane_io
from tests.support.home import PATIENCE, wait_until

pytestmark = pytest.mark.agents

LONG = "\n".join(f"Line {number} of a list that is shown as a placeholder." for number in range(40)) + " The medlar."


@pytest.mark.parametrize("agent", ["claude", "codex", "pi", "gemini", "opencode", "hermes"])
def test_an_agent_that_reads_late_still_gets_its_enter(crew, monkeypatch, agent):
    monkeypatch.setattr(pane_io, "_ECHO_SECONDS", PATIENCE)
    started = psutil.Process(crew.fleet.with_pid(crew.json("new", agent))["pid"])
    for word, text in (("quince", "Remember\nthe quince."), ("medlar", LONG)):
        crew.until("idle")
        family = [started, *started.children(recursive=True)]
        thaw = threading.Timer(1.5, signal_all, [family, psutil.Process.resume])
        signal_all(family, psutil.Process.suspend)
        thaw.start()
        gives_up = time.monotonic() + PATIENCE
        crew.run("send", 1, text)
        assert time.monotonic() < gives_up, f"the {word} was never seen in:\n{crew.run('peek', 1).out}"
        thaw.join()
        wait_until(lambda word=word: crew.agents.asked(word))
        assert text in crew.sent_with(word)


def test_hermes_gets_several_lines_as_one_message_while_it_has_bracketed_paste_off(crew):
    started = psutil.Process(crew.fleet.with_pid(crew.json("new", "hermes"))["pid"])
    crew.until("idle")
    Path(started.terminal()).write_bytes(b"\x1b[?2004l")  # as it does itself whenever it prints
    crew.run("send", 1, LONG)
    wait_until(lambda: crew.agents.asked("medlar"))
    assert LONG in crew.sent_with("medlar")


def signal_all(family, action):
    for process in family:
        with suppress(psutil.NoSuchProcess):
            action(process)


def test_enter_is_not_sent_to_a_question_that_opens_meanwhile(crew, monkeypatch):
    crew.json("new", "gemini")
    crew.until("idle")
    paste = pane_io._paste_before_enter

    def overtaken(run, pane, text):
        paste(run, pane, "Please ASK_FIRST")
        crew.fleet.tmux("send-keys", "-t", pane.id, "Enter")
        crew.until("waiting")
        paste(run, pane, text)

    monkeypatch.setattr(pane_io, "_paste_before_enter", overtaken)
    monkeypatch.setattr(pane_io, "_ECHO_SECONDS", 3)
    assert "Enter was not pressed" in crew.run("send", 1, "No, do not", status=3).err
    assert crew.fleet.ls()[1]["activity"] == "waiting"
    assert not (crew.fleet.project / "note.txt").exists()
