"""OpenCode 2's messages. One row holds a whole message, with all its parts."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.agents.base import Record
from moorage.core.model import Content, Part
from moorage.formats import prompts
from moorage.formats.values import call, image, image_in_url, listed, string, table

SESSION, MESSAGE = "session2", "message2"  # the keys under which a journal holds these rows
KNOWN_TYPES = (
    *("user", "assistant", "compaction", "shell", "idle", "system", "synthetic", "skill"),
    *("agent-switched", "model-switched", "location-switched"),
)
_REFUSALS = ("The user declined this tool call", "The user rejected permission", "The user dismissed this question")
_BEFORE_THE_WORDS = "with the following feedback: "


def records(info: Record, messages: Iterable[Record]) -> Iterator[Record]:
    yield {SESSION: info}
    for message in messages:
        yield {MESSAGE: _settled(message)}


def views(message: Record) -> list[Content]:
    kind = message.get("type")
    if kind == "user":
        text = string(message.get("text"))
        said = [Content.of("user", [Part("text", text)])] if text else []
        return said + [Content.of("tool", [picture]) for picture in _images(message)]
    if kind == "compaction" and message.get("status") != "running" and (summary := string(message.get("summary"))):
        return [Content.of("system", [Part("text", summary)], "compaction")]
    if kind == "shell" and "completed" in table(message.get("time")):
        output = string(table(message.get("output")).get("output") or message.get("output"))
        return [prompts.notice(f"! {string(message.get('command'))}\n{output}".strip())]
    found = [view for item in map(table, listed(message.get("content"))) for view in _of_item(item)]
    if kind != "idle" and (error := table(message.get("error"))):
        found.append(prompts.notice(f"Error: {string(error.get('message'))}"))
    return found


def refusal(call_id: str, error: str) -> Content | None:
    """Return None if the error is no refusal by the user."""
    if not error.removeprefix("Error: ").startswith(_REFUSALS):
        return None
    return prompts.refusal(call_id, error.partition(_BEFORE_THE_WORDS)[2])


def export_of(journal: Sequence[Record]) -> Record:
    """Return the latest version of each row, as `opencode session export` would write it."""
    info: Record = {}
    messages: dict[str, Record] = {}
    for record in journal:
        if SESSION in record:
            info = table(record[SESSION])
        elif message := table(record.get(MESSAGE)):
            messages[string(message.get("id"))] = message
        elif "gone" in record:
            messages.pop(string(record["gone"]), None)
    return {"info": info, "messages": list(messages.values())}


def _settled(message: Record) -> Record:
    """Leave out the part of a reply that is still being written, or each look would keep another piece of it."""
    if message.get("type") != "assistant" or "completed" in table(message.get("time")) or "error" in message:
        return message
    items = list(map(table, listed(message.get("content"))))
    if items and table(items[-1].get("state")).get("status") in (None, "streaming"):
        items.pop()
    for at, item in enumerate(items):
        if table(item.get("state")).get("status") == "running":  # its output so far is in its metadata
            items[at] = item | {"state": item["state"] | {"metadata": {}}}
    return message | {"content": items}


def _of_item(item: Record) -> list[Content]:
    kind, text, state = item.get("type"), string(item.get("text")), table(item.get("state"))
    if kind in ("text", "reasoning") and text:
        return [Content.of("assistant", [Part("text" if kind == "text" else "thinking", text)])]
    if kind != "tool" or state.get("status") == "streaming":
        return []
    call_id = string(item.get("id"))
    made = Content.of("assistant", [call(item.get("name"), call_id, state.get("input"))])
    if state.get("status") not in ("completed", "error"):
        return [made]
    error = string(table(state.get("error")).get("message"))
    output = "\n".join(
        filter(None, [*(string(table(each).get("text")) for each in listed(state.get("content"))), error])
    )
    failed = state["status"] == "error" or bool(table(state.get("metadata")).get("exit"))
    return [
        made,
        refusal(call_id, error) or Content.of("tool", [Part("result", output, call_id=call_id, failed=failed)]),
    ]


def _images(message: Record) -> Iterator[Part]:
    for file in map(table, listed(message.get("files"))):
        picture = image(file.get("mime"), file["data"]) if "data" in file else image_in_url(file.get("uri"))
        if picture and picture.name.startswith("image/"):
            yield picture
