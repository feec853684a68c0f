"""From a request to its answer: the guards, the limits, the parameters, and an error as JSON."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, cast, get_origin

import msgspec
from aiohttp import http_exceptions, web

from moorage.core import codec
from moorage.core.errors import InvalidInput, MoorageError
from moorage.server import openapi, parameters, regex_search, routes, static_files
from moorage.server.access import Guards, Rejected
from moorage.server.handlers import Download
from moorage.server.proxy import Proxy
from moorage.server.regex_search import Scan
from moorage.server.routes import Route
from moorage.server.state import ServerState, log
from moorage.server.stream import Hub
from moorage.server.tokens import PROXY_PATH, SIGN_IN_PATH
from moorage.services import results

MOST_WAITING = 256
MOST_SCANS = 2

_Handler = Callable[[web.BaseRequest, dict[str, str]], Awaitable[web.StreamResponse]]
_READING_THREADS = 4
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "Moorage",
}


class Dispatcher:
    def __init__(self, site: ServerState, guards: Guards, hub: Hub, proxy: Proxy | None) -> None:
        self._site, self._guards, self._hub, self._proxy = site, guards, hub, proxy
        # Erasures have a thread of their own, so that reads never queue behind one.
        self._pools = {"GET": ThreadPoolExecutor(_READING_THREADS, "moorage-read"), "DELETE": ThreadPoolExecutor(1)}
        self._waiting = self._scans = 0
        self._router = web.UrlDispatcher()
        for route in routes.ROUTES:
            # By default a part of a path could not hold braces, which an id can.
            self._router.add_route(route.method, route.path.replace("}", ":[^/]+}"), partial(self._handle, route))

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._answer(request)
        except Rejected as rejected:
            return error(rejected.status, str(rejected), rejected.headers)
        except MoorageError as failure:
            return error(*routes.refusal(failure))

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self._guards.check_host(request)
        if request.raw_path.startswith(PROXY_PATH):
            if self._proxy is None:
                raise Rejected(404, "this server has no proxy; start it with --record")
            return await self._proxy(request)
        if request.method == "GET" and (page := self._page(request)) is not None:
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

    async def _handle(self, route: Route, request: web.BaseRequest, in_path: dict[str, str]) -> web.StreamResponse:
        if route.method == "DELETE":
            self._guards.check_erasing(request)
        if request.body_exists:
            raise Rejected(413, "no route takes a body")
        query = _query(request, route)
        if route.path == routes.HEALTH:
            return _json(200, codec.encode(results.Health("ok")))
        if route.path == routes.OPENAPI:
            return _json(200, _openapi_document())
        if isinstance(query, parameters.StreamQuery):
            return await self._hub.serve(request, query.session, _HEADERS)
        arguments = {
            name: _converted(name, codec.replace_surrogates(text), routes.PATH_PARAMETERS[name])
            for name, text in in_path.items()
        }
        if self._waiting >= MOST_WAITING:
            raise Rejected(429, f"{MOST_WAITING} requests are waiting already", {"Retry-After": "1"})
        self._waiting += 1
        try:
            pool = self._pools[route.method]
            answer = await asyncio.get_running_loop().run_in_executor(pool, self._work, route, query, arguments)
        finally:
            self._waiting -= 1
        if isinstance(answer, Download):
            return await _download(request, answer)
        return _json(200, await self._scan(answer)) if isinstance(answer, Scan) else _json(*answer)

    def _page(self, request: web.BaseRequest) -> web.Response | None:
        path = request.rel_url.raw_path
        return self._guards.sign_ins.redeem(request) if path == SIGN_IN_PATH else static_files.response(path)

    def _work(
        self, route: Route, query: parameters.NoParameters, arguments: dict[str, Any]
    ) -> tuple[int, bytes] | Scan | Download:
        assert route.handler
        answer = route.handler(self._site, query, **arguments)
        if isinstance(answer, Scan | Download):
            return answer
        if isinstance(answer, results.Erasure) and answer.archive_error:
            return 500, codec.encode(msgspec.to_builtins(answer) | {"error": answer.archive_error})
        return 200, codec.encode(answer)

    async def _scan(self, scan: Scan) -> bytes:
        if self._scans >= MOST_SCANS:
            raise Rejected(429, f"{MOST_SCANS} searches without the index are running already", {"Retry-After": "1"})
        self._scans += 1
        try:
            return await regex_search.run(scan)
        except TimeoutError:
            why = f"the search took over {regex_search.SECONDS} s; narrow it with a filter, or use `moorage search`"
            raise Rejected(422, why) from None
        finally:
            self._scans -= 1


class Connection(web.RequestHandler):
    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """aiohttp's own would answer in plain text, and log the header that it could not read, token and all."""
        if status >= 500 and not isinstance(exc, ConnectionError):
            log.error("A request failed", exc_info=exc)
        if request.writer.output_size:
            raise ConnectionError("the answer had begun")
        if isinstance(exc, http_exceptions.LineTooLong):
            response = error(414, "the URL or a header is too long")
        else:
            response = error(
                status, "the request is not valid HTTP" if status < 500 else "a fault; see the server's log"
            )
        response.force_close()
        return response


@cache
def _openapi_document() -> bytes:
    return codec.encode(openapi.document())


def error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _json(status, codec.encode({"error": message}), headers)


def _json(status: int, body: bytes, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json", headers=_HEADERS | (headers or {}))


async def _download(request: web.BaseRequest, download: Download) -> web.StreamResponse:
    saving = {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename=session{download.suffix}",
    }
    with download.file as file:
        response = web.StreamResponse(headers=_HEADERS | saving)
        await response.prepare(request)
        while data := await asyncio.to_thread(file.read, 2**20):
            await response.write(data)
    return response


def _query(request: web.BaseRequest, route: Route) -> parameters.NoParameters:
    fields = {field.encode_name: field for field in msgspec.structs.fields(route.query)}
    # An erasure that passed over a filter or a misspelt word would take more than was meant.
    if route.method == "DELETE" and request.query.keys() - fields.keys():
        raise InvalidInput(f"this takes {' and '.join(fields) or 'no parameter'}, and no other; nothing was erased")
    given: dict[str, object] = {}
    for name, field in fields.items():
        values = [codec.replace_surrogates(value) for value in request.query.getall(name, [])]
        is_list = get_origin(getattr(field.type, "__origin__", None)) is list
        if (field.required and not values) or (len(values) > 1 and not is_list):
            raise InvalidInput(f"give the parameter {name} once")
        if values:
            given[field.name] = _converted(name, values if is_list else values[0], field.type)
    return route.query(**given)


def _converted(name: str, given: object, kind: Any) -> Any:
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as problem:
        raise InvalidInput(f"the parameter {name} is wrong: {problem}") from None
