"""Extracting the role and readable content of a message in any provider's or framework's shape.

Known here: Anthropic, OpenAI Chat Completions and Responses, Gemini, Bedrock, pi, LangChain and Pydantic AI.
For any other shape, all of its strings are shown.
"""

from typing import Any, cast

from moorage.core import codec
from moorage.core.model import Content, Kind, Part, PartKind, Role
from moorage.formats.values import as_dict, as_list, as_string, call, flatten, gist, image, image_in_url

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human", "request"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "response", "reasoning"), "assistant"),
    **dict.fromkeys(("tool", "toolResult", "function"), "tool"),
}
_CALLS = ("tool_use", "server_tool_use", "toolCall", "tool-call", "function")
_RESULTS = ("tool_result", "tool-result", "tool-return")
_NON_TEXT_KINDS: dict[str, PartKind] = {"thinking": "thinking", "reasoning": "thinking", "system-prompt": "notice"}
_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_FROM_URL_SAFE = str.maketrans("-_", "+/")  # Pydantic writes base64 in the URL-safe alphabet


def role(message: Any) -> Role:
    """Return a message's role. This has to be fast, because every append calls it."""
    if not isinstance(message, dict):
        return "system"
    if "role" not in message and isinstance(message.get("message"), dict):
        message = message["message"]  # a transcript's record wraps the message
    # Gemini lets a prompt leave out its role.
    role_name = message.get("role") or message.get("type") or message.get("kind") or ("parts" in message and "user")
    if not isinstance(role_name, str):
        return "system"
    known_role = _ROLES.get(role_name)
    if known_role is None:
        if role_name.endswith("_output"):
            return "tool"
        return "assistant" if role_name.endswith("_call") else "system"
    blocks = message.get("content") or message.get("parts") if known_role == "user" else None
    return "tool" if isinstance(blocks, list) and any(map(_as_result, blocks)) else known_role


def content(message: Any, kind: str = "message") -> Content:
    readable = parts(message)
    if not readable and _blocks(_unwrapped(message)) is None:
        readable = [Part("text", flatten(message))]
    return Content.of(role(message) if kind == "message" else "system", readable, cast(Kind, kind))


def parts(message: Any) -> list[Part]:
    message = _unwrapped(message)
    if not isinstance(message, dict):
        return _parts_of_blocks(message)
    if role(message) == "tool" and _ROLES.get(as_string(message.get("role") or message.get("type"))) != "user":
        if "parts" not in message and not any(map(_as_result, as_list(message.get("content")))):
            return _result(message)
    elif as_string(message.get("type")).endswith("_call"):
        return [_call(message)]
    reasoning = as_string(message.get("reasoning_content"))
    result = [Part("thinking", reasoning)] if reasoning else []
    if message.get("type") == "reasoning":
        result += [Part("thinking", part.text) for part in _parts_of_blocks(message.get("summary"))]
    result += _parts_of_blocks(_blocks(message))
    calls = [*as_list(message.get("tool_calls")), *filter(None, [message.get("function_call")])]
    return result + [_call(as_dict(tool_call)) for tool_call in calls]


def _unwrapped(message: Any) -> Any:
    """Return the message inside a transcript's record, or inside LangChain's serialised form."""
    if isinstance(message, dict) and "content" not in message and "role" not in message:
        for key in ("message", "payload", "data"):
            inner = message.get(key)
            if isinstance(inner, dict):
                return {"type": message.get("type"), **inner}
    return message


def _blocks(message: Any) -> Any:
    return as_dict(message).get("content", as_dict(message).get("parts"))


def _first(block: dict[str, Any], *keys: str) -> Any:
    return next((block[key] for key in keys if block.get(key) is not None), None)


def _as_result(value: Any) -> dict[str, Any] | None:
    block = as_dict(value)
    if as_string(block.get("type") or block.get("part_kind")) in _RESULTS:
        return block
    return as_dict(_first(block, "functionResponse", "function_response", "toolResult")) or None


def _parts_of_blocks(blocks: Any) -> list[Part]:
    block_parts = []
    for block in blocks if isinstance(blocks, list) else [blocks]:
        if not isinstance(block, dict):
            if text := flatten(block):
                block_parts.append(Part("text", text))
            continue
        kind = as_string(block.get("type") or block.get("part_kind"))
        if result := _as_result(block):
            block_parts += _result(result)
        elif kind in _CALLS:
            block_parts.append(_call(block))
        elif tool_call := as_dict(_first(block, "functionCall", "function_call", "toolUse")):
            block_parts.append(_call(tool_call))
        elif kind == "user-prompt":
            block_parts += _parts_of_blocks(block.get("content"))
        elif picture := _image(block, kind):
            block_parts.append(picture)
        elif text := flatten(_first(block, "text", "thinking", "content", "refusal", "json")):
            block_parts.append(Part("thinking" if block.get("thought") else _NON_TEXT_KINDS.get(kind, "text"), text))
    return block_parts


def _call(block: dict[str, Any]) -> Part:
    inner = as_dict(block.get("function")) or block
    arguments = _first(inner, "arguments", "input", "args", "action")
    name = _first(inner, "name", "tool_name", "toolName") or as_string(block.get("type")).removesuffix("_call")
    return call(name, _first(block, *_IDS), codec.decode_if_json(arguments))


def _result(block: dict[str, Any]) -> list[Part]:
    output = _first(block, "content", "output", "response", "result")
    inner = _parts_of_blocks(output) if isinstance(output, list) else []
    text = "\n".join(part.text for part in inner if part.text) if inner else flatten(output)
    failed = _first(block, "is_error", "isError") is True or block.get("status") == "error"
    result = Part("result", text, call_id=as_string(_first(block, *_IDS)), failed=failed)
    return [result, *(part for part in inner if part.kind == "image")]


def _image(block: dict[str, Any], kind: str) -> Part | None:
    if inline := image_in_url(as_dict(block.get("image_url")).get("url") or block.get("image_url")):
        return inline
    source = as_dict(_first(block, "source", "inlineData", "inline_data")) or block
    media_type = as_string(_first(source, "media_type", "mimeType", "mime_type"))
    if "image" not in kind and not media_type.startswith("image/"):
        return None
    return image(media_type, as_string(source.get("data")).translate(_FROM_URL_SAFE))


def reply_gist(reply_parts: list[Part]) -> int | None:
    """Hash a reply's text and the ids of its calls, so that the proxy's copy can be matched with the agent's."""
    return gist("".join(part.text if part.kind == "text" else part.call_id for part in reply_parts))
