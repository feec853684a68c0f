"""The operations that every screen can ask of the dashboard. `app.py` adds the screens themselves."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from textual.app import App
from textual.screen import Screen

from moorage.core.text import terminal_safe
from moorage.platform.config import Config
from moorage.services.results import Status
from moorage.tui.backend import Backend, Erased, ErrorResponse, RequestFailed
from moorage.tui.connection import Connection
from moorage.tui.run_commands import RunCommands
from moorage.tui.session_address import SessionAddress

Feature = Literal["erasing", "archive"]

_MISSING_FEATURE_MESSAGES = {
    "erasing": "This server does not erase. Use `moorage erase` on its machine.",
    "archive": "This server has no archive, so there is no more history to list.",
}


class Dashboard(App[None], inherit_bindings=False):
    def __init__(self, backend: Backend, local_config: Config | None) -> None:
        super().__init__()
        self.connection = Connection(backend)
        self.run_commands = RunCommands(self.connection, local_config)
        self.why_not_act: str | None = None  # set if the server does not let this dashboard control runs
        self._status: Status | None = None
        self._last_failure = ""
        self._activities: list[str] = []
        self._missing_features: set[Feature] = set()

    @abstractmethod
    def open_timeline(self, address: SessionAddress, around: int | None = None, words: Sequence[str] = ()) -> None:
        """Open a session's timeline."""

    @abstractmethod
    def open_similar(self, address: SessionAddress) -> None:
        """List the sessions that are most like one."""

    @abstractmethod
    def forget(self, erased: Erased) -> None:
        """Make every screen drop what it has of those sessions."""

    @abstractmethod
    def reload(self) -> None:
        """Make every screen ask for its content again."""

    @abstractmethod
    def close_screen(self, view: Screen[Any]) -> None:
        """Close a screen and every screen that was opened from it."""

    @abstractmethod
    def refresh_runs(self) -> None:
        """Ask for the list of runs again."""

    @abstractmethod
    def show_state(self) -> None:
        """Redraw the state line, which shows the connection and the work in progress."""

    @property
    def default_agent(self) -> str:
        return self._status.default_agent if self._status else ""

    def show_message(self, text: str, *, is_error: bool = False) -> None:
        self.notify(
            terminal_safe(text)[:1500],
            severity="error" if is_error else "information",
            timeout=15 if is_error else 4,
            markup=False,
        )

    def report_failure(self, failure: RequestFailed) -> None:
        """Show the failure of background work, but only once, because that work is retried.

        A lost connection is left out, since the state line shows it.
        """
        if isinstance(failure, ErrorResponse) and str(failure) != self._last_failure:
            self._last_failure = str(failure)
            self.show_message(self._last_failure, is_error=True)

    def report_missing(self, feature: Feature) -> None:
        """Record that the server lacks a feature, and tell the user the first time."""
        if feature not in self._missing_features:
            self._missing_features.add(feature)
            self.show_message(_MISSING_FEATURE_MESSAGES[feature], is_error=True)
            self.show_state()

    def supports(self, feature: Feature) -> bool:
        """Return whether the server has a feature. If not, tell the user or ring the bell."""
        if feature in self._missing_features:
            self.bell()
        elif feature == "erasing" and self._status and not self._status.erasing:
            self.report_missing(feature)
        return feature not in self._missing_features

    @contextmanager
    def busy(self, activity: str) -> Iterator[None]:
        """Show an activity on the state line for the duration of the block."""
        self._activities.append(activity)
        self.show_state()
        try:
            yield
        finally:
            self._activities.remove(activity)
            self.show_state()
