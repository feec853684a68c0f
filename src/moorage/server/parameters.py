"""The parameters of each route. These types validate requests, and also appear in the OpenAPI document."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.query.search.entry_filter import SearchRole

Text = Annotated[str, Meta(max_length=1024, pattern="^[^\\x00]*$")]
Seq = Annotated[int, Meta(ge=0, le=2**53)]


class NoParameters(Struct, rename="camel"):
    pass


class SessionFilter(NoParameters):
    """The parameters that pick one session when several have the same id."""

    agent: Text | None = None
    project: Text | None = None
    user: Text | None = None


class SessionChoice(SessionFilter):
    scope: Text | None = None


class HistoryFilter(SessionFilter):
    machine: Text | None = None
    since: (
        Annotated[Text, Meta(description="A time such as 2026-03-01, 7d or today, in the server's time zone")] | None
    ) = None
    until: Text | None = None


class ListQuery(HistoryFilter):
    archived: Annotated[bool, Meta(description="Also list archived sessions")] = False
    subagents: Annotated[bool, Meta(description="Set to false to leave out subagents and empty sessions")] = True
    words: Annotated[Text, Meta(description="Words that must all appear in the title, project or id")] = ""
    sort: Annotated[Literal["recent", "cost"], Meta(description="By cost, archived sessions are listed too")] = "recent"
    model: Annotated[Text, Meta(description="List only the sessions that used this model, by its cost")] | None = None
    limit: Annotated[int, Meta(ge=1, le=2000)] = 200
    cursor: (
        Annotated[str, Meta(pattern="^-?[0-9]{1,18}\\.[0-9]{1,18}$", description="The nextCursor of the previous page")]
        | None
    ) = None


class PageQuery(SessionChoice):
    limit: Annotated[int, Meta(ge=1, le=2000)] = 500
    before: Annotated[Seq, Meta(description="Return only events with a seq below this")] | None = None
    bookkeeping: bool = False


class TimelineQuery(SessionChoice):
    limit: Annotated[int, Meta(ge=1, le=500, description="The maximum number of entries to return")] = 100
    before: Seq | None = None
    after: Seq | None = None
    around: Seq | None = None
    at: Annotated[Text, Meta(description="A time; the page is around the last entry up to then")] | None = None
    whole: Annotated[Seq, Meta(description="The seq of an entry to return in full, however long it is")] | None = None
    html: Annotated[bool, Meta(description="Return each item's text as HTML")] = False


class ExportQuery(SessionChoice):
    format: Literal["raw", "json", "markdown", "html", "atif"] = "markdown"
    redact: Annotated[bool, Meta(description="Mask likely credentials")] = False


class SearchFilter(HistoryFilter):
    file: (
        Annotated[Text, Meta(description="Only the sessions that used this file: a full path, or the end of one")]
        | None
    ) = None
    branch: Annotated[Text, Meta(description="Only the sessions that worked on this git branch")] | None = None


class SearchQuery(SearchFilter, kw_only=True):
    q: Annotated[str, Meta(max_length=4096)]
    limit: Annotated[int, Meta(ge=1, le=2000)] = 20
    regex: bool = False
    exact: Annotated[bool, Meta(description="Find only the entries that have every word as it is written")] = False
    session: Text | None = None
    role: SearchRole | None = None
    tool: Text | None = None
    failed: bool = False
    typing: Annotated[bool, Meta(description="The last word of the query may be unfinished")] = False


class SimilarQuery(SearchFilter, kw_only=True):
    """The filters narrow the sessions that are found, so the one to compare them with has parameters of its own."""

    session: Annotated[Text, Meta(description="The id of the session to compare with")]
    session_agent: Annotated[Text, Meta(description="Its agent, if several sessions have that id")] | None = None
    session_scope: Annotated[Text, Meta(description="Its scope, if several sessions have that id")] | None = None
    limit: Annotated[int, Meta(ge=1, le=200)] = 20


class UsageQuery(HistoryFilter):
    by: Literal["day", "week", "month", "session", "project", "model", "agent", "user"] = "day"
    split: (
        Annotated[Literal["project", "model", "agent", "user"], Meta(description="Split each group further by this")]
        | None
    ) = None


class CausesQuery(HistoryFilter):
    session: Annotated[Text, Meta(description="The id of one session, to be explained with its subagents")] | None = (
        None
    )
    scope: Text | None = None


class RecapQuery(HistoryFilter):
    branch: Text | None = None


class BlameQuery(NoParameters):
    folder: Annotated[
        Text, Meta(description="The full path of a folder on the server, in a checkout that has sessions")
    ]
    file: Annotated[Text, Meta(description="FILE, FILE:LINE or FILE:FIRST-LAST, relative to the folder")]


class CommitsQuery(NoParameters):
    folder: Annotated[
        Text, Meta(description="The full path of a folder on the server, in a checkout that has sessions")
    ]
    rev: Annotated[Text, Meta(description="A commit, or a range such as main..HEAD")]


class RunsQuery(NoParameters):
    all: Annotated[bool, Meta(description="Also list decommissioned runs")] = False


class StreamQuery(NoParameters):
    session: Text | None = None


class EraseAllQuery(NoParameters):
    everyone: Annotated[bool, Meta(description="On a team's store, also erase other people's sessions")] = False


class PreviewQuery(SessionChoice):
    everyone: bool = False
    session: Annotated[list[Text], Meta(description="The ids of the sessions; leave out for all sessions")] = []


class EraseQuery(SessionChoice):
    also: Annotated[list[Text], Meta(description="The ids of more sessions to erase at the same time")] = []
    keep_shared: bool = False
    everyone: bool = False


class Body(NoParameters, forbid_unknown_fields=True):
    """The parameters of a POST request, which come as a JSON object in its body."""


LongText = Annotated[str, Meta(max_length=500_000, pattern="^[^\\x00]*$")]


class StartBody(Body, kw_only=True):
    folder: Annotated[Text, Meta(description="The full path of a folder on the server. It may start with ~")]
    command: Annotated[LongText, Meta(description="An agent and its flags, or any command. Empty for the default")] = ""
    prompt: LongText = ""
    worktree: bool = False
    name: Text | None = None
    on_limit: Text | None = None


class InputBody(Body):
    text: LongText = ""
    enter: Annotated[bool, Meta(description="Press Enter after the text")] = True
    keys: Annotated[list[Text], Meta(max_length=20, description="Keys to press after that, such as Escape")] = []


class AnswerBody(Body, kw_only=True):
    question: Annotated[Text, Meta(description="The id of the question that the user was shown")]
    text: Annotated[LongText, Meta(description="Text to type, without Enter")] = ""
    key: Annotated[Text, Meta(description="A choice's key, or one such as Enter, Escape or Down")] | None = None


class MergeBody(Body):
    commit: Annotated[LongText, Meta(description="First commit the uncommitted work, with this message")] | None = None
    squash: bool = False


class SessionBody(Body, SessionChoice, forbid_unknown_fields=True):
    pass


class TitleBody(SessionBody, kw_only=True):
    title: Annotated[Text, Meta(description="An empty title brings back the agent's own")]


class PinBody(SessionBody):
    pinned: bool = True


class HandoffBody(SessionBody, kw_only=True):
    to: Annotated[Text, Meta(description="The name of an agent whose sessions Moorage can write")]
    start: Annotated[bool, Meta(description="Also start the new session as a run")] = False
