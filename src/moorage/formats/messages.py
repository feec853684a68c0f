"""What a person can read in a message of any provider's or framework's shape.

Known here: Anthropic, OpenAI Chat Completions and Responses, Gemini, Bedrock, pi, LangChain and Pydantic AI.
Of any other shape, the strings are shown.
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
_ASIDES: dict[str, PartKind] = {"thinking": "thinking", "reasoning": "thinking", "system-prompt": "notice"}
_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_FROM_URL_SAFE = str.maketrans("-_", "+/")  # which is how Pydantic writes base64


def role(message: Any) -> Role:
    """Quick, as every append asks it."""
    if not isinstance(message, dict):
        return "system"
    if "role" not in message and isinstance(inner := message.get("message"), dict):
        message = inner  # a transcript's line
    # Gemini lets a prompt leave out its role.
    named = message.get("role") or message.get("type") or message.get("kind") or ("parts" in message and "user")
    if not isinstance(named, str):
        return "system"
    found = _ROLES.get(named)
    if found is None:
        return "tool" if named.endswith("_output") else "assistant" if named.endswith("_call") else "system"
    blocks = message.get("content") or message.get("parts") if found == "user" else None
    return "tool" if isinstance(blocks, list) and any(map(_as_result, blocks)) else found


def content(message: Any, kind: str = "message") -> Content:
    found = parts(message)
    if not found and _blocks(_unwrapped(message)) is None:
        found = [Part("text", flatten(message))]
    return Content.of(role(message) if kind == "message" else "system", found, cast(Kind, kind))


def parts(message: Any) -> list[Part]:
    message = _unwrapped(message)
    if not isinstance(message, dict):
        return _of_blocks(message)
    if role(message) == "tool" and _ROLES.get(as_string(message.get("role") or message.get("type"))) != "user":
        if "parts" not in message and not any(map(_as_result, as_list(message.get("content")))):
            return _result(message)
    elif as_string(message.get("type")).endswith("_call"):
        return [_call(message)]
    found = [Part("thinking", text) for text in [as_string(message.get("reasoning_content"))] if text]
    if message.get("type") == "reasoning":
        found += [Part("thinking", part.text) for part in _of_blocks(message.get("summary"))]
    found += _of_blocks(_blocks(message))
    calls = [*as_list(message.get("tool_calls")), *filter(None, [message.get("function_call")])]
    return found + [_call(as_dict(each)) for each in calls]


def _unwrapped(message: Any) -> Any:
    """The message inside a transcript's line, or inside LangChain's dictionary of one."""
    if isinstance(message, dict) and "content" not in message and "role" not in message:
        for key in ("message", "payload", "data"):
            if isinstance(inner := message.get(key), dict):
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


def _of_blocks(blocks: Any) -> list[Part]:
    found = []
    for block in blocks if isinstance(blocks, list) else [blocks]:
        if not isinstance(block, dict):
            found += [Part("text", text) for text in [flatten(block)] if text]
            continue
        kind = as_string(block.get("type") or block.get("part_kind"))
        if result := _as_result(block):
            found += _result(result)
        elif made := block if kind in _CALLS else as_dict(_first(block, "functionCall", "function_call", "toolUse")):
            found.append(_call(made))
        elif kind == "user-prompt":
            found += _of_blocks(block.get("content"))
        elif picture := _image(block, kind):
            found.append(picture)
        elif text := flatten(_first(block, "text", "thinking", "content", "refusal", "json")):
            found.append(Part("thinking" if block.get("thought") else _ASIDES.get(kind, "text"), text))
    return found


def _call(block: dict[str, Any]) -> Part:
    inner = as_dict(block.get("function")) or block
    arguments = _first(inner, "arguments", "input", "args", "action")
    name = _first(inner, "name", "tool_name", "toolName") or as_string(block.get("type")).removesuffix("_call")
    return call(name, _first(block, *_IDS), codec.unwrapped(arguments))


def _result(block: dict[str, Any]) -> list[Part]:
    output = _first(block, "content", "output", "response", "result")
    inner = _of_blocks(output) if isinstance(output, list) else []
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


def reply_gist(said: list[Part]) -> int | None:
    """Return a hash by which the proxy and an agent both know a reply: of its words and the ids of its calls."""
    return gist("".join(part.text if part.kind == "text" else part.call_id for part in said))
