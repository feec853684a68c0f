"""The routes: one table, which both the dispatcher and the OpenAPI document read."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.server import handlers, parameters
from moorage.services import results

EVENTS, HEALTH, OPENAPI = "/v1/events", "/healthz", "/openapi.json"
PATH_PARAMETERS: dict[str, Any] = {"id": parameters.Text, "seq": parameters.Seq, "number": parameters.Seq}

_ONE = "/v1/sessions/{id}"
_STATUSES = {InvalidInput: 400, NotFound: 404, Refused: 409, MoorageError: 503}


class Route(Struct, frozen=True):
    method: str
    path: str
    summary: str
    query: type[parameters.NoParameters]
    returns: Any
    handler: Callable[..., Any] | None = None  # None for those that the dispatcher answers itself


ROUTES = (
    Route("GET", HEALTH, "Whether the server is up", parameters.NoParameters, results.Health),
    Route("GET", OPENAPI, "This document", parameters.NoParameters, dict),
    Route("GET", "/v1/status", "What the server is doing", parameters.NoParameters, results.Status, handlers.status),
    Route(
        "GET",
        "/v1/sessions",
        "Sessions, the newest first",
        parameters.ListQuery,
        results.Sessions,
        handlers.session_list,
    ),
    Route(
        "DELETE", "/v1/sessions", "Erase all sessions", parameters.EraseAllQuery, results.Erasure, handlers.erase_all
    ),
    Route("GET", _ONE, "Its newest events", parameters.PageQuery, results.Events, handlers.session_page),
    Route("DELETE", _ONE, "Erase a session", parameters.EraseQuery, results.Erasure, handlers.erase_session),
    Route(
        "GET",
        f"{_ONE}/events/{{seq}}",
        "An event and its payload",
        parameters.SessionChoice,
        results.Event,
        handlers.event,
    ),
    Route("GET", f"{_ONE}/calls", "Its recorded calls", parameters.SessionChoice, results.Calls, handlers.call_list),
    Route(
        "GET",
        f"{_ONE}/calls/{{number}}",
        "A call's request and reply",
        parameters.SessionChoice,
        results.Call,
        handlers.call,
    ),
    Route(
        "GET",
        f"{_ONE}/timeline",
        "A part of it, for reading",
        parameters.TimelineQuery,
        results.Timeline,
        handlers.timeline,
    ),
    Route(
        "GET",
        f"{_ONE}/outline",
        "Its prompts and context sizes",
        parameters.SessionChoice,
        results.Outline,
        handlers.outline,
    ),
    Route("GET", f"{_ONE}/export", "All of it, as a file", parameters.ExportQuery, bytes, handlers.export),
    Route(
        "GET",
        "/v1/filters",
        "The values to filter by",
        parameters.NoParameters,
        results.FilterChoices,
        handlers.filters,
    ),
    Route("GET", EVENTS, "Entries, commits and erasures as they come", parameters.StreamQuery, str),
    Route("GET", "/v1/search", "Search", parameters.SearchQuery, results.Hits, handlers.search),
    Route("GET", "/v1/usage", "Tokens and cost", parameters.UsageQuery, results.Usage, handlers.usage),
    Route(
        "GET",
        "/v1/limits",
        "The quota that the agents last reported",
        parameters.NoParameters,
        results.Limits,
        handlers.limits,
    ),
    Route("GET", "/v1/runs", "Runs", parameters.RunsQuery, results.Runs, handlers.runs),
    Route(
        "GET",
        "/v1/erasure",
        "What an erasure would take",
        parameters.PreviewQuery,
        results.Erasure,
        handlers.erasure_preview,
    ),
)


def refusal(error: MoorageError) -> tuple[int, str]:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return status, ". ".join(filter(None, (error.message, error.hint)))
