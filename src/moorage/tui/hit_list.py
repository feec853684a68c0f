"""The list of hits, grouped under their sessions, that the search screen and the screen of similar sessions share."""

from msgspec import Struct
from rich.text import Text

from moorage.core.text import one_line
from moorage.render import formatting
from moorage.services.results import Hit
from moorage.tui.backend import Erased, is_erased
from moorage.tui.base_screen import dashboard_of, fit_to_width
from moorage.tui.session_address import SessionAddress, address_of, epoch_millis
from moorage.tui.virtual_list import Chooser

_BEFORE_A_MATCH = 16  # characters
_ROLE_WIDTH = len("assistant")


class HitRow(Struct):
    """A passage, or a session's heading. A heading stands for the session's best hit."""

    hit: Hit
    is_heading: bool = False


class HitList(Chooser[HitRow]):
    def __init__(self) -> None:
        super().__init__(_draw, lambda row: (address_of(row.hit), row.hit.seq, row.is_heading))

    def show_hits(self, hits: list[Hit], empty_text: str, *, reset_cursor: bool = False) -> None:
        """Show the hits under their sessions, in the order of each session's best hit."""
        groups: dict[SessionAddress, list[HitRow]] = {}
        for hit in hits:
            groups.setdefault(address_of(hit), [HitRow(hit, is_heading=True)]).append(HitRow(hit))
        self.show([row for group in groups.values() for row in group], empty_text, reset_cursor=reset_cursor)

    def forget(self, erased: Erased) -> None:
        self.show([row for row in self.rows if not is_erased(row.hit.session_id, erased)], "No hits.")

    def open_selected(self) -> None:
        if self.selected:
            hit = self.selected.hit
            words = [hit.snippet[start:end] for start, end in hit.highlights if end > start]
            dashboard_of(self).open_timeline(address_of(hit), hit.seq, words)

    def open_similar(self) -> None:
        if self.selected:
            dashboard_of(self).open_similar(address_of(self.selected.hit))


def _draw(row: HitRow, width: int) -> list[Text]:
    return [_heading(row.hit, width) if row.is_heading else _passage(row.hit, width)]


def _heading(hit: Hit, width: int) -> Text:
    project = one_line(hit.project_label or "", width // 4)
    details = one_line(" · ".join(filter(None, (hit.agent, project, formatting.age(epoch_millis(hit.at))))))
    ending = Text(f"  {details}", "dim")
    title = fit_to_width(one_line(hit.title or hit.session_id, 200), width - ending.cell_len, "bold")
    return Text.assemble(title, ending)


def _passage(hit: Hit, width: int) -> Text:
    role = Text(f"  {hit.role or 'raw':{_ROLE_WIDTH}} ", "cyan")
    note = formatting.match_note(hit.match, hit.missing)
    label = Text(f"  {one_line(note, width // 3)}" if note else "", "italic magenta")
    snippet_width = width - role.cell_len - label.cell_len
    snippet = Text("".join(letter if letter.isprintable() else " " for letter in hit.snippet))
    for start, end in hit.highlights:
        snippet.stylize("bold underline yellow", start, end)
    skipped = hit.highlights[0][0] - _BEFORE_A_MATCH if hit.highlights else 0
    if skipped > 0 and snippet.cell_len > snippet_width:
        snippet = Text("…") + snippet[skipped:]
    return Text.assemble(role, fit_to_width(snippet, snippet_width), label)
