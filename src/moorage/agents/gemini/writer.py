"""Writing a Gemini CLI chat."""

from collections.abc import Iterator
from uuid import uuid4

from moorage.agents.base.writer import Call, NewSession, TranscriptWriter, Turn
from moorage.agents.gemini.files import is_header
from moorage.agents.gemini.projects import project_hash
from moorage.core import times
from moorage.formats.values import Record, as_dict

_DROPPED_PREFIXES = ("/", "?", "<session_context>", "<hook_context>")  # a resume drops prompts that start with these


class GeminiWriter(TranscriptWriter):
    def new_records(self, session: NewSession, turns: list[Turn]) -> Iterator[Record]:
        now = times.iso(session.at)
        metadata = {"startTime": now, "lastUpdated": now, "kind": "main", "directories": [session.cwd]}
        yield {"sessionId": session.id, "projectHash": project_hash(session.cwd), **metadata}
        for number, turn in enumerate(turns):
            head = {"id": str(uuid4()), "timestamp": times.iso(session.at + number)}
            if turn.role == "user":
                text = f"(typed) {turn.text}" if turn.text.lstrip().startswith(_DROPPED_PREFIXES) else turn.text
                yield {**head, "type": "user", "content": [{"text": text}]}
            else:
                calls = {"toolCalls": [_call(call) | {"timestamp": head["timestamp"]} for call in turn.calls]}
                yield {**head, "type": "gemini", "content": turn.text, **(calls if turn.calls else {})}

    def is_header(self, record: Record) -> bool:
        return is_header(record)

    def with_session_id(self, record: Record, session: NewSession) -> Record:
        if is_header(record):  # with the old time, Gemini CLI's cleanup could delete the new chat
            return record | {"sessionId": session.id, "lastUpdated": times.iso(session.at)}
        changed = {"sessionId": session.id, "lastUpdated": times.iso(session.at)}
        metadata = as_dict(record.get("$set"))
        if metadata.keys() & changed.keys():
            return {"$set": {name: changed.get(name, value) for name, value in metadata.items()}}
        return record


def _call(call: Call) -> Record:
    answer = {"id": call.id, "name": call.name, "response": {"error" if call.failed else "output": call.result}}
    outcome = {"status": "error" if call.failed else "success", "result": [{"functionResponse": answer}]}
    return {"id": call.id, "name": call.name, "args": call.arguments, **outcome, "resultDisplay": call.result[:2000]}
