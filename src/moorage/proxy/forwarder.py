"""Passing a request to its upstream, and the answer back as it comes."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from moorage.core import codec, times
from moorage.formats.usage import server_variant
from moorage.proxy import session_identity, usage_chunk
from moorage.proxy.exchange import HUNG_UP, Exchange

LONGEST_LINE = 65_536  # of a request's URL or one header

_CONNECT_SECONDS = 30
_KEPT_BYTES = 128 * 2**20  # of one answer
_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_NOT_FORWARDED = _HOP_BY_HOP | {"host", "expect", session_identity.OWN_HEADER}
_SECRET_NAME = re.compile("auth|key|token|cookie|secret|signature", re.IGNORECASE)


class Forwarder:
    def __init__(self, routes: Mapping[str, str], record: Callable[[Exchange], None]) -> None:
        self._routes = {name: (base, _proxy_for(base)) for name, base in routes.items()}
        self._record = record
        self._refusing_to_tell: set[URL] = set()  # where a request that asks for usage is turned down
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            max_line_size=LONGEST_LINE,
            max_field_size=LONGEST_LINE,
        )

    async def close(self) -> None:
        await self._client.close()

    async def forward(self, request: web.BaseRequest, target: str, launch: str, cwd: str | None) -> web.StreamResponse:
        """`target` is what follows the secret prefix: a route, a path and a query, as they were sent."""
        path, mark, query = target.partition("?")
        route, slash, path = path.partition("/")
        if route not in self._routes or ".." in unquote(path).replace("\\", "/").split("/"):
            return refusal(404, "there is no such upstream")
        if "websocket" in request.headers.get("Upgrade", "").lower():
            return refusal(426, "WebSockets are not recorded; use HTTP")  # on which Codex does, at once
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body, headers = await request.content.read(), request.headers
        exchange = Exchange(
            launch,
            cwd,
            request.method,
            codec.mend_text(slash + path),
            times.now(),
            {name: codec.mend_text(headers[name]) for name in session_identity.HEADERS if name in headers},
            body,
            codec.mend_text(headers.get("Content-Encoding", "")),
            [],
        )
        base, proxy = self._routes[route]
        exchange.variant = server_variant(base)
        began = time.perf_counter()
        try:
            return await self._relay(
                request, exchange, URL(base + slash + path + mark + query, encoded=True), proxy, began
            )
        except (asyncio.CancelledError, ConnectionResetError):
            exchange.error = HUNG_UP
            raise
        finally:
            exchange.duration_ms = round((time.perf_counter() - began) * 1000)
            pairs = [*headers.items(), *request.query.items()]
            exchange.secrets = [codec.mend_text(value) for name, value in pairs if _SECRET_NAME.search(name)]
            self._record(exchange)

    async def _relay(
        self, request: web.BaseRequest, exchange: Exchange, url: URL, proxy: str | None, began: float
    ) -> web.StreamResponse:
        try:
            upstream, hider = await self._send(request, exchange, url, proxy)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            exchange.status = 502
            exchange.error = f"cannot reach {url.host}:{url.port}{' through the proxy' * bool(proxy)}: {_cause(error)}"
            return refusal(502, exchange.error)
        async with upstream:  # leaving early closes the connection, which is what cancels the call
            exchange.status, exchange.request_id = upstream.status, upstream.headers.get("request-id")
            exchange.response_encoding = upstream.headers.get("Content-Encoding", "")
            headers = _passed_on(upstream.headers, _HOP_BY_HOP | {"content-length"} if hider else _HOP_BY_HOP)
            response, room = (
                web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers),
                _KEPT_BYTES,
            )
            await response.prepare(request)
            while True:
                try:
                    chunk = await upstream.content.readany()
                except (aiohttp.ClientError, OSError):
                    exchange.error = "the provider's answer was cut short"
                    if request.transport:  # with no proper end, so that the client sees it as that too
                        request.transport.close()
                    return response
                if chunk and exchange.first_byte_ms is None:
                    exchange.first_byte_ms = round((time.perf_counter() - began) * 1000)
                if chunk and (room := room - len(chunk)) >= 0:
                    exchange.response.append(chunk)
                if passed_on := hider.feed(chunk) if hider else chunk:
                    await response.write(passed_on)
                if not chunk:
                    return response

    async def _send(
        self, request: web.BaseRequest, exchange: Exchange, url: URL, proxy: str | None
    ) -> tuple[aiohttp.ClientResponse, usage_chunk.Hider | None]:
        """Send the request as it came, unless the provider has to be asked to tell its usage."""
        send = partial(self._client.request, request.method, url, allow_redirects=False, proxy=proxy)
        endpoint = url.with_query(None)
        asking = usage_chunk.asking(exchange.request) if _may_be_changed(request, exchange) else None
        if asking and endpoint not in self._refusing_to_tell:
            # Without Accept-Encoding the answer comes uncompressed, so that a chunk can be taken out of it.
            headers = _passed_on(request.headers, _NOT_FORWARDED | {"content-length", "accept-encoding"})
            upstream = await send(headers=headers, data=asking)
            if upstream.status not in (400, 422):
                is_plain = upstream.ok and upstream.headers.get("Content-Encoding", "identity") == "identity"
                return upstream, usage_chunk.Hider() if is_plain else None
            upstream.close()
        upstream = await send(headers=_passed_on(request.headers, _NOT_FORWARDED), data=exchange.request or None)
        if asking and upstream.ok:
            self._refusing_to_tell.add(endpoint)
        return upstream, None


def _may_be_changed(request: web.BaseRequest, exchange: Exchange) -> bool:
    """A body that is compressed or signed has to go as it is."""
    is_signed = request.headers.get("Authorization", "").startswith("AWS4") or "Content-Digest" in request.headers
    return exchange.path.rstrip("/").endswith("/chat/completions") and not (is_signed or exchange.request_encoding)


def refusal(status: int, message: str) -> web.Response:
    """In a shape that each vendor's SDK can show."""
    body = {"type": "error", "error": {"type": "api_error", "code": status, "message": f"Moorage's proxy: {message}"}}
    return web.Response(status=status, body=codec.encode(body), content_type="application/json")


def connection_options() -> dict[str, Any]:
    """For aiohttp's server, which would otherwise unpack bodies, and log what clients send."""
    quiet = logging.Logger("aiohttp", logging.CRITICAL + 1)
    return {"logger": quiet, "access_log": None, "auto_decompress": False, "max_field_size": LONGEST_LINE}


def _passed_on(headers: "CIMultiDictProxy[str]", left_out: frozenset[str]) -> "CIMultiDict[str]":
    named = headers.get("Connection", "").lower().replace(" ", "").split(",")
    return CIMultiDict((k, v) for k, v in headers.items() if (name := k.lower()) not in left_out and name not in named)


def _proxy_for(base: str) -> str | None:
    # Not aiohttp's trust_env, which would also add the passwords in ~/.netrc.
    parts = urlsplit(base)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _cause(error: Exception) -> str:
    """Never the error's own text, which can quote the URL's query."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'unknown')})"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.os_error.errno or 0
        is_plain = number > 0 and not isinstance(error, aiohttp.ClientSSLError)
        return os.strerror(number) if is_plain else error.os_error.strerror or type(error.os_error).__name__
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, TimeoutError):
        return f"no connection in {_CONNECT_SECONDS} s"
    return "it hung up" if isinstance(error, aiohttp.ClientConnectionError) else type(error).__name__
