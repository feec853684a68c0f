"""Writing and repairing Claude Code transcripts."""

from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from moorage.agents.base.writer import ORPHAN_RESULT_PREFIX, Fault, NewSession, TranscriptWriter, Turn, relink_orphans
from moorage.core import times
from moorage.formats.values import Record, as_dict, as_list, as_string, flatten

_MAX_IMAGE_CHARS = 5 * 2**20  # characters of base64; the API refuses the whole request over a larger one
_NO_RESULT = "This call was interrupted, and has no result."


class ClaudeWriter(TranscriptWriter):
    def new_records(self, session: NewSession, turns: list[Turn]) -> Iterator[Record]:
        parent: str | None = None
        for number, (role, content) in enumerate(message for turn in turns for message in _messages(turn)):
            common = {
                "sessionId": session.id,
                "cwd": session.cwd,
                "isSidechain": False,
                "timestamp": times.iso(session.at + number),
            }
            link = {"parentUuid": parent, "uuid": str(uuid4())}
            parent = link["uuid"]
            yield {"type": role, **link, **common, "message": {"role": role, "content": content}}

    def with_session_id(self, record: Record, session: NewSession) -> Record:
        return record | {"sessionId": session.id} if "sessionId" in record else record

    def repair(self, records: list[Record]) -> list[Fault]:
        latest = {as_string(record.get("uuid")): record for record in records}
        records[:] = [
            record for record in records if not record.get("uuid") or latest[as_string(record["uuid"])] is record
        ]
        progress = {as_string(record.get("uuid")) for record in records if record.get("type") == "progress"}
        return [
            *relink_orphans(_nodes(records), "uuid", "parentUuid", progress),
            *_repair_images(records),
            *_repair_calls(records),
        ]


def _messages(turn: Turn) -> Iterator[tuple[str, Any]]:
    if turn.role == "user":
        yield "user", turn.text
        return
    calls = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in turn.calls]
    text = [{"type": "text", "text": turn.text}] if turn.text else []
    yield "assistant", [*text, *calls]
    if turn.calls:
        yield "user", [_result(call.id, call.result, call.failed) for call in turn.calls]


def _result(call_id: str, text: str, failed: bool) -> Record:
    return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": failed}


def _nodes(records: list[Record]) -> list[Record]:
    kinds = ("user", "assistant", "system", "attachment")
    return [record for record in records if record.get("type") in kinds and not record.get("isSidechain")]


def _blocks(record: Record) -> list[Any]:
    return as_list(as_dict(record.get("message")).get("content"))


def _repair_images(records: list[Record]) -> Iterator[Fault]:
    for node in _nodes(records):
        for blocks in (_blocks(node), *(as_list(as_dict(block).get("content")) for block in _blocks(node))):
            for index, block in enumerate(map(as_dict, blocks)):
                size = len(as_string(as_dict(block.get("source")).get("data")))
                if block.get("type") == "image" and size > _MAX_IMAGE_CHARS:
                    blocks[index] = {"type": "text", "text": "[An image that was too large has been taken out.]"}
                    node.pop("toolUseResult", None)  # this holds a second copy of the image
                    yield Fault(
                        "oversized image", f"an image takes {size / 2**20:.1f} MiB, and the API refuses any over 5"
                    )


def _repair_calls(records: list[Record]) -> Iterator[Fault]:
    """Pair every tool call with a result, because the API refuses a conversation that has one without the other."""
    blocks = [(node, as_dict(block)) for node in _nodes(records) for block in _blocks(node)]
    calls = {as_string(block.get("id")): node for node, block in blocks if block.get("type") == "tool_use"}
    answered = {as_string(block.get("tool_use_id")) for _, block in blocks if block.get("type") == "tool_result"}
    for _, block in blocks:
        call_id = as_string(block.get("tool_use_id"))
        if block.get("type") == "tool_result" and call_id not in calls:
            text = ORPHAN_RESULT_PREFIX + flatten(block.get("content"))
            block.clear()
            block.update(type="text", text=text)
            yield Fault("result without a call", f"the call {call_id} is missing")
    for call_id, node in calls.items():
        if call_id not in answered:
            common: Record = {name: node[name] for name in ("sessionId", "cwd", "timestamp", "version") if name in node}
            answer: Record = {
                "type": "user",
                "uuid": str(uuid4()),
                "parentUuid": node["uuid"],
                "isSidechain": False,
                **common,
            }
            for child in (record for record in records if record.get("parentUuid") == node["uuid"]):
                child["parentUuid"] = answer["uuid"]
            answer["message"] = {"role": "user", "content": [_result(call_id, _NO_RESULT, True)]}
            records.insert(next(index for index, record in enumerate(records) if record is node) + 1, answer)
            yield Fault("call without a result", f"the call {call_id} was never answered")
