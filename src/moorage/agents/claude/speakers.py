"""Who said what in a Claude Code line: the user, a subagent, or the program itself."""

import re

from moorage.agents.claude.content import INJECTED, as_written, inside, notice, parts_of
from moorage.agents.claude.tool_feedback import with_typed_words
from moorage.core.model import Content, Part
from moorage.formats import prompts
from moorage.formats.values import Record, as_dict

_NOTIFICATION = re.compile(r"\s*<(?:[a-z]+-notification|teammate-message|cross-session-message|channel source=)")
_OLD_NOTIFICATION = re.compile(r'\{"task_id":')
_NOT_A_PERSON = ("task-notification", "peer", "channel", "coordinator", "auto-continuation")
# Claude Code writes these around a plan that the user has approved.
_BEFORE_A_PLAN = "Implement the following plan:\n"
_AFTER_A_PLAN = "\nIf you need specific details from before exiting plan mode"


def content(record: Record) -> Content | None:
    return understood(record, as_written(record))


def understood(record: Record, written: Content | None) -> Content | None:
    """Return what a record means, given what it literally says."""
    kind = record.get("type")
    said: Content | None
    if kind == "user" and written and not record.get("isCompactSummary"):
        if written.role == "tool":
            said = with_typed_words(record, written)
        else:
            said = _prompt(as_dict(record.get("message")).get("content"), record, written)
    elif kind == "attachment" and written:
        attachment = as_dict(record.get("attachment"))
        said = _prompt(attachment.get("prompt"), attachment, written)
        if said:
            said.mid_turn = said.role == "user"
    elif kind == "queue-operation":
        return queued(record)
    elif echoed := echoed_line(record):
        if said := content(echoed):
            said.aside = True
            if said.role == "user" and not said.mid_turn:
                said.role = "system"  # it is the agent that prompts its subagent
        return said
    else:
        return written
    if said:
        said.aside = written.aside
    return said


def echoed_line(record: Record) -> Record | None:
    """Return the subagent's line that a progress line of its parent repeats."""
    echoed = as_dict(as_dict(record.get("data")).get("message")) if record.get("type") == "progress" else {}
    return echoed if echoed.get("type") in ("user", "assistant") else None


def queued(record: Record) -> Content | None:
    """Return the message in a queue operation, if a person typed it."""
    parts = prompts.typed_parts(parts_of(record.get("content")), INJECTED)
    if not parts or _NOTIFICATION.match(parts[0].text) or _OLD_NOTIFICATION.match(parts[0].text):
        return None
    said = Content.of("user", parts)
    said.mid_turn = True
    return said


def command_in(text: str) -> Content | None:
    name = inside(text, "command-name")
    return prompts.command(name, inside(text, "command-args")) if name else None


def _prompt(blocks: object, about: Record, written: Content) -> Content | None:
    if as_dict(about.get("origin")).get("kind") in _NOT_A_PERSON or about.get("commandMode") == "task-notification":
        return notice(written.text)
    if about.get("isMeta"):
        return None
    if written.role == "user" and written.text.startswith(_BEFORE_A_PLAN):
        return _approved_plan(written)
    if written.role == "user" and "<" not in written.text:
        return written
    parts = prompts.typed_parts(parts_of(blocks), INJECTED)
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


def _approved_plan(written: Content) -> Content:
    first, *others = written.parts
    text = first.text.partition(_AFTER_A_PLAN)[0].rstrip()
    said = Content.of("user", [Part("text", text), *others])
    said.title = text.removeprefix(_BEFORE_A_PLAN).lstrip("# \n").partition("\n")[0]
    return said
