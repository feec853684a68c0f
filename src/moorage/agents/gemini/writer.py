"""Writing a Gemini CLI chat."""

from collections.abc import Iterator
from uuid import uuid4

from moorage.agents.base.writer import Call, NewSession, TranscriptWriter, Turn
from moorage.agents.gemini.files import is_header
from moorage.agents.gemini.projects import project_hash
from moorage.core import times
from moorage.formats.values import Record, as_dict

_PASSED_OVER = ("/", "?", "<session_context>", "<hook_context>")  # on a resume, a prompt that starts so is dropped


class GeminiWriter(TranscriptWriter):
    def lines(self, blank: NewSession, turns: list[Turn]) -> Iterator[Record]:
        now = times.iso(blank.at)
        about = {"startTime": now, "lastUpdated": now, "kind": "main", "directories": [blank.cwd]}
        yield {"sessionId": blank.id, "projectHash": project_hash(blank.cwd), **about}
        for number, turn in enumerate(turns):
            head = {"id": str(uuid4()), "timestamp": times.iso(blank.at + number)}
            if turn.role == "user":
                text = f"(typed) {turn.text}" if turn.text.lstrip().startswith(_PASSED_OVER) else turn.text
                yield {**head, "type": "user", "content": [{"text": text}]}
            else:
                calls = {"toolCalls": [_call(call) | {"timestamp": head["timestamp"]} for call in turn.calls]}
                yield {**head, "type": "gemini", "content": turn.text, **(calls if turn.calls else {})}

    def is_header(self, record: Record) -> bool:
        return is_header(record)

    def renamed(self, record: Record, blank: NewSession) -> Record:
        if is_header(record):  # or its clean-up would go by the old time
            return record | {"sessionId": blank.id, "lastUpdated": times.iso(blank.at)}
        changed = {"sessionId": blank.id, "lastUpdated": times.iso(blank.at)}
        if (about := as_dict(record.get("$set"))).keys() & changed.keys():
            return {"$set": {name: changed.get(name, value) for name, value in about.items()}}
        return record


def _call(call: Call) -> Record:
    answer = {"id": call.id, "name": call.name, "response": {"error" if call.failed else "output": call.result}}
    outcome = {"status": "error" if call.failed else "success", "result": [{"functionResponse": answer}]}
    return {"id": call.id, "name": call.name, "args": call.arguments, **outcome, "resultDisplay": call.result[:2000]}
