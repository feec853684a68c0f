"""The words that a person types beside a tool's result: with a refusal, with a permission, or as an answer."""

import re

from moorage.agents.claude.content import INJECTED
from moorage.core.model import Content, Part
from moorage.formats import prompts
from moorage.formats.values import Record, as_dict, as_list, as_string

_REFUSALS = (
    "The user doesn't want to proceed with this tool use.",
    "The user doesn't want to take this action right now.",
    "Permission for this tool use was denied.",
    "The agent proposed a plan that was rejected by the user.",
    "[Request interrupted by user for tool use]",
)
_BEFORE_THE_WORDS = re.compile(r"(?:[Tt]he user said|following reason for the rejection):\s")
_AFTER_THE_WORDS = "\n\nNote: The user's next message may contain a correction"
# Claude Code sends these as if the user had typed them.
_STOCK_TEXTS = (
    *("The user wants to clarify these questions.", "The user has indicated they have provided enough"),
    *("[Request interrupted", "Tool loaded."),
)


def with_typed_words(record: Record, written: Content) -> Content:
    """Return a line of results, as the user's own message if it holds any words of theirs."""
    parts: list[Part] = []
    typed = _typed_answers(as_dict(record.get("toolUseResult")))
    for part in written.parts:
        if part.failed and part.text.startswith(_REFUSALS):
            parts += prompts.refusal(part.call_id).parts
            typed.append(_words_of_refusal(part.text))
        elif part.kind == "text" and not record.get("isMeta") and (words := _own(part.text)):
            typed.append(words)
        else:
            parts.append(part)
    words_typed = [Part("text", words) for words in dict.fromkeys(typed) if words]
    if not words_typed:
        return written if parts == written.parts else Content.of("tool", parts)
    text = "\n".join(part.text for part in (*words_typed, *parts) if part.text and not part.refused)
    return Content("message", "user", parts + words_typed, text, mid_turn=True)


def _words_of_refusal(refusal: str) -> str:
    found = _BEFORE_THE_WORDS.search(refusal, 0, 400)
    return _own(refusal[found.end() :].partition(_AFTER_THE_WORDS)[0]) if found else ""


def _own(text: str) -> str:
    text = prompts.without_blocks(text.strip(), INJECTED)
    return "" if text.startswith(_STOCK_TEXTS) else text


def _typed_answers(outcome: Record) -> list[str]:
    """Return the answers to the agent's questions that were not among the choices, and the notes on any."""
    if "answers" not in outcome:
        return []
    questions = map(as_dict, as_list(outcome.get("questions")))
    choices = {as_string(as_dict(option).get("label")) for each in questions for option in as_list(each.get("options"))}
    answers = map(as_string, as_dict(outcome["answers"]).values())
    typed = [answer for answer in answers if answer not in choices and not choices.issuperset(answer.split(", "))]
    return typed + [as_string(as_dict(each).get("notes")) for each in as_dict(outcome.get("annotations")).values()]
