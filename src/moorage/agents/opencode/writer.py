"""Writing a session as an export of OpenCode's, which its import command then takes."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from moorage.agents.base.parser import ORIGIN_FIELD
from moorage.agents.base.writer import Call, NewSession, TranscriptWriter, Turn
from moorage.core import codec, times
from moorage.core.errors import NotFound
from moorage.formats.sqlite_rows import open_read_only
from moorage.formats.values import Record, as_dict, as_string
from moorage.platform import programs

_ANSWER_SECONDS = 60
_NO_TOKENS = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}
_LAST_MODEL = (
    "SELECT data ->> '$.model.providerID' || '/' || (data ->> '$.model.modelID') FROM message"
    " WHERE data ->> '$.role' = 'user' ORDER BY time_created DESC LIMIT 1"
)


class OpenCodeWriter(TranscriptWriter):
    def new_id(self) -> str:
        return _id("ses", ~(times.now() << 12))  # a later session has a lower id

    def new_records(self, session: NewSession, turns: list[Turn]) -> Iterator[Record]:
        version = self._ask(session, "--version").split()[-1].lstrip("v")
        info = {
            "id": session.id,
            "slug": "handoff",
            "projectID": "global",
            "title": f"New session - {times.iso(session.at)}",
            "version": version,
            "metadata": {ORIGIN_FIELD: session.origin},
            "time": {"created": session.at, "updated": session.at + len(turns)},
        }
        if version.startswith(("0.", "1.")):
            messages = list(_version1_messages(session, turns, self._model(session)))
            yield {"info": info | {"directory": session.cwd}, "messages": messages}
        else:
            messages = [_version2_message(session.at + number, turn) for number, turn in enumerate(turns)]
            totals = {"cost": 0, "tokens": _NO_TOKENS}
            yield {"info": info | totals | {"location": {"directory": session.cwd}}, "messages": messages}

    def _model(self, session: NewSession) -> Record:
        """Return the user's own model, because OpenCode 1 continues a session with the model of its last prompt."""
        name = ""
        with suppress(ValueError):
            name = as_string(as_dict(codec.decode(self._ask(session, "debug", "config"))).get("model"))
        for database in filter(os.path.exists, () if name else self.agent.databases()[:1]):
            with suppress(ValueError), open_read_only(database) as query:
                name = next((as_string(row[0]) for row in query.tuples(_LAST_MODEL)[1]), "")
        provider, _, model = name.partition("/")
        if not model:
            hint = "Nothing was written. Send OpenCode one message, or set `model` in its settings."
            raise NotFound(f"cannot tell which model {self.agent.label} should continue with", hint=hint)
        return {"providerID": provider, "modelID": model}

    def _ask(self, session: NewSession, *arguments: str) -> str:
        command = [self.agent.program, *arguments]
        with suppress(OSError, subprocess.SubprocessError):
            words = programs.for_subprocess([programs.find(command[0]) or command[0], *arguments])
            done = subprocess.run(
                words, cwd=session.cwd, input=b"", capture_output=True, timeout=_ANSWER_SECONDS, check=True
            )
            if done.stdout.strip():
                return done.stdout.decode(errors="replace")
        hint = f"Nothing was written. Install {self.agent.label}, because only it can add a session to its database."
        raise NotFound(f"`{' '.join(command)}` did not answer", hint=hint)


def _id(kind: str, order: int) -> str:
    """Return an id as OpenCode makes them. It sorts its rows by id, which starts with the time and a counter."""
    return f"{kind}_{order % 2**48:012x}{secrets.token_hex(7)}"


def _version1_messages(session: NewSession, turns: list[Turn], model: Record) -> Iterator[Record]:
    prompt_id = None
    for at, turn in enumerate(turns, session.at):
        message_id = _id("msg", at << 12)
        info: Record = {"id": message_id, "sessionID": session.id, "role": turn.role, "agent": "build"}
        if turn.role == "user":
            info |= {"time": {"created": at}, "model": model}
            prompt_id = message_id
        else:
            info |= model | {"time": {"created": at, "completed": at}, "parentID": prompt_id, "mode": "build"}
            info |= {"path": {"cwd": session.cwd, "root": session.cwd}, "cost": 0, "tokens": _NO_TOKENS}
            info["finish"] = "tool-calls" if turn.calls else "stop"
        parts: list[Record] = [{"type": "text", "text": turn.text}] if turn.text else []
        parts += [_version1_call(call, at) for call in turn.calls]
        links = {"sessionID": session.id, "messageID": message_id}
        numbered = [part | links | {"id": _id("prt", order)} for order, part in enumerate(parts, at << 12)]
        yield {"info": info, "parts": numbered}


def _version1_call(call: Call, at: int) -> Record:
    state: Record = {"input": call.arguments, "metadata": {}, "time": {"start": at, "end": at}}
    if call.failed:
        state |= {"status": "error", "error": call.result}
    else:
        state |= {"status": "completed", "output": call.result, "title": call.name}
    return {"type": "tool", "tool": call.name, "callID": call.id, "state": state}


def _version2_message(at: int, turn: Turn) -> Record:
    message = {"id": _id("msg", at << 12), "type": turn.role}
    if turn.role == "user":
        return message | {"time": {"created": at}, "text": turn.text, "files": []}
    content: list[Record] = [{"type": "text", "text": turn.text}] if turn.text else []
    content += [_version2_call(call, at) for call in turn.calls]
    reply = {"agent": "build", "model": {"id": "handoff", "providerID": "moorage"}, "content": content}
    return (
        message | reply | {"time": {"created": at, "completed": at}, "finish": "tool-calls" if turn.calls else "stop"}
    )


def _version2_call(call: Call, at: int) -> Record:
    state: Record = {"status": "completed", "content": [{"type": "text", "text": call.result}]}
    if call.failed:
        state = {"status": "error", "error": {"type": "tool.execution", "message": call.result}}
    timing = {"created": at, "completed": at}
    return {
        "type": "tool",
        "id": call.id,
        "name": call.name,
        "time": timing,
        "state": state | {"input": call.arguments},
    }
