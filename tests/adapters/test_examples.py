"""Each real SDK against the fake provider, with a cleared environment."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import httpx2
import pytest

from tests.support.home import PATIENCE, ROOT, wait_until
from tests.support.provider import provider
from tests.support.servers import free_port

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


_CLAUDE_TURNS = """
import asyncio, contextlib, uuid, moorage
from claude_agent_sdk import ClaudeAgentOptions, project_key_for_directory, query
from moorage.adapters.claude_agent import MoorageSessionStore

async def main(mirror):
    session = {"project_key": project_key_for_directory("."), "session_id": str(uuid.uuid4())}

    async def one_turn(prompt, fails=False):
        with contextlib.suppress(ZeroDivisionError):
            async with mirror.turn(session, key=prompt):
                which = {"resume" if await mirror.load(session) else "session_id": session["session_id"]}
                async for _ in query(prompt=prompt, options=ClaudeAgentOptions(session_store=mirror, **which)):
                    pass
                if fails:
                    raise ZeroDivisionError

    await one_turn("Quince")
    await one_turn("Medlar", fails=True)
    await one_turn("Medlar")

asyncio.run(main(MoorageSessionStore(moorage.open())))
"""


def test_claude_code_does_not_see_a_turn_that_was_taken_back(home):
    with provider() as server:
        options = {"env": environment(home, server), "cwd": home.path, "stdin": subprocess.DEVNULL}
        subprocess.run([sys.executable, "-c", _CLAUDE_TURNS], check=True, timeout=3 * PATIENCE, **options)
    *_, last = (call for call in server.calls if "Reply" in call.text)
    sent = " ".join(text for who, text in last.turns if who == "user")
    assert (sent.count("Quince"), sent.count("Medlar")) == (1, 1)


def test_the_agent_service_runs_each_chats_turns_in_order_on_two_workers(home, on_each_backend):
    home.run("migrate")
    ports, log = [free_port(), free_port()], home.path / "log"

    async def main(clients):
        def turn(number, user="ann", text=None):
            headers = {"X-User": user, "Idempotency-Key": str(number)}
            return clients[number % 2].post("/chats/c/turns", headers=headers, json={"text": text or f"Ask {number}"})

        async def get(path, user="ann"):
            return (await clients[0].get(path, headers={"X-User": user})).raise_for_status().json()

        answers = [each.raise_for_status().json() for each in await asyncio.gather(*map(turn, range(20)))]
        assert (await turn(3)).json() == answers[3]
        assert len(server.calls) == 20
        assert sorted(len(call.turns) for call in server.calls) == list(range(1, 40, 2))  # each saw all before it
        assert len((await get("/chats/c"))["messages"]) == 40
        assert (await get("/changes"))["chats"] == ["c"]
        assert [day["output"] for day in (await get("/me/usage")).values()] == [
            sum(c.bill["output"] for c in server.calls)
        ]
        assert len((await get("/me"))["sessions"][0]["entries"]) == 40

        held = asyncio.ensure_future(turn(21, text="HOLD_REPLY"))
        await asyncio.to_thread(wait_until, lambda: len(server.calls) == 21)
        assert (await turn(1, "bob")).status_code == 200
        following = asyncio.ensure_future(get(f"/changes?after={(await get('/changes'))['next']}"))
        await asyncio.sleep(0.3)  # so that it is waiting, and has to be woken
        assert (await clients[1].delete("/me", headers={"X-User": "ann"})).status_code == 204
        assert (await asyncio.wait_for(following, 20))["chats"] == "all"
        server.released.set()
        assert (await held).status_code == 409
        assert (await get("/chats"))["chats"] == []
        assert [chat["title"] for chat in (await get("/chats", "bob"))["chats"]] == ["Ask 1"]

    async def with_clients():
        options = {"timeout": 3 * PATIENCE, "trust_env": False}
        first, second = (httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", **options) for port in ports)
        async with first, second:
            await main([first, second])

    with provider() as server, log.open("ab") as output, ExitStack() as stack:
        for port in ports:
            command = [sys.executable, "-m", "uvicorn", "examples.agent_service:app", "--port", str(port)]
            worker = subprocess.Popen(command, cwd=ROOT, env=environment(home, server), stdout=output, stderr=output)
            stack.enter_context(worker)
            stack.callback(worker.kill)
        wait_until(lambda: log.read_text().count("Uvicorn running") == 2, 3 * PATIENCE)
        asyncio.run(with_clients())
