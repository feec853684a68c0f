"""The secret tokens that the /v1 routes require, and the proxy paths and passes that are signed with them.

The token that may act is a secret of its own, so that nothing which can act can be made from the one that reads.
"""

import hmac
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal

from moorage.core import times
from moorage.core.errors import MoorageError, Refused
from moorage.platform import descriptors, permissions
from moorage.platform.files import add_file, make_folder, replace_file

PROXY_PATH, SIGN_IN_PATH = "/proxy/", "/sign-in"
LINK_SECONDS = 300

Purpose = Literal["proxy", "link", "page"]

_ROTATE_HINT = "`moorage token --rotate` makes a new one."


class TokenFile:
    def __init__(self, home: Path, *, may_act: bool = False) -> None:
        self.path = home / ("action-token" if may_act else "token")

    def ensure(self) -> str:
        """Return the token, creating it first if there is none."""
        if not os.path.lexists(self.path):
            make_folder(self.path.parent)
            with suppress(FileExistsError):
                add_file(self.path, [_new_token()])
        return self.read()

    def rotate(self) -> str:
        make_folder(self.path.parent)
        replace_file(self.path, [_new_token()])
        return self.read()

    def read(self) -> str:
        try:
            with open(descriptors.open_to_read(self.path), "rb", buffering=0) as file:
                is_exposed = permissions.is_exposed(self.path)
                token = (file.read(1024) or b"").strip()
        except OSError as error:
            raise MoorageError(f"cannot read {self.path}: {error.strerror}", hint=_ROTATE_HINT) from None
        if is_exposed:
            raise Refused(f"others may have read {self.path}, because it is not private", hint=_ROTATE_HINT)
        if not re.fullmatch(b"[!-~]{16,512}", token):
            raise Refused(f"{self.path} holds no token of at least 16 characters", hint=_ROTATE_HINT)
        return token.decode()

    def accepts(self, offered: bytes) -> bool:
        """Return whether `offered` is the token. The file is read each time, so a rotation applies at once."""
        with suppress(MoorageError):
            return secrets.compare_digest(offered, self.read().encode())
        return False

    def new_proxy_path(self) -> str:
        """Return a new path to the proxy.

        It is signed with the token, so nothing has to be stored, and it cannot be used to read history.
        """
        return PROXY_PATH + self._signed("proxy", secrets.token_hex(8))

    def launch_id_of(self, offered: str) -> str | None:
        """Return the launch id in a proxy path's signed part, or None if the signature is wrong."""
        return self._verified("proxy", offered)

    def new_pass(self, purpose: Purpose) -> str:
        return self._signed(purpose, f"{times.now()}.{secrets.token_hex(8)}")

    def issued_at(self, purpose: Purpose, offered: str) -> int | None:
        """Return when a pass was issued, or None if `offered` is not a pass for that purpose."""
        text = self._verified(purpose, offered)
        return int(text.partition(".")[0]) if text else None

    def _verified(self, purpose: Purpose, offered: str) -> str | None:
        """Return the text that `offered` signs, or None if the signature is wrong."""
        text = offered.partition("-")[0].encode(errors="replace").decode()
        with suppress(MoorageError):
            if secrets.compare_digest(offered.encode(errors="replace"), self._signed(purpose, text).encode()):
                return text
        return None

    def _signed(self, purpose: Purpose, text: str) -> str:
        return f"{text}-{hmac.new(self.read().encode(), f'{purpose} {text}'.encode(), 'sha256').hexdigest()[:32]}"


def _new_token() -> bytes:
    return f"{secrets.token_hex(32)}\n".encode()
