"""The path from a request to its response: access checks, limits, parameter parsing, and errors as JSON."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar, cast, get_origin

import msgspec
from aiohttp import http_exceptions, web

from moorage.core import codec
from moorage.core.errors import InvalidInput, MoorageError
from moorage.core.text import one_line
from moorage.server import openapi, parameters, regex_search, routes, static_files
from moorage.server.access import Guards, Rejected
from moorage.server.handlers import Download
from moorage.server.proxy import Proxy
from moorage.server.regex_search import Scan
from moorage.server.routes import Route
from moorage.server.state import ServerState, action_log, log
from moorage.server.stream import StreamHub
from moorage.server.tokens import PROXY_PATH, SIGN_IN_PATH
from moorage.services import results

MAX_WAITING = 256
MAX_SCANS = 2
MAX_BODY_BYTES = 2**20 - 1  # below aiohttp's own limit

_Result = TypeVar("_Result")
_Handler = Callable[[web.BaseRequest, dict[str, str]], Awaitable[web.StreamResponse]]
_READING_THREADS, _ACTING_THREADS = 4, 8
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "Moorage",
}


class Dispatcher:
    """The handler of every request. It checks access, then passes the request to a route, a page or the proxy."""

    def __init__(self, server: ServerState, guards: Guards, hub: StreamHub, proxy: Proxy | None) -> None:
        self._server, self._guards, self._hub, self._proxy = server, guards, hub, proxy
        # Erasures and actions have threads of their own, so that reads never queue behind one.
        self._pools = {
            "GET": ThreadPoolExecutor(_READING_THREADS, "moorage-read"),
            "POST": ThreadPoolExecutor(_ACTING_THREADS, "moorage-act"),
            "DELETE": ThreadPoolExecutor(1),
        }
        self._waiting_requests = self._running_scans = 0
        self._router = web.UrlDispatcher()
        for route in routes.ROUTES:
            # aiohttp's default pattern for a path segment rejects braces, but a session id may contain them.
            self._router.add_route(route.method, route.path.replace("}", ":[^/]+}"), partial(self._handle, route))

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._respond(request)
        except Rejected as rejected:
            return error_response(rejected.status, str(rejected), rejected.headers)
        except MoorageError as failure:
            return error_response(*routes.refusal(failure))

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        self._guards.check_host(request)
        if request.raw_path.startswith(PROXY_PATH):
            if self._proxy is None:
                raise Rejected(404, "this server has no proxy; start it with --record")
            return await self._proxy(request)
        page = self._static_page(request) if request.method == "GET" else None
        if page is not None:
            for name, value in _HEADERS.items():
                page.headers.setdefault(name, value)
            return page
        if request.path.split("/")[1:2] == ["v1"]:
            self._guards.check_token(request)
        match = await self._router.resolve(cast(web.Request, request))
        if isinstance(match.http_exception, web.HTTPMethodNotAllowed):
            raise self._guards.wrong_method(sorted(match.http_exception.allowed_methods, reverse=True))
        if match.http_exception:
            raise Rejected(404, f"there is no such route; {routes.OPENAPI} lists them")
        return await cast(_Handler, match.handler)(request, match)

    async def _handle(
        self, route: Route, request: web.BaseRequest, path_parameters: dict[str, str]
    ) -> web.StreamResponse:
        if route.acts:
            self._guards.check_acting(request)
        # The web page may erase one session, if it may act.
        if route.method == "DELETE" and not (path_parameters and self._guards.why_not_act(request) is None):
            self._guards.check_erasing(request)
        query = await _parse_body(request, route) if route.method == "POST" else _parse_query(request, route)
        if route.path == routes.ACCESS:
            reason = self._guards.why_not_act(request)
            return _json_response(200, codec.encode(results.Access(reason is None, reason)))
        if route.path == routes.HEALTH:
            return _json_response(200, codec.encode(results.Health("ok")))
        if route.path == routes.OPENAPI:
            return _json_response(200, _openapi_document())
        if isinstance(query, parameters.StreamQuery):
            return await self._hub.serve(request, query.session, _HEADERS)
        arguments = {
            name: _convert_parameter(name, codec.replace_surrogates(text), routes.PATH_PARAMETERS[name])
            for name, text in path_parameters.items()
        }
        if self._waiting_requests >= MAX_WAITING:
            raise Rejected(429, f"{MAX_WAITING} requests are waiting already", {"Retry-After": "1"})
        self._waiting_requests += 1
        try:
            pool = self._pools[route.method]
            call = partial(self._call_handler, route, query, arguments)
            if route.method == "POST":
                call = partial(_logged, call, f"{request.remote} POST {one_line(request.rel_url.raw_path, 200)}")
            result = await asyncio.get_running_loop().run_in_executor(pool, call)
        except MoorageError as failure:
            return error_response(*routes.refusal(failure, route))
        finally:
            self._waiting_requests -= 1
        if isinstance(result, Download):
            return await _send_download(request, result)
        if isinstance(result, Scan):
            return _json_response(200, await self._run_scan(result))
        return _json_response(*result)

    def _static_page(self, request: web.BaseRequest) -> web.Response | None:
        path = request.rel_url.raw_path
        if path == SIGN_IN_PATH:
            return self._guards.sign_ins.redeem(request, allows_acting=self._guards.allows_acting)
        return static_files.response(path)

    def _call_handler(
        self, route: Route, query: parameters.NoParameters, arguments: dict[str, Any]
    ) -> tuple[int, bytes] | Scan | Download:
        """Call the route's handler and encode its result. This runs on a worker thread."""
        assert route.handler
        result = route.handler(self._server, query, **arguments)
        if isinstance(result, Scan | Download):
            return result
        if isinstance(result, results.Erasure) and result.archive_error:
            return 500, codec.encode(msgspec.to_builtins(result) | {"error": result.archive_error})
        return 200, codec.encode(result)

    async def _run_scan(self, scan: Scan) -> bytes:
        if self._running_scans >= MAX_SCANS:
            raise Rejected(429, f"{MAX_SCANS} searches without the index are running already", {"Retry-After": "1"})
        self._running_scans += 1
        try:
            return await regex_search.run(scan)
        except TimeoutError:
            reason = f"the search took over {regex_search.SECONDS} s; narrow it with a filter, or use `moorage search`"
            raise Rejected(422, reason) from None
        finally:
            self._running_scans -= 1


