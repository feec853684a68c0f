"""Telling what a person typed from the text that an agent puts around it."""

import re
from collections.abc import Sequence

from moorage.core.model import Content, Part

REFUSED = "The user did not allow this call."
# Gemini CLI and Qwen Code send what is open in an editor as a message of its own.
EDITOR_CONTEXT = ("Here is the user's editor context", "Here is a summary of changes in the user's editor context")
_OPENING_TAG = re.compile(r"\s*<([\w-]+)(?:\s[^<>]*)?>")
_CLOSING_TAG = re.compile(r"</([\w-]+)>$")


def without_blocks(text: str, tags: Sequence[str]) -> str:
    """Take the elements with those tags off the start and the end of a text."""
    start, end = 0, len(text.rstrip())
    while opening := _OPENING_TAG.match(text, start):
        if opening[1] not in tags:
            break
        closing = text.find(f"</{opening[1]}>", opening.end())
        if closing < 0:
            break
        start = closing + len(opening[1]) + len("</>")
    while last := _CLOSING_TAG.search(text, max(start, end - 64), end):
        if last[1] not in tags:
            break
        opened = text.rfind(f"<{last[1]}>", start, end)
        if opened < 0:
            break
        end = len(text[:opened].rstrip())
    return text if (start, end) == (0, len(text.rstrip())) else text[start:end].strip()


def typed_parts(parts: list[Part], tags: Sequence[str]) -> list[Part]:
    """Return the parts of a prompt without the elements that have those tags."""
    typed = []
    for part in parts:
        if part.kind != "text":
            typed.append(part)
            continue
        text = without_blocks(part.text, tags)
        if text.strip():
            typed.append(Part("text", text))
    return typed


def command(name: str, arguments: str) -> Content:
    """Return the prompt that a skill or a custom command was called with."""
    typed = f"{name} {arguments}".strip()
    return Content("message", "user", [Part("text", typed)], typed, title=typed)


def refusal(call_id: str, feedback: str = "") -> Content:
    """Return the result of a call that the user refused. If they gave feedback, it is the user's own message."""
    result = Part("result", REFUSED, call_id=call_id, refused=True)
    feedback = feedback.strip()
    if not feedback:
        return Content.of("tool", [result])
    return Content("message", "user", [result, Part("text", feedback)], feedback, mid_turn=True)


def notice(text: str) -> Content:
    return Content.of("system", [Part("notice", text)])
