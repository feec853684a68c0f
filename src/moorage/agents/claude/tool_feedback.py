"""Extracting what a person typed along with a tool's result: with a refusal, with a permission, or as an answer."""

import re

from moorage.agents.claude.content import INJECTED_TAGS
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
_REASON_PREFIX = r"(?:[Tt]he user said|following reason for the rejection):\s"
_REASON_SUFFIX = "\n\nNote: The user's next message may contain a correction"
# Claude Code sends these as if the user had typed them.
_STOCK_TEXTS = (
    *("The user wants to clarify these questions.", "The user has indicated they have provided enough"),
    *("[Request interrupted", "Tool loaded."),
)


def with_user_feedback(record: Record, raw: Content) -> Content:
    """Return the content of a record of tool results. It becomes the user's message if they typed anything in it."""
    outcome = as_dict(record.get("toolUseResult"))
    typed = _typed_answers(outcome) if "answers" in outcome else []
    if not typed and len(raw.parts) == 1 and not raw.parts[0].failed:  # nearly every result is like this
        return raw
    parts: list[Part] = []
    for part in raw.parts:
        if part.failed and part.text.startswith(_REFUSALS):
            parts += prompts.refusal(part.call_id).parts
            typed.append(_refusal_reason(part.text))
            continue
        words = _user_text(part.text) if part.kind == "text" and not record.get("isMeta") else ""
        if words:
            typed.append(words)
        else:
            parts.append(part)
    feedback = [Part("text", words) for words in dict.fromkeys(typed) if words]
    if not feedback:
        return raw if parts == raw.parts else Content.of("tool", parts)
    text = "\n".join(part.text for part in (*feedback, *parts) if part.text and not part.refused)
    return Content("message", "user", parts + feedback, text, mid_turn=True)


def _refusal_reason(refusal: str) -> str:
    match = re.search(_REASON_PREFIX, refusal[:400])
    return _user_text(refusal[match.end() :].partition(_REASON_SUFFIX)[0]) if match else ""


def _user_text(text: str) -> str:
    """Return the part of a text that the user typed."""
    text = prompts.without_blocks(text.strip(), INJECTED_TAGS)
    return "" if text.startswith(_STOCK_TEXTS) else text


def _typed_answers(outcome: Record) -> list[str]:
    """Return the answers to the agent's questions that were not among the choices, and the notes on any."""
    questions = map(as_dict, as_list(outcome.get("questions")))
    choices = {
        as_string(as_dict(option).get("label")) for question in questions for option in as_list(question.get("options"))
    }
    answers = map(as_string, as_dict(outcome["answers"]).values())
    typed = [answer for answer in answers if answer not in choices and not choices.issuperset(answer.split(", "))]
    annotations = map(as_dict, as_dict(outcome.get("annotations")).values())
    return typed + [as_string(annotation.get("notes")) for annotation in annotations]
