"""What Moorage cannot do on some operating systems."""

import sys

from moorage.core.errors import MoorageError

HAS_TMUX = sys.platform != "win32"
HAS_FORK = sys.platform != "win32"
HAS_ENV_PROGRAM = sys.platform != "win32"  # `env`, which starts a command with more variables


class NeedsWsl(MoorageError):
    def __init__(self, what: str = "a run") -> None:
        super().__init__(f"{what} needs tmux, which Windows lacks: install Moorage in WSL, and use it there")


def require_tmux_support(what: str = "a run") -> None:
    if not HAS_TMUX:
        raise NeedsWsl(what)
