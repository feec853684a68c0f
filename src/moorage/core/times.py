"""Parse and format times. Inside Moorage, a time is milliseconds since the Unix epoch."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from moorage.core.errors import InvalidInput

_LATEST = 32_503_680_000_000  # the year 3000
_SPAN = r"(?a)(\d{1,6}) ?(m|min|h|d|w)"
_DURATION = r"(?a)(\d{1,9}(?:\.\d{1,3})?) ?(ms|s|m|min|h|d|w)?"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def now() -> int:
    return time.time_ns() // 1_000_000


def latest_plausible() -> int:
    """Return the time beyond which a record's date is wrong. A day allows for another machine's clock and zone."""
    return now() + 86_400_000


def from_record(value: object) -> int | None:
    """Parse a transcript's time: ISO 8601, or epoch seconds or milliseconds. Return None if it is not plausible."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        millis = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000
    elif isinstance(value, int | float):
        millis = value * 1000 if value < 1e11 else value
    else:
        return None
    return round(millis) if 0 < millis < _LATEST else None


def iso(millis: int | None) -> str | None:
    if millis is None:
        return None
    hour, within = divmod(millis, 3_600_000)
    return "%s:%02d:%02d.%03dZ" % (_iso_hour(hour), within // 60_000, within // 1000 % 60, within % 1000)  # noqa: UP031


@lru_cache(maxsize=64)  # a page of entries has hundreds of times, within a few hours
def _iso_hour(hour: int) -> str:
    return time.strftime("%Y-%m-%dT%H", time.gmtime(hour * 3600))


def local(millis: int) -> datetime:
    return datetime.fromtimestamp(millis // 1000, UTC).astimezone()


def parse_duration(text: str) -> int:
    """Parse a duration such as 90s or 7d into milliseconds. A bare number means seconds."""
    match = re.fullmatch(_DURATION, text.strip().lower())
    if not match:
        raise InvalidInput(f"cannot read {text!r} as a length of time", hint="Write it as 500ms, 30s, 5m, 12h or 7d.")
    return round(float(match[1]) * (1 if match[2] == "ms" else _UNIT_SECONDS[match[2] or "s"] * 1000))


def duration(millis: int) -> str:
    """Format a duration in its largest whole unit."""
    unit = next((unit for unit in "dhm" if millis >= _UNIT_SECONDS[unit] * 1000), "s")
    return f"{max(millis, 0) // (_UNIT_SECONDS[unit] * 1000)}{unit}"


def parse_bound(text: str, *, end: bool = False) -> int:
    """Parse a date as a person types it, in local time. With `end`, return the end of a named period."""
    normalised = " ".join(text.lower().split())
    if span := re.fullmatch(_SPAN, normalised):
        return now() - int(span[1]) * _UNIT_SECONDS[span[2]] * 1000
    if normalised == "now":
        return now()
    try:
        if days := _days(normalised):
            moment = datetime.combine(days[1] if end else days[0], datetime.min.time())
        else:
            moment = datetime.fromisoformat(text.strip().upper())
        return round(moment.timestamp() * 1000)
    except (ValueError, OverflowError, OSError):
        raise InvalidInput(
            f"cannot read {text!r} as a date",
            hint="Write the year first (2026-03-01, 20260301, 2026-03, 2026-03-01T14:30), "
            "or use today, yesterday, monday, last week, this month, 90m, 12h, 7d or 2w.",
        ) from None


def period_around(day: date, unit: str) -> tuple[date, date]:
    """Return the first day of the day, week, month or year that a day is in, and the day after its last."""
    if unit == "year":
        return date(day.year, 1, 1), date(day.year + 1, 1, 1)
    if unit == "month":
        return day.replace(day=1), (day.replace(day=1) + timedelta(days=31)).replace(day=1)
    first = day - timedelta(days=day.weekday() if unit == "week" else 0)
    return first, first + timedelta(days=7 if unit == "week" else 1)


def _days(text: str) -> tuple[date, date] | None:
    """Return the first day that `text` names, and the day after its last."""
    today = local(now()).date()
    if match := re.fullmatch(r"(this|last)[ _-](week|month|year)", text):
        first, end = period_around(today, match[2])
        return (first, end) if match[1] == "this" else period_around(first - timedelta(days=1), match[2])
    day_name = re.sub("^last[ _-]", "", text)
    weekday = next((number for number, name in enumerate(_WEEKDAYS) if day_name in (name, name[:3])), None)
    if weekday is not None:
        days_ago = (today.weekday() - weekday) % 7
        first = today - timedelta(days=7 if day_name != text and days_ago == 0 else days_ago)
    elif text == "today":
        first = today
    elif text == "yesterday":
        first = today - timedelta(days=1)
    elif match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        first = date(*map(int, match.groups()))
    elif match := re.fullmatch(r"(\d{4})[-/](\d\d?)", text):
        return period_around(date(int(match[1]), int(match[2]), 1), "month")
    else:
        return None
    return first, first + timedelta(days=1)
