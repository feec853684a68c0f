"""Extracting the readable content of a Claude Code record.

A record's fingerprint is made from the text that `raw_content` returns, so that function's results must never change.
Improvements to how a record is shown belong in `speakers.py`.
"""

import re
from typing import Any

from moorage.core.model import Content, Part, Role
from moorage.formats.values import Record, as_dict, as_string, call, flatten, image

# Context that Claude Code puts in front of or behind what was typed.
INJECTED_TAGS = (
    *("system-reminder", "local-command-caveat", "ide_opened_file", "ide_selection", "ide_diagnostics"),
    *("user-prompt-submit-hook", "session-start-hook", "post-tool-use-hook", "user-memory-input"),
)
_LEFT_OUT_OF_FINGERPRINTS = ("system-reminder", "ide_opened_file", "ide_selection", "local-command-caveat")
_NOTICES = (
    "<command-",
    "<local-command-",
    "<task-notification",
    "<bash-",
    "<user-prompt-submit-hook",
    "[Request interrupted",
)
_TAG = r"</?[a-z][a-z_-]{0,40}>"
_SAVED_OUTPUT = re.compile(r"<persisted-output>.{0,200}?saved to: [^\n]*?/(tool-results/[^\n]+)", re.DOTALL)


def raw_content(record: Record) -> Content | None:
    """Return a record's content as it literally appears, or None for bookkeeping."""
    kind = record.get("type")
    if kind == "assistant":
        content = _assistant(as_dict(record.get("message")))
    elif kind == "user":
        content = _user(record)
    elif kind == "system":
        content = _system(record)
    elif kind == "attachment" and as_dict(record.get("attachment")).get("type") == "queued_command":
        content = _from_user(parts_of(record["attachment"].get("prompt")))  # typed while the agent was working
    else:
        return None
    if content and record.get("isSidechain") and "agentId" not in record:
        content.aside = True
    return content


def _assistant(message: Record) -> Content | None:
    parts = parts_of(message.get("content"))
    if message.get("model") == "<synthetic>":
        return notice("\n".join(part.text for part in parts))
    return Content.of("assistant", parts) if parts else None


def _user(record: Record) -> Content | None:
    parts = parts_of(as_dict(record.get("message")).get("content"))
    if record.get("isCompactSummary"):
        return Content.of("system", parts)
    for part in parts:
        if part.kind == "result":
            return Content.of("tool", parts)
    return None if record.get("isMeta") else _from_user(parts)


def _from_user(parts: list[Part]) -> Content | None:
    for part in parts:
        if part.kind == "text" and "<" in part.text:
            part.text = _strip_injected_tags(part.text)
    parts = [part for part in parts if part.kind != "text" or part.text.strip()]
    if not parts:
        return None
    role: Role = "user"
    if parts[0].text.lstrip().startswith(_NOTICES):
        if len(parts) == 1:
            return notice(parts[0].text)
        role = "user" if parts[0].text.startswith("[") else "system"
    return Content.of(role, parts)


def _strip_injected_tags(text: str) -> str:
    for tag in _LEFT_OUT_OF_FINGERPRINTS:
        opening, closing = f"<{tag}>", f"</{tag}>"
        if opening not in text:
            continue
        start, end = len(text) - len(text.lstrip()), len(text.rstrip())
        while text.startswith(opening, start):
            close = text.find(closing, start)
            if close < 0:
                break
            start = close + len(closing)
            while text[start : start + 1].isspace():
                start += 1
        if text.endswith(closing, start, end):
            last = text.rfind(opening, start, end)
            if last >= 0:
                end = last
        text = text[start:end].rstrip()
    return text


def _system(record: Record) -> Content | None:
    subtype = record.get("subtype")
    if subtype == "compact_boundary":
        return Content.of("system", [], "compaction")
    if subtype in ("local_command", "away_summary"):
        return notice(as_string(record.get("content")))
    return None


def notice(text: str) -> Content | None:
    """Return a command, shell input or notification as a notice without its tags, or None if it is empty."""
    if command := tag_text(text, "command-name"):
        text = f"{command} {tag_text(text, 'command-args')}"
    elif shell := tag_text(text, "bash-input"):
        text = f"! {shell}"
    elif text.startswith("<task-notification"):
        text = "\n".join(filter(None, (tag_text(text, "summary"), tag_text(text, "result")))) or re.sub(_TAG, " ", text)
    elif text.startswith("<"):
        text = re.sub(_TAG, "", text)
    return Content.of("system", [Part("notice", text.strip())]) if text.strip() else None


def tag_text(text: str, tag: str) -> str:
    """Return the text between the first opening and closing tag with this name."""
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()


def parts_of(blocks: Any) -> list[Part]:
    if isinstance(blocks, str):
        return [Part("text", blocks)] if blocks else []
    parts = []
    for block in blocks if isinstance(blocks, list) else ():
        if not isinstance(block, dict):
            parts.append(Part("text", flatten(block)))
            continue
        kind = block.get("type")
        if not isinstance(kind, str):
            continue
        if kind == "text":
            parts.append(Part("text", as_string(block.get("text"))))
        elif kind.endswith("tool_use"):
            parts.append(call(block.get("name"), block.get("id"), block.get("input")))
        elif kind.endswith("tool_result"):
            parts += _result(block)
        elif kind == "thinking":
            if thought := as_string(block.get("thinking")):
                parts.append(Part("thinking", thought))
        elif kind == "image":
            source = as_dict(block.get("source"))
            parts.append(image(source.get("media_type"), source.get("data")))
        elif kind in ("web_search_result", "tool_reference"):
            parts.append(Part("text", flatten([block.get(key) for key in ("title", "url", "tool_name")]).strip()))
    return parts


def _result(block: Record) -> list[Part]:
    output = block.get("content")
    images: list[Part] = []
    if isinstance(output, list):
        inner = parts_of(output)
        images = [part for part in inner if part.kind == "image"]
        text = "\n".join(part.text for part in inner if part.text)
    else:
        text = flatten(output)
    result = Part("result", text, call_id=as_string(block.get("tool_use_id")), failed=block.get("is_error") is True)
    if saved := _SAVED_OUTPUT.match(text):
        result.full_output = saved[1].strip()
    return [result, *images]
