"""The checks that decide who may read, who may erase and who may act.

A web page can make a browser send requests to loopback, even under its own host name (DNS rebinding). The `Host` and
`Origin` headers give such a request away.
"""

import asyncio
import re

from aiohttp import web

from moorage.server.sign_in import SignIns
from moorage.server.state import ServerState, log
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

    def __init__(self, server: ServerState, *, has_tls: bool, remote_actions: bool) -> None:
        home = server.config().home
        self._token, self._action_token = TokenFile(home), TokenFile(home, may_act=True)
        self.sign_ins = SignIns(self._token, self._action_token, server.started_at)
        self._is_loopback, self._scheme = server.is_loopback, "https" if has_tls else "http"
        self.allows_acting = server.is_loopback or (remote_actions and has_tls)
        self._unlogged_reasons: list[str] = []
        self._unlogged_count = 0
        self._log_timer: asyncio.TimerHandle | None = None

    def check_host(self, request: web.BaseRequest) -> None:
        hosts = request.headers.getall("Host", [])
        if self._is_loopback and not (len(hosts) == 1 and _LOOPBACK_HOST.fullmatch(hosts[0])):
            raise self._refusal(403, "the Host header must be localhost, 127.0.0.1 or [::1]")

    def check_token(self, request: web.BaseRequest) -> None:
        offered = _credential(request)
        is_token = self._token.accepts(offered.encode(errors="replace"))
        if not (is_token or self.sign_ins.admits(request, offered) or self._has_action_credential(request)):
            reason = "this needs `Authorization: Bearer TOKEN`, with what `moorage token` prints"
            raise self._refusal(401, reason, {"WWW-Authenticate": "Bearer"})

    def why_not_act(self, request: web.BaseRequest) -> str | None:
        """Return why a request may not act, or None if it may. The Host header must have been checked already."""
        if not self.allows_acting:
            return "acting is off, because the server is bound beyond loopback; it needs TLS and --remote-actions"
        if not self._has_action_credential(request):
            return "this needs a credential that may act, from `moorage web --act` or `moorage token --act`"
        own_origin = f"{self._scheme}://{request.headers.get('Host', '')}"
        if request.headers.getall("Origin", [own_origin]) != [own_origin]:
            return "a request from another origin may not act"
        return None

    def check_acting(self, request: web.BaseRequest) -> None:
        if reason := self.why_not_act(request):
            raise self._refusal(403, reason)

    def _has_action_credential(self, request: web.BaseRequest) -> bool:
        offered = _credential(request)
        return self._action_token.accepts(offered.encode(errors="replace")) or self.sign_ins.may_act(offered)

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


def _credential(request: web.BaseRequest) -> str:
    scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
    return offered.strip() if scheme.lower() == "bearer" else ""
