"""Titles that an agent stores outside the session that they name. Either one may be synced first."""

from moorage.store.database import Transaction

_LEAVES = "SELECT e.session, e.seq, t.title FROM entries e CROSS JOIN leaf_titles t WHERE t.id = e.id"


def apply(
    transaction: Transaction,
    by_session: dict[tuple[str, str], str],
    by_leaf: list[tuple[int, dict[str, str]]],
    new_entries: range,
) -> None:
    """Store new titles. `by_leaf` pairs each session with the titles, by entry id, that its file contained."""
    transaction.insert(
        "session_titles",
        ("id", "agent", "title"),
        [(*name, title) for name, title in by_session.items()],
        "ON CONFLICT (id, agent) DO UPDATE SET title = excluded.title",
    )
    leaves = {leaf: title for _, leaf_titles in by_leaf for leaf, title in leaf_titles.items()}
    conflict = "ON CONFLICT (id) DO UPDATE SET title = excluded.title"
    transaction.insert("leaf_titles", ("id", "title"), list(leaves.items()), conflict)
    if not transaction.value("SELECT 1 FROM leaf_titles LIMIT 1"):
        return
    rows = transaction.rows(f"{_LEAVES} AND e.key >= ? AND e.key < ?", new_entries.start, new_entries.stop)
    if leaves:
        # Entry ids have no index of their own, so only the sessions whose files lie in the same folder are searched.
        rows += transaction.rows(
            f"{_LEAVES} AND e.session = ANY(?) AND e.id = ANY(?)",
            _neighbours(transaction, {session for session, _ in by_leaf}),
            list(leaves),
        )
    for session, seq, title in rows:
        transaction.execute(
            "INSERT INTO titles (session, summary, summary_seq) VALUES (?, ?, ?) ON CONFLICT (session) DO UPDATE"
            " SET summary = excluded.summary, summary_seq = excluded.summary_seq"
            " WHERE coalesce(titles.summary_seq, 0) <= excluded.summary_seq",
            *(session, title, seq),
        )


def replace_prompt(transaction: Transaction, session: int, old: str | None, new: str | None) -> None:
    """Set the prompt that stands in for a title. A first prompt that another commit has just set is left as it is."""
    sql = "INSERT INTO titles (session, prompt) VALUES (?, ?) ON CONFLICT (session)"
    sql += " DO UPDATE SET prompt = excluded.prompt"
    transaction.send(sql + (" WHERE titles.prompt IS NULL" if old is None else ""), session, new)


def _neighbours(transaction: Transaction, sessions: set[int]) -> list[int]:
    """Return the sessions whose transcripts are in the same folders as those of these sessions."""
    rows = transaction.rows("SELECT session, place FROM generations WHERE slot = ?", b"transcript")
    folders = [(session, (place or b"").rpartition(b"/")[0]) for session, place in rows]
    wanted = {folder for session, folder in folders if session in sessions}
    return [session for session, folder in folders if folder in wanted]
