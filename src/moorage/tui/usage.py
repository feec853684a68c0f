"""The screen of usage charts."""

from datetime import date, timedelta
from itertools import accumulate
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from moorage.core import times
from moorage.core.model import Totals
from moorage.core.text import one_line
from moorage.render import formatting
from moorage.services.results import Usage, UsageRow
from moorage.tui.backend import Changes, Erased, RequestFailed
from moorage.tui.base_screen import Line, StateLine, View, fitted, footer
from moorage.tui.connection import Repeater

_SPLITS = ("model", "project", "agent", "user")
_COLOURS = ("blue", "green", "magenta", "yellow", "cyan")
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_AXIS = 9  # columns


class UsageView(View[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "pick(-1)", "bar", key_display="← →", tooltip="Read one bar"),
        Binding("right", "pick(1)", tooltip="Read one bar"),
        Binding("b", "split", "stack by", tooltip="By model, project or agent"),
        Binding("t", "measure", "tokens or cost", tooltip="Show tokens, or cost"),
        Binding("d", "period('day')", "period", key_display="d w m", tooltip="By day, week or month"),
        Binding("w", "period('week')", tooltip="By day, week or month"),
        Binding("m", "period('month')", tooltip="By day, week or month"),
        Binding("escape,q,u", "app.pop_screen", "back", tooltip="Back"),
        Binding("question_mark", "app.help", "keys"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._by, self._split, self._in_tokens = "day", "model", False
        self._usage: Usage | None = None
        self._picked: int | None = None
        self._heading, self._chart = Line(id="heading"), Line(id="chart")
        self._loader = Repeater(self, self._load, self._trouble, pause=2)

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._chart, StateLine(), footer(self.BINDINGS))

    def on_mount(self) -> None:
        self.reload()

    def on_resize(self) -> None:
        self._draw()

    def on_screen_resume(self) -> None:
        self._loader.soon()

    def changed(self, changes: Changes) -> None:
        self._loader.soon()

    def forget(self, erased: Erased) -> None:
        self.reload()  # a project's name may be gone

    def reload(self) -> None:
        self._usage = None
        self._draw()
        self._loader.now()

    def action_pick(self, by: int) -> None:
        last = len(_periods(self._by)) - 1
        self._picked = (
            last if self._picked is None else max(self._picked + by, 0) if self._picked + by <= last else None
        )
        self._draw()

    def action_split(self) -> None:
        self._split = _SPLITS[(_SPLITS.index(self._split) + 1) % len(_SPLITS)]
        self.reload()

    def action_measure(self) -> None:
        self._in_tokens = not self._in_tokens
        self._draw()

    def action_period(self, by: str) -> None:
        self._by, self._picked = by, None
        self.reload()

    async def _load(self) -> None:
        self._usage = await self.top.link.get(
            Usage, "/v1/usage", by=self._by, split=self._split, since=_periods(self._by)[0]
        )
        self._draw()

    def _trouble(self, trouble: RequestFailed) -> None:
        self._chart.show(one_line(f"Cannot read the usage: {trouble}"))

    def _draw(self) -> None:
        periods, usage = _periods(self._by), self._usage
        title = f"{'Tokens' if self._in_tokens else 'Cost at API prices'} per {self._by}, by {self._split}"
        rows = [
            row for row in (usage.rows if usage else ()) if self._picked is None or row.key == periods[self._picked]
        ]
        span = f"Last {len(periods)} {self._by}s" if self._picked is None else periods[self._picked]
        total = _sum(rows)
        lacking = [f"\n{sentence}" for sentence in formatting.brief_shortfalls(total)]
        heading = Text.assemble((title, "bold"), "\n", (f"{span}: ", "dim"), _figures(total) if usage else "")
        self._heading.show(Text.assemble(heading, ("".join(lacking), "yellow")))
        if not (usage and usage.rows):
            hint = {"day": " w and m look further back.", "week": " m looks further back."}.get(self._by, "")
            return self._chart.show(
                Text(f"\nNo usage in the last {len(periods)} {self._by}s.{hint}" if usage else "\nLoading…", "dim")
            )
        parts = {row.part or "" for row in usage.rows}
        totals = {part: _sum([row for row in usage.rows if (row.part or "") == part]) for part in parts}
        ranked = sorted(parts, key=lambda part: (-self._value(totals[part]), -totals[part].total_tokens, part))
        groups = [[part] for part in ranked[: len(_COLOURS) - 1]] + [ranked[len(_COLOURS) - 1 :]] * (
            len(ranked) >= len(_COLOURS)
        )
        cells = {period: [row for row in usage.rows if row.key == period] for period in periods}
        stacks = [
            [self._value(_sum([row for row in own if (row.part or "") in group])) for group in groups]
            for own in cells.values()
        ]
        step = max((self.size.width - _AXIS - 2) // len(periods), 1)
        lines = self._bars(stacks, step, max(self.size.height - len(groups) - len(lacking) - 10, 3))
        lines += self._under_the_bars(periods, [_sum(own) for own in cells.values()], step)
        for group, colour in zip(groups, _COLOURS, strict=False):
            name = f"{len(group)} others" if group[1:] else (usage.project_labels or {}).get(group[0], group[0])
            figures = _figures(_sum([row for row in rows if (row.part or "") in group]))
            lines.append(
                Text.assemble(
                    ("█ ", colour), fitted(one_line(name), max(min(self.size.width - 58, 40), 8)), " ", figures
                )
            )
        return self._chart.show(Text("\n").join(lines))

    def _bars(self, stacks: list[list[int]], step: int, height: int) -> list[Text]:
        most, lines = max(map(sum, stacks)), []
        for level in reversed(range(height)):
            label = self._label(most * (level + 1) // height) if most and level in (height - 1, height // 2 - 1) else ""
            lines.append(line := Text.assemble((label.rjust(_AXIS - 2) + " │", "dim")))
            for stack in stacks:
                tall = max(round(sum(stack) * height * 8 / (most or 1)), 1) if sum(stack) > 0 else 0
                filled = min(max(tall - level * 8, 0), 8)
                middle = (level * 8 + filled / 2) / (tall or 1) * sum(stack)
                colour = next(
                    (colour for colour, top in zip(_COLOURS, accumulate(stack), strict=False) if top >= middle), ""
                )
                line.append(_EIGHTHS[filled] * max(step - 1, 1) + " " * (step > 1), colour)
        if not most:
            lines[height // 2] = Text("None of these tokens has a price; t shows the tokens.".rjust(60), "dim")
        return lines

    def _under_the_bars(self, periods: list[str], totals: list[Totals], step: int) -> list[Text]:
        def strip(label: str, shares: list[float], style: str) -> Text:
            marks = (
                _EIGHTHS[max(round(min(share, 1) * 8), 1) if share > 0 else 0] * max(step - 1, 1) for share in shares
            )
            return Text.assemble((label.ljust(_AXIS), "dim"), ((" " * (step > 1)).join(marks), style))

        width, most = step * len(periods) - 1, max(each.total_tokens for each in totals)
        axis = Text(" " * (_AXIS - 1) + "└" + "─" * width, "dim")
        if self._picked is not None:
            at = _AXIS + self._picked * step + (step - 1) // 2
            axis = Text.assemble(axis[:at], ("▲", "bold"), axis[at + 1 :])
        return [
            axis,
            Text(" " * _AXIS + periods[0].ljust(width - len(periods[-1])) + periods[-1], "dim"),
            strip("cached", [_cached(each) for each in totals], "green"),
            strip("unpriced", [each.unpriced_tokens / (most or 1) for each in totals], "red"),
            Text(),
        ]

    def _value(self, totals: Totals) -> int:
        return totals.total_tokens if self._in_tokens else totals.cost_micros

    def _label(self, value: int) -> str:
        if self._in_tokens:
            return formatting.compact(value)
        return f"${value / 1e6:,.2f}" if value < 10**8 else f"${formatting.compact(value // 10**6)}"


def _periods(by: str) -> list[str]:
    today = times.local(times.now()).date()
    if by == "month":
        months = range(today.year * 12 + today.month - 12, today.year * 12 + today.month)
        return [str(date(month // 12, month % 12 + 1, 1))[:7] for month in months]
    last, days, number = (today - timedelta(today.weekday()), 7, 26) if by == "week" else (today, 1, 30)
    return [str(last - timedelta(days * back)) for back in reversed(range(number))]


def _sum(rows: list[UsageRow]) -> Totals:
    total = Totals()
    for row in rows:
        total += row
    return total


def _cached(totals: Totals) -> float:
    return totals.cache_read / max(totals.input + totals.cache_read + totals.cache_write, 1)


def _figures(totals: Totals) -> Text:
    rest = f"  {formatting.tokens(totals)} tokens, {_cached(totals):.0%} cached"
    unpriced = f"  {formatting.compact(totals.unpriced_tokens)} unpriced" * bool(
        totals.unpriced_tokens and totals.cost_micros
    )
    return Text.assemble((formatting.dollars(totals), "bold"), (rest, "dim"), (unpriced, "red"))
