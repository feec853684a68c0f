"""The agents' built-in tools: what to say about a call in one line, and the change that it made to a file."""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from moorage.core.model import Part
from moorage.formats.values import as_dict, as_string, flatten

Touch = Literal["named", "read", "changed"]  # the first: in a shell command, which may have done anything to it

HANDED = "call_handed_"  # starts the id of a call that a handoff copied

_SUBJECTS = (
    "command",
    "cmd",
    "file_path",
    "filePath",
    "absolute_path",
    "notebook_path",
    "pattern",
    "path",
    "url",
    "query",
    "description",
)
_EDIT_FIELDS = (("old_string", "new_string"), ("oldText", "newText"), ("oldString", "newString"))
_PATCH = "*** Begin Patch"
_PATCHED_FILE = ("*** Add File: ", "*** Update File: ", "*** Delete File: ")
_PATHS = ("file_path", "filePath", "absolute_path", "notebook_path", "path")
_CHANGING = re.compile("write|edit|replace|patch", re.IGNORECASE)
_WORD = re.compile(r"""[^\s"'`;|&<>()=,:\\]+""")
_LONGEST_COMPARED = 2_000  # lines; difflib is quadratic


def subject(call: Part) -> str:
    """What a call is about: its command, file or query."""
    if patch := _patch(call):
        return ", ".join(line.split(": ", 1)[1] for line in patch.split("\n") if line.startswith(_PATCHED_FILE))
    arguments = as_dict(call.arguments)
    value = next((arguments[key] for key in _SUBJECTS if arguments.get(key)), call.arguments)
    if isinstance(value, list) and len(value) == 3 and value[1] in ("-lc", "-c"):
        value = value[2]
    return flatten(value)


def details(call: Part) -> tuple[str, str]:
    """All of a call's input, and the language to highlight it as."""
    arguments = as_dict(call.arguments)
    if arguments.get("command") or arguments.get("cmd"):
        return subject(call), "bash"
    if isinstance(call.arguments, str):
        return call.arguments, "text"
    if any("\n" in as_string(value) for value in arguments.values()):  # as JSON, it would be one long line
        shown = {key: as_string(value) or msgspec.json.encode(value).decode() for key, value in arguments.items()}
        return "\n".join(f"{key}:{chr(10) if chr(10) in text else ' '}{text}" for key, text in shown.items()), "text"
    return msgspec.json.format(msgspec.json.encode(call.arguments)).decode() if call.arguments else "", "json"


def diff(call: Part) -> str | None:
    """The lines that a call added and removed, each marked as in a unified diff."""
    if patch := _patch(call):
        return "\n".join(line for line in patch.split("\n") if not line.startswith((_PATCH, "*** End Patch"))).strip()
    arguments = as_dict(call.arguments)
    if call.name.lower() in ("write", "write_file") and (content := as_string(arguments.get("content"))):
        return "\n".join("+" + line for line in content.removesuffix("\n").split("\n"))
    edits = arguments.get("edits")
    lines = [
        line
        for edit in map(as_dict, edits if isinstance(edits, list) else [arguments])
        for old, new in _EDIT_FIELDS
        if old in edit or new in edit
        for line in _compare(as_string(edit.get(old)), as_string(edit.get(new)))
    ]
    return "\n".join(lines[1:]) or None


def files(call: Part) -> Iterator[tuple[str, Touch]]:
    """The paths that a call names, as it spells them, and what it does with each."""
    arguments = as_dict(call.arguments)
    command = subject(call) if arguments.get("command") or arguments.get("cmd") else as_string(call.arguments)
    patch = _patch(call) or (command.replace("\\n", "\n") if _PATCH in command else "")
    if patch:
        yield from (
            (line.split(": ", 1)[1].strip(), "changed") for line in patch.split("\n") if line.startswith(_PATCHED_FILE)
        )
    elif not command and (path := next(filter(None, (as_string(arguments.get(key)) for key in _PATHS)), None)):
        yield path, "changed" if _CHANGING.search(call.name) else "read"
    else:
        yield from ((word, "named") for word in _WORD.findall(command))


def working_folder(call: Part) -> str:
    """Where its paths start from, if that is not the session's folder."""
    return next(
        filter(None, (as_string(as_dict(call.arguments).get(key)) for key in ("workdir", "dir_path", "cwd"))), ""
    )


def _patch(call: Part) -> str | None:
    arguments = as_dict(call.arguments)
    command = arguments.get("command")
    candidates = [
        call.arguments,
        arguments.get("input"),
        arguments.get("patchText"),
        *(command if isinstance(command, list) else ()),
    ]
    return next((text for text in candidates if as_string(text).startswith(_PATCH)), None)


def _compare(old: str, new: str) -> Iterator[str]:
    from difflib import unified_diff

    before, after = old.splitlines(), new.splitlines()
    if len(before) + len(after) > _LONGEST_COMPARED:
        yield from ["@@", *("-" + line for line in before), *("+" + line for line in after)]
        return
    # The line numbers would count from the start of the excerpt, not of the file, so they are left out.
    for line in list(unified_diff(before, after, lineterm="", n=2))[2:]:
        yield "@@" if line.startswith("@@") else line
