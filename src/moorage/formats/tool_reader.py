"""Reading the facts for the index of tool calls out of an entry's content."""

import re

from moorage.core import portable_paths
from moorage.core.codec import replace_surrogates
from moorage.core.model import Content, Part
from moorage.formats import edits, line_hashes, pull_requests, tools
from moorage.formats.tool_facts import (
    COMMITS,
    OPENS_PULL_REQUEST,
    PRINTED_COMMIT,
    RUNS_COMMAND,
    WAITS,
    CallFact,
    FileFact,
    Outcome,
    ResultFact,
    ToolFact,
)
from moorage.formats.values import as_string, digest

_READING_TOOLS = ("Read", "read", "read_file")
_WAITING_TOOLS = ("write_stdin", "BashOutput", "TaskOutput", "read_bash")
_ARGUMENT = r"""(?:[^\s"']|"[^"\n]{0,300}"|'[^'\n]{0,300}'){1,300}"""
_MAKES_COMMIT = rf"\bgit +(?:(?:-[cC] +{_ARGUMENT}|--[\w=-]+) +){{0,8}}(?:commit|cherry-pick|revert)(?![\w-])"
_MAKES_PULL_REQUEST = r"\b(?:gh pr|glab mr) create\b"
_IMAGE_SIZE = 5_000  # characters of text that take about as many tokens as an image
_LONGEST_PATH = 4096
_LONGEST_TOOL_NAME = 256
_LONGEST_OUTPUT = 200_000
_MOST_PRINTED = 100


class FactReader:
    """Reads entries in order. It gives the same facts to the index whether or not it has seen the earlier ones."""

    def __init__(self) -> None:
        self._ordinary_calls: set[str] = set()  # their results need not be searched for commits

    def facts(self, content: Content | None) -> list[ToolFact]:
        found: list[ToolFact] = []
        for position, part in enumerate(content.parts if content else ()):
            if part.kind == "call" and not part.call_id.startswith(tools.HANDOFF_CALL_PREFIX):
                found.append(self._call(position, part))
            elif part.kind == "result":
                found.append(self._result(part))
            elif part.kind == "image" and found and isinstance(found[-1], ResultFact):
                found[-1].size += _IMAGE_SIZE
        return found

    def _call(self, position: int, call: Part) -> CallFact:
        if path := _only_path(call):  # most calls only read a file, and need none of the tests below
            self._ordinary_calls.add(call.call_id)
            return CallFact(
                position, digest(call.call_id), _storable(call.name[:_LONGEST_TOOL_NAME]), 0, [FileFact(path, "read")]
            )
        # Some tools take a command or a program as their only argument, and not by name.
        command = tools.command(call) or as_string(call.arguments)
        effects = 0 if command.startswith("*** Begin Patch") else _effects(command)
        if call.name in _WAITING_TOOLS:
            effects |= WAITS
        if effects > RUNS_COMMAND:
            self._ordinary_calls.discard(call.call_id)
        else:
            self._ordinary_calls.add(call.call_id)
        files = _files(call, effects) if not effects or edits.may_edit(command) else []
        return CallFact(position, digest(call.call_id), _storable(call.name[:_LONGEST_TOOL_NAME]), effects, files)

    def _result(self, result: Part) -> ResultFact:
        if result.call_id in self._ordinary_calls:
            self._ordinary_calls.remove(result.call_id)
            printed = None
        else:
            printed = _printed(result.text)
        outcome: Outcome = "refused" if result.refused else "failed" if result.failed else "ok"
        return ResultFact(digest(result.call_id), outcome, len(result.text), printed)


def _only_path(call: Part) -> str:
    """Return the path of a call that plainly reads one file, or else ""."""
    is_plain_read = call.name in _READING_TOOLS and not tools.working_folder(call)
    return _storable(tools.file_path(call)[:_LONGEST_PATH]) if is_plain_read else ""


def _effects(command: str) -> int:
    if not command:
        return 0
    effects = RUNS_COMMAND
    if "git " in command and re.search(_MAKES_COMMIT, command):
        effects |= COMMITS
    if "r create" in command and re.search(_MAKES_PULL_REQUEST, command):
        effects |= OPENS_PULL_REQUEST
    return effects


def _files(call: Part, effects: int) -> list[FileFact]:
    files = []
    for edit in edits.of_call(call):
        lines, removed = line_hashes.of_edit(edit.old, edit.new)
        files.append(FileFact(edit.path, edit.kind, line_hashes.pack(lines), line_hashes.pack(removed)))
    if not (files or effects):
        folder = tools.working_folder(call)
        for path, access in tools.files(call):
            files.append(FileFact(portable_paths.join(folder, path), "read" if access == "read" else "replace"))
    for file in files:
        file.path = _storable(file.path[:_LONGEST_PATH])
    return files


def _printed(output: str) -> str | None:
    output = output[-_LONGEST_OUTPUT:]
    lines = [match[0] for match in re.finditer(PRINTED_COMMIT, output)]
    lines += re.findall(pull_requests.ADDRESS, output, re.ASCII) if "://" in output else []
    return _storable("\n".join(lines[:_MOST_PRINTED])) or None


def _storable(text: str) -> str:
    return replace_surrogates(text).replace("\0", "\ufffd")
