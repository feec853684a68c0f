"""The table of routes, which both the dispatcher and the OpenAPI document read."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.server import action_handlers, code_handlers, handlers, parameters
from moorage.services import code_results, results, run_results, show_results
from moorage.services.explain import CostExplanation
from moorage.services.recap import Recap

ACCESS, EVENTS, HEALTH, OPENAPI = "/v1/access", "/v1/events", "/healthz", "/openapi.json"
PATH_PARAMETERS: dict[str, Any] = {
    "id": parameters.Text,
    "run": parameters.Text,
    "seq": parameters.Seq,
    "number": parameters.Seq,
}

_SESSION, _RUN = "/v1/sessions/{id}", "/v1/runs/{run}"
_STATUSES = {InvalidInput: 400, NotFound: 404, Refused: 409, MoorageError: 503}


class Route(Struct, frozen=True):
    method: str
    path: str
    summary: str
    query: type[parameters.NoParameters]
    returns: Any
    handler: Callable[..., Any] | None = None  # None if the dispatcher answers the route itself
    acts: bool = False  # it needs a credential that may act


_READING_AND_ERASING = (
    Route("GET", HEALTH, "Check that the server is up", parameters.NoParameters, results.Health),
    Route("GET", OPENAPI, "Get the OpenAPI document", parameters.NoParameters, dict),
    Route("GET", ACCESS, "Find out whether this credential may act", parameters.NoParameters, results.Access),
    Route("GET", "/v1/status", "Get the server's status", parameters.NoParameters, results.Status, handlers.status),
    Route(
        "GET",
        "/v1/sessions",
        "List sessions, newest first",
        parameters.ListQuery,
        results.Sessions,
        handlers.session_list,
    ),
    Route(
        "DELETE", "/v1/sessions", "Erase all sessions", parameters.EraseAllQuery, results.Erasure, handlers.erase_all
    ),
    Route(
        "GET",
        _SESSION,
        "Get a session's newest events",
        parameters.PageQuery,
        show_results.Events,
        handlers.session_page,
    ),
    Route("DELETE", _SESSION, "Erase a session", parameters.EraseQuery, results.Erasure, handlers.erase_session),
    Route(
        "GET",
        f"{_SESSION}/events/{{seq}}",
        "Get one event with its payload",
        parameters.SessionChoice,
        show_results.Event,
        handlers.event,
    ),
    Route(
        "GET",
        f"{_SESSION}/calls",
        "List a session's recorded calls",
        parameters.SessionChoice,
        show_results.Calls,
        handlers.call_list,
    ),
    Route(
        "GET",
        f"{_SESSION}/calls/{{number}}",
        "Get one call's request and reply",
        parameters.SessionChoice,
        show_results.Call,
        handlers.call,
    ),
    Route(
        "GET",
        f"{_SESSION}/timeline",
        "Get a page of a session, laid out for reading",
        parameters.TimelineQuery,
        show_results.Timeline,
        handlers.timeline,
    ),
    Route(
        "GET",
        f"{_SESSION}/outline",
        "List a session's prompts and context sizes",
        parameters.SessionChoice,
        show_results.Outline,
        handlers.outline,
    ),
    Route(
        "GET",
        f"{_SESSION}/export",
        "Download a whole session as a file",
        parameters.ExportQuery,
        bytes,
        handlers.export,
    ),
    Route(
        "GET",
        f"{_SESSION}/changes",
        "List a session's commits and changed files",
        parameters.SessionChoice,
        code_results.Changes,
        code_handlers.changes,
    ),
    Route(
        "GET",
        f"{_SESSION}/diff",
        "Get a session's net change to each file",
        parameters.SessionChoice,
        code_results.Diff,
        code_handlers.diff,
    ),
    Route(
        "GET",
        "/v1/blame",
        "Find the session that wrote each line of a file",
        parameters.BlameQuery,
        code_results.Blame,
        code_handlers.blame,
    ),
    Route(
        "GET",
        "/v1/commits",
        "List the sessions behind commits",
        parameters.CommitsQuery,
        code_results.CommitSessions,
        code_handlers.commits,
    ),
    Route(
        "GET",
        "/v1/filters",
        "List the values that each filter can take",
        parameters.NoParameters,
        results.FilterChoices,
        handlers.filters,
    ),
    Route("GET", EVENTS, "Stream entries, commits and erasures as they happen", parameters.StreamQuery, str),
    Route("GET", "/v1/search", "Search the history", parameters.SearchQuery, results.Hits, handlers.search),
    Route(
        "GET",
        "/v1/similar",
        "Find the sessions that are most like one",
        parameters.SimilarQuery,
        results.Hits,
        handlers.similar,
    ),
    Route("GET", "/v1/usage", "Report tokens and cost", parameters.UsageQuery, results.Usage, handlers.usage),
    Route(
        "GET",
        "/v1/limits",
        "Get the quotas that the agents last reported",
        parameters.NoParameters,
        results.Limits,
        handlers.limits,
    ),
    Route(
        "GET",
        "/v1/budgets",
        "Compare spend with the budgets",
        parameters.NoParameters,
        results.Budgets,
        handlers.budgets,
    ),
    Route(
        "GET", "/v1/causes", "Explain what a cost came from", parameters.CausesQuery, CostExplanation, handlers.causes
    ),
    Route("GET", "/v1/recap", "Summarise what was done", parameters.RecapQuery, Recap, code_handlers.recap),
    Route("GET", "/v1/runs", "List runs", parameters.RunsQuery, run_results.Runs, handlers.runs),
    Route(
        "GET",
        "/v1/erasure",
        "Preview what an erasure would remove",
        parameters.PreviewQuery,
        results.Erasure,
        handlers.erasure_preview,
    ),
)


def _action(path: str, summary: str, body: type[parameters.Body], handler: Callable[..., run_results.Done]) -> Route:
    return Route("POST", path, summary, body, run_results.Done, handler, acts=True)


def _look(path: str, summary: str, returns: Any, handler: Callable[..., Any]) -> Route:
    """Describe a route that only reads, but shows what is not in the history, and so is not for every token."""
    return Route("GET", path, summary, parameters.NoParameters, returns, handler, acts=True)


ROUTES = (
    *_READING_AND_ERASING,
    _action("/v1/runs", "Start a run", parameters.StartBody, action_handlers.start_run),
    _look(f"{_RUN}/screen", "Get a run's screen and its open question", run_results.Screen, action_handlers.screen),
    _look(f"{_RUN}/diff", "Get a run's changes", action_handlers.RunDiff, action_handlers.run_diff),
    _action(
        f"{_RUN}/input", "Type into a run that has no question open", parameters.InputBody, action_handlers.send_input
    ),
    _action(f"{_RUN}/answer", "Answer the question that a run showed", parameters.AnswerBody, action_handlers.answer),
    _action(f"{_RUN}/stop", "Stop a run", parameters.Body, action_handlers.stop_run),
    _action(f"{_RUN}/resume", "Resume a run", parameters.Body, action_handlers.resume_run),
    _action(f"{_RUN}/merge", "Merge a run's branch into its base", parameters.MergeBody, action_handlers.merge_run),
    _action(f"{_SESSION}/rename", "Set a session's title", parameters.TitleBody, action_handlers.rename_session),
    _action(f"{_SESSION}/pin", "Pin or unpin a session", parameters.PinBody, action_handlers.pin_session),
    _action(f"{_SESSION}/resume", "Resume a session as a run", parameters.SessionBody, action_handlers.resume_session),
    _action(
        f"{_SESSION}/handoff", "Hand a session to an agent", parameters.HandoffBody, action_handlers.hand_off_session
    ),
)


def refusal(error: MoorageError, route: Route | None = None) -> tuple[int, str]:
    """Return the HTTP status and the message for an error."""
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    if route and route.acts and type(error) is MoorageError:  # it could not be done, and would not be on a retry
        status = 409
    separator = "\n" if "\n" in error.message else ". "
    return status, separator.join(filter(None, (error.message, error.hint)))
