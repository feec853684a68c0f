"""What every screen can ask of the dashboard. `app.py` adds the screens themselves."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from textual.app import App
from textual.screen import Screen

from moorage.core.text import terminal_safe
from moorage.services.results import Status
from moorage.tui.backend import Backend, Declined, Erased, RequestFailed
from moorage.tui.connection import Connection
from moorage.tui.run_commands import RunCommands
from moorage.tui.session_address import SessionAddress

Feature = Literal["erasing", "archive"]

_LACKS = {
    "erasing": "This server does not erase. Use `moorage erase` on its machine.",
    "archive": "This server has no archive, so there is no more history to list.",
}


class Dashboard(App[None], inherit_bindings=False):
    def __init__(self, backend: Backend, controls: RunCommands | None) -> None:
        super().__init__()
        self.link = Connection(backend)
        self.controls = controls  # None if the runs are on another machine
        self._status: Status | None = None
        self._complaint = ""
        self._doing: list[str] = []
        self._lacking: set[Feature] = set()

    @abstractmethod
    def read(self, named: SessionAddress, around: int | None = None, words: Sequence[str] = ()) -> None:
        """Open a session's timeline."""

    @abstractmethod
    def forget(self, erased: Erased) -> None:
        """Make every screen drop what it has of those sessions."""

    @abstractmethod
    def reload(self) -> None:
        """Make every screen ask for its content again."""

    @abstractmethod
    def close(self, view: Screen[Any]) -> None:
        """Close a screen, and all that were opened from it."""

    @abstractmethod
    def refresh_runs(self) -> None:
        """Ask for the list of runs again."""

    @abstractmethod
    def show_state(self) -> None:
        """Redraw the line that tells of the connection and of work in progress."""

    def say(self, text: str, *, is_bad: bool = False) -> None:
        self.notify(
            terminal_safe(text)[:1500],
            severity="error" if is_bad else "information",
            timeout=15 if is_bad else 4,
            markup=False,
        )

    def trouble(self, trouble: RequestFailed) -> None:
        """Of work that nobody asked for, and that is tried again: say it once. A lost server shows by itself."""
        if isinstance(trouble, Declined) and str(trouble) != self._complaint:
            self._complaint = str(trouble)
            self.say(self._complaint, is_bad=True)

    def lacks(self, feature: Feature) -> None:
        if feature not in self._lacking:
            self._lacking.add(feature)
            self.say(_LACKS[feature], is_bad=True)
            self.show_state()

    def can(self, feature: Feature) -> bool:
        if feature in self._lacking:
            self.bell()
        elif feature == "erasing" and self._status and not self._status.erasing:
            self.lacks(feature)
        return feature not in self._lacking

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        self._doing.append(doing)
        self.show_state()
        try:
            yield
        finally:
            self._doing.remove(doing)
            self.show_state()
