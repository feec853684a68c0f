"""The routes: one table, which both the dispatcher and the OpenAPI document read."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Struct

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.server import handlers, schemas, screen_handlers

EVENTS, HEALTH, OPENAPI = "/v1/events", "/healthz", "/openapi.json"
PATH_PARAMETERS: dict[str, Any] = {"id": schemas.Text, "seq": schemas.Seq, "number": schemas.Seq}

_ONE = "/v1/sessions/{id}"
_MEDIA_TYPES = {str: "text/event-stream", bytes: "application/octet-stream"}
_STATUSES = {InvalidInput: 400, NotFound: 404, Refused: 409, MoorageError: 503}
_REFUSALS = {
    "400": "A parameter is wrong",
    "401": "The token is missing or wrong",
    "403": "A guard refused it",
    "404": "There is no such session or event",
    "409": "Several sessions have that id, or a kept one shares what would be erased",
    "413": "The request has a body",
    "414": "The URL is too long",
    "422": "The search takes too long",
    "429": "Too many streams or requests are open",
    "503": "The store cannot be used now",
}


class Route(Struct, frozen=True):
    method: str
    path: str
    summary: str
    query: type[schemas.Nothing]
    returns: Any
    answer: Callable[..., Any] | None = None  # None for those that the dispatcher answers itself


ROUTES = (
    Route("GET", HEALTH, "Whether the server is up", schemas.Nothing, schemas.Health),
    Route("GET", OPENAPI, "This document", schemas.Nothing, dict),
    Route("GET", "/v1/status", "What the server is doing", schemas.Nothing, schemas.Status, handlers.status),
    Route(
        "GET", "/v1/sessions", "Sessions, the newest first", schemas.ListQuery, schemas.Sessions, handlers.session_list
    ),
    Route("DELETE", "/v1/sessions", "Erase all sessions", schemas.Reach, schemas.Erasure, handlers.erase_all),
    Route("GET", _ONE, "Its newest events", schemas.PageQuery, schemas.Events, handlers.session_page),
    Route("DELETE", _ONE, "Erase a session", schemas.EraseQuery, schemas.Erasure, handlers.erase_session),
    Route("GET", f"{_ONE}/events/{{seq}}", "An event and its payload", schemas.Exact, schemas.Event, handlers.event),
    Route("GET", f"{_ONE}/calls", "Its recorded calls", schemas.Exact, schemas.Calls, handlers.call_list),
    Route("GET", f"{_ONE}/calls/{{number}}", "A call's request and reply", schemas.Exact, schemas.Call, handlers.call),
    Route(
        "GET",
        f"{_ONE}/timeline",
        "A stretch of it, for reading",
        schemas.TimelineQuery,
        schemas.Timeline,
        screen_handlers.timeline,
    ),
    Route(
        "GET",
        f"{_ONE}/outline",
        "Its prompts and context sizes",
        schemas.Exact,
        schemas.Outline,
        screen_handlers.outline,
    ),
    Route("GET", f"{_ONE}/export", "All of it, as a file", schemas.ExportQuery, bytes, screen_handlers.export),
    Route("GET", "/v1/filters", "The values to filter by", schemas.Nothing, schemas.Choices, screen_handlers.filters),
    Route("GET", EVENTS, "Entries, commits and erasures as they come", schemas.StreamQuery, str),
    Route("GET", "/v1/search", "Search", schemas.SearchQuery, schemas.Hits, handlers.search),
    Route("GET", "/v1/usage", "Tokens and cost", schemas.UsageQuery, schemas.Usage, handlers.usage),
    Route(
        "GET", "/v1/limits", "The quota that the agents last reported", schemas.Nothing, schemas.Limits, handlers.limits
    ),
    Route("GET", "/v1/runs", "Runs", schemas.RunsQuery, schemas.Runs, handlers.runs),
    Route(
        "GET",
        "/v1/erasure",
        "What an erasure would take",
        schemas.PreviewQuery,
        schemas.Erasure,
        handlers.erasure_preview,
    ),
)


def matching(segments: list[str]) -> list[tuple[Route, dict[str, str]]]:
    """The routes at a path, whatever their method, each with the parameters in that path."""
    found = []
    for route in ROUTES:
        if len(wanted := route.path.split("/")) == len(segments):
            pairs = [
                (part, given) for part, given in zip(wanted, segments, strict=True) if part != given or "{" in part
            ]
            if all(part.startswith("{") and given for part, given in pairs):
                found.append((route, {part.strip("{}"): given for part, given in pairs}))
    return found


def refusal(error: MoorageError) -> tuple[int, str]:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return status, ". ".join(filter(None, (error.message, error.hint)))


def openapi() -> dict[str, Any]:
    returned = [schemas.Error, *(route.returns for route in ROUTES)]
    (error, *answered), components = msgspec.json.schema_components(
        returned, ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for route, schema in zip(ROUTES, answered, strict=True):
        is_guarded = route.path.startswith("/v1/")
        responses = {"200": _response("Done", schema, _MEDIA_TYPES.get(route.returns))}
        responses |= {status: _response(text, error) for status, text in _REFUSALS.items()}
        if route.method == "DELETE":
            responses["500"] = _response("Erased, but the text may still be in a file: see archiveError", schema)
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.answer.__name__ if route.answer else route.path.rpartition("/")[2].partition(".")[0],
            "summary": route.summary,
            "parameters": _parameters(route),
            "security": [{"token": []}] * is_guarded,
            "responses": responses,
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Moorage", "version": version("moorage")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _response(description: str, schema: object, media_type: str | None = None) -> dict[str, Any]:
    return {"description": description, "content": {media_type or "application/json": {"schema": schema}}}


def _parameters(route: Route) -> list[dict[str, Any]]:
    query = msgspec.json.schema(route.query)["$defs"][route.query.__name__]
    return [
        *(
            {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(kind)}
            for name, kind in PATH_PARAMETERS.items()
            if f"{{{name}}}" in route.path
        ),
        *(
            # A parameter that can be left out has no null to send.
            {"name": name, "in": "query", "required": name in query["required"], "schema": own.get("anyOf", [own])[0]}
            for name, own in query["properties"].items()
        ),
        *[{"name": "Last-Event-ID", "in": "header", "schema": {"type": "string"}}] * (route.path == EVENTS),
    ]
