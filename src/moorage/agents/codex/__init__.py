"""Codex: where its rollouts lie, and how it resumes."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from moorage.agents.base import Agent, Claim, FileRole, Quota, Record
from moorage.agents.codex import rollouts, speakers
from moorage.agents.codex.content import ITEM_TYPES, header
from moorage.agents.codex.parser import CodexReader
from moorage.core import codec, times
from moorage.core.model import Content, SessionName
from moorage.formats import values
from moorage.formats.values import file_name, identifier

if TYPE_CHECKING:
    from moorage.agents.launcher import Driver
    from moorage.agents.writer import Scribe

_OF_A_WINDOW = ("used_percent", "window_minutes", "resets_in_seconds")
_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "token_usage_record")


class Codex(Agent):
    name = "codex"
    label = "Codex"
    program = "codex"
    reader = CodexReader
    title_index = "session_index.jsonl"
    logs_quotas = True
    wire_headers = ("thread-id", "x-codex-parent-thread-id", "x-codex-turn-metadata")

    def driver(self) -> "Driver":
        from moorage.agents.codex.launcher import CodexDriver

        return CodexDriver(self)

    def scribe(self) -> "Scribe":
        from moorage.agents.codex.writer import CodexScribe

        return CodexScribe(self)

    def home(self) -> Path:
        return self.folder_from("CODEX_HOME", "~/.codex")

    def folders(self) -> list[Path]:
        return [self.home() / "sessions", self.home() / "archived_sessions"]

    def is_record(self, record: Record) -> bool:
        if "payload" in record:
            return "type" in record and "timestamp" in record
        return "record_type" in record or record.get("type") in ITEM_TYPES or header(record) is not None

    def by_content(self, path: PurePath, head: Sequence[Record]) -> FileRole | None:
        named = rollouts.FILE_NAME.fullmatch(path.name)
        first = next((meta for record in head if (meta := header(record))), None)
        if first and (named or "instructions" in first or any(_is_enveloped(record) for record in head)):
            session_id = identifier(first.get("id"))
            # With its own header damaged, a fork would open on the header that it copied from its parent.
            if named and header(head[0]) is None:
                session_id = named[4]
        elif any(_is_enveloped(record) for record in head):
            session_id = named[4] if named else path.stem
        else:
            return None
        session_id = session_id or path.stem
        in_place = named and named[4] == session_id
        return FileRole(SessionName(self.name, session_id), _place(path) if in_place else None)

    def by_place(self, path: PurePath) -> FileRole | None:
        named = rollouts.FILE_NAME.fullmatch(path.name)
        return FileRole(SessionName(self.name, named[4]), _place(path)) if named else None

    def content(self, record: Record) -> Content | None:
        return speakers.content(record)

    def edited(self, conversation: list[tuple[Record, Content | None]]) -> list[Content | None]:
        return speakers.without_undone_turns(conversation)

    def segment(self, place: str) -> str | None:
        return rollouts.rollout_id(place)

    def base(self, first: Record) -> tuple[str, int | None] | None:
        return rollouts.base_of(header(first) or {})

    def on_the_wire(self, headers: Mapping[str, str]) -> Claim | None:
        thread_id, parent_id, about = map(headers.get, self.wire_headers)
        if not (thread_id := identifier(thread_id)):
            return None
        is_errand = values.table(codec.unwrapped(about)).get("thread_source") == "thread_title"
        return Claim(SessionName(self.name, thread_id), identifier(parent_id), is_errand)

    def quotas(self, record: Record, at: int) -> list[Quota]:
        reported, found = values.table(values.table(record.get("payload")).get("rate_limits")), []
        is_main = reported.get("limit_id") in (None, "codex")
        name = "" if is_main else values.title(reported.get("limit_name") or reported.get("limit_id")) or ""
        for window in (values.table(reported.get(each)) for each in ("primary", "secondary")):
            used, minutes, left = (values.amount(window.get(each)) for each in _OF_A_WINDOW)
            resets_at = times.from_record(window.get("resets_at")) if left is None else at + round(left * 1000)
            if used is not None and minutes:
                found.append(Quota(self.name, round(minutes), used, resets_at, at, name))
        return found

    def indexed_title(self, record: Record) -> tuple[str, str] | None:
        session_id, title = identifier(record.get("id")), values.title(record.get("thread_name"))
        return (session_id, title) if session_id and title else None

    def usual_place(self, name: SessionName, cwd: str | None, created_at: int) -> str:
        start = times.local(created_at)
        return f"sessions/{start:%Y/%m/%d}/rollout-{start:%Y-%m-%dT%H-%M-%S}-{file_name(name.id)}.jsonl"

    def before_resume(self, session_id: str, transcript: Path) -> list[str] | None:
        # Codex's database also knows that a session is archived, so moving the file would not be enough.
        return ["unarchive", session_id] if transcript.is_relative_to(self.home() / "archived_sessions") else None

    def resume_arguments(self, session_id: str, transcript: Path, folder: Path) -> list[str]:
        return ["resume", "--cd", str(folder), session_id]


def _is_enveloped(record: Record) -> bool:
    return record.get("type") in _ENVELOPES and isinstance(record.get("payload"), dict)


def _place(path: PurePath) -> str | None:
    for folder, depth in (("archived_sessions", 2), ("sessions", 5), ("archived_sessions", 5), ("sessions", 2)):
        if path.parts[-depth:][0] == folder:
            return "/".join(path.parts[-depth:])
    return _dated_place(path.name)


def _dated_place(name: str) -> str | None:
    named = rollouts.FILE_NAME.fullmatch(name)
    return f"sessions/{named[1]}/{named[2]}/{named[3]}/{name}" if named and named[1] else None
