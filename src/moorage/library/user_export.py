"""Collecting all that a store has of one user."""

from typing import TYPE_CHECKING

from moorage.core.library_types import SessionExport, UserExport, to_datetime
from moorage.core.model import Filters, Totals
from moorage.library.arguments import EVERYTHING
from moorage.library.operations import entries_of
from moorage.library.session import ended_at_of, metadata_of
from moorage.query import cost
from moorage.store import library_sessions, payloads, state, tree, users
from moorage.store.database import Transaction
from moorage.store.state import Space

if TYPE_CHECKING:
    from moorage.query.prices.book import PriceBook


def export_user(transaction: Transaction, prices: "PriceBook", user: str) -> UserExport:
    keys = users.session_keys(transaction, user)
    totals = cost.by_session(transaction, prices, keys)
    names = users.stored_names(user)
    shared = library_sessions.find_internal(transaction, library_sessions.SHARED, names[0]) or 0
    usage = Totals()
    for name in names:
        usage += cost.report(transaction, prices, "month", Filters(user=name)).total
    values = _values(transaction, shared, "value")
    for key, name in users.adk_states(transaction, user).items():
        values[name] = next(iter(_values(transaction, key, "value").values()), None)
    return UserExport(
        user=user,
        sessions=[_session(transaction, key, totals[key]) for key in keys],
        values=values,
        lists=_lists(transaction, shared),
        usage=usage,
    )


def _session(transaction: Transaction, key: int, usage: Totals) -> SessionExport:
    head, info = library_sessions.load(transaction, key), library_sessions.load_info(transaction, key)
    rows = tree.scan(transaction, key, iter([(1, head.last_seq)]), tree.WHOLE, newest=False)
    branches = [tree.MAIN, *_values(transaction, key, "branch")]
    return SessionExport(
        id=info.id,
        agent=info.agent,
        title=info.title,
        folder=info.cwd,
        metadata=metadata_of(info),
        parent_id=info.parent_id,
        parent_kind=info.parent_kind,
        created_at=to_datetime(info.created_at),
        updated_at=to_datetime(info.updated_at),
        end_reason=info.end_reason,
        ended_at=ended_at_of(info),
        entries=entries_of(transaction, head, rows),
        branches={name: tree.id_at(transaction, key, tree.tip(transaction, head, name)) for name in branches},
        labels=_values(transaction, key, "label"),
        values=_values(transaction, key, "value"),
        lists=_lists(transaction, key),
        usage=usage,
    )


def _values(transaction: Transaction, session: int, space: Space) -> dict[str, object]:
    rows, decode = state.scan(transaction, session, space, b"", b"", EVERYTHING), payloads.decoder(transaction)
    return {row.name.decode(errors="surrogatepass"): decode(row.body) for row in rows}


def _lists(transaction: Transaction, session: int) -> dict[str, list[object]]:
    decode = payloads.decoder(transaction)
    return {
        name.decode(errors="surrogatepass"): [
            decode(row.body) for row in state.items(transaction, session, name, None, EVERYTHING, newest=False)
        ]
        for name in state.list_names(transaction, session, b"", b"", EVERYTHING)
    }
