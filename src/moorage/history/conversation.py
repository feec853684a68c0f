"""Events arranged for reading. The terminal, Markdown and HTML all draw from this."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from moorage.history.events import Event
from moorage.model import Part

_LOOKAHEAD = 200  # steps held back while a call waits for its result
_SPEAKERS = {"user": "You", "assistant": "Assistant"}


class Step(Struct):
    """One part of an event; a tool call has its result with it."""

    event: Event
    part: Part | None  # None for bookkeeping, and for a compaction that has no summary of its own
    speaker: str | None = None  # set where the turn passes to someone
    opens: bool = False  # the first step of its event
    result: Part | None = None
    result_seq: int | None = None


def steps(events: Iterable[Event], speaker: str | None = None) -> Iterator[Step]:
    held: list[Step] = []
    waiting: dict[str, Step] = {}
    prompt_parents = set()
    for event in events:
        content = event.content
        new = [Step(event, part) for part in content.parts] if content else []
        for step in new or [Step(event, None)]:
            part = step.part
            if part and part.kind == "result" and (call := waiting.pop(part.call_id, None)):
                call.result, call.result_seq = part, event.row.seq
                continue
            step.opens = not new or step is new[0]
            if content and (name := _SPEAKERS.get(content.role)) and step.opens:
                if content.aside:
                    name = "Subagent" if content.role == "assistant" else "To the subagent"
                if content.role == "user":
                    if event.row.parent_id and event.row.parent_id in prompt_parents:
                        name += ", going back to an earlier point"
                    prompt_parents.add(event.row.parent_id)
                    waiting.clear()  # calls that were interrupted
                if name != speaker or content.role == "user":
                    step.speaker = speaker = name
            elif content and content.kind != "message":
                speaker = None
            if part and part.kind == "call" and part.call_id:
                waiting[part.call_id] = step
            held.append(step)
        if not waiting or len(held) > _LOOKAHEAD:
            yield from held
            held, waiting = [], {}
    yield from held


def line_count(text: str) -> int:
    return text.strip("\n").count("\n") + 1 if text.strip() else 0
