"""Browser sign-in: a link that works once is exchanged for a pass.

Both are signed with a token, so `moorage web` needs no help from the server, and rotating the token revokes them. A
pass may act only if its link was signed with the token that may. The page stores the pass in its origin's storage, not
in a cookie, because a browser sends a cookie to every port of a host.
"""

from aiohttp import web

from moorage.core import times
from moorage.server import static_files
from moorage.server.tokens import LINK_SECONDS, TokenFile

_READING_PASS_SECONDS = 30 * 86_400
_ACTING_PASS_SECONDS = 7 * 86_400


class SignIns:
    def __init__(self, token: TokenFile, action_token: TokenFile, started_at: int) -> None:
        self._token, self._action_token, self._started_at = token, action_token, started_at
        self._used: set[str] = set()

    def redeem(self, request: web.BaseRequest, *, allows_acting: bool) -> web.Response:
        """Exchange a sign-in link for the page with a pass in it. Redirect if the link is used or expired."""
        code = request.query.get("code", "")
        signer = self._action_token if self._action_token.issued_at("link", code) else self._token
        issued_at = signer.issued_at("link", code)
        # Used links are remembered only in memory, so a link made before this server started is refused.
        is_fresh = issued_at is not None and max(self._started_at, times.now() - LINK_SECONDS * 1000) <= issued_at
        if not is_fresh or code in self._used:
            return web.Response(status=303, headers={"Location": "/#/expired"})
        self._used.add(code)
        # A pass that may act must not cross a network unencrypted.
        return static_files.page_with_pass((signer if allows_acting else self._token).new_pass("page"))

    def admits(self, request: web.BaseRequest, offered: str) -> bool:
        """Return whether `offered` is a valid pass for reading, and the request only reads."""
        return request.method == "GET" and _is_valid(self._token, offered, _READING_PASS_SECONDS)

    def may_act(self, offered: str) -> bool:
        return _is_valid(self._action_token, offered, _ACTING_PASS_SECONDS)


def _is_valid(signer: TokenFile, offered: str, seconds: int) -> bool:
    issued_at = signer.issued_at("page", offered)
    return issued_at is not None and times.now() - issued_at < seconds * 1000
