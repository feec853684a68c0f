"""A widget that shows a window of one session's items. It loads pages in both directions, and follows the tail."""

from bisect import bisect_right

from textual.message import Message

from moorage.core.text import one_line
from moorage.render.timeline.model import Item
from moorage.services.results import Session
from moorage.services.show_results import Timeline
from moorage.tui.backend import Changes, ErrorResponse, RequestFailed
from moorage.tui.base_screen import dashboard_of
from moorage.tui.connection import Repeater, is_missing_route
from moorage.tui.session_address import SessionAddress
from moorage.tui.virtual_scroll import LoadedItem, Scroll

_PAGE_SIZE = 100  # entries
_MAX_LOADED = 1_200  # items
_NEAR_THE_EDGE = 25


class Transcript(Scroll):
    class Gone(Message):
        """A message that the session is no longer in the store."""

    def __init__(self) -> None:
        super().__init__()
        self.address: SessionAddress | None = None
        self.session: Session | None = None
        self.unfolds_all = False
        self._next_before: int | None = None
        self._next_after: int | None = None
        self._settled_seq = 0
        self._is_behind = False
        self._jump: dict[str, int] | None = None
        self._seq_to_expand: int | None = None
        self._loader = Repeater(self, self._load, self._handle_failure, pause=0.1)

    def open(self, address: SessionAddress | None, *, around: int | None = None, delay: float = 0) -> None:
        self.address = address
        self.session = None
        self.empty_text = "Loading…" if address else ""
        self.splice(0, len(self.loaded_items), [])
        self.jump_to({} if around is None else {"around": around, "whole": around}, delay)

    def jump_to(self, where: dict[str, int], delay: float = 0) -> None:
        """Load the page that the timeline parameters in `where` select, or the tail if `where` is empty."""
        self._jump = where
        self._loader.now(delay)

    def reload(self) -> None:
        if self._jump is None:
            self._jump = {} if self.follows_tail or not self.current else {"around": self.current.item.seq}
        self._loader.now()

    def changed(self, changes: Changes) -> None:
        ids = {self.address and self.address.id, self.session and self.session.id}
        if ids & changes.replaced:
            self.reload()
        elif ids & changes.written or (changes.written and not self.session):
            self._is_behind = True
            self._loader.soon()

    def wake(self) -> None:
        self._loader.soon()

    def show_whole(self) -> None:
        if self.current:
            self.current.is_open = True
            self._seq_to_expand = self.current.item.seq
            self._loader.now()

    def is_at_the_end(self) -> bool:
        return self._next_after is None

    def on_scroll_moved(self) -> None:
        if self._wants_older() or self._wants_newer():
            self._loader.soon()

    def _wants_older(self) -> bool:
        return self._next_before is not None and self.in_view.start < _NEAR_THE_EDGE

    def _wants_newer(self) -> bool:
        return self._next_after is not None and len(self.loaded_items) - self.in_view.stop < _NEAR_THE_EDGE

    async def _load(self) -> None:
        """Do the most urgent pending load: a jump, one entry in full, an older page, or a newer one."""
        if self.address is None:
            return
        if (jump := self._jump) is not None:
            self._finish_jump(await self._fetch_page(**jump), jump)
        elif (seq := self._seq_to_expand) is not None:
            page = await self._fetch_page(after=seq - 1, limit=1, whole=seq)
            self._seq_to_expand = None
            self._replace(self._index_after(seq - 1), self._index_after(seq), page.items)
        elif self._wants_older():
            page = await self._fetch_page(before=self._next_before)
            self._next_before = page.next_before
            self._replace(0, 0, page.items)
            self._trim(keep_the_start=True)
        elif self._wants_newer() or (self._is_behind and self._next_after is None):
            await self._load_newer()
        else:
            return
        self._loader.soon()

    async def _load_newer(self) -> None:
        """Load the next page, starting after the last item that can no longer change."""
        after = min(self._settled_seq, self._next_after or self._settled_seq)
        after = max(after, (self._next_before or 0) - 1)
        self._is_behind = False
        try:
            page = await self._fetch_page(after=after)
        except BaseException:
            self._is_behind = True
            raise
        self._next_after, self._settled_seq = page.next_after, page.settled_seq
        self._replace(self._index_after(after), len(self.loaded_items), page.items)
        self._trim(keep_the_start=False)
        if self.follows_tail and self._next_after is not None:  # the tail is too far ahead to reach page by page
            self._jump = {}

    async def _fetch_page(self, limit: int = _PAGE_SIZE, **where: int | None) -> Timeline:
        assert self.address
        page = await dashboard_of(self).connection.get(
            Timeline, "/v1/sessions/{id}/timeline", limit=limit, **where, **self.address.parameters
        )
        self.session = page.session
        self.empty_text = "Nothing has been said in this session."
        return page

    def _finish_jump(self, page: Timeline, jump: dict[str, int]) -> None:
        """Replace all items with the page that a jump loaded, and put the cursor on its target."""
        self._jump = None
        self.follows_tail = not jump
        self._next_before, self._next_after, self._settled_seq = page.next_before, page.next_after, page.settled_seq
        self._replace(0, len(self.loaded_items), page.items)
        if jump and self.loaded_items:
            seq = jump.get("around", 0)
            exact = [
                i for i, loaded in enumerate(self.loaded_items) if seq in (loaded.item.seq, loaded.item.result_seq)
            ]
            pattern = self.highlight_pattern
            if "whole" in jump and pattern:
                exact.sort(
                    key=lambda i: not pattern.search(self.loaded_items[i].item.input + self.loaded_items[i].item.text)
                )
            index = exact[0] if exact else min(self._index_after(seq), len(self.loaded_items) - 1)
            if "whole" in jump:
                self.loaded_items[index].is_open = True
                self.loaded_items[index].lines = None
            self.move_cursor_to(index)

    def _replace(self, start: int, end: int, items: list[Item]) -> None:
        """Replace a range of items. Items that the user has unfolded stay unfolded."""
        old: dict[tuple[int, str], list[LoadedItem]] = {}
        for loaded in self.loaded_items[start:end]:
            old.setdefault((loaded.item.seq, loaded.item.kind), []).append(loaded)
        new = []
        for item in items:
            alike = old.get((item.seq, item.kind))
            if not alike:
                new.append(LoadedItem(item, item.open or self.unfolds_all))
                continue
            previous = alike.pop(0)
            # An item that was loaded in full is not replaced by its cut version.
            if previous.item == item or (item.cut and len(previous.item.text) > len(item.text)):
                new.append(previous)
            else:
                new.append(LoadedItem(item, previous.is_open))
        self.splice(start, end, new)

    def _trim(self, *, keep_the_start: bool) -> None:
        """Drop items from one end if too many are loaded."""
        if len(self.loaded_items) <= _MAX_LOADED:
            return
        if keep_the_start:
            seq = self.loaded_items[max(_MAX_LOADED, self.in_view.stop) - 1].item.seq
            if (end := self._index_after(seq)) < len(self.loaded_items):
                self._next_after = seq
                self.splice(end, len(self.loaded_items), [])
        elif self.in_view.start > len(self.loaded_items) - _MAX_LOADED + _NEAR_THE_EDGE * 2:
            self._next_before = self.loaded_items[-_MAX_LOADED].item.seq
            self.splice(0, self._index_after(self._next_before - 1), [])
        elif self._next_after is None:  # the user is far behind the tail, so the tail can be dropped
            self._trim(keep_the_start=True)

    def _index_after(self, seq: int) -> int:
        """Return the index of the first item after a seq."""
        return bisect_right(self.loaded_items, seq, key=lambda loaded: loaded.item.seq)

    def _handle_failure(self, failure: RequestFailed) -> None:
        if isinstance(failure, ErrorResponse) and failure.status == 404 and not is_missing_route(failure):
            was_there = self.session
            self.session = None
            self._jump = {}
            self.empty_text = "Nothing of this session is in the store."
            self.splice(0, len(self.loaded_items), [])
            if was_there:
                self.post_message(self.Gone())
        elif self.loaded_items:
            dashboard_of(self).report_failure(failure)
        else:
            self.empty_text = one_line(f"Cannot read it: {failure}")
            self.refresh()
