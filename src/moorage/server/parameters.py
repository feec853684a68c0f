"""The parameters that each route takes. They are validated by these types, which the OpenAPI document also shows."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Text = Annotated[str, Meta(max_length=1024, pattern="^[^\\x00]*$")]
Seq = Annotated[int, Meta(ge=0, le=2**53)]


class NoParameters(Struct, rename="camel"):
    pass


class SessionFilter(NoParameters):
    """For an id that several sessions have."""

    agent: Text | None = None
    project: Text | None = None
    user: Text | None = None


class SessionChoice(SessionFilter):
    scope: Text | None = None


class HistoryFilter(SessionFilter):
    machine: Text | None = None
    since: Annotated[Text, Meta(description="Such as 2026-03-01, 7d or today, in the server's time")] | None = None
    until: Text | None = None


class ListQuery(HistoryFilter):
    archived: Annotated[bool, Meta(description="Also list the sessions that are not resident")] = False
    subagents: Annotated[bool, Meta(description="false leaves out subagents and empty sessions")] = True
    words: Annotated[Text, Meta(description="Each must be in the title, project or id")] = ""
    limit: Annotated[int, Meta(ge=1, le=2000)] = 200
    cursor: Annotated[str, Meta(pattern="^-?[0-9]{1,18}\\.[0-9]{1,18}$", description="A nextCursor")] | None = None


class PageQuery(SessionChoice):
    limit: Annotated[int, Meta(ge=1, le=2000)] = 500
    before: Annotated[Seq, Meta(description="Only events with a lower seq")] | None = None
    bookkeeping: bool = False


class TimelineQuery(SessionChoice):
    limit: Annotated[int, Meta(ge=1, le=500, description="How many entries")] = 100
    before: Seq | None = None
    after: Seq | None = None
    around: Seq | None = None
    whole: Annotated[Seq, Meta(description="The seq of an entry that is not to be cut")] | None = None
    html: Annotated[bool, Meta(description="Give each item's text as HTML")] = False


class ExportQuery(SessionChoice):
    format: Literal["raw", "json", "markdown", "html"] = "markdown"
    redact: Annotated[bool, Meta(description="Mask likely credentials")] = False


class SearchQuery(HistoryFilter, kw_only=True):
    q: Annotated[str, Meta(max_length=4096)]
    limit: Annotated[int, Meta(ge=1, le=200)] = 20
    regex: bool = False
    session: Text | None = None


class UsageQuery(HistoryFilter):
    by: Literal["day", "week", "month", "session", "project", "model", "agent", "user"] = "day"
    split: Annotated[Literal["project", "model", "agent", "user"], Meta(description="A second grouping")] | None = None


class RunsQuery(NoParameters):
    all: Annotated[bool, Meta(description="Also list decommissioned runs")] = False


class StreamQuery(NoParameters):
    session: Text | None = None


class EraseAllQuery(NoParameters):
    everyone: Annotated[bool, Meta(description="On a team's store, other people's sessions too")] = False


class PreviewQuery(SessionChoice):
    everyone: bool = False
    session: Annotated[list[Text], Meta(description="With none, all sessions")] = []


class EraseQuery(SessionChoice):
    also: Annotated[list[Text], Meta(description="More sessions to erase with it")] = []
    keep_shared: bool = False
    everyone: bool = False
