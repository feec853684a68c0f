import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

import moorage
from tests.support.home import ROOT, wait_until
from tests.support.messages import texts, user
from tests.support.servers import free_port


@pytest.mark.parametrize("page", ["README.md", "docs/library.md", "docs/production.md"])
def test_a_pages_python_runs(home, page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    done = subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=home.path, capture_output=True, text=True)
    assert blocks
    assert done.returncode == 0
    assert done.stderr == ""


def test_the_agent_loop_finishes_a_broken_turn_and_compacts(home):
    with moorage.open() as store:
        store.create("s1").append(user("left half done"))
    command = [sys.executable, ROOT / "examples/agent_loop.py", home.store, "s1", "one", "one two", "a b c", "last"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert said == [f"That has {count} words." for count in (1, 2, 3, 1)]
    with moorage.open() as store:
        context = texts(store.get("s1").context())
    assert context[0] == "We counted words, over 12 messages."
    assert len(context) == 9
    assert home.said("s1")[3] == "That has 3 words."
    assert home.total()["output"] == 11 * 20


async def request(port, method, path, headers, body=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = {"Host": "localhost", "Connection": "close", "Content-Type": "application/json", "Content-Length": len(body)}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in {**head, **headers}.items())]
    writer.write("\r\n".join([*lines, "", ""]).encode() + body)
    answer = await reader.read()
    writer.close()
    await writer.wait_closed()
    return int(answer.split()[1]), json.loads(answer.partition(b"\r\n\r\n")[2])


@pytest.mark.parametrize("backend", ["sqlite", "postgres", "pgbouncer"])
def test_the_chat_service_loses_none_of_500_concurrent_turns_on_four_workers(home, target_on, backend):
    target, port, log = target_on(backend), free_port(), home.path / "log"
    command = [sys.executable, "-m", "uvicorn", "examples.chat_service:app", "--workers", "4", "--port", str(port)]
    command += ["--host", "127.0.0.1", "--no-access-log", "--timeout-worker-healthcheck", "120"]

    def turn(number):
        headers = {"X-User": f"user{number % 5}", "Idempotency-Key": number}
        return request(port, "POST", f"/chats/chat{number % 25}/turns", headers, b'{"text": "%d"}' % number)

    async def main():
        answers = await asyncio.gather(*map(turn, range(500)))
        assert {status for status, _ in answers} == {200}
        assert await asyncio.gather(*map(turn, range(20))) == answers[:20]
        assert (await request(port, "GET", "/chats/chat0", {"X-User": "user1"}))[0] == 404
        return [(await request(port, "GET", f"/chats/chat{n}", {"X-User": f"user{n % 5}"}))[1] for n in range(25)]

    environment = {**os.environ, "MOORAGE_STORE": target}
    with log.open("wb") as output, subprocess.Popen(command, cwd=ROOT, env=environment, stderr=output) as service:
        try:
            wait_until(lambda: log.read_text().count("startup complete") == 4)
            chats = asyncio.run(main())
        finally:
            service.terminate()
    for number, chat in enumerate(map(texts, chats)):
        assert sorted(map(int, chat[::2])) == list(range(number, 500, 25))
        # Each reply was made from all that came before it.
        assert chat[1::2] == [f"Message {2 * index + 1} was: {text}" for index, text in enumerate(chat[::2])]
