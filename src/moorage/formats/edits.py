"""The changes that a tool call makes to files, in one shape for every agent."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from moorage.core import portable_paths
from moorage.core.model import Part
from moorage.formats import tools
from moorage.formats.tool_facts import EditKind
from moorage.formats.values import as_dict, as_string

_PATCH_HEADERS: dict[str, EditKind] = {"Add File": "write", "Update File": "replace", "Delete File": "delete"}
_REPLACE_ALL = ("replace_all", "replaceAll", "expected_replacements", "allow_multiple")
_PATH = r"""(?P<path>"[^"$`\n]{1,500}"|'[^'\n]{1,500}'|[^\s"'$`;|&<>()]{1,500})"""
_REDIRECTION = rf"(?:\bcat\b[^|;&>\n]{{0,80}}(?P<operator>>>?)|\btee(?P<appends> -a)?) *{_PATH}"
_HERE_DOCUMENT = r"""<<-? *["'\\]?(\w{1,80})"""
_COMMAND_START = r"(?:^|&&|;|\() *"
_CHANGE_OF_FOLDER = rf"{_COMMAND_START}cd {_PATH}"
_REMOVAL = rf"{_COMMAND_START}(?:git )?rm(?: -f)?((?: +[\w./][\w./-]{{0,300}}){{1,20}}) *(?=$|&&|;)"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_PATCH = "*** Begin Patch"
_LONGEST_COMMAND_LINE = 2_000


class Edit(Struct, gc=False):
    """One change to one file. A "replace" with no old text inserts, and a "write" sets the file's whole content."""

    path: str  # as the call spells it, and so perhaps relative to the session's folder
    kind: EditKind
    old: str = ""
    new: str = ""
    everywhere: bool = False  # it replaces every place that has the old text


def of_call(call: Part) -> list[Edit]:
    """Return a call's edits, in order. Of shell commands, only a few kinds are understood."""
    program = as_string(call.arguments)
    if "tools." in program and not program.lstrip().startswith(_PATCH):
        edits = _in_program(program)
    elif command := tools.command(call):
        edits = _in_command(command) if may_edit(command) else []
    elif patch := tools.patch_in(call):
        edits = list(_in_patch(patch))
    elif (content := tools.written_content(call)) and (path := tools.file_path(call)):
        edits = [Edit(path, "write", new=content)]
    else:
        everywhere = any(map(as_dict(call.arguments).get, _REPLACE_ALL))
        edits = [Edit(path, "replace", old, new, everywhere) for path, old, new in tools.replacements(call) if path]
    if edits and (folder := tools.working_folder(call)):
        for edit in edits:
            edit.path = portable_paths.join(folder, edit.path)
    return edits


def may_edit(command: str) -> bool:
    """Tell quickly whether a shell command may be of a kind that is understood."""
    return "<<" in command or "rm " in command or _PATCH in command


def folder_of(call: Part) -> str:
    """Return the folder that a command starts in, or "" for the session's folder."""
    return _after_changes_of_folder(tools.working_folder(call), tools.command(call).partition("\n")[0])


def _after_changes_of_folder(folder: str, line: str) -> str:
    for match in re.finditer(_CHANGE_OF_FOLDER, line[:_LONGEST_COMMAND_LINE]):
        folder = portable_paths.join(folder, match["path"].strip("\"'"))
    return folder


def _in_program(program: str) -> list[Edit]:
    """Return the edits of a JavaScript program that passes patches and commands to tools as strings."""
    edits = []
    for literal in filter(may_edit, re.findall(_STRING, program)):
        with suppress(ValueError):
            edits += _in_command(json.loads(literal, strict=False))
    return edits or _in_command(program)  # a template string has the text as it is


def _in_patch(patch: str) -> Iterator[Edit]:
    """Yield an edit for each hunk of a patch in the format of Codex's `apply_patch`."""
    for section in re.split(r"(?m)^\*\*\* (?=(?:Add|Update|Delete) File: )", patch.partition("*** End Patch")[0])[1:]:
        header, *lines = section.removesuffix("\n").split("\n")
        name, _, path = header.partition(": ")
        kind, path = _PATCH_HEADERS[name], path.strip()
        if lines and lines[0].startswith("*** Move to: "):
            yield Edit(path, "delete")
            path = lines[0].partition(": ")[2].strip()
        hunks: list[list[str]] = [[]]
        for line in lines:
            if line.startswith("@@"):
                hunks.append([])
            elif not line.startswith("***"):
                hunks[-1].append(line)
        for hunk in [hunk for hunk in hunks if hunk] or [[]]:
            old = "".join(f"{line[1:]}\n" for line in hunk if not line.startswith("+"))
            new = "".join(f"{line[1:]}\n" for line in hunk if not line.startswith("-"))
            yield Edit(path, kind, old, new)


def _until(delimiter: str, lines: Iterator[str]) -> str:
    return "".join(f"{line}\n" for line in takewhile(lambda line: line.strip() != delimiter, lines))


def _in_command(command: str) -> list[Edit]:
    """Return the patches that a command applies, and the files that it removes or writes from a here-document."""
    edits: list[Edit] = []
    folder, lines = "", iter(command.split("\n"))
    for line in lines:
        folder = _after_changes_of_folder(folder, line) if "cd " in line else folder
        found: list[Edit] = []
        if _PATCH in line:
            found += _in_patch("\n".join(takewhile(lambda text: not text.startswith("*** End Patch"), lines)))
        elif "<<" in line and (document := re.search(_HERE_DOCUMENT, line)):
            body = _until(document[1], lines)
            target = re.search(_REDIRECTION, line[:_LONGEST_COMMAND_LINE])
            if target and not target["path"].startswith("/dev/"):
                appends = target["operator"] == ">>" or target["appends"]
                found.append(Edit(target["path"].strip("\"'"), "replace" if appends else "write", new=body))
            elif body.lstrip().startswith(_PATCH):
                found += _in_patch(body)
        elif "rm " in line:
            removals = re.findall(_REMOVAL, line[:_LONGEST_COMMAND_LINE])
            found += [Edit(path, "delete") for paths in removals for path in paths.split()]
        edits += [replace(edit, path=portable_paths.join(folder, edit.path)) for edit in found]
    return edits
