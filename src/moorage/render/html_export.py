"""Exporting a conversation as one HTML page that loads nothing and has no scripts."""

from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from moorage.core.text import one_line
from moorage.query.sessions import Summary
from moorage.render import formatting
from moorage.render.conversation import steps
from moorage.render.timeline.html import body
from moorage.render.timeline.items import items_of_step
from moorage.store.events import Event

# All text is escaped, and the policy would stop whatever slipped through.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"


def document(
    summary: Summary, events: Iterable[Event], subagents: Iterable[tuple[Summary, Iterable[Event]]] = ()
) -> Iterator[str]:
    title = _title(summary)
    style = files("moorage.render.timeline").joinpath("page.css").read_text(encoding="utf-8")
    yield (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="referrer" content="no-referrer">\n'
        f'<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<main class="exported">\n'
    )
    yield from _conversation(title, "seq", summary, events)
    for number, (subagent, its_events) in enumerate(subagents, 1):
        yield from _conversation(f"Subagent: {_title(subagent)}", f"subagent-{number}-seq", subagent, its_events)
    yield "</main>\n</body>\n</html>\n"


def _title(summary: Summary) -> str:
    return escape(one_line(summary.row.title or summary.row.id, 100))


def _conversation(title: str, prefix: str, summary: Summary, events: Iterable[Event]) -> Iterator[str]:
    """Yield one session. `title` is HTML, and `prefix` starts the id of each entry."""
    facts = "".join(
        f"<div><dt>{label}</dt><dd>{escape(one_line(value))}</dd></div>" for label, value in formatting.facts(summary)
    )
    yield f'<header><h1>{title}</h1><dl class="facts">{facts}</dl></header>\n'
    for step in steps(events):
        row = step.event.row
        for item in items_of_step(step, summary.row.cwd):
            heading = ""
            if item.speaker:
                when = formatting.local_time(row.at) if row.at else ""
                heading = f'<h2 class="speaker">{step.heading} <time>{when}</time></h2>'
            anchor = f' id="{prefix}-{row.seq}"' if step.starts_event else ""
            link = f'<a class="place" href="#{prefix}-{row.seq}">#{row.seq}</a>'
            yield f'<div class="item {item.kind} {row.role}"{anchor}>{heading}{body(item)}{link}</div>\n'
