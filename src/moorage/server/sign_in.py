"""How a browser gets in: a link that works once, for a pass that can only read.

Both are signed with the token, so `moorage web` needs no help from the server, and a rotation ends them. The page keeps
the pass in its origin's storage, because a browser sends a cookie to every port of a host.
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
        code = request.query.get("code", "")
        made_at = self._token.made_at("link", code)
        # What an earlier server has used is not known, so a link that is older than this one is refused.
        is_fresh = made_at is not None and max(self._started_at, times.now() - LINK_SECONDS * 1000) <= made_at
        if not is_fresh or code in self._used:
            return web.Response(status=303, headers={"Location": "/#/expired"})
        self._used.add(code)
        return static_files.with_pass(self._token.new_pass("page"))

    def admits(self, request: web.BaseRequest, offered: str) -> bool:
        made_at = self._token.made_at("page", offered)
        return request.method == "GET" and made_at is not None and times.now() - made_at < _PASS_SECONDS * 1000
