"""The recording proxy, for programs that outlive a launch."""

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


def routes(flags: Mapping[str, str]) -> dict[str, str]:
    """Base URLs that lead to a server's proxy are passed over, or it could be sent its own requests for ever."""
    return Upstreams("", flags, {name: value for name, value in os.environ.items() if PROXY_PATH not in value}).routes


class Proxy:
    def __init__(self, site: ServerState, token: TokenFile, upstreams: Mapping[str, str]) -> None:
        self._site, self._token = site, token
        self._recorder = Recorder(site.target, self._note_loss)
        self._forwarder = Forwarder(upstreams, self._record)

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        offered, _, target = request.raw_path.removeprefix(PROXY_PATH).partition("/")
        if (launch := self._token.launch_of(offered)) is None:
            return error_response(404, "that is not a URL that `moorage token --proxy` gave")
        return await self._forwarder.forward(request, target, launch, None)

    async def close(self) -> None:
        await self._forwarder.close()
        await asyncio.to_thread(self._recorder.close, _DRAIN_SECONDS)

    def _record(self, exchange: Exchange) -> None:
        if (current := self._site.sure_config()) and current.history_enabled:
            self._recorder.submit(exchange)

    def _note_loss(self, cause: str) -> None:
        self._site.lost_calls += 1
        log.error("A call was not recorded (%d so far): %s", self._site.lost_calls, cause)
