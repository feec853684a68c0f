"""Who said what in a Claude Code line: the user, a subagent, or the program itself."""

import re

from moorage.agents import prompts
from moorage.agents.base import Record
from moorage.agents.claude.content import as_written, inside, notice, parts_of
from moorage.agents.values import table
from moorage.model import Content, Part

_INJECTED = (
    *("system-reminder", "local-command-caveat", "ide_opened_file", "ide_selection", "ide_diagnostics"),
    *("user-prompt-submit-hook", "session-start-hook", "post-tool-use-hook", "user-memory-input"),
)
_NOTIFICATION = re.compile(r"\s*<(?:[a-z]+-notification|teammate-message|cross-session-message|channel source=)")
_OLD_NOTIFICATION = re.compile(r'\{"task_id":')
_NOT_A_PERSON = ("task-notification", "peer", "channel", "coordinator", "auto-continuation")
_REFUSALS = (
    "The user doesn't want to proceed with this tool use.",
    "The user doesn't want to take this action right now.",
    "Permission for this tool use was denied.",
    "The agent proposed a plan that was rejected by the user.",
    "[Request interrupted by user for tool use]",
)
_BEFORE_THE_WORDS = re.compile(r"[Tt]he user said:\s")
# Claude Code sends these as if the user had typed them.
_STOCK_ANSWERS = ("The user wants to clarify these questions.", "The user has indicated they have provided enough")
_AFTER_THE_WORDS = "\n\nNote: The user's next message may contain a correction"


def content(record: Record) -> Content | None:
    return understood(record, as_written(record))


def understood(record: Record, written: Content | None) -> Content | None:
    """Return what a record means, given what it literally says."""
    kind = record.get("type")
    said: Content | None
    if kind == "user" and written and not record.get("isCompactSummary"):
        if written.role == "tool":
            said = _result(written)
        else:
            said = _prompt(table(record.get("message")).get("content"), record, written)
    elif kind == "attachment" and written:
        attachment = table(record.get("attachment"))
        said = _prompt(attachment.get("prompt"), attachment, written)
        if said:
            said.mid_turn = said.role == "user"
    elif kind == "queue-operation":
        return queued(record)
    elif echoed := echoed_line(record):
        if said := content(echoed):
            said.aside = True
        return said
    else:
        return written
    if said:
        said.aside = written.aside
    return said


def echoed_line(record: Record) -> Record | None:
    """Return the subagent's line that a progress line of its parent repeats."""
    echoed = table(table(record.get("data")).get("message")) if record.get("type") == "progress" else {}
    return echoed if echoed.get("type") in ("user", "assistant") else None


def queued(record: Record) -> Content | None:
    """Return the message in a queue operation, if a person typed it."""
    parts = prompts.typed_parts(parts_of(record.get("content")), _INJECTED)
    if not parts or _NOTIFICATION.match(parts[0].text) or _OLD_NOTIFICATION.match(parts[0].text):
        return None
    said = Content.of("user", parts)
    said.mid_turn = True
    return said


def command_in(text: str) -> Content | None:
    name = inside(text, "command-name")
    return prompts.command(name, inside(text, "command-args")) if name else None


def _prompt(blocks: object, about: Record, written: Content) -> Content | None:
    if table(about.get("origin")).get("kind") in _NOT_A_PERSON or about.get("commandMode") == "task-notification":
        return notice(written.text)
    if about.get("isMeta"):
        return None
    if written.role == "user" and "<" not in written.text:
        return written
    parts = prompts.typed_parts(parts_of(blocks), _INJECTED)
    if not parts:
        return written if written.role == "system" else None
    first = parts[0].text.lstrip()
    # A built-in command starts with its name. One that becomes a prompt starts with its message.
    if first.startswith("<command-message>") or (
        first.startswith("<command-") and ":" in inside(first, "command-name")
    ):
        return command_in(first) or written
    if _NOTIFICATION.match(first):
        return written if written.role == "system" else notice(first)
    if written.role == "system" and first.startswith(("<", "[Request interrupted")):
        return written
    return Content.of("user", parts)


def _result(written: Content) -> Content:
    if not any(part.failed and part.text.startswith(_REFUSALS) for part in written.parts):
        return written
    parts: list[Part] = []
    words: list[Part] = []
    for part in written.parts:
        if part.failed and part.text.startswith(_REFUSALS):
            result, *said = prompts.refusal(part.call_id, _words_in(part.text)).parts
            parts.append(result)
            words += [each for each in said if each not in words]
        else:
            parts.append(part)
    if not words:
        return Content.of("tool", parts)
    others = [part.text for part in parts if part.text and not part.refused]
    text = "\n".join([*others, *(part.text for part in words)])
    return Content("message", "user", parts + words, text, mid_turn=True)


def _words_in(refusal: str) -> str:
    found = _BEFORE_THE_WORDS.search(refusal, 0, 400)
    words = refusal[found.end() :].partition(_AFTER_THE_WORDS)[0].strip() if found else ""
    return "" if words.startswith(_STOCK_ANSWERS) else prompts.without_blocks(words, _INJECTED)
