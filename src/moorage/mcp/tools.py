"""What each tool answers."""

import re
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from moorage.core.errors import InvalidInput, NotFound
from moorage.core.model import Filters, Part, Totals
from moorage.core.redaction import mask_title
from moorage.core.text import count, one_line
from moorage.indexes import projects
from moorage.mcp.quotes import Answer
from moorage.platform.config import Config
from moorage.query import cost, search
from moorage.query.filters import FilterText, resolve
from moorage.query.session_names import SessionRef, candidates, full_name
from moorage.query.sessions import Summary
from moorage.render import formatting
from moorage.services.context import Context
from moorage.services.search import search_history
from moorage.services.sessions import summarise
from moorage.services.usage import cost_report
from moorage.store import entries, sessions
from moorage.store.database import Database, Transaction
from moorage.store.entries import EntryRow
from moorage.store.events import Event, EventReader
from moorage.store.sessions import SessionRow

_AT_ONCE = 100  # rows or entries, more than which no answer holds
_BEFORE = 3  # entries that are shown before a hit, in up to a quarter of the answer
_NEIGHBOUR_CHARACTERS = 300
_CURSOR = re.compile(r"([0-9]{1,18})(?:\+([0-9]{1,10}))?")


class Recall:
    def __init__(self, database: Database, chosen: Config, project: str | None) -> None:
        self._database = database
        self._context = Context.of(database, chosen)
        self._project = project

    def search(self, answer: Answer, query: str, typed: FilterText, cursor: str | None) -> str:
        if search.needs_scan(query, regex=False):
            raise InvalidInput("the query has no word", hint="Punctuation is not searched.")
        with self._database.read() as transaction:
            filters = self._filters(transaction, typed)
        start, wanted = min(_position(cursor)[0], 10_000), min(answer.room // 100 + 2, _AT_ONCE)
        found = search_history(self._database, query, filters, start + wanted + 1, redacts=True)
        with self._database.read() as transaction:
            rows = [
                f"{self._name(transaction, hit.session)} seq {hit.seq} · {hit.role}"
                f" · {_about(hit.session, hit.project_label, hit.at)}\n  {hit.snippet}"
                for hit in found.hits[start:]
            ]
        if_none = "No hits. Every word must be in one entry; end one with * for its start."
        page = _page(answer, rows, start, wanted, if_none)
        return f"{page}\nThe latest history may be missing." if found.note else page

    def sessions(self, answer: Answer, words: str, typed: FilterText, cursor: str | None) -> str:
        with self._database.read() as transaction:
            start, wanted = _position(cursor)[0], words.casefold().split()
            filters = self._filters(transaction, typed)
            found = sessions.newest(transaction, filters, everything=False, limit=None)
            named = (row for row in found if all(word in (mask_title(row.title) or "").casefold() for word in wanted))
            page = list(islice(named if wanted else found, start, start + _AT_ONCE + 1))
            listed = summarise(self._context, transaction, page, filters)
            rows = [f"{self._name(transaction, each.row)} · {_described(each)}" for each in listed]
        return _page(answer, rows, start, _AT_ONCE, "No sessions.")

    def read(self, answer: Answer, name: str, around: int | None, cursor: str | None) -> str:
        with self._database.read() as transaction:
            session, reader = self._find(transaction, name), EventReader(transaction, whole_outputs=True, redacts=True)
            seq, offset = _position(cursor) if cursor else (around or 0, 0)
            if around and not cursor:
                kept_back = answer.room - answer.room // 4
                for row in reversed(entries.before(transaction, session.key, seq, _BEFORE, bookkeeping=False)):
                    line = _heading(row) + one_line(_text(reader.event(session.agent, row)), _NEIGHBOUR_CHARACTERS)
                    if answer.room - len(line.encode()) < kept_back or not answer.add(line, first=True):
                        break
            rows = entries.at_seqs(transaction, session.key, [seq])
            rows += entries.after(transaction, session.key, seq, _AT_ONCE, bookkeeping=False)
            for row in rows:
                text, start = _text(reader.event(session.agent, row)), offset if row.seq == seq else 0
                heading = _heading(row) + "…" * bool(start)
                if not answer.add(heading + text[start:]):
                    return answer.text(_more(f"{row.seq}+{start + answer.add_start(heading, text[start:])}"))
            if rows and (rest := entries.after(transaction, session.key, rows[-1].seq, 1, bookkeeping=False)):
                return answer.text(_more(str(rest[0].seq)))
        return answer.text("That is the end of the session." if rows else f"Its seqs end at {session.last_seq}.")

    def cost(self, answer: Answer, by: str, typed: FilterText, cursor: str | None) -> str:
        with self._database.read() as transaction:
            filters = self._filters(transaction, typed)
        found = cost_report(self._context, by, filters)
        start, ordered = _position(cursor)[0], found.rows[::-1] if by in cost.TIME_GROUPS else found.rows
        answer.add(
            " ".join([f"Total: {_spent(found.total)}", *(f"({it})" for it in formatting.shortfalls(found.total))])
        )
        rows = [
            f"{one_line(row.key, 100)} {one_line(mask_title(row.title) or '', 60)}".strip() + f": {_spent(row.totals)}"
            for row in ordered[start : start + _AT_ONCE + 1]
        ]
        return _page(answer, rows, start, _AT_ONCE, "")

    def _filters(self, transaction: Transaction, typed: FilterText) -> Filters:
        filters = resolve(transaction, typed)
        if self._project is None:
            return filters
        if len(allowed := projects.matching(transaction, self._project)) > 1:
            hint = "The person has to start this server with one project's path."
            raise InvalidInput("several projects have the name that this server is confined to", hint=hint)
        return replace(filters, projects=tuple(p for p in allowed if filters.projects is None or p in filters.projects))

    def _find(self, transaction: Transaction, name: str) -> SessionRow:
        """Never a word of any session outside the project, not even in an error."""
        allowed = self._filters(transaction, FilterText()).projects
        found = candidates(transaction, SessionRef(name, "prefix", projects=allowed))
        if len(found) != 1:
            cause = f"{len(found)} sessions have that id" if found else "there is no such session"
            raise NotFound(cause, hint="Name it as `search` or `list_sessions` does.")
        return found[0]

    def _name(self, transaction: Transaction, row: SessionRow) -> str:
        return one_line(row.id if len(sessions.by_id(transaction, row.id)) == 1 else full_name(row))


def _page(answer: Answer, rows: Iterable[str], start: int, most: int, if_none: str) -> str:
    shown = 0
    for row in rows:
        if shown == most or not (answer.add(row) or (not shown and answer.add_start("", row))):
            return answer.text(_more(str(start + shown)))
        shown += 1
    return answer.text("" if shown else if_none)


def _position(cursor: str | None) -> tuple[int, int]:
    if not (given := _CURSOR.fullmatch(cursor or "0")):
        raise InvalidInput("that is not a cursor", hint="Pass the one that the last answer ended with.")
    return int(given[1]), int(given[2] or 0)


def _more(cursor: str) -> str:
    return f'There is more: call again with cursor="{cursor}".'


def _about(row: SessionRow, project_label: str | None, at: int | None) -> str:
    facts = (
        row.agent,
        formatting.local_time(at or row.updated_at),
        project_label,
        row.user,
        mask_title(row.title),
    )
    return " · ".join(one_line(each, 70) for each in facts if each)


def _described(summary: Summary) -> str:
    size = count(summary.row.event_count, "entry", "entries")
    spent = formatting.dollars(summary.totals) + " in that period" * bool(summary.lifetime)
    return f"{_about(summary.row, summary.project_label, None)} · {size} · {spent}"


def _spent(totals: Totals) -> str:
    return f"{formatting.dollars(totals)} at API prices, {formatting.tokens(totals, exact=True)} tokens"


def _heading(row: EntryRow) -> str:
    return f"[seq {row.seq}, {row.role or 'other'}] "


def _text(event: Event) -> str:
    return "\n".join(map(_part, event.content.parts)) if event.content else ""


def _part(part: Part) -> str:
    marks = {"call": "(tool call) ", "thinking": "(thinking) ", "image": "(image)", "notice": "(notice) "}
    return marks.get(part.kind, "(refused) " if part.refused else "(failed) " * part.failed) + part.text
