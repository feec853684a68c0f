"""Small transcripts in each agent's format."""

import json
from datetime import UTC, datetime, timedelta

from tests.support.home import write

SONNET = "claude-sonnet-4-5-20250929"
START = datetime(2026, 3, 1, 10, tzinfo=UTC)


def uuid(number):
    return f"00000000-0000-4000-8000-{number:012x}"


def stamp(seconds):
    return (START + timedelta(seconds=seconds)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def jsonl(records):
    return b"".join(json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in records)


def prompt(number, text, **more):
    """A Claude Code line. Its number is its id, and its time in seconds."""
    head = {"parentUuid": uuid(1000 + number - 1), "cwd": "/w/app", "type": "user", "uuid": uuid(1000 + number)}
    return {**head, "timestamp": stamp(number), "message": {"role": "user", "content": text}, **more}


def reply(number, content, output=100, model=SONNET, usage=(), **more):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    billed = {"input_tokens": 0, "output_tokens": output, **dict(usage)}
    message = {"id": f"msg_{number}", "role": "assistant", "model": model, "content": blocks, "usage": billed}
    return {**prompt(number, None), "type": "assistant", "message": message, **more}


def tool_use(number, name, arguments, output, failed=False):
    """A call and its result: lines `number` and the next."""
    call = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": output, "is_error": failed}
    return [reply(number, [call]), prompt(number + 1, [result])]


def queued(seconds, operation, text=None):
    """What Claude Code logs of a message that is typed while it works."""
    line = {"type": "queue-operation", "operation": operation, "timestamp": stamp(seconds)}
    return line if text is None else line | {"content": text}


def progress(number, agent_id, line):
    """A subagent's line, as its parent's file repeats it."""
    head = {name: value for name, value in prompt(number, None).items() if name != "message"}
    return head | {"type": "progress", "data": {"type": "agent_progress", "agentId": agent_id, "message": line}}


def turns(first, count):
    """Prompts and replies, numbered from `first`. Each reply is billed 100 output tokens."""
    numbers = range(first, first + 2 * count, 2)
    return [line for n in numbers for line in (prompt(n, f"question{n}"), reply(n + 1, f"answer{n + 1}"))]


def claude_lines(number, records):
    return jsonl({"sessionId": uuid(number), **record} for record in records)


def claude(folder, number, records):
    return write(folder / f"projects/-w-app/{uuid(number)}.jsonl", claude_lines(number, records))


def envelope(seconds, kind, **payload):
    return {"timestamp": stamp(seconds), "type": kind, "payload": payload}


def message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def token_count(seconds, total, last):
    info = {"total_token_usage": {"output_tokens": total}, "last_token_usage": {"output_tokens": last}}
    return envelope(seconds, "event_msg", type="token_count", info=info)


def codex_turn(seconds, text, total, last=100):
    return [
        envelope(seconds, "turn_context", model="gpt-5-codex"),
        envelope(seconds, "response_item", **message("user", text)),
        envelope(seconds, "response_item", **message("assistant", "Done.")),
        token_count(seconds, total, last),
    ]


def codex_header(session_id, seconds=0, **more):
    return envelope(seconds, "session_meta", id=session_id, timestamp=stamp(seconds), cwd="/w/app", **more)


def codex(folder, session_id, records):
    return write(folder / f"sessions/2026/03/01/rollout-2026-03-01T10-00-00-{session_id}.jsonl", jsonl(records))


def pi_turn(seconds, text, output=100, with_ids=True):
    usage = {"input": 0, "output": output, "cacheRead": 0, "cacheWrite": 0}
    answer = {"role": "assistant", "content": [{"type": "text", "text": "Done."}], "model": SONNET, "usage": usage}
    return [
        {"type": "message", **({"id": f"{at:08x}"} if with_ids else {}), "timestamp": stamp(at), "message": said}
        for at, said in ((seconds, {"role": "user", "content": text}), (seconds + 1, answer))
    ]


def pi(folder, session_id, records, seconds=0, **header):
    first = {"type": "session", "id": session_id, "timestamp": stamp(seconds), "cwd": "/w/app", **header}
    name = stamp(seconds).replace(":", "-").replace(".", "-")
    return write(folder / f"sessions/--w-app--/{name}_{session_id}.jsonl", jsonl([first, *records]))


def qwen_line(number, kind, **more):
    head = {"uuid": uuid(1000 + number), "parentUuid": uuid(999 + number), "sessionId": uuid(1)}
    return head | {"timestamp": stamp(number), "type": kind, "cwd": "/w/app", **more}


def qwen_reply(number, output):
    said, usage = (
        {"role": "model", "parts": [{"text": "Done."}]},
        {"promptTokenCount": 10, "candidatesTokenCount": output},
    )
    return qwen_line(number, "assistant", model="gpt-5", message=said, usageMetadata=usage)


def qwen_logged_call(number, output, **more):
    event = {"event.name": "qwen-code.api_response", "response_id": f"chatcmpl-abcdef{number}", "model": "gpt-5"}
    event |= {"input_token_count": 10, "output_token_count": output, **more}
    return qwen_line(number, "system", subtype="ui_telemetry", systemPayload={"uiEvent": event})


def qwen(folder, records):
    return write(folder / f"projects/-w-app/chats/{records[0]['sessionId']}.jsonl", jsonl(records))


def lately(records, minutes=5):
    """The same lines, a few minutes ago."""
    shift = datetime.now(UTC) - timedelta(minutes=minutes) - datetime.fromisoformat(records[-1]["timestamp"])
    return [{**each, "timestamp": (datetime.fromisoformat(each["timestamp"]) + shift).isoformat()} for each in records]
