"""The server's recording proxy, for programs that outlive a single launch."""

import asyncio
import os
from collections.abc import Mapping

from aiohttp import web

from moorage.proxy.exchange import Exchange
from moorage.proxy.forwarder import Forwarder, error_response
from moorage.proxy.recorder_client import Recorder
from moorage.proxy.upstreams import Upstreams
from moorage.server.state import ServerState, log
from moorage.server.tokens import PROXY_PATH, TokenFile

_DRAIN_SECONDS = 10


def upstream_routes(flags: Mapping[str, str]) -> dict[str, str]:
    """Return the URL of each upstream, from the flags and the environment.

    Base URLs that point at a server's proxy are ignored, or the proxy could forward requests to itself for ever.
    """
    return Upstreams("", flags, {name: value for name, value in os.environ.items() if PROXY_PATH not in value}).routes


class Proxy:
    def __init__(self, server: ServerState, token: TokenFile, upstreams: Mapping[str, str]) -> None:
        self._server, self._token = server, token
        self._recorder = Recorder(server.target, self._log_lost_call)
        self._forwarder = Forwarder(upstreams, self._record)

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        offered, _, target = request.raw_path.removeprefix(PROXY_PATH).partition("/")
        if (launch := self._token.launch_id_of(offered)) is None:
            return error_response(404, "that is not a URL that `moorage token --proxy` gave")
        return await self._forwarder.forward(request, target, launch, None)

    async def close(self) -> None:
        await self._forwarder.close()
        await asyncio.to_thread(self._recorder.close, _DRAIN_SECONDS)

    def _record(self, exchange: Exchange) -> None:
        config = self._server.config_if_readable()
        if config and config.history_enabled:
            self._recorder.submit(exchange)

    def _log_lost_call(self, cause: str) -> None:
        self._server.lost_calls += 1
        log.error("A call was not recorded (%d so far): %s", self._server.lost_calls, cause)
