"""The editor through which SDK adapters read, decide and write within one transaction.

A mutation holds only the session's lock while the caller decides, and stages its writes. An adapter runs no user code
in between, so it can afford to keep the transaction open. Both apply the same writes through the same `Draft`.
"""

from typing import Any

from moorage.core import codec
from moorage.core.library_types import Entry
from moorage.core.model import Reply
from moorage.formats import messages, titles
from moorage.library.ids import minted_at
from moorage.store import library_writes, payloads, state, tree
from moorage.store.database import Transaction
from moorage.store.library_commits import Draft


class SessionEditor:
    """One session's part of a transaction. Its row is locked, and each write is made at once."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.transaction = draft.transaction
        self.head = draft.head
        self.write = draft.write
        self.earlier_values: dict[str, Any] | None = None  # if this is set, `set` notes there what it replaces

    def append(self, payload: Any, *, id: str | None = None, usage: Reply | None = None, kind: str = "message") -> int:
        role = messages.role(payload) if kind == "message" else None
        write = library_writes.Append(
            Entry(id or minted_at(self.draft.at), kind, payload), payloads.pack(payload), role, tree.MAIN, id is None
        )
        write.usage = usage
        if role == "user" and self.head.prompt is None:
            texts = (part.text for part in messages.parts(codec.as_json(payload)) if part.kind == "text")
            write.prompt = titles.from_prompt(next(texts, None))
        return self.write(write)

    def add_summary(self, payload: Any, covers: int) -> None:
        """Write a compaction's entry again, after the tip has moved back past it."""
        entry = Entry(minted_at(self.draft.at), "compaction", payload)
        self.write(library_writes.Append(entry, payloads.pack(payload), "system", tree.MAIN, True, covers=covers))

    def move_tip(self, to: str | None) -> None:
        if tree.id_at(self.transaction, self.head.key, self.head.tip) != to:
            self.write(library_writes.Rewind(tree.MAIN, to))

    def get(self, name: str) -> Any:
        return stored_value(self.transaction, self.head.key, name)

    def set(self, name: str, plain: Any) -> None:
        """Set a value, or remove it if it is None. This takes no seq, so that entries' seqs stay consecutive."""
        if self.earlier_values is not None and name not in self.earlier_values:
            self.earlier_values[name] = self.get(name)
        self.draft.is_active = True
        packed = None if plain is None else payloads.pack(plain)
        library_writes.Put("value", name.encode(), packed).apply(self.draft, self.head.last_seq)


def stored_value(transaction: Transaction, session: int, name: str) -> Any:
    row = state.get(transaction, session, "value", name.encode())
    return row and payloads.decoder(transaction)(row.body)
