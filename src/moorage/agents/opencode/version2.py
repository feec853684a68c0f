"""OpenCode 2's messages. One row holds a whole message, with all its parts."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.core.model import Content, Part
from moorage.formats import prompts
from moorage.formats.values import Record, as_dict, as_list, as_string, call, image, image_in_url

SESSION, MESSAGE = "session2", "message2"  # the keys under which a journal holds these rows
KNOWN_TYPES = (
    *("user", "assistant", "compaction", "shell", "idle", "system", "synthetic", "skill"),
    *("agent-switched", "model-switched", "location-switched"),
)
_REFUSALS = ("The user declined this tool call", "The user rejected permission", "The user dismissed this question")
_FEEDBACK_PREFIX = "with the following feedback: "


def records(info: Record, messages: Iterable[Record]) -> Iterator[Record]:
    yield {SESSION: info}
    for message in messages:
        yield {MESSAGE: _without_unfinished(message)}


def views(message: Record) -> list[Content]:
    """Return the content of each entry in a message."""
    kind = message.get("type")
    if kind == "user":
        text = as_string(message.get("text"))
        prompt = [Content.of("user", [Part("text", text)])] if text else []
        return prompt + [Content.of("tool", [picture]) for picture in _images(message)]
    if kind == "compaction" and message.get("status") != "running":
        summary = as_string(message.get("summary"))
        if summary:
            return [Content.of("system", [Part("text", summary)], "compaction")]
    if kind == "shell" and "completed" in as_dict(message.get("time")):
        output = as_string(as_dict(message.get("output")).get("output") or message.get("output"))
        return [prompts.notice(f"! {as_string(message.get('command'))}\n{output}".strip())]
    contents = [view for item in map(as_dict, as_list(message.get("content"))) for view in _item_views(item)]
    error = as_dict(message.get("error"))
    if error and kind != "idle":
        contents.append(prompts.notice(f"Error: {as_string(error.get('message'))}"))
    return contents


def refusal(call_id: str, error: str) -> Content | None:
    """Return the content of a call that the user refused, or None if the error is not a refusal."""
    if not error.removeprefix("Error: ").startswith(_REFUSALS):
        return None
    return prompts.refusal(call_id, error.partition(_FEEDBACK_PREFIX)[2])


def export_of(journal: Sequence[Record]) -> Record:
    """Return the latest version of each row, as `opencode session export` would write it."""
    info: Record = {}
    messages: dict[str, Record] = {}
    for record in journal:
        if SESSION in record:
            info = as_dict(record[SESSION])
        elif message := as_dict(record.get(MESSAGE)):
            messages[as_string(message.get("id"))] = message
        elif "gone" in record:
            messages.pop(as_string(record["gone"]), None)
    return {"info": info, "messages": list(messages.values())}


def _without_unfinished(message: Record) -> Record:
    """Leave out the part of a reply that is still being written, or each sync would store another piece of it."""
    if message.get("type") != "assistant" or "completed" in as_dict(message.get("time")) or "error" in message:
        return message
    items = list(map(as_dict, as_list(message.get("content"))))
    if items and as_dict(items[-1].get("state")).get("status") in (None, "streaming"):
        items.pop()
    for index, item in enumerate(items):
        if as_dict(item.get("state")).get("status") == "running":  # its output so far is in its metadata
            items[index] = item | {"state": item["state"] | {"metadata": {}}}
    return message | {"content": items}


def _item_views(item: Record) -> list[Content]:
    kind, text, state = item.get("type"), as_string(item.get("text")), as_dict(item.get("state"))
    if kind in ("text", "reasoning") and text:
        return [Content.of("assistant", [Part("text" if kind == "text" else "thinking", text)])]
    if kind != "tool" or state.get("status") == "streaming":
        return []
    call_id = as_string(item.get("id"))
    tool_call = Content.of("assistant", [call(item.get("name"), call_id, state.get("input"))])
    if state.get("status") not in ("completed", "error"):
        return [tool_call]
    error = as_string(as_dict(state.get("error")).get("message"))
    output = "\n".join(
        filter(None, [*(as_string(as_dict(block).get("text")) for block in as_list(state.get("content"))), error])
    )
    failed = state["status"] == "error" or bool(as_dict(state.get("metadata")).get("exit"))
    return [
        tool_call,
        refusal(call_id, error) or Content.of("tool", [Part("result", output, call_id=call_id, failed=failed)]),
    ]


def _images(message: Record) -> Iterator[Part]:
    for file in map(as_dict, as_list(message.get("files"))):
        picture = image(file.get("mime"), file["data"]) if "data" in file else image_in_url(file.get("uri"))
        if picture and picture.name.startswith("image/"):
            yield picture
