"""Each real SDK against the fake provider, with a cleared environment."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.home import PATIENCE, ROOT, wait_until
from tests.support.provider import provider

KEY = "dummy-key-for-the-fake-provider-only"


def environment(home, server):
    return {
        "HOME": str(home.path),
        "MOORAGE_HOME": str(home.data),
        "TMPDIR": str(home.path),
        "PATH": "/usr/bin:/bin",
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), KEY),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "HTTPS_PROXY"), server.url),
        **dict.fromkeys(("OPENAI_AGENTS_DISABLE_TRACING", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"), "1"),
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "NO_PROXY": "127.0.0.1",
        "ANTHROPIC_MODEL": "claude-sonnet-4-6",
        "CLAUDE_CODE_TMPDIR": str(home.path),
    }


@pytest.mark.parametrize("sdk", ["openai_agents", "langgraph", "claude_agent", "pydantic_ai", "adk"])
def test_a_conversation_with_a_tool_continues_after_its_process_is_killed(home, on_each_backend, sdk):
    command = [sys.executable, ROOT / f"examples/sdks/with_{sdk}.py"]
    with provider() as server, (log := home.path / "log").open("wb") as output:
        options = {"env": environment(home, server), "cwd": home.path, "stdin": subprocess.DEVNULL, "stderr": output}
        first = [*command, "Quince, please: RUN_ECHO", "HOLD_REPLY"]
        with subprocess.Popen(first, start_new_session=True, stdout=output, **options) as killed:
            try:
                wait_until(
                    lambda: killed.poll() is not None or any(c.asks("HOLD_REPLY") for c in server.calls), 3 * PATIENCE
                )
                assert killed.poll() is None, log.read_text()
            finally:
                os.killpg(killed.pid, signal.SIGKILL)
        held = next(call for call in server.calls if call.asks("HOLD_REPLY"))
        server.released.set()
        if sdk == "claude_agent":  # what the mirror holds is enough, and is one session with the transcript
            assert len(home.sessions()) == 1
            shutil.rmtree(home.claude / "projects")
        done = subprocess.run(
            [*command, "And medlar?"], stdout=subprocess.PIPE, text=True, timeout=3 * PATIENCE, **options
        )
    turns = [call for call in server.calls if "Reply" in call.text and call is not held]
    assert done.returncode == 0, log.read_text()
    assert done.stdout == f"{turns[-1].text}\n", log.read_text()
    sent = [who for who, text in turns[-1].turns if who in ("call", "result") or "Quince" in text or "medlar" in text]
    assert sent == ["user", "call", "result", "user"]

    [session] = home.sessions().values()
    shown = home.run("show", session["id"]).out
    assert "Quince" in session["title"]
    assert all(words in shown for words in ("Quince, please", "▸ ", turns[-1].text)), shown
    assert [hit["role"] for hit in home.hits("medlar")] == ["user"]
    total = home.total()
    assert {name: total[name] for name in turns[0].bill} == {n: sum(c.bill[n] for c in turns) for n in turns[0].bill}
    assert total["unpricedTokens"] == 0
    assert total["costMicros"] > 0
