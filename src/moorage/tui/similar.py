"""The screen that lists the sessions that are most like one."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from moorage.core.text import one_line
from moorage.services.results import Hits
from moorage.services.show_results import Events
from moorage.tui.backend import Erased, RequestFailed
from moorage.tui.base_screen import Line, StateLine, View, footer
from moorage.tui.connection import Repeater
from moorage.tui.hit_list import HitList
from moorage.tui.session_address import SessionAddress


class SimilarView(View[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "open"),
        Binding("l,ctrl+l", "similar", "sessions like this"),
        Binding("escape,q", "app.pop_screen", "back"),
    ]

    def __init__(self, address: SessionAddress) -> None:
        super().__init__(address.id)
        self._address = address
        self._heading = Line(Text("Sessions like", "dim"), id="heading")
        self.chooser = HitList()
        self._loader = Repeater(self, self._load, self._handle_failure, pause=0)
        self._is_current = False

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.chooser, StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self.chooser.show([], "Loading…")

    def on_screen_resume(self) -> None:
        if not self._is_current:
            self._loader.now()

    def on_chooser_chosen(self) -> None:
        self.action_open()

    def forget(self, erased: Erased) -> None:
        self.chooser.forget(erased)

    def reload(self) -> None:
        self._is_current = False
        self._loader.now()

    def action_open(self) -> None:
        self.chooser.open_selected()

    def action_similar(self) -> None:
        self.chooser.open_similar()

    async def _load(self) -> None:
        address, connection = self._address, self.dashboard.connection
        session = (await connection.get(Events, "/v1/sessions/{id}", **address.parameters, limit=1)).session
        self._heading.show(Text.assemble(("Sessions like ", "dim"), (one_line(session.title or session.id), "bold")))
        found = await connection.get(
            Hits, "/v1/similar", session=address.id, sessionAgent=address.agent, sessionScope=address.scope
        )
        self.chooser.show_hits(found.hits, "No other session is like this one.")
        self._is_current = True

    def _handle_failure(self, failure: RequestFailed) -> None:
        self.chooser.show([], one_line(f"Cannot look for similar sessions: {failure}"))
