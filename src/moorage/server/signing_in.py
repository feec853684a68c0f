"""How a browser gets in: a link that works once, for a cookie that can only read.

Both are signed with the token, so `moorage web` needs no help from the server, and a rotation ends them.
"""

from aiohttp import web

from moorage import times
from moorage.server.tokens import LINK_SECONDS, TokenFile

_COOKIE_SECONDS = 30 * 86_400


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
        response = web.Response(status=303, headers={"Location": "/"})
        response.set_cookie(
            _cookie_name(request),
            self._token.new_pass("cookie"),
            max_age=_COOKIE_SECONDS,
            httponly=True,
            samesite="Strict",
            secure=request.secure or None,
        )
        return response

    def admits(self, request: web.BaseRequest) -> bool:
        # To a browser, a page on another port of this host is the same site, and so sends the cookie too.
        is_ours = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
        made_at = self._token.made_at("cookie", request.cookies.get(_cookie_name(request), ""))
        is_valid = made_at is not None and times.now() - made_at < _COOKIE_SECONDS * 1000
        return request.method == "GET" and is_ours and is_valid


def _cookie_name(request: web.BaseRequest) -> str:
    """A browser keeps one set of cookies for all of a host's ports."""
    address = request.get_extra_info("sockname")
    return f"moorage-{address[1] if address else 0}"
