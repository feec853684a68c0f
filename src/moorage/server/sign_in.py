"""Browser sign-in: a link that works once is exchanged for a read-only pass.

Both are signed with the token, so `moorage web` needs no help from the server, and rotating the token revokes them. The
page stores the pass in its origin's storage, not in a cookie, because a browser sends a cookie to every port of a host.
"""

from aiohttp import web

from moorage.core import times
from moorage.server import static_files
from moorage.server.tokens import LINK_SECONDS, TokenFile

_PASS_SECONDS = 30 * 86_400


class SignIns:
    def __init__(self, token: TokenFile, started_at: int) -> None:
        self._token, self._started_at = token, started_at
        self._used: set[str] = set()

    def redeem(self, request: web.BaseRequest) -> web.Response:
        """Exchange a sign-in link for the page with a pass in it. Redirect if the link is used or expired."""
        code = request.query.get("code", "")
        issued_at = self._token.issued_at("link", code)
        # Used links are remembered only in memory, so a link made before this server started is refused.
        is_fresh = issued_at is not None and max(self._started_at, times.now() - LINK_SECONDS * 1000) <= issued_at
        if not is_fresh or code in self._used:
            return web.Response(status=303, headers={"Location": "/#/expired"})
        self._used.add(code)
        return static_files.page_with_pass(self._token.new_pass("page"))

    def admits(self, request: web.BaseRequest, offered: str) -> bool:
        """Return whether `offered` is a valid pass and the request only reads."""
        issued_at = self._token.issued_at("page", offered)
        return request.method == "GET" and issued_at is not None and times.now() - issued_at < _PASS_SECONDS * 1000
