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
from moorage.tui.backend import Changes, Erased, is_erased
from moorage.tui.base_screen import Line, StateLine, View, fit_to_width, footer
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
        Binding("l", "similar", tooltip="Sessions like this one"),
        Binding("e", "export", "export", tooltip="Export it"),
        Binding("x", "erase", tooltip="Erase it"),
        Binding("escape,q", "app.pop_screen", "back", tooltip="Back"),
        Binding("question_mark", "app.help", "keys"),
    ]

    def __init__(self, address: SessionAddress, around: int | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(address.id)
        self._address, self._around = address, around
        self.transcript = Transcript()
        self._heading = Line(id="heading")
        self.transcript.can_focus = True
        self.transcript.highlight_pattern = (
            re.compile("|".join(map(re.escape, words)), re.IGNORECASE) if words else None
        )

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.transcript, StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self.transcript.open(self._address, around=self._around)

    def on_screen_resume(self) -> None:
        self.transcript.wake()

    def changed(self, changes: Changes) -> None:
        self.transcript.changed(changes)

    def forget(self, erased: Erased) -> None:
        if any(
            loaded.item.session and is_erased(loaded.item.session.id, erased) for loaded in self.transcript.loaded_items
        ):
            self.transcript.open(self._address, around=None if self.transcript.follows_tail else self._seq)

    def reload(self) -> None:
        self.transcript.reload()

    def on_transcript_gone(self) -> None:
        self.dashboard.forget({self._address.id})

    def on_scroll_moved(self) -> None:
        if (session := self.transcript.session) is None:
            return self._heading.show("")
        position = "following" if self.transcript.follows_tail else f"#{self._seq}"
        title = fit_to_width(one_line(session.title or session.id, 200), self.size.width - len(position) - 4, "bold")
        facts = [
            formatting.agent_label(session.agent),
            session.project_label,
            count(session.event_count, "entry", "entries"),
        ]
        facts += [f"{formatting.tokens(session.totals)} tokens", formatting.dollars(session.totals)]
        if session.parent_id:
            facts.append(f"{session.parent_kind} of {session.parent_id[:8]}")
        details = Text(one_line(" · ".join(filter(None, facts))), "dim")
        return self._heading.show(
            Text.assemble(title, (f"  {position}\n", "green" if self.transcript.follows_tail else "dim"), details)
        )

    def action_choose(self) -> None:
        if (current := self.transcript.current) is None:
            return
        if child := current.item.session:
            self.app.push_screen(TimelineView(SessionAddress(child.id, child.agent, child.scope)))
        elif current.item.instead_of:
            self.transcript.jump_to({"around": current.item.instead_of})
        elif item_lines.is_foldable(current.item):
            current.is_open = not current.is_open
            current.lines = None
            self.transcript.follows_tail = False
            self.transcript.reveal()

    def action_open_all(self) -> None:
        self.transcript.unfolds_all = not self.transcript.unfolds_all
        for loaded in self.transcript.loaded_items:
            loaded.is_open = self.transcript.unfolds_all
            loaded.lines = None
        self.transcript.reveal()

    def action_whole(self) -> None:
        self.transcript.follows_tail = False
        self.transcript.show_whole()

    def action_raw(self) -> None:
        from moorage.tui.payload import PayloadView

        if current := self.transcript.current:
            self.app.push_screen(
                PayloadView(self._address, list(filter(None, (current.item.seq, current.item.result_seq))))
            )

    def action_similar(self) -> None:
        self.dashboard.open_similar(self._address)

    def action_prompt(self, direction: int) -> None:
        """Move to the next or previous prompt. If none is loaded, move to the edge, which loads more."""
        loaded_items = self.transcript.loaded_items
        if indexes := range(self.transcript.cursor + direction, len(loaded_items) if direction > 0 else -1, direction):
            prompts = (
                index
                for index in indexes
                if loaded_items[index].item.speaker and loaded_items[index].item.role == "user"
            )
            self.transcript.move_cursor_to(next(prompts, indexes[-1]))

    def action_start(self) -> None:
        self.transcript.jump_to({"after": 0})

    def action_tail(self) -> None:
        self.transcript.jump_to({})

    def action_parent(self) -> None:
        session = self.transcript.session
        if session and session.parent_id:
            self.app.push_screen(TimelineView(SessionAddress(session.parent_id, session.agent)))

    def action_export(self) -> None:
        actions.export(self.dashboard, self._address)

    def action_erase(self) -> None:
        if session := self.transcript.session:
            actions.erase(self.dashboard, self._address, session.title)

    @property
    def _seq(self) -> int | None:
        return self.transcript.current.item.seq if self.transcript.current else None
