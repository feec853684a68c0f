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


class Outcome:
    """Whether an editor's transaction has committed. A cache that it has changed is wrong unless it has."""

    is_committed = False


class SessionEditor:
    """One session's part of a transaction. Its row is locked, and each write is made at once."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.transaction = draft.transaction
        self.head = draft.head
        self.write = draft.write
        self.earlier_values: dict[str, Any] | None = None  # if this is set, `set` notes there what it replaces
        self.outcome = Outcome()
        self.is_first_write = False  # the SDK had no such session before this transaction
        self.bodies: dict[str, bytes | None] = {}  # of the values that were read ahead; None for an absent one
        self.erasure_serial: int | None = None  # if it was read ahead

    def append(
        self,
        payload: Any,
        *,
        id: str | None = None,
        usage: Reply | None = None,
        kind: str = "message",
        id_is_free: bool = False,
    ) -> int:
        role = messages.role(payload) if kind == "message" else None
        write = library_writes.Append(
            Entry(id or minted_at(self.draft.at), kind, payload), payloads.pack(payload), role, tree.MAIN, id is None
        )
        write.usage, write.id_is_free = usage, id_is_free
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
        if name in self.bodies:
            body = self.bodies[name]
            return body and payloads.decoder(self.transaction)(body)
        return stored_value(self.transaction, self.head.key, name)

    def set(self, name: str, plain: Any) -> None:
        """Set a value, or remove it if it is None. This takes no seq, so that entries' seqs stay consecutive."""
        self.set_packed(name, None if plain is None else payloads.pack(plain))

    def set_packed(self, name: str, packed: payloads.Packed | None) -> None:
        if self.earlier_values is not None and name not in self.earlier_values:
            self.earlier_values[name] = self.get(name)
        self.draft.is_active = True
        is_new = name in self.bodies and self.bodies.pop(name) is None
        library_writes.Put("value", name.encode(), packed, is_new).apply(self.draft, self.head.last_seq)

    def shorten(self, name: str, body: bytes, packed: payloads.Packed) -> bytes:
        """Store a shorter form of the same value, if its body is still that one. Return what its body should be."""
        if packed.blobs:
            return body
        self.bodies.pop(name, None)
        state.replace_body(self.transaction, self.head.key, name.encode(), body, packed.body)
        return packed.body


def stored_value(transaction: Transaction, session: int, name: str) -> Any:
    row = state.get(transaction, session, "value", name.encode())
    return row and payloads.decoder(transaction)(row.body)
