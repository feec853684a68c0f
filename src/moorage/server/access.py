"""Who may read, and who may erase.

A web page can make a browser send requests to loopback, also under a name of its own that it has pointed there. The
`Host` and `Origin` headers are what give such a request away.
"""

import asyncio
import re

from aiohttp import web

from moorage.server.sign_in import SignIns
from moorage.server.state import log
from moorage.server.tokens import TokenFile

_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?")
_LOG_SECONDS = 60


class Rejected(Exception):
    """A request that gets this status. The message holds nothing that the client sent."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


class Guards:
    def __init__(self, token: TokenFile, started_at: int, *, is_loopback: bool) -> None:
        self.sign_ins = SignIns(token, started_at)
        self._token, self._is_loopback = token, is_loopback
        self._unlogged: list[str] = []
        self._count = 0
        self._pause: asyncio.TimerHandle | None = None

    def check_host(self, request: web.BaseRequest) -> None:
        hosts = request.headers.getall("Host", [])
        if self._is_loopback and not (len(hosts) == 1 and _LOOPBACK_HOST.fullmatch(hosts[0])):
            raise self._refusal(403, "the Host header must be localhost, 127.0.0.1 or [::1]")

    def check_token(self, request: web.BaseRequest) -> None:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        offered = offered.strip() if scheme.lower() == "bearer" else ""
        if not (self._token.accepts(offered.encode(errors="replace")) or self.sign_ins.admits(request, offered)):
            why = "this needs `Authorization: Bearer TOKEN`, with what `moorage token` prints"
            raise self._refusal(401, why, {"WWW-Authenticate": "Bearer"})

    def wrong_method(self, allowed: list[str]) -> Rejected:
        return self._refusal(405, f"this takes only {' and '.join(allowed)}", {"Allow": ", ".join(allowed)})

    def check_erasing(self, request: web.BaseRequest) -> None:
        """On loopback, the host has been checked already."""
        if not self._is_loopback:
            raise self._refusal(403, "erasing is off, because the server is bound beyond loopback; use `moorage erase`")
        if "Origin" in request.headers:
            raise self._refusal(403, "a request with an Origin header may not erase")

    def _refusal(self, status: int, why: str, headers: dict[str, str] | None = None) -> Rejected:
        self._count += 1
        self._unlogged = list({*self._unlogged, why})
        if self._pause is None:
            self._log()
        return Rejected(status, why, headers)

    def _log(self) -> None:
        self._pause = None
        if self._count:
            log.warning(
                "Refused %d request%s: %s", self._count, "s" * (self._count > 1), "; ".join(sorted(self._unlogged))
            )
            self._count, self._unlogged = 0, []
            self._pause = asyncio.get_running_loop().call_later(_LOG_SECONDS, self._log)
