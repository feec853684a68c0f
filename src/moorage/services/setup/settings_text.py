"""The text of one settings file. An edit is accepted only if parsing its result shows the intended change alone."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from moorage.core.errors import Refused
from moorage.services.setup.editors import Editor, Keys, Unparsable, json_text, toml_text, yaml_text

_EDITORS: dict[str, Editor] = {".toml": toml_text, ".yaml": yaml_text, ".yml": yaml_text}
_BYTE_ORDER_MARK = "\ufeff"


class SettingsText:
    def __init__(self, file: Path, data: bytes | None) -> None:
        self._file = file
        self._editor: Editor = _EDITORS.get(file.suffix, json_text)
        try:
            text = (data or b"").decode()
            # The editors see neither a byte order mark nor Windows line endings. `encode` puts both back.
            self._prefix = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
            self._newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
            text = text.removeprefix(self._prefix).replace(self._newline, "\n")
            self._text = text if text.strip() else self._editor.EMPTY
            self._settings = self._editor.parse(self._text)
        except (Unparsable, UnicodeError, RecursionError) as error:
            cause = error if isinstance(error, Unparsable) else "cannot be parsed"
            raise Refused(f"{file} {cause}", hint="Correct the file, and run this again.") from None

    def encode(self) -> bytes:
        return (self._prefix + self._text.replace("\n", self._newline)).encode()

    def is_empty(self) -> bool:
        """Tell whether the file has neither settings nor comments."""
        return self._text.strip() == self._editor.EMPTY.strip()

    def get(self, keys: Keys) -> Any:
        """Return the value that the keys lead to, or None."""
        value = self._settings
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def add(self, keys: Keys, value: Any) -> int:
        """Add a value, with any tables that lead to it. Return how many of the keys were there already."""
        expected = self._editor.parse(self._text)
        parent, depth = expected, 0
        while depth < len(keys) - 1 and isinstance(parent, dict) and keys[depth] in parent:
            if parent[keys[depth]] is None:
                parent[keys[depth]] = [] if isinstance(keys[depth + 1], int) else {}
            parent, depth = parent[keys[depth]], depth + 1
        nested = _nested(keys[depth + 1 :], value)
        if isinstance(parent, list) and isinstance(keys[depth], int):
            parent.append(nested)
        elif isinstance(parent, dict) and isinstance(keys[depth], str):
            parent[keys[depth]] = nested
        else:
            raise self._cannot_edit()
        self._edit(lambda: self._editor.insert(self._text, keys[: depth + 1], nested), [expected])
        return depth

    def remove(self, keys: Keys, kept_depth: int) -> None:
        """Remove a value, and the tables that held nothing else, except those of the first `kept_depth` keys."""
        while len(keys) - 1 > kept_depth and len(self.get(keys[:-1])) == 1:
            keys = keys[:-1]
        removed = json.dumps(_without(self._editor.parse(self._text), keys)[1], default=str)
        marks = self._editor.COMMENT_MARKS
        marks_to_keep = [self._text.count(mark) - removed.count(mark) for mark in marks]
        self._edit(lambda: self._editor.delete(self._text, keys), self._results_of_removing(keys))
        if any(self._text.count(mark) < count for mark, count in zip(marks, marks_to_keep, strict=True)):
            raise Refused(f"a comment has been added to it in {self._file}", hint="Remove it by hand.")

    def _results_of_removing(self, keys: Keys) -> list[Any]:
        results = [_without(self._editor.parse(self._text), keys)[0]]
        if len(keys) > 1 and len(self.get(keys[:-1])) == 1:
            # A table that is left empty reads as null in YAML, and can vanish in TOML.
            with_null = self._editor.parse(self._text)
            _at(with_null, keys[:-2])[keys[-2]] = None
            results += [with_null, _without(self._editor.parse(self._text), keys[:-1])[0]]
        return results

    def _edit(self, make_text: Callable[[], str], expected: list[Any]) -> None:
        try:
            text = make_text()
            settings = self._editor.parse(text)
        except (ValueError, LookupError, TypeError):
            raise self._cannot_edit() from None
        if settings not in expected:
            raise self._cannot_edit()
        self._text, self._settings = text, settings

    def _cannot_edit(self) -> Refused:
        return Refused(
            f"{self._file} is laid out in a way that setup cannot edit safely", hint="Make this change by hand."
        )


def _nested(keys: Keys, value: Any) -> Any:
    for key in reversed(keys):
        value = [value] if isinstance(key, int) else {key: value}
    return value


def _at(settings: Any, keys: Keys) -> Any:
    for key in keys:
        settings = settings[key]
    return settings


def _without(settings: Any, keys: Keys) -> tuple[Any, Any]:
    """Take a value out of the settings, and return both."""
    return settings, _at(settings, keys[:-1]).pop(keys[-1])
