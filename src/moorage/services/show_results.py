"""The results of reading one session. Like those in `results.py`, they are the JSON of every interface."""

from typing import Any

from msgspec import UNSET, UnsetType

from moorage.core.model import Part
from moorage.render.digest.model import Command, File, LeftOut, Turn
from moorage.render.timeline.model import Item, Landmark, Point
from moorage.services.results import Result, Session


class Event(Result):
    seq: int
    id: str
    parent_id: str | None
    kind: str
    role: str | None
    at: str | None
    text: str
    parts: list[Part]
    copied: bool
    payload: Any = UNSET


class Events(Result):
    session: Session
    events: list[Event]
    total_events: int
    oldest_seq: int | None
    next_before: int | UnsetType | None = UNSET


class Timeline(Result):
    session: Session
    items: list[Item]
    next_before: int | None
    next_after: int | None
    settled_seq: int


class Outline(Result):
    landmarks: list[Landmark]
    total_prompts: int
    context: list[Point]
    children: list[Session]


class Digest(Result):
    session: Session
    turns: list[Turn]
    files: list[File]
    commands: list[Command]
    left_out: LeftOut


class Call(Result):
    number: int
    at: str
    method: str
    path: str
    dialect: str | None
    model: str | None
    status: int | None
    error: str | None
    stop: str | None
    first_byte_ms: int | None
    duration_ms: int
    input: int | None
    output: int | None
    cache_read: int | None
    cache_write: int | None
    cached_share: float | None
    cache_break: str | None
    request: Any = UNSET
    reply: list[Any] | UnsetType = UNSET


class Calls(Result):
    calls: list[Call]
