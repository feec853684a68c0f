"""Writing a pi session."""

from collections.abc import Iterator

from moorage.agents.base.writer import ORPHAN, Fault, NewSession, TranscriptWriter, Turn, bridge_gaps
from moorage.core import times
from moorage.formats.values import Record, as_dict, as_list, as_string

_NOTHING = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
_NO_USAGE = {**_NOTHING, "totalTokens": 0, "cost": {**_NOTHING, "total": 0}}  # its screen fails on a reply without


class PiWriter(TranscriptWriter):
    def lines(self, blank: NewSession, turns: list[Turn]) -> Iterator[Record]:
        yield {"type": "session", "version": 3, "id": blank.id, "timestamp": times.iso(blank.at), "cwd": blank.cwd}
        for number, message in enumerate(each for turn in turns for each in _messages(turn)):
            link = {"id": f"{number + 1:08x}", "parentId": f"{number:08x}" if number else None}
            at = blank.at + number
            yield {"type": "message", **link, "timestamp": times.iso(at), "message": message | {"timestamp": at}}

    def renamed(self, record: Record, blank: NewSession) -> Record:
        return record | {"id": blank.id} if record.get("type") == "session" else record

    def is_header(self, record: Record) -> bool:
        return record.get("type") == "session"

    def mend(self, records: list[Record]) -> list[Fault]:
        """pi makes up a result for a call that has none, but sends a result without its call."""
        faults = list(bridge_gaps([each for each in records if "parentId" in each], "id", "parentId", set()))
        made = set()
        for record in records:
            blocks = list(map(as_dict, as_list((message := as_dict(record.get("message"))).get("content"))))
            made |= {as_string(block.get("id")) for block in blocks if block.get("type") == "toolCall"}
            if message.get("role") == "toolResult" and (call_id := as_string(message.get("toolCallId"))) not in made:
                content = [{"type": "text", "text": ORPHAN}, *blocks]
                record["message"] = {"role": "user", "content": content, "timestamp": message.get("timestamp")}
                faults.append(Fault("result without a call", f"the call {call_id} is missing"))
        return faults


def _messages(turn: Turn) -> Iterator[Record]:
    said: list[Record] = [{"type": "text", "text": turn.text}] * bool(turn.text)
    if turn.role == "user":
        yield {"role": "user", "content": said}
        return
    made = [{"type": "toolCall", "id": call.id, "name": call.name, "arguments": call.arguments} for call in turn.calls]
    yield {"role": "assistant", "content": said + made, "usage": _NO_USAGE, "stopReason": "toolUse" if made else "stop"}
    for call in turn.calls:
        result = {"toolCallId": call.id, "toolName": call.name, "isError": call.failed}
        yield {"role": "toolResult", **result, "content": [{"type": "text", "text": call.result}]}
