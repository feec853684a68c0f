"""Attributing a Claude Code record to its speaker: the user, a subagent, or the program itself."""

import re

from moorage.agents.claude import logged_prompts
from moorage.agents.claude.content import INJECTED_TAGS, notice, parts_of, raw_content, tag_text
from moorage.agents.claude.tool_feedback import with_user_feedback
from moorage.core.model import Content, Part
from moorage.formats import prompts, titles
from moorage.formats.values import Record, as_dict

_NOTIFICATION = re.compile(r"\s*<(?:[a-z]+-notification|teammate-message|cross-session-message|channel source=)")
_OLD_NOTIFICATION = '{"task_id":'
_AUTOMATED_ORIGINS = ("task-notification", "peer", "channel", "coordinator", "auto-continuation")
# Claude Code writes these around a plan that the user has approved.
_PLAN_PREFIX = "Implement the following plan:\n"
_PLAN_SUFFIX = "\nIf you need specific details from before exiting plan mode"


def content(record: Record) -> Content | None:
    return interpret(record, raw_content(record))


def interpret(record: Record, raw: Content | None) -> Content | None:
    """Return the content to show for a record, given its raw content."""
    kind = record.get("type")
    if kind == "assistant":
        return raw
    message: Content | None
    if kind == "user" and raw and not record.get("isCompactSummary"):
        if raw.role == "tool":
            message = with_user_feedback(record, raw)
        else:
            message = _prompt(as_dict(record.get("message")).get("content"), record, raw)
    elif kind == "attachment" and raw:
        attachment = as_dict(record.get("attachment"))
        message = _prompt(attachment.get("prompt"), attachment, raw)
        if message:
            message.mid_turn = message.role == "user"
    elif kind == "queue-operation":
        return queued_message(record)
    elif kind == logged_prompts.TYPE:
        return logged_prompts.content(record)
    elif echoed := echoed_record(record):
        if message := content(echoed):
            message.aside = True
            if message.role == "user" and not message.mid_turn:
                message.role = "system"  # it is the agent that prompts its subagent
        return message
    else:
        return raw
    if message:
        message.aside = raw.aside
    return message


def echoed_record(record: Record) -> Record | None:
    """Return the subagent's record that a progress record of its parent repeats, if any."""
    if record.get("type") != "progress":
        return None
    echoed = as_dict(as_dict(record.get("data")).get("message"))
    return echoed if echoed.get("type") in ("user", "assistant") else None


def queued_message(record: Record) -> Content | None:
    """Return the message in a queue operation, if a person typed it."""
    parts = prompts.typed_parts(parts_of(record.get("content")), INJECTED_TAGS)
    if not parts or _NOTIFICATION.match(parts[0].text) or parts[0].text.startswith(_OLD_NOTIFICATION):
        return None
    message = Content.of("user", parts)
    message.mid_turn = True
    return message


def command_in(text: str) -> Content | None:
    name = tag_text(text, "command-name")
    return prompts.command(name, tag_text(text, "command-args")) if name else None


def _prompt(blocks: object, metadata: Record, raw: Content) -> Content | None:
    if (
        as_dict(metadata.get("origin")).get("kind") in _AUTOMATED_ORIGINS
        or metadata.get("commandMode") == "task-notification"
    ):
        return notice(raw.text)
    if metadata.get("isMeta"):
        return None
    if raw.role == "user" and raw.text.startswith(_PLAN_PREFIX):
        return _approved_plan(raw)
    if raw.role == "user" and "<" not in raw.text:
        return raw
    parts = prompts.typed_parts(parts_of(blocks), INJECTED_TAGS)
    if not parts:
        return raw if raw.role == "system" else None
    first = parts[0].text.lstrip()
    # A built-in command starts with its name. One that becomes a prompt starts with its message.
    if first.startswith("<command-message>") or (
        first.startswith("<command-") and ":" in tag_text(first, "command-name")
    ):
        return command_in(first) or raw
    if _NOTIFICATION.match(first):
        return raw if raw.role == "system" else notice(first)
    if raw.role == "system" and first.startswith(("<", "[Request interrupted")):
        return raw
    return Content.of("user", parts)


def _approved_plan(raw: Content) -> Content:
    first, *others = raw.parts
    text = first.text.partition(_PLAN_SUFFIX)[0].rstrip()
    message = Content.of("user", [Part("text", text), *others])
    message.title = titles.of_plan(text.removeprefix(_PLAN_PREFIX))
    return message
