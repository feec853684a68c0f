"""The checks that decide who may read and who may erase.

A web page can make a browser send requests to loopback, even under its own host name (DNS rebinding). The `Host` and
`Origin` headers give such a request away.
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
    """An error that is sent to the client with this HTTP status. The message never quotes the request."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


class Guards:
    """The access checks for requests. Refusals are logged at most once a minute, so they cannot flood the log."""

    def __init__(self, token: TokenFile, started_at: int, *, is_loopback: bool) -> None:
        self.sign_ins = SignIns(token, started_at)
        self._token, self._is_loopback = token, is_loopback
        self._unlogged_reasons: list[str] = []
        self._unlogged_count = 0
        self._log_timer: asyncio.TimerHandle | None = None

    def check_host(self, request: web.BaseRequest) -> None:
        hosts = request.headers.getall("Host", [])
        if self._is_loopback and not (len(hosts) == 1 and _LOOPBACK_HOST.fullmatch(hosts[0])):
            raise self._refusal(403, "the Host header must be localhost, 127.0.0.1 or [::1]")

    def check_token(self, request: web.BaseRequest) -> None:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        offered = offered.strip() if scheme.lower() == "bearer" else ""
        if not (self._token.accepts(offered.encode(errors="replace")) or self.sign_ins.admits(request, offered)):
            reason = "this needs `Authorization: Bearer TOKEN`, with what `moorage token` prints"
            raise self._refusal(401, reason, {"WWW-Authenticate": "Bearer"})

    def wrong_method(self, allowed: list[str]) -> Rejected:
        return self._refusal(405, f"this takes only {' and '.join(allowed)}", {"Allow": ", ".join(allowed)})

    def check_erasing(self, request: web.BaseRequest) -> None:
        """Refuse to erase unless the server is bound to loopback and the request is not from a web page.

        The Host header must have been checked already.
        """
        if not self._is_loopback:
            raise self._refusal(403, "erasing is off, because the server is bound beyond loopback; use `moorage erase`")
        if "Origin" in request.headers:
            raise self._refusal(403, "a request with an Origin header may not erase")

    def _refusal(self, status: int, reason: str, headers: dict[str, str] | None = None) -> Rejected:
        self._unlogged_count += 1
        self._unlogged_reasons = list({*self._unlogged_reasons, reason})
        if self._log_timer is None:
            self._log_refusals()
        return Rejected(status, reason, headers)

    def _log_refusals(self) -> None:
        self._log_timer = None
        if self._unlogged_count:
            plural = "s" if self._unlogged_count > 1 else ""
            log.warning(
                "Refused %d request%s: %s", self._unlogged_count, plural, "; ".join(sorted(self._unlogged_reasons))
            )
            self._unlogged_count, self._unlogged_reasons = 0, []
            self._log_timer = asyncio.get_running_loop().call_later(_LOG_SECONDS, self._log_refusals)
