"""What a person can read in a record of Kimi Code, or of the older program."""

import re

from moorage.core import codec
from moorage.core.model import Content, Part
from moorage.formats import messages, prompts, values
from moorage.formats.values import Record, as_dict, as_list, as_string

_OLDER_TOOLS = {"WriteFile": "Write", "StrReplaceFile": "Edit", "ReadFile": "Read"}
_REFUSAL = re.compile(r'The tool call is rejected by the user|Tool "\w+" was not run because the user rejected')
_FEEDBACK = re.compile(r"(?:User feedback|Reason): (.*)", re.S)
_INJECTED = ("system-reminder", "system", "git-context")


def of_record(record: Record) -> Content | None:
    kind = record.get("type")
    if kind is None:
        return _older_event(as_dict(record.get("message")))
    if kind == "context.append_message":
        return _message(as_dict(record.get("message")))
    if kind == "context.append_loop_event":
        return _loop_event(as_dict(record.get("event")))
    if kind == "context.apply_compaction":
        summary = record.get("summary") or record.get("contextSummary")
        return Content.of("system", _parts(as_dict(summary).get("content", summary)), "compaction")
    if kind == "context.undo":
        return prompts.notice("The user went back to an earlier prompt.")
    return prompts.notice("The user cleared the context.") if kind == "context.clear" else None


def _message(message: Record) -> Content | None:
    parts, origin = _parts(message.get("content")), as_dict(message.get("origin"))
    if message.get("role") == "tool":
        return _result(message.get("toolCallId"), parts, message.get("isError"))
    if message.get("role") == "assistant":
        return _reply(parts + [_function_call(as_dict(each)) for each in as_list(message.get("toolCalls"))])
    if origin.get("trigger") == "user-slash":
        name = as_string(origin.get("skillName") or origin.get("commandName"))
        return prompts.command(f"/{name}", as_string(origin.get("skillArgs") or origin.get("commandArgs")))
    if origin.get("kind") in (None, "user") or origin.get("name") == "subagent":
        return _prompt(parts)
    if origin.get("kind") == "injection" or not parts:
        return None
    return prompts.notice(Content.of("system", parts).text)


def _loop_event(event: Record) -> Content | None:
    kind = event.get("type")
    if kind == "tool.call":
        return _reply([values.call(event.get("name"), event.get("toolCallId"), event.get("args"))])
    if kind == "tool.result":
        result = as_dict(event.get("result"))
        return _result(event.get("toolCallId"), _parts(result.get("output")), result.get("isError"))
    return _reply(_parts([event.get("part")])) if kind == "content.part" else None


def _older_event(event: Record) -> Content | None:
    kind, payload = event.get("type"), as_dict(event.get("payload"))
    if kind in ("TurnBegin", "SteerInput"):
        if prompt := _prompt(_parts(payload.get("user_input"))):
            prompt.mid_turn = kind == "SteerInput"
        return prompt
    if kind == "ToolResult":
        result = as_dict(payload.get("return_value"))
        output = _parts(result.get("output")) or _parts(result.get("message"))
        return _result(payload.get("tool_call_id"), output, result.get("is_error"))
    if kind == "ToolCall":
        return _reply([_function_call(payload)])
    inner = inline_subagent_event(event)
    if inner and (content := _older_event(inner)):
        content.aside = True
        return content
    return _reply(_parts([payload])) if kind == "ContentPart" else None


def inline_subagent_event(event: Record) -> Record:
    """Return the event of a subagent that has no file of its own, as in the oldest versions."""
    payload = as_dict(event.get("payload"))
    return as_dict(payload.get("event")) if event.get("type") == "SubagentEvent" and not payload.get("agent_id") else {}


def _prompt(parts: list[Part]) -> Content | None:
    typed = prompts.typed_parts(parts, _INJECTED)
    return Content.of("user", typed) if typed else None


def _reply(parts: list[Part]) -> Content | None:
    return Content.of("assistant", parts) if parts else None


def _result(call_id: object, output: list[Part], is_error: object) -> Content:
    text = Content.of("tool", output).text
    if is_error and _REFUSAL.match(text):
        feedback = _FEEDBACK.search(text)
        return prompts.refusal(as_string(call_id), feedback[1] if feedback else "")
    result = Part("result", text, call_id=as_string(call_id), failed=is_error is True)
    return Content.of("tool", [result, *(part for part in output if part.kind == "image")])


def _function_call(call: Record) -> Part:
    function = as_dict(call.get("function")) or call
    name, arguments = as_string(function.get("name")), codec.decode_if_json(function.get("arguments"))
    if name == "StrReplaceFile" and (edit := as_dict(arguments).get("edit")):
        edits = [as_dict(each) for each in as_list(edit) or [edit]]
        replacements = [{"old_string": each.get("old"), "new_string": each.get("new")} for each in edits]
        arguments = {"path": as_dict(arguments).get("path"), "edits": replacements}
    return values.call(_OLDER_TOOLS.get(name, name), call.get("id"), arguments)


def _parts(content: object) -> list[Part]:
    parts = []
    for block in content if isinstance(content, list) else [content]:
        if thought := as_string(as_dict(block).get("think")):
            parts.append(Part("thinking", thought))
        elif picture := values.image_in_url(as_dict(as_dict(block).get("imageUrl")).get("url")):
            parts.append(picture)
        else:
            parts += messages.parts([block])
    return parts
