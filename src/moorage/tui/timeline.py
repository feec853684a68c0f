"""The screen for reading one session."""

import re
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from moorage.core.text import count, one_line
from moorage.render import formatting
from moorage.tui import actions, item_lines
from moorage.tui.backend import Changes, Erased, is_among
from moorage.tui.base_screen import Line, StateLine, View, fitted, footer
from moorage.tui.session_address import SessionAddress
from moorage.tui.transcript import Transcript


class TimelineView(View[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,space", "choose", "fold", tooltip="Fold, or follow a link"),
        Binding("o", "open_all", "all", tooltip="Unfold or fold all"),
        Binding("w", "whole", tooltip="The whole of a cut entry"),
        Binding("r", "raw", "raw", tooltip="The entry's raw payload"),
        Binding("left_square_bracket", "prompt(-1)", "prompts", key_display="[ ]", tooltip="From prompt to prompt"),
        Binding("right_square_bracket", "prompt(1)", tooltip="From prompt to prompt"),
        Binding("home,g", "start", tooltip="To the start"),
        Binding("end,G", "tail", "follow", tooltip="To the end, and follow it"),
        Binding("p", "parent", tooltip="Its parent session"),
        Binding("e", "export", "export", tooltip="Export it"),
        Binding("x", "erase", tooltip="Erase it"),
        Binding("escape,q", "app.pop_screen", "back", tooltip="Back"),
        Binding("question_mark", "app.help", "keys"),
    ]

    def __init__(self, named: SessionAddress, around: int | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(named.id)
        self._named, self._around = named, around
        self.transcript, self._heading = Transcript(), Line(id="heading")
        self.transcript.can_focus = True
        self.transcript.marked = re.compile("|".join(map(re.escape, words)), re.IGNORECASE) if words else None

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.transcript, StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self.transcript.open(self._named, around=self._around)

    def on_screen_resume(self) -> None:
        self.transcript.wake()

    def changed(self, changes: Changes) -> None:
        self.transcript.changed(changes)

    def forget(self, erased: Erased) -> None:
        if any(each.item.session and is_among(each.item.session.id, erased) for each in self.transcript.held):
            self.transcript.open(self._named, around=None if self.transcript.sticks else self._seq)

    def reload(self) -> None:
        self.transcript.reload()

    def on_transcript_gone(self) -> None:
        self.top.forget({self._named.id})

    def on_scroll_moved(self) -> None:
        if (session := self.transcript.session) is None:
            return self._heading.show("")
        place = "following" if self.transcript.sticks else f"#{self._seq}"
        title = fitted(one_line(session.title or session.id, 200), self.size.width - len(place) - 4, "bold")
        facts = [
            formatting.agent_label(session.agent),
            session.project_label,
            count(session.event_count, "entry", "entries"),
        ]
        facts += [f"{formatting.tokens(session.totals)} tokens", formatting.dollars(session.totals)]
        facts += [f"{session.parent_kind} of {session.parent_id[:8]}"] if session.parent_id else []
        about = Text(one_line(" · ".join(filter(None, facts))), "dim")
        return self._heading.show(
            Text.assemble(title, (f"  {place}\n", "green" if self.transcript.sticks else "dim"), about)
        )

    def action_choose(self) -> None:
        if (held := self.transcript.current) is None:
            return
        if child := held.item.session:
            self.app.push_screen(TimelineView(SessionAddress(child.id, child.agent, child.scope)))
        elif held.item.instead_of:
            self.transcript.go({"around": held.item.instead_of})
        elif item_lines.folds(held.item):
            held.is_open, held.lines, self.transcript.sticks = not held.is_open, None, False
            self.transcript.reveal()

    def action_open_all(self) -> None:
        self.transcript.opens_all = not self.transcript.opens_all
        for each in self.transcript.held:
            each.is_open, each.lines = self.transcript.opens_all, None
        self.transcript.reveal()

    def action_whole(self) -> None:
        self.transcript.sticks = False
        self.transcript.show_whole()

    def action_raw(self) -> None:
        from moorage.tui.payload import PayloadView

        if held := self.transcript.current:
            self.app.push_screen(PayloadView(self._named, list(filter(None, (held.item.seq, held.item.result_seq)))))

    def action_prompt(self, direction: int) -> None:
        """Or to the edge of what is held, from where more is loaded."""
        held = self.transcript.held
        if places := range(self.transcript.cursor + direction, len(held) if direction > 0 else -1, direction):
            prompts = (at for at in places if held[at].item.speaker and held[at].item.role == "user")
            self.transcript.land(next(prompts, places[-1]))

    def action_start(self) -> None:
        self.transcript.go({"after": 0})

    def action_tail(self) -> None:
        self.transcript.go({})

    def action_parent(self) -> None:
        if (session := self.transcript.session) and session.parent_id:
            self.app.push_screen(TimelineView(SessionAddress(session.parent_id, session.agent)))

    def action_export(self) -> None:
        actions.export(self.top, self._named)

    def action_erase(self) -> None:
        if session := self.transcript.session:
            actions.erase(self.top, self._named, session.title)

    @property
    def _seq(self) -> int | None:
        return self.transcript.current.item.seq if self.transcript.current else None
