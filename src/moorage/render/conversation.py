"""Events arranged for reading. The terminal, Markdown and HTML all draw from this."""

from collections import deque
from collections.abc import Iterable, Iterator

from msgspec import Struct

from moorage.core.model import Content, Part
from moorage.store.entries import EntryRow
from moorage.store.events import Event

_REACH = 200
_SPEAKERS = {"user": "You", "assistant": "Assistant"}


class Step(Struct):
    """One part of an event; a tool call has its result with it."""

    event: Event
    part: Part | None  # None for bookkeeping, and for a compaction that has no summary of its own
    speaker: str | None = None  # set where the turn passes to someone
    opens: bool = False  # the first step of its event
    goes_back: bool = False  # a prompt that was typed instead of an earlier one
    result: Part | None = None
    result_row: EntryRow | None = None

    @property
    def heading(self) -> str:
        return (self.speaker or "") + ", going back to an earlier point" * self.goes_back

    @property
    def result_seq(self) -> int | None:
        return self.result_row.seq if self.result_row else None


def steps(events: Iterable[Event], speaker: str | None = None, reach: int = _REACH) -> Iterator[Step]:
    """A call waits for its result for `reach` events."""
    held: deque[tuple[int, Step]] = deque()
    waiting: dict[str, tuple[int, Step]] = {}
    prompt_parents = set()
    for number, event in enumerate(events):
        content = event.content
        new = [Step(event, part) for part in content.parts] if content else []
        is_open = False
        for step in new or [Step(event, None)]:
            part = step.part
            if part and part.kind == "result" and part.call_id in waiting:
                _, call = waiting.pop(part.call_id)
                call.result, call.result_row = part, event.row
                continue
            step.opens, is_open = not is_open, True
            if content and (name := _speaker(content)) and step.opens:
                if content.role == "user" and not (content.mid_turn or content.aside):
                    step.goes_back = bool(event.row.parent_id) and event.row.parent_id in prompt_parents
                    prompt_parents.add(event.row.parent_id)
                    waiting.clear()  # calls that were interrupted
                if name != speaker or content.role == "user":
                    step.speaker = speaker = name
            elif content and (content.kind != "message" or (content.mid_turn and step.opens)):
                speaker = None
            if part and part.kind == "call" and part.call_id:
                waiting[part.call_id] = number, step
            held.append((number, step))
        waiting = {call_id: call for call_id, call in waiting.items() if number - call[0] < reach}
        first_open = min((since for since, _ in waiting.values()), default=number + 1)
        while held and held[0][0] < first_open:
            yield held.popleft()[1]
    yield from (step for _, step in held)


def _speaker(content: Content) -> str | None:
    if not content.aside or content.mid_turn or content.role == "tool":
        return _SPEAKERS.get(content.role)
    if content.role == "assistant":
        return "Subagent"
    return "To the subagent" if any(part.kind == "text" for part in content.parts) else None


def line_count(text: str) -> int:
    return text.strip("\n").count("\n") + 1 if text.strip() else 0