class Connection(web.RequestHandler):
    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """Answer a malformed or failed request with a JSON error.

        aiohttp's default answers in plain text and logs the header that it could not read, which may contain the token.
        """
        if status >= 500 and not isinstance(exc, ConnectionError):
            log.error("A request failed", exc_info=exc)
        if request.writer.output_size:
            raise ConnectionError("the answer had begun")
        if isinstance(exc, http_exceptions.LineTooLong):
            response = error_response(414, "the URL or a header is too long")
        else:
            response = error_response(
                status, "the request is not valid HTTP" if status < 500 else "a fault; see the server's log"
            )
        response.force_close()
        return response


@cache
def _openapi_document() -> bytes:
    return codec.encode(openapi.document())


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _json_response(status, codec.encode({"error": message}), headers)


def _json_response(status: int, body: bytes, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json", headers=_HEADERS | (headers or {}))


async def _send_download(request: web.BaseRequest, download: Download) -> web.StreamResponse:
    attachment_headers = {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename=session{download.suffix}",
    }
    with download.file as file:
        response = web.StreamResponse(headers=_HEADERS | attachment_headers)
        await response.prepare(request)
        while data := await asyncio.to_thread(file.read, 2**20):
            await response.write(data)
    return response


def _logged(call: Callable[[], _Result], request: str) -> _Result:
    """Perform an action, and log it. What was typed is left out, because it may be a secret."""
    action_log.info("Action from %s", request)
    try:
        return call()
    except MoorageError as error:
        action_log.info("Action from %s was not done (%s)", request, type(error).__name__)
        raise


async def _parse_body(request: web.BaseRequest, route: Route) -> parameters.NoParameters:
    if request.query:
        raise InvalidInput("this takes its parameters as JSON in the body, and none in the URL; nothing was done")
    if (request.content_length or 0) > MAX_BODY_BYTES or (request.body_exists and request.content_length is None):
        raise Rejected(413, f"a body needs a Content-Length of at most {MAX_BODY_BYTES:,}")
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=route.query)
    except (ValueError, RecursionError) as problem:
        raise InvalidInput(f"the body is wrong: {problem}") from None


def _parse_query(request: web.BaseRequest, route: Route) -> parameters.NoParameters:
    """Parse and validate the request's query parameters."""
    if request.body_exists:
        raise Rejected(413, "only a POST request takes a body")
    fields = {field.encode_name: field for field in msgspec.structs.fields(route.query)}
    # Ignoring a filter or a misspelt parameter would erase more than the client meant to.
    if route.method == "DELETE" and request.query.keys() - fields.keys():
        raise InvalidInput(f"this takes {' and '.join(fields) or 'no parameter'}, and no other; nothing was erased")
    arguments: dict[str, object] = {}
    for name, field in fields.items():
        values = [codec.replace_surrogates(value) for value in request.query.getall(name, [])]
        is_list = get_origin(getattr(field.type, "__origin__", None)) is list
        if (field.required and not values) or (len(values) > 1 and not is_list):
            raise InvalidInput(f"give the parameter {name} once")
        if values:
            arguments[field.name] = _convert_parameter(name, values if is_list else values[0], field.type)
    return route.query(**arguments)


def _convert_parameter(name: str, value: object, expected_type: Any) -> Any:
    try:
        return msgspec.convert(value, expected_type, strict=False)
    except msgspec.ValidationError as problem:
        raise InvalidInput(f"the parameter {name} is wrong: {problem}") from None
