"""Converting a conversation into turns that any agent accepts.

Each call has a result, and nothing carries a model's signature.
"""

import re
from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from moorage.agents.base.writer import Call, Turn
from moorage.core import codec
from moorage.core.errors import InvalidInput, NotFound
from moorage.core.model import Part
from moorage.formats.tools import HANDOFF_CALL_PREFIX
from moorage.services.handoff import context
from moorage.store.database import Transaction
from moorage.store.events import Event
from moorage.store.sessions import SessionRow

DEFAULT_TOKENS = 100_000

_BYTES_PER_TOKEN = 3  # prose takes about four, so this errs towards fitting
_TURN_BYTES = 60  # around the text of a turn or a call
_NO_RESULT = "This call was interrupted, and has no result."
_SHORTEST_CUT = 2_000  # bytes of an output that stay, unless the budget is tiny
_UNANSWERED = "(The conversation was handed over here, before I had answered.)"
_MIDDLE = "\n[… the middle of this output was left out …]\n"
_GAP = Turn("user", "(Earlier turns were left out here, to fit this conversation into your context.)")
_LEFT_OUT = {"thinking": "reasoning", "image": "images", "notice": "notices"}


class Handoff(Struct):
    turns: list[Turn]
    left_out: Counter[str]

    @property
    def tokens(self) -> int:
        return -(-sum(map(_size, self.turns)) // _BYTES_PER_TOKEN)


def prepare(transaction: Transaction, session: SessionRow, tokens: int) -> Handoff:
    """Convert a session's current context into turns that fit within `tokens`."""
    events, task = context.current(transaction, session)
    handoff = Handoff([], Counter())
    _add_turns(handoff, [*filter(None, [task]), *events])
    turns = handoff.turns
    if not turns:
        raise NotFound("nothing has been said in that session", hint="Start the other agent with `moorage new`.")
    if turns[0].role != "user":
        turns.insert(0, Turn("user", "(The start of this conversation was not kept.)"))
    ending = []
    if turns[-1].role == "user" or turns[-1].calls:  # the agent would answer that before it is asked anything
        ending.append(Turn("assistant", _UNANSWERED))
    has_summary = any(event.row.kind == "compaction" for event in events)
    opening = 2 if has_summary and task is not None else 1
    _fit(handoff, tokens * _BYTES_PER_TOKEN, opening, ending)
    return handoff


def _add_turns(handoff: Handoff, events: list[Event]) -> None:
    """Append the events to the handoff as turns, and count the parts that are left out."""
    turns = handoff.turns
    waiting: dict[str, Call] = {}  # calls that have no result yet, by their original id
    call_count = 0
    is_answered = follows_compaction = False
    for event in events:
        role = event.row.role
        is_summary = event.row.kind in ("compaction", "branch_summary") or follows_compaction
        is_mid_turn = event.content is not None and event.content.mid_turn
        follows_compaction = event.row.kind == "compaction" and not event.text  # Claude Code's summary is the next line
        for part in event.content.parts if event.content else ():
            if part.kind == "result" and part.call_id in waiting:
                call = waiting.pop(part.call_id)
                call.result = part.text or "(no output)"
                call.failed = part.failed or part.refused
                is_answered = True
            elif part.kind == "call" or (part.kind == "text" and role == "assistant" and part.text.strip()):
                if (
                    not turns
                    or turns[-1].role == "user"
                    or (is_answered and not waiting)
                    or (is_answered and part.kind == "text")
                ):
                    turns.append(Turn("assistant", ""))
                    is_answered = False
                if part.kind == "call":
                    call_count += 1
                    waiting[part.call_id] = _call(part, call_count)
                    turns[-1].calls.append(waiting[part.call_id])
                else:
                    turns[-1].text = f"{turns[-1].text}\n\n{part.text}".lstrip()
            elif part.kind == "text" and part.text.strip() and is_mid_turn:
                turns.append(Turn("user", part.text))  # calls that are under way still get their results
            elif part.kind == "text" and part.text.strip() and (role == "user" or is_summary):
                text = part.text if role == "user" else f"A summary of the conversation so far:\n\n{part.text}"
                turns.append(Turn("user", text))
                waiting.clear()
            elif part.kind != "text" or part.text.strip():
                handoff.left_out[_LEFT_OUT.get(part.kind, "notices")] += 1


def _call(part: Part, number: int) -> Call:
    """Build a call whose id and name fit the rules of every provider. It has failed until its result is found."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "tool"
    arguments = part.arguments if isinstance(part.arguments, dict) else {"input": part.arguments or ""}
    return Call(f"{HANDOFF_CALL_PREFIX}{number:04}", name, arguments, _NO_RESULT, True)


def _fit(handoff: Handoff, room: int, opening: int, ending: list[Turn]) -> None:
    """Fit the turns into `room` bytes, first by shortening tool outputs and then by dropping turns.

    The first `opening` turns, which are the task and any summary, always stay. So do the last prompt and the last turn.
    """
    original = handoff.turns
    output_limit = room // 8
    turns = original + ending
    while sum(map(_size, turns)) > room:
        turns = [
            replace(turn, calls=[_shorten_result(call, output_limit) for call in turn.calls]) for turn in original
        ] + ending
        if output_limit <= _SHORTEST_CUT:
            break
        output_limit = max(output_limit // 2, _SHORTEST_CUT)
    if sum(map(_size, turns)) > room:
        prompt = max(index for index, turn in enumerate(original) if turn.role == "user")
        included = {*range(min(opening, len(original))), prompt, *range(len(original) - 1, len(turns))}
        remaining = room - sum(_size(turns[index]) for index in included) - 2 * _size(_GAP)
        if remaining < 0:
            needed = (room - remaining) // _BYTES_PER_TOKEN + 1
            raise InvalidInput(
                f"the task and the last turn alone take {needed:,} tokens", hint="Give a larger --max-tokens."
            )
        for index in (index for index in reversed(range(len(original))) if index not in included):
            remaining -= _size(turns[index])
            if remaining < 0:
                break
            included.add(index)
        handoff.left_out["turns"] = len(turns) - len(included)
        turns = [
            turns[index] if index in included else _GAP for index in range(len(turns)) if {index, index - 1} & included
        ]
    handoff.left_out["cutOutputs"] = sum(_MIDDLE in call.result for turn in turns for call in turn.calls)
    handoff.turns = turns


def _shorten_result(call: Call, size: int) -> Call:
    """Shorten a call's result to about `size` bytes by leaving out the middle."""
    data = call.result.encode()
    if len(data) <= size:
        return call
    ends = (end.decode(errors="ignore") for end in (data[: size // 2], data[-(size // 2) :]))
    return replace(call, result=_MIDDLE.join(ends))


def _size(turn: Turn) -> int:
    calls = (_TURN_BYTES + len(codec.encode(call.arguments)) + len(call.result.encode()) for call in turn.calls)
    return _TURN_BYTES + len(turn.text.encode()) + sum(calls)
