"""A conversation as one HTML page that loads nothing and runs nothing."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from html import escape
from importlib.resources import files

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from moorage.agents import tools
from moorage.history import markup, wording
from moorage.history.conversation import Step, steps
from moorage.history.events import Event
from moorage.history.sessions import Summary
from moorage.model import Part
from moorage.text import inert, one_line

# All text is escaped, and the policy would stop whatever slipped through.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]+")
_FORMATTER: "HtmlFormatter[str]" = HtmlFormatter(nowrap=True)


def document(summary: Summary, events: Iterable[Event]) -> Iterator[str]:
    title = _text(one_line(summary.row.title or summary.row.id, 100))
    facts = "".join(f"<div><dt>{label}</dt><dd>{_text(value)}</dd></div>" for label, value in wording.facts(summary))
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    yield (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="referrer" content="no-referrer">\n'
        f"<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n"
        f"<header><h1>{title}</h1><dl>{facts}</dl></header>\n<main>\n<section>\n"
    )
    for step in steps(events):
        yield "".join(_pieces(step)) + "\n"
    yield "</section>\n</main>\n</body>\n</html>\n"


def _pieces(step: Step) -> Iterator[str]:
    part, row = step.part, step.event.row
    if step.speaker:
        when = wording.moment(row.at) if row.at else ""
        yield f'</section>\n<section class="{row.role}" id="seq-{row.seq}">'
        yield f'<h2>{step.speaker} <a href="#seq-{row.seq}">#{row.seq} {when}</a></h2>'
    if step.opens and (mark := wording.MARKS.get(row.kind)):
        yield f'</section>\n<section class="system"><p class="mark">{mark}</p>'
    if part is None:
        return
    if part.kind == "text" and row.role == "user":
        yield f'<div class="typed">{_text(part.text.strip())}</div>'
    elif part.kind == "text":
        yield _markdown().render(inert(part.text))
    elif part.kind == "thinking":
        gist = _text(one_line(part.text, 110).replace("**", ""))
        yield f'<details class="thinking"><summary>{gist}</summary>{_markdown().render(inert(part.text))}</details>'
    elif part.kind == "notice":
        yield f'<p class="notice">{_text(part.text)}</p>'
    elif part.kind == "image":
        shown = part.name in _IMAGE_TYPES and _BASE64.fullmatch(part.data)
        yield f'<img alt="An image" src="data:{part.name};base64,{part.data}">' if shown else "<p>(an image)</p>"
    else:
        yield _tool(part if part.kind == "call" else None, part if part.kind == "result" else step.result)


def _tool(call: Part | None, result: Part | None) -> str:
    change = tools.diff(call) if call else None
    body = _code(change, "diff") if change else _code(*tools.details(call)) if call else ""
    if result and result.text.strip():
        body += _code(result.text, "")
    name = _text(one_line(call.name, 60)) if call else "Result"
    subject = _text(one_line(tools.subject(call), 200)) if call else ""
    return (
        f'<details class="tool{" failed" * bool(result and result.failed)}"><summary><b>{name}</b>'
        f"<code>{subject}</code><small>{_text(wording.outcome(result, change))}</small></summary>{body}</details>"
    )


def _text(text: str) -> str:
    return escape(inert(text))


def _code(text: str, language: str, _attributes: str = "") -> str:
    text = inert(text).strip("\n")
    if language and len(text) <= wording.LONGEST_FORMATTED:
        try:
            return f'<pre class="code">{highlight(text, get_lexer_by_name(language), _FORMATTER)}</pre>'
        except ClassNotFound:
            pass
    return f'<pre class="code">{escape(text)}</pre>'


@cache
def _markdown() -> MarkdownIt:
    return markup.parser(_code)
