"""Forward a request to its upstream, and stream the response back as it arrives."""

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

MAX_LINE_BYTES = 65_536  # the limit in bytes on a request's URL or one header

_CONNECT_SECONDS = 30
_MAX_RECORDED_BYTES = 128 * 2**20  # how much of one response is recorded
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
_NOT_FORWARDED = _HOP_BY_HOP | {"host", "expect", session_identity.SESSION_HEADER}
_SECRET_NAME = re.compile("auth|key|token|cookie|secret|signature", re.IGNORECASE)


class Forwarder:
    """Relays requests to fixed upstreams, and passes each finished exchange to `record`."""

    def __init__(self, routes: Mapping[str, str], record: Callable[[Exchange], None]) -> None:
        self._routes = {name: (base, _proxy_for(base)) for name, base in routes.items()}
        self._record = record
        self._endpoints_without_usage: set[URL] = set()  # these reject a request that asks for usage
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
        )

    async def close(self) -> None:
        await self._client.close()

    async def forward(self, request: web.BaseRequest, target: str, launch: str, cwd: str | None) -> web.StreamResponse:
        """Relay and record one request. `target` is the raw route, path and query that follow the secret prefix."""
        path, question_mark, query = target.partition("?")
        route, slash, path = path.partition("/")
        if route not in self._routes or ".." in unquote(path).replace("\\", "/").split("/"):
            return error_response(404, "there is no such upstream")
        if "websocket" in request.headers.get("Upgrade", "").lower():
            return error_response(426, "WebSockets are not recorded; use HTTP")  # Codex then falls back to HTTP at once
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.content.read()
        headers = request.headers
        exchange = Exchange(
            launch,
            cwd,
            request.method,
            codec.replace_surrogates(slash + path),
            times.now(),
            {name: codec.replace_surrogates(headers[name]) for name in session_identity.HEADERS if name in headers},
            body,
            codec.replace_surrogates(headers.get("Content-Encoding", "")),
            [],
        )
        base, proxy = self._routes[route]
        exchange.variant = server_variant(base)
        began = time.perf_counter()
        try:
            return await self._relay(
                request, exchange, URL(base + slash + path + question_mark + query, encoded=True), proxy, began
            )
        except (asyncio.CancelledError, ConnectionResetError):
            exchange.error = HUNG_UP
            raise
        finally:
            exchange.duration_ms = round((time.perf_counter() - began) * 1000)
            pairs = [*headers.items(), *request.query.items()]
            exchange.secrets = [codec.replace_surrogates(value) for name, value in pairs if _SECRET_NAME.search(name)]
            self._record(exchange)

    async def _relay(
        self, request: web.BaseRequest, exchange: Exchange, url: URL, proxy: str | None, began: float
    ) -> web.StreamResponse:
        try:
            upstream, usage_filter = await self._send(request, exchange, url, proxy)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            exchange.status = 502
            via = " through the proxy" if proxy else ""
            exchange.error = f"cannot reach {url.host}:{url.port}{via}: {_cause(error)}"
            return error_response(502, exchange.error)
        async with upstream:  # leaving early closes the connection, which is what cancels the call
            exchange.status = upstream.status
            exchange.request_id = upstream.headers.get("request-id")
            exchange.response_encoding = upstream.headers.get("Content-Encoding", "")
            headers = _forwarded_headers(
                upstream.headers, _HOP_BY_HOP | {"content-length"} if usage_filter else _HOP_BY_HOP
            )
            response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
            received = 0
            await response.prepare(request)
            while True:
                try:
                    chunk = await upstream.content.readany()
                except (aiohttp.ClientError, OSError):
                    exchange.error = "the provider's answer was cut short"
                    if request.transport:  # close abruptly, so that the client also sees a truncated response
                        request.transport.close()
                    return response
                if chunk and exchange.first_byte_ms is None:
                    exchange.first_byte_ms = round((time.perf_counter() - began) * 1000)
                received += len(chunk)
                if chunk and received <= _MAX_RECORDED_BYTES:
                    exchange.response.append(chunk)
                output = usage_filter.feed(chunk) if usage_filter else chunk
                if output:
                    await response.write(output)
                if not chunk:
                    return response

    async def _send(
        self, request: web.BaseRequest, exchange: Exchange, url: URL, proxy: str | None
    ) -> tuple[aiohttp.ClientResponse, usage_chunk.UsageFilter | None]:
        """Send the request unchanged, unless the provider has to be asked to report usage."""
        send = partial(self._client.request, request.method, url, allow_redirects=False, proxy=proxy)
        endpoint = url.with_query(None)
        usage_request = (
            usage_chunk.with_usage_requested(exchange.request) if _may_ask_for_usage(request, exchange) else None
        )
        if usage_request and endpoint not in self._endpoints_without_usage:
            # Without Accept-Encoding the answer comes uncompressed, so that a chunk can be taken out of it.
            headers = _forwarded_headers(request.headers, _NOT_FORWARDED | {"content-length", "accept-encoding"})
            upstream = await send(headers=headers, data=usage_request)
            if upstream.status not in (400, 422):
                is_plain = upstream.ok and upstream.headers.get("Content-Encoding", "identity") == "identity"
                return upstream, usage_chunk.UsageFilter() if is_plain else None
            upstream.close()
        upstream = await send(
            headers=_forwarded_headers(request.headers, _NOT_FORWARDED), data=exchange.request or None
        )
        if usage_request and upstream.ok:
            self._endpoints_without_usage.add(endpoint)
        return upstream, None


def _may_ask_for_usage(request: web.BaseRequest, exchange: Exchange) -> bool:
    """Return whether the request may be edited to ask for usage. A compressed or signed body must not be."""
    is_signed = request.headers.get("Authorization", "").startswith("AWS4") or "Content-Digest" in request.headers
    return exchange.path.rstrip("/").endswith("/chat/completions") and not (is_signed or exchange.request_encoding)


def error_response(status: int, message: str) -> web.Response:
    """Return an error response in a shape that every vendor's SDK can display."""
    body = {"type": "error", "error": {"type": "api_error", "code": status, "message": f"Moorage's proxy: {message}"}}
    return web.Response(status=status, body=codec.encode(body), content_type="application/json")


def connection_options() -> dict[str, Any]:
    """Return options that stop aiohttp's server from decompressing bodies and logging what clients send."""
    quiet = logging.Logger("aiohttp", logging.CRITICAL + 1)
    return {"logger": quiet, "access_log": None, "auto_decompress": False, "max_field_size": MAX_LINE_BYTES}


def _forwarded_headers(headers: "CIMultiDictProxy[str]", left_out: frozenset[str]) -> "CIMultiDict[str]":
    dropped = left_out.union(headers.get("Connection", "").lower().replace(" ", "").split(","))
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in dropped)


def _proxy_for(base: str) -> str | None:
    # aiohttp's trust_env is not used, because it would also send the passwords in ~/.netrc.
    parts = urlsplit(base)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _cause(error: Exception) -> str:
    """Describe a connection error without using its own text, which can quote the URL's query."""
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
