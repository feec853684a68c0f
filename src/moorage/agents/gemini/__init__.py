"""Gemini CLI: where its chats lie, and how it resumes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import msgspec

from moorage.agents.base import Agent, FileRole, Held, Record
from moorage.agents.gemini.parser import GeminiReader, is_header, messages_left, views
from moorage.core import codec, times
from moorage.core.model import Content, SessionName
from moorage.formats.values import UUID, document, file_name, identifier, listed, string, table

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver
    from moorage.agents.writer import Scribe

_CLEAN_UP_DAYS = 30
_MARKER = ".project_root"
_SANDBOXED = "sandboxed"  # starts the place of a chat that was written in the macOS sandbox


class Gemini(Agent):
    name = "gemini"
    label = "Gemini CLI"
    program = "gemini"
    reader = GeminiReader
    resumes_subagents = False
    shares_its_folders = True
    clean_up_setting = "general.sessionRetention.maxAge"

    def driver(self) -> "Driver":
        from moorage.agents.gemini.launcher import GeminiDriver

        return GeminiDriver(self)

    def scribe(self) -> "Scribe":
        from moorage.agents.gemini.writer import GeminiScribe

        return GeminiScribe(self)

    def home(self) -> Path:
        return self.folder_from("GEMINI_CLI_HOME", self.environment.get("HOME") or "~") / ".gemini"

    def folders(self) -> list[Path]:
        sandboxed = self._sandbox_folder()
        return [self.home() / "tmp", *([sandboxed] if os.path.isdir(sandboxed) else [])]

    def locate(self, place: str) -> tuple[Path, PurePath]:
        folder, _, within = place.partition("/")
        return (self._sandbox_folder(), PurePath(within)) if folder == _SANDBOXED else super().locate(place)

    def place_to_resume(self, place: str) -> str:
        return "tmp/" + place.partition("/")[2]

    def _sandbox_folder(self) -> Path:
        return self.home().parent / ".cache/.gemini/tmp"

    def is_record(self, record: Record) -> bool:
        is_message = "id" in record and "content" in record and record.get("type") in ("user", "gemini", "info")
        return is_message or is_header(record) or any(key in record for key in ("$set", "$patch", "$rewindTo"))

    def by_content(self, path: PurePath, head: Sequence[Record]) -> FileRole | None:
        header = next(filter(is_header, head), None)
        return self._role(path, header) if header else None

    def by_place(self, path: PurePath) -> FileRole | None:
        is_chat = path.parent.name == "chats" and path.name.startswith("session-") and path.suffix == ".jsonl"
        return self._role(path, {"sessionId": path.stem.rpartition("-")[2]}) if is_chat else None

    def content(self, record: Record) -> Content | None:
        return self.view(record, 0)

    def view(self, record: Record, number: int) -> Content | None:
        return next((view.understood() for view in views(record)[number : number + 1]), None)

    def may_hold(self, path: PurePath) -> bool:
        return path.suffix == ".json" and "chats" in path.parts[-3:-1]

    def held(self, path: Path) -> Iterator[Held]:
        """A chat of the older form: one document, which was written anew at each change."""
        if is_header(chat := document(path, b'"projectHash"', is_expected=self.may_hold(path))):
            records = [chat | {"messages": []}, *map(table, listed(chat.get("messages")))]
            yield Held(self._role(path, chat), "", lambda kept: records)

    def rebuilt(self, records: Sequence[Record]) -> bytes:
        records = _without_subagents(records)
        header = next(filter(is_header, reversed(records)), {})
        return msgspec.json.format(codec.encode(header | {"messages": list(messages_left(records).values())}))

    def standing(self, records: Iterable[Record]) -> list[str]:
        return list(messages_left(_without_subagents(list(records))))

    def clean_up_days(self) -> int | None:
        with suppress(OSError, ValueError):
            settings = table(codec.decode((self.home() / "settings.json").read_bytes()))
            retention = table(table(settings.get("general")).get("sessionRetention"))
            if retention.get("enabled") is False:
                return None
            if days := re.fullmatch(r"([1-9][0-9]{0,3})d", string(retention.get("maxAge"))):
                return int(days[1])
        return _CLEAN_UP_DAYS if self.folders()[0].is_dir() else None

    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        start = string(times.iso(created_at))[:16].replace(":", "-")
        return f"tmp/{self._folder_name(cwd or '')}/chats/session-{start}-{file_name(name.id)[:8]}.jsonl"

    def place_from(self, place: str, folder: str) -> str:
        root, project, *within = place.split("/")
        if root != _SANDBOXED:  # the sandbox has a list of projects of its own
            project = self._folder_name(folder)
        return "/".join([root, project, *within])

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        return ["--resume", session_id]

    def _role(self, path: PurePath, header: Record) -> FileRole:
        is_subagent = path.parent.parent.name == "chats" and re.fullmatch(UUID, path.parent.name)
        within = path.parts[-5 if is_subagent else -4 :]
        is_in_place = len(within) > 3 and (within[0], within[2]) == ("tmp", "chats")
        cwd = self._project(Path(path.parents[1 + bool(is_subagent)]), header) if is_in_place else None
        name = SessionName(self.name, identifier(header.get("sessionId")) or path.stem)
        parent_id = path.parent.name if is_subagent else None
        if header.get("kind") == "subagent" and parent_id in (None, name.id):
            # Some versions give a subagent's chat the id of its parent, so only the file's name tells them apart.
            name, parent_id = SessionName(self.name, path.stem, name.id), name.id
        if is_in_place and path.parts[: -len(within)][-2:] == (".cache", ".gemini"):
            within = (_SANDBOXED, *within[1:])
        return FileRole(name, "/".join(within) if is_in_place else None, parent_id=parent_id, cwd=cwd)

    def _project(self, folder: Path, header: Record) -> str | None:
        """A chat names its folder only by a hash."""
        known = [_owner(folder), *_registry(folder.parent.parent)]
        return next((each for each in known if each and project_hash(each) == header.get("projectHash")), None)

    def _folder_name(self, project: str) -> str:
        """The one that Gemini CLI has given that project, or else would."""
        names, chats = _registry(self.home()), self.folders()[0]
        if (name := string(names.get(project))) and _owner(chats / name) in (None, project):
            return file_name(name)
        if marked := next((each.parent for each in chats.glob(f"*/{_MARKER}") if _owner(each.parent) == project), None):
            return marked.name
        slug = re.sub("[^a-z0-9]+", "-", PurePath(project).name.lower()).strip("-") or "project"
        candidates = (f"{slug}-{number}" if number else slug for number in count())
        return next(each for each in candidates if each not in names.values() and _owner(chats / each) is None)


def _without_subagents(records: Sequence[Record]) -> Sequence[Record]:
    """A store can hold a subagent's rows among those of the parent whose id it has. They are left out."""
    own, is_subagent = [], False
    for record in records:
        if is_header(record):
            is_subagent = record.get("kind") == "subagent"
        if not is_subagent:
            own.append(record)
    return own or records


def project_hash(folder: str) -> str:
    from hashlib import sha256  # which loads OpenSSL

    return sha256(folder.encode(errors="surrogateescape")).hexdigest()


def _owner(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        return (folder / _MARKER).read_text(encoding="utf-8").strip() if (folder / _MARKER).is_file() else None
    return None


def _registry(home: Path) -> Record:
    with suppress(OSError, ValueError):
        return table(table(codec.decode((home / "projects.json").read_bytes())).get("projects"))
    return {}
