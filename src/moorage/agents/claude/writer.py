"""Writing a Claude Code transcript, and mending one."""

from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from moorage.agents.base.writer import ORPHAN, Fault, NewSession, TranscriptWriter, Turn, bridge_gaps
from moorage.core import times
from moorage.formats.values import Record, as_dict, as_list, as_string, flatten

_LARGEST_IMAGE = 5 * 2**20  # characters of base64; the API refuses the whole request over a larger one
_NO_RESULT = "This call was interrupted, and has no result."


class ClaudeWriter(TranscriptWriter):
    def lines(self, blank: NewSession, turns: list[Turn]) -> Iterator[Record]:
        parent = None
        for number, (role, content) in enumerate(each for turn in turns for each in _messages(turn)):
            where = {
                "sessionId": blank.id,
                "cwd": blank.cwd,
                "isSidechain": False,
                "timestamp": times.iso(blank.at + number),
            }
            link = {"parentUuid": parent, "uuid": (parent := str(uuid4()))}
            yield {"type": role, **link, **where, "message": {"role": role, "content": content}}

    def renamed(self, record: Record, blank: NewSession) -> Record:
        return record | {"sessionId": blank.id} if "sessionId" in record else record

    def mend(self, records: list[Record]) -> list[Fault]:
        latest = {as_string(record.get("uuid")): record for record in records}
        records[:] = [each for each in records if not each.get("uuid") or latest[as_string(each["uuid"])] is each]
        progress = {as_string(each.get("uuid")) for each in records if each.get("type") == "progress"}
        return [
            *bridge_gaps(_nodes(records), "uuid", "parentUuid", progress),
            *_mend_images(records),
            *_mend_calls(records),
        ]


def _messages(turn: Turn) -> Iterator[tuple[str, Any]]:
    if turn.role == "user":
        yield "user", turn.text
        return
    made = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in turn.calls]
    yield "assistant", [{"type": "text", "text": turn.text}] * bool(turn.text) + made
    if turn.calls:
        yield "user", [_result(call.id, call.result, call.failed) for call in turn.calls]


def _result(call_id: str, text: str, failed: bool) -> Record:
    return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": failed}


def _nodes(records: list[Record]) -> list[Record]:
    kinds = ("user", "assistant", "system", "attachment")
    return [each for each in records if each.get("type") in kinds and not each.get("isSidechain")]


def _blocks(record: Record) -> list[Any]:
    return as_list(as_dict(record.get("message")).get("content"))


def _mend_images(records: list[Record]) -> Iterator[Fault]:
    for node in _nodes(records):
        for blocks in (_blocks(node), *(as_list(as_dict(block).get("content")) for block in _blocks(node))):
            for at, block in enumerate(map(as_dict, blocks)):
                if (
                    block.get("type") == "image"
                    and (size := len(as_string(as_dict(block.get("source")).get("data")))) > _LARGEST_IMAGE
                ):
                    blocks[at] = {"type": "text", "text": "[An image that was too large has been taken out.]"}
                    node.pop("toolUseResult", None)  # which holds it again
                    yield Fault(
                        "oversized image", f"an image takes {size / 2**20:.1f} MiB, and the API refuses any over 5"
                    )


def _mend_calls(records: list[Record]) -> Iterator[Fault]:
    """The API refuses a conversation in which a call and its result are not both there."""
    blocks = [(node, as_dict(block)) for node in _nodes(records) for block in _blocks(node)]
    made = {as_string(block.get("id")): node for node, block in blocks if block.get("type") == "tool_use"}
    answered = {as_string(block.get("tool_use_id")) for _, block in blocks if block.get("type") == "tool_result"}
    for _, block in blocks:
        if block.get("type") == "tool_result" and (call_id := as_string(block.get("tool_use_id"))) not in made:
            text = ORPHAN + flatten(block.get("content"))
            block.clear()
            block.update(type="text", text=text)
            yield Fault("result without a call", f"the call {call_id} is missing")
    for call_id, node in made.items():
        if call_id not in answered:
            kept: Record = {name: node[name] for name in ("sessionId", "cwd", "timestamp", "version") if name in node}
            answer: Record = {
                "type": "user",
                "uuid": str(uuid4()),
                "parentUuid": node["uuid"],
                "isSidechain": False,
                **kept,
            }
            for child in (each for each in records if each.get("parentUuid") == node["uuid"]):
                child["parentUuid"] = answer["uuid"]
            answer["message"] = {"role": "user", "content": [_result(call_id, _NO_RESULT, True)]}
            records.insert(next(at for at, each in enumerate(records) if each is node) + 1, answer)
            yield Fault("call without a result", f"the call {call_id} was never answered")
