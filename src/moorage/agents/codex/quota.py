"""Parsing the subscription quotas in Codex's token counts."""

from moorage.agents.base.capabilities import Quota
from moorage.core import times
from moorage.formats.values import Record, amount, as_dict, title


def parse_quotas(record: Record, at: int) -> list[Quota]:
    reported = as_dict(as_dict(record.get("payload")).get("rate_limits"))
    name = ""
    if reported.get("limit_id") not in (None, "codex"):
        name = title(reported.get("limit_name") or reported.get("limit_id")) or ""
    quotas = []
    for window_name in ("primary", "secondary"):
        window = as_dict(reported.get(window_name))
        used, minutes = amount(window.get("used_percent")), amount(window.get("window_minutes"))
        seconds_left = amount(window.get("resets_in_seconds"))
        if seconds_left is None:
            resets_at = times.from_record(window.get("resets_at"))
        else:
            resets_at = at + round(seconds_left * 1000)
        if used is not None and minutes:
            quotas.append(Quota("codex", round(minutes), used, resets_at, at, name))
    return quotas
