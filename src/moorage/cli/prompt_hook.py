"""The prompt hook. An agent waits for it before every prompt, so it has a deadline and never fails."""

import gc
import os
import sys
import threading
from contextlib import closing, suppress

DEFAULT_AGENT = "claude"
DEFAULT_SECONDS = 0.26  # Python's own start and exit take the rest of 300 ms

_MAX_INPUT_BYTES = 2**25  # an agent may send its whole conversation
_ANSWER_TOKENS = 800
_HEADING = "Moorage found earlier sessions of this project that may be related. Ignore them if they do not help."
_HOW_TO_READ = "To read more, call the moorage MCP tool `read` with a session's id, or run `moorage show ID --brief`."


def run_with_arguments(arguments: list[str]) -> None:
    """Run the hook with the options of `moorage recall`. A mistake in them only makes it silent."""
    with suppress(ValueError):
        words = [word for argument in arguments for word in argument.split("=", 1)]
        options = dict(zip(words[::2], words[1::2], strict=True))
        agent, seconds = options.pop("--agent", DEFAULT_AGENT), float(options.pop("--timeout", DEFAULT_SECONDS))
        if not options:
            run(agent, seconds, None)


def run(agent_name: str, seconds: float, store_target: str | None) -> None:
    if sys.stdin is None or sys.stdin.isatty():
        print("This takes the JSON that an agent gives its prompt hook. See `moorage recall --help`.", file=sys.stderr)
        return
    gc.disable()  # the process is too short-lived to need it
    answers: list[bytes] = []

    def work() -> None:
        with suppress(Exception):
            answers.append(_answer(agent_name, store_target))

    # The work is in a thread, because a signal would not interrupt a query.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    with suppress(OSError, OverflowError, KeyboardInterrupt):
        worker.join(seconds)
        sys.stdout.buffer.write(b"".join(answers))
        sys.stdout.flush()
    os._exit(0)  # without waiting for the thread, which only reads


def _answer(agent_name: str, store_target: str | None) -> bytes:
    """Return the JSON for the agent, or nothing."""
    from moorage import store
    from moorage.agents import AGENTS
    from moorage.agents.base.integration import Integration
    from moorage.agents.base.lazy import load
    from moorage.core import codec
    from moorage.core.redaction import mask_title
    from moorage.core.text import one_line
    from moorage.formats.values import as_dict, as_string
    from moorage.mcp.token_budget import Answer
    from moorage.platform import config
    from moorage.query.recall import Prompt, related_sessions
    from moorage.render.formatting import local_time

    agent = AGENTS[agent_name]
    integration: Integration = load(agent.spec.integration or Integration)(agent)
    payload = as_dict(codec.decode(sys.stdin.buffer.read(_MAX_INPUT_BYTES)))
    prompt = Prompt(
        integration.hook_prompt(payload),
        folder=as_string(payload.get("cwd")),
        session_id=as_string(payload.get("session_id")),
        transcript=as_string(payload.get("transcript_path")),
    )
    database = store.connect_if_current(config.load(store_target).store)
    if database is None:
        return b""
    with closing(database), database.read() as transaction:
        hits = related_sessions(transaction, prompt)
    if not hits:
        return b""
    answer = Answer(_ANSWER_TOKENS)
    for hit in hits:
        date = local_time(hit.at or hit.session.updated_at)
        title = one_line(mask_title(hit.session.title) or "untitled", 70)
        answer.add(f"{one_line(hit.session.id, 100)} seq {hit.seq} · {date} · {title}\n  {one_line(hit.snippet, 240)}")
    return codec.encode(integration.hook_answer(f"{_HEADING}\n{answer.text(_HOW_TO_READ)}")) + b"\n"
