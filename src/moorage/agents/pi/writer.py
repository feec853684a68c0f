"""Writing a pi session."""

from collections.abc import Iterator

from moorage.agents.base.writer import ORPHAN_RESULT_PREFIX, Fault, NewSession, TranscriptWriter, Turn, relink_orphans
from moorage.core import times
from moorage.formats.values import Record, as_dict, as_list, as_string

_ZERO_COUNTS = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
# Pi's interface fails on a reply without usage.
_NO_USAGE = {**_ZERO_COUNTS, "totalTokens": 0, "cost": {**_ZERO_COUNTS, "total": 0}}


class PiWriter(TranscriptWriter):
    def new_records(self, session: NewSession, turns: list[Turn]) -> Iterator[Record]:
        yield {
            "type": "session",
            "version": 3,
            "id": session.id,
            "timestamp": times.iso(session.at),
            "cwd": session.cwd,
        }
        for number, message in enumerate(message for turn in turns for message in _messages(turn)):
            link = {"id": f"{number + 1:08x}", "parentId": f"{number:08x}" if number else None}
            at = session.at + number
            yield {"type": "message", **link, "timestamp": times.iso(at), "message": message | {"timestamp": at}}

    def with_session_id(self, record: Record, session: NewSession) -> Record:
        return record | {"id": session.id} if record.get("type") == "session" else record

    def is_header(self, record: Record) -> bool:
        return record.get("type") == "session"

    def repair(self, records: list[Record]) -> list[Fault]:
        """Relink broken chains, and turn each result that has no call into a message.

        pi makes up a result for a call that has none, but it would send a result without its call.
        """
        faults = list(relink_orphans([record for record in records if "parentId" in record], "id", "parentId", set()))
        call_ids = set()
        for record in records:
            message = as_dict(record.get("message"))
            blocks = list(map(as_dict, as_list(message.get("content"))))
            call_ids |= {as_string(block.get("id")) for block in blocks if block.get("type") == "toolCall"}
            call_id = as_string(message.get("toolCallId"))
            if message.get("role") == "toolResult" and call_id not in call_ids:
                content = [{"type": "text", "text": ORPHAN_RESULT_PREFIX}, *blocks]
                record["message"] = {"role": "user", "content": content, "timestamp": message.get("timestamp")}
                faults.append(Fault("result without a call", f"the call {call_id} is missing"))
        return faults


def _messages(turn: Turn) -> Iterator[Record]:
    text: list[Record] = [{"type": "text", "text": turn.text}] if turn.text else []
    if turn.role == "user":
        yield {"role": "user", "content": text}
        return
    calls = [{"type": "toolCall", "id": call.id, "name": call.name, "arguments": call.arguments} for call in turn.calls]
    yield {
        "role": "assistant",
        "content": text + calls,
        "usage": _NO_USAGE,
        "stopReason": "toolUse" if calls else "stop",
    }
    for call in turn.calls:
        result = {"toolCallId": call.id, "toolName": call.name, "isError": call.failed}
        yield {"role": "toolResult", **result, "content": [{"type": "text", "text": call.result}]}
