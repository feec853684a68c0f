"""Parsing the subscription quotas that Claude Code passes to its status line."""

from moorage.agents.base.capabilities import Quota
from moorage.core import times
from moorage.formats.values import Record, amount, as_dict

_WINDOW_MINUTES = {"five_hour": 300, "seven_day": 10_080}


def parse_quotas(record: Record, at: int) -> list[Quota]:
    quotas = []
    for name, minutes in _WINDOW_MINUTES.items():
        window = as_dict(as_dict(record.get("rate_limits")).get(name))
        used = amount(window.get("used_percentage"))
        if used is not None:
            quotas.append(Quota("claude", minutes, used, times.from_record(window.get("resets_at")), at))
    return quotas
