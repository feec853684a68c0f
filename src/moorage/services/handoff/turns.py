"""A conversation as turns that any agent takes: each call has its result, and nothing is signed by a model."""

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

USUAL_TOKENS = 100_000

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
    events, task = context.current(transaction, session)
    handoff = Handoff([], Counter())
    _add_turns(handoff, [*filter(None, [task]), *events])
    turns = handoff.turns
    if not turns:
        raise NotFound("nothing has been said in that session", hint="Start the other agent with `moorage new`.")
    if turns[0].role != "user":
        turns.insert(0, Turn("user", "(The start of this conversation was not kept.)"))
    # Or the agent would answer it before it is asked anything.
    ending = [Turn("assistant", _UNANSWERED)] * bool(turns[-1].role == "user" or turns[-1].calls)
    has_summary = any(event.row.kind == "compaction" for event in events)
    _fit(handoff, tokens * _BYTES_PER_TOKEN, 1 + (has_summary and task is not None), ending)
    return handoff


def _add_turns(handoff: Handoff, events: list[Event]) -> None:
    turns, waiting, made = handoff.turns, dict[str, Call](), 0
    is_answered = follows_compaction = False
    for event in events:
        role, is_summary = event.row.role, event.row.kind in ("compaction", "branch_summary") or follows_compaction
        is_mid_turn = event.content is not None and event.content.mid_turn
        follows_compaction = event.row.kind == "compaction" and not event.text  # Claude Code's summary is the next line
        for part in event.content.parts if event.content else ():
            if part.kind == "result" and (call := waiting.pop(part.call_id, None)):
                call.result, call.failed, is_answered = part.text or "(no output)", part.failed or part.refused, True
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
                    waiting[part.call_id] = _call(part, made := made + 1)
                    turns[-1].calls.append(waiting[part.call_id])
                else:
                    turns[-1].text = f"{turns[-1].text}\n\n{part.text}".lstrip()
            elif part.kind == "text" and part.text.strip() and is_mid_turn:
                turns.append(Turn("user", part.text))  # calls that are under way still get their results
            elif part.kind == "text" and part.text.strip() and (role == "user" or is_summary):
                turns.append(
                    Turn(
                        "user", f"A summary of the conversation so far:\n\n{part.text}" if role != "user" else part.text
                    )
                )
                waiting.clear()
            elif part.kind != "text" or part.text.strip():
                handoff.left_out[_LEFT_OUT.get(part.kind, "notices")] += 1


def _call(part: Part, number: int) -> Call:
    """Each provider has its own rules for ids and names, and these fit them all."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "tool"
    arguments = part.arguments if isinstance(part.arguments, dict) else {"input": part.arguments or ""}
    return Call(f"{HANDOFF_CALL_PREFIX}{number:04}", name, arguments, _NO_RESULT, True)


def _fit(handoff: Handoff, room: int, opening: int, ending: list[Turn]) -> None:
    """The first `opening` turns are the task and any summary. They stay, with the last prompt and the latest turns."""
    whole, longest = handoff.turns, room // 8
    turns = whole + ending
    while sum(map(_size, turns)) > room:
        turns = [replace(turn, calls=[_cut(call, longest) for call in turn.calls]) for turn in whole] + ending
        if longest <= _SHORTEST_CUT:
            break
        longest = max(longest // 2, _SHORTEST_CUT)
    if sum(map(_size, turns)) > room:
        prompt = max(at for at, turn in enumerate(whole) if turn.role == "user")
        kept = {*range(min(opening, len(whole))), prompt, *range(len(whole) - 1, len(turns))}
        if (left := room - sum(_size(turns[at]) for at in kept) - 2 * _size(_GAP)) < 0:
            needed = (room - left) // _BYTES_PER_TOKEN + 1
            raise InvalidInput(
                f"the task and the last turn alone take {needed:,} tokens", hint="Give a larger --max-tokens."
            )
        for at in (at for at in reversed(range(len(whole))) if at not in kept):
            if (left := left - _size(turns[at])) < 0:
                break
            kept.add(at)
        handoff.left_out["turns"] = len(turns) - len(kept)
        turns = [turns[at] if at in kept else _GAP for at in range(len(turns)) if {at, at - 1} & kept]
    handoff.left_out["cutOutputs"] = sum(_MIDDLE in call.result for turn in turns for call in turn.calls)
    handoff.turns = turns


def _cut(call: Call, size: int) -> Call:
    if len(data := call.result.encode()) <= size:
        return call
    ends = (end.decode(errors="ignore") for end in (data[: size // 2], data[-(size // 2) :]))
    return replace(call, result=_MIDDLE.join(ends))


def _size(turn: Turn) -> int:
    calls = (_TURN_BYTES + len(codec.encode(call.arguments)) + len(call.result.encode()) for call in turn.calls)
    return _TURN_BYTES + len(turn.text.encode()) + sum(calls)
