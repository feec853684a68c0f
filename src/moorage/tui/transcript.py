"""One session's items: a window on them that pages both ways, and follows the tail."""

from bisect import bisect_right

from textual.message import Message

from moorage.core.text import one_line
from moorage.render.timeline.items import Item
from moorage.services.results import Session, Timeline
from moorage.tui.backend import Changes, Declined, RequestFailed
from moorage.tui.base_screen import top_of
from moorage.tui.connection import Repeater, is_missing_route
from moorage.tui.session_address import SessionAddress
from moorage.tui.virtual_scroll import Held, Scroll

_PAGE = 100  # entries
_MOST_HELD = 1_200  # items
_NEAR_THE_EDGE = 25


class Transcript(Scroll):
    class Gone(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.named: SessionAddress | None = None
        self.session: Session | None = None
        self.opens_all = False
        self._before: int | None = None
        self._after: int | None = None
        self._settled = 0
        self._is_behind = False
        self._jump: dict[str, int] | None = None
        self._whole: int | None = None
        self._loader = Repeater(self, self._load, self._trouble, pause=0.1)

    def open(self, named: SessionAddress | None, *, around: int | None = None, delay: float = 0) -> None:
        self.named, self.session, self.when_empty = named, None, "Loading…" * bool(named)
        self.splice(0, len(self.held), [])
        self.go({} if around is None else {"around": around, "whole": around}, delay)

    def go(self, where: dict[str, int], delay: float = 0) -> None:
        """With no seq, to the tail."""
        self._jump = where
        self._loader.now(delay)

    def reload(self) -> None:
        if self._jump is None:
            self._jump = {} if self.sticks or not self.current else {"around": self.current.item.seq}
        self._loader.now()

    def changed(self, changes: Changes) -> None:
        ids = {self.named and self.named.id, self.session and self.session.id}
        if ids & changes.replaced:
            self.reload()
        elif ids & changes.written or (changes.written and not self.session):
            self._is_behind = True
            self._loader.soon()

    def wake(self) -> None:
        self._loader.soon()

    def show_whole(self) -> None:
        if self.current:
            self.current.is_open, self._whole = True, self.current.item.seq
            self._loader.now()

    def is_at_the_end(self) -> bool:
        return self._after is None

    def on_scroll_moved(self) -> None:
        if self._wants_older() or self._wants_newer():
            self._loader.soon()

    def _wants_older(self) -> bool:
        return self._before is not None and self.in_view.start < _NEAR_THE_EDGE

    def _wants_newer(self) -> bool:
        return self._after is not None and len(self.held) - self.in_view.stop < _NEAR_THE_EDGE

    async def _load(self) -> None:
        if self.named is None:
            return
        if (jump := self._jump) is not None:
            self._land(await self._page(**jump), jump)
        elif (seq := self._whole) is not None:
            page, self._whole = await self._page(after=seq - 1, limit=1, whole=seq), None
            self._replace(self._place(seq - 1), self._place(seq), page.items)
        elif self._wants_older():
            page = await self._page(before=self._before)
            self._before = page.next_before
            self._replace(0, 0, page.items)
            self._trim(keep_the_start=True)
        elif self._wants_newer() or (self._is_behind and self._after is None):
            await self._extend()
        else:
            return
        self._loader.soon()

    async def _extend(self) -> None:
        after = min(self._settled, self._after or self._settled)
        after, self._is_behind = max(after, (self._before or 0) - 1), False
        try:
            page = await self._page(after=after)
        except BaseException:
            self._is_behind = True
            raise
        self._after, self._settled = page.next_after, page.settled_seq
        self._replace(self._place(after), len(self.held), page.items)
        self._trim(keep_the_start=False)
        if self.sticks and self._after is not None:  # too far behind to page there
            self._jump = {}

    async def _page(self, limit: int = _PAGE, **where: int | None) -> Timeline:
        assert self.named
        page = await top_of(self).link.get(
            Timeline, "/v1/sessions/{id}/timeline", limit=limit, **where, **self.named.parameters
        )
        self.session, self.when_empty = page.session, "Nothing has been said in this session."
        return page

    def _land(self, page: Timeline, jump: dict[str, int]) -> None:
        self._jump, self.sticks = None, not jump
        self._before, self._after, self._settled = page.next_before, page.next_after, page.settled_seq
        self._replace(0, len(self.held), page.items)
        if jump and self.held:
            seq = jump.get("around", 0)
            exact = [at for at, each in enumerate(self.held) if seq in (each.item.seq, each.item.result_seq)]
            if marked := "whole" in jump and self.marked:
                exact.sort(key=lambda at: not marked.search(self.held[at].item.input + self.held[at].item.text))
            place = exact[0] if exact else min(self._place(seq), len(self.held) - 1)
            if "whole" in jump:
                self.held[place].is_open, self.held[place].lines = True, None
            self.land(place)

    def _replace(self, start: int, end: int, items: list[Item]) -> None:
        """What the person has unfolded stays so."""
        old: dict[tuple[int, str], list[Held]] = {}
        for each in self.held[start:end]:
            old.setdefault((each.item.seq, each.item.kind), []).append(each)
        new = []
        for item in items:
            was = alike.pop(0) if (alike := old.get((item.seq, item.kind))) else None
            is_kept = was and (was.item == item or (item.cut and len(was.item.text) > len(item.text)))
            new.append(was if was and is_kept else Held(item, was.is_open if was else item.open or self.opens_all))
        self.splice(start, end, new)

    def _trim(self, *, keep_the_start: bool) -> None:
        if len(self.held) <= _MOST_HELD:
            return
        if keep_the_start:
            seq = self.held[max(_MOST_HELD, self.in_view.stop) - 1].item.seq
            if (end := self._place(seq)) < len(self.held):
                self._after = seq
                self.splice(end, len(self.held), [])
        elif self.in_view.start > len(self.held) - _MOST_HELD + _NEAR_THE_EDGE * 2:
            self._before = self.held[-_MOST_HELD].item.seq
            self.splice(0, self._place(self._before - 1), [])
        elif self._after is None:  # the person is far behind the tail, and so need not hold it
            self._trim(keep_the_start=True)

    def _place(self, seq: int) -> int:
        """Of the first item beyond a seq."""
        return bisect_right(self.held, seq, key=lambda each: each.item.seq)

    def _trouble(self, trouble: RequestFailed) -> None:
        if isinstance(trouble, Declined) and trouble.status == 404 and not is_missing_route(trouble):
            was_there, self.session, self._jump = self.session, None, {}
            self.when_empty = "Nothing of this session is in the store."
            self.splice(0, len(self.held), [])
            if was_there:
                self.post_message(self.Gone())
        elif self.held:
            top_of(self).trouble(trouble)
        else:
            self.when_empty = one_line(f"Cannot read it: {trouble}")
            self.refresh()
