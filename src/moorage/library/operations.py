"""The methods that a session and a mutation share. `R` is what a write returns: a Commit, or None while staged."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Generic, Literal, TypeVar, overload

from moorage.core import codec, limits
from moorage.core.errors import InvalidInput
from moorage.core.library_types import Entry, SeqPage, Value, to_datetime
from moorage.core.text import one_line
from moorage.formats import messages, titles, values
from moorage.library import arguments, context, synced_sessions
from moorage.library.arguments import EVERYTHING, Key
from moorage.library.committer import Read, Target
from moorage.library.store_state import StoreState
from moorage.store import library_writes, payloads, state, tree
from moorage.store.database import Transaction
from moorage.store.library_commits import Write
from moorage.store.library_sessions import LIBRARY, Head
from moorage.store.state import Space

R = TypeVar("R")
T = TypeVar("T")
D = TypeVar("D")
Order = Literal["newest", "oldest"]


class StateOperations(ABC, Generic[R]):
    """The methods for values and lists. Each write takes a `key`, which makes repeating it harmless."""

    @abstractmethod
    def _read(self, work: Read[T], space: Space | None = None, name: bytes | None = None) -> T:
        """Call `work`, which reads only `space`, or only `name` within it. With no space, it reads entries."""

    def _staged_put(self, name: bytes) -> library_writes.Put | None:
        """Return the staged write that will decide this value, if there is one."""
        return None

    @abstractmethod
    def _write(self, writes: list[Write], key: str | None) -> R: ...

    @overload
    def get(self, name: Key[T]) -> T | None: ...
    @overload
    def get(self, name: Key[T], default: D) -> T | D: ...
    @overload
    def get(self, name: str, default: object = None) -> object: ...
    def get(self, name: str | Key[T], default: object = None) -> object:
        """Return a value, or `default` if it is absent. A value that was set to None is not absent."""
        stored = self.value(name)
        return default if stored is None else stored.value

    def value(self, name: str | Key[T]) -> Value[T] | None:
        """Return a value with the seq that set it, or None if it is absent. A value that is only staged has seq 0."""
        encoded = arguments.name(name)
        text = encoded.decode(errors="surrogatepass")
        if staged := self._staged_put(encoded):
            return Value(text, arguments.from_plain(name, payloads.unpack(staged.packed)), 0) if staged.packed else None

        def work(transaction: Transaction, head: Head) -> Value[T] | None:
            if (row := state.get(transaction, head.key, "value", encoded)) is None:
                return None
            plain = payloads.decoder(transaction)(row.body)
            return Value(text, arguments.from_plain(name, plain), row.seq)

        return self._read(work, "value", encoded)

    def values(self, prefix: str = "", *, after: str | None = None, limit: int | None = None) -> list[Value[object]]:
        """Return the values whose names start with `prefix`, in order of name."""
        return self._scan("value", prefix, after, limit)

    def set(self, name: str | Key[T], value: T, *, key: str | None = None) -> R:
        """Set a value."""
        return self._put("value", name, payloads.pack(arguments.to_plain(name, value)), key)

    def delete(self, name: str | Key[T], *, key: str | None = None) -> R:
        """Delete a value."""
        return self._put("value", name, None, key)

    def items(
        self, name: str | Key[T], *, after: int | None = None, limit: int | None = None, order: Order = "oldest"
    ) -> SeqPage[T]:
        """Return a list's items after the seq `after`. The page has their `seqs`, and a `cursor` to continue from."""
        encoded = arguments.name(name)
        newest = arguments.is_newest_first(order)
        max_count = arguments.whole_number(limit, "limit", EVERYTHING)
        start = None if after is None else arguments.whole_number(after, "after", 0)

        def work(transaction: Transaction, head: Head) -> SeqPage[T]:
            rows = state.items(transaction, head.key, encoded, start, max_count, newest)
            decode = payloads.decoder(transaction)
            return SeqPage(
                (arguments.from_plain(name, decode(row.body)) for row in rows), [row.seq for row in rows], start
            )

        return self._read(work, "list", encoded)

    def lists(self, prefix: str = "", *, after: str | None = None, limit: int | None = None) -> list[str]:
        """Return the names that start with `prefix` of the lists that have items, in order."""
        bounds = [arguments.name(text, "a prefix", may_be_empty=True) for text in (prefix, after or "")]
        max_count = arguments.whole_number(limit, "limit", EVERYTHING)

        def work(transaction: Transaction, head: Head) -> list[str]:
            names = state.list_names(transaction, head.key, bounds[0], bounds[1], max_count)
            return [name.decode(errors="surrogatepass") for name in names]

        return self._read(work, "list")

    def push(self, name: str | Key[T], item: T, *, key: str | None = None) -> R:
        """Add an item to the end of a list."""
        return self._put("list", name, payloads.pack(arguments.to_plain(name, item)), key)

    def clear(self, name: str | Key[T], *, key: str | None = None) -> R:
        """Empty a list."""
        return self._put("list", name, None, key)

    def _put(self, space: Space, name: str | Key[T], packed: payloads.Packed | None, key: str | None) -> R:
        return self._write([library_writes.Put(space, arguments.name(name), packed)], key)

    def _scan(self, space: Space, prefix: str, after: str | None, limit: int | None) -> list[Value[object]]:
        bounds = [arguments.name(text, "a prefix", may_be_empty=True) for text in (prefix, after or "")]
        max_count = arguments.whole_number(limit, "limit", EVERYTHING)

        def work(transaction: Transaction, head: Head) -> list[Value[object]]:
            rows = state.scan(transaction, head.key, space, bounds[0], bounds[1], max_count)
            decode = payloads.decoder(transaction)
            return [Value(row.name.decode(errors="surrogatepass"), decode(row.body), row.seq) for row in rows]

        return self._read(work, space)


class SessionOperations(StateOperations[R]):
    """The methods for entries, branches, labels, usage and ending. An entry can be passed as itself or as its id."""

    _core: StoreState
    _target: Target

    def append(
        self,
        payload: object,
        *,
        key: str | None = None,
        usage: object = None,
        branch: str = tree.MAIN,
        kind: str = "message",
        id: str | None = None,
        parent: Entry | str | None = None,
    ) -> Entry:
        """Add an entry after `parent`, or else after the branch's tip, and make it the tip.

        `kind` is "message", "branch_summary", or any name of your own for an entry that is no part of the context.
        With a `key` that was used before, nothing is written, and the entry from then is returned.
        """
        write = self._build_append(payload, kind, branch, id)
        if parent is not None:
            write.parent_id = arguments.entry_id(parent)
        if usage is not None:
            write.usage = arguments.reply(usage, payload if isinstance(payload, dict) else None)
        self._write([write], key)
        return write.entry

    def extend(self, payloads: Iterable[object], *, key: str | None = None, branch: str = tree.MAIN) -> list[Entry]:
        """Append several messages together."""
        if isinstance(payloads, str | bytes | dict) or not isinstance(payloads, Iterable):
            raise InvalidInput("extend takes a list of messages", hint="For one, use append.")
        staged = [self._build_append(payload, "message", branch, None) for payload in payloads]
        self._write(list(staged), key)
        return [write.entry for write in staged]

    def context(self, limit: int | None = None, *, branch: str = tree.MAIN) -> list[object]:
        """Return the messages that a model should see, as they were given, oldest first: at most the last `limit`.

        That is the newest summary, the tail that it kept, then what came after. It never opens on a tool result whose
        call was cut.
        """
        max_count = arguments.whole_number(limit, "limit", EVERYTHING)
        arguments.identifier(branch, "a branch's name")
        return self._read(
            lambda transaction, head: (
                context.read(transaction, head, branch, max_count).messages
                if head.kept_by == LIBRARY
                else synced_sessions.context(transaction, head, max_count)
            )
        )

    def history(
        self,
        start: Entry | str | None = None,
        order: Order = "newest",
        limit: int | None = None,
        *,
        branch: str = tree.MAIN,
        stop: Entry | str | None = None,
        stop_kind: str | None = None,
        kind: str | Iterable[str] | None = None,
        after: Entry | int | None = None,
    ) -> list[Entry]:
        """Return the entries from `start`, or else the branch's tip, back to the root.

        They reach back no further than `stop`, or the nearest entry of `stop_kind`, which are included. `after` is the
        last entry of the page before, or its seq.
        """
        newest = arguments.is_newest_first(order)
        max_count = arguments.whole_number(limit, "limit", EVERYTHING)
        cursor = arguments.whole_number(
            after.seq if isinstance(after, Entry) else after, "after", EVERYTHING if newest else 0
        )
        kinds = None if kind is None else arguments.as_list(kind)
        for name in [branch, *(kinds or ()), *filter(None, [stop_kind])]:
            arguments.identifier(name, "a kind or a branch's name")

        def work(transaction: Transaction, head: Head) -> list[Entry]:
            top = tree.tip(transaction, head, branch)
            top = top if start is None else tree.seq_of(transaction, head, arguments.entry_id(start))
            floor = 0
            if stop is not None:
                seq = tree.seq_of(transaction, head, arguments.entry_id(stop))
                floor = seq - 1 if tree.is_ancestor(transaction, head, seq, top) else 0
            if stop_kind is not None:
                path = tree.spans(transaction, head, top, floor)
                nearest = next(tree.scan(transaction, head.key, path, "e.seq", kinds=[stop_kind], expected=1), None)
                floor = nearest.seq - 1 if nearest else floor
            if newest:
                path = (
                    (low, min(high, cursor - 1))
                    for low, high in tree.spans(transaction, head, top, floor)
                    if low < cursor
                )
            else:
                path = reversed(list(tree.spans(transaction, head, top, max(floor, cursor))))
            rows = tree.scan(transaction, head.key, path, tree.WHOLE, newest=newest, kinds=kinds, expected=max_count)
            return entries_of(transaction, head, islice(rows, 0 if kinds == [] else max_count))

        return self._read(work)

    def entries(self, ids: Iterable[Entry | str]) -> list[Entry]:
        """Return the entries with these ids, on any branch, in the order asked for. Unknown ids are left out."""
        wanted = [arguments.entry_id(reference) for reference in arguments.as_list(ids)]

        def work(transaction: Transaction, head: Head) -> list[Entry]:
            by_id = {
                entry.id: entry
                for entry in entries_of(transaction, head, iter(tree.with_ids(transaction, head, wanted)))
            }
            return [by_id[reference] for reference in wanted if reference in by_id]

        return self._read(work)

    def label(self, entry: Entry | str, text: str | None, *, key: str | None = None) -> R:
        """Label an entry, or remove its label if `text` is None."""
        if not isinstance(text, str | None):
            raise InvalidInput(f"a label must be a string or None, not {text!r:.60}")
        return self._put("label", arguments.entry_id(entry), None if text is None else payloads.pack(text), key)

    def labels(self) -> dict[str, str]:
        """Return the labels, by their entries' ids."""
        return {label.name: str(label.value) for label in self._scan("label", "", None, None)}

    def branch(self, name: str, at: Entry | str | None = None, *, key: str | None = None) -> R:
        """Start a branch whose tip is `at`, or else that of `main`."""
        return self._write([library_writes.Branch(arguments.identifier(name, "a branch's name"), _id_or_none(at))], key)

    def branches(self) -> dict[str, str | None]:
        """Return each branch's name with the id of its tip."""

        def work(transaction: Transaction, head: Head) -> dict[str, str | None]:
            named = state.scan(transaction, head.key, "branch", b"", b"", EVERYTHING)
            tips = {tree.MAIN: tree.tip(transaction, head, tree.MAIN)}
            decode = payloads.decoder(transaction)
            tips |= {row.name.decode(): decode(row.body) for row in named}
            return {name: tree.id_at(transaction, head.key, seq) for name, seq in tips.items()}

        return self._read(work)

    def rewind(self, to: Entry | str | None, *, branch: str = tree.MAIN, key: str | None = None) -> R:
        """Make `to` the branch's tip, or with None, empty the branch. No entry is removed."""
        return self._write(
            [library_writes.Rewind(arguments.identifier(branch, "a branch's name"), _id_or_none(to))], key
        )

    def add_usage(self, usage: object, *, key: str | None = None) -> R:
        """Bill tokens that belong to no entry. Negative counts correct earlier ones."""
        return self._write([library_writes.Bill(arguments.reply(usage))], key)

    def update(
        self, *, title: str | None = None, metadata: Mapping[str, object] | None = None, key: str | None = None
    ) -> R:
        """Replace the title, the metadata or both."""
        columns: dict[str, Any] = {} if title is None else {"user_title": checked_title(title)}
        if metadata is not None:
            columns["metadata"] = packed_metadata(metadata)
        return self._write([library_writes.SetDetails(columns)] if columns else [], key)

    def end(self, reason: str, *, key: str | None = None) -> R:
        """Mark the session as over. The first reason stands, except that a deliberate one replaces an automatic one."""
        automatic = arguments.identifier(reason, "a reason") in self._core.automatic_ends
        return self._write([library_writes.End(reason, automatic)], key)

    def reopen(self, *, key: str | None = None) -> R:
        """Reopen a session that has ended, so that entries can be appended again."""
        return self._write([library_writes.End(None)], key)

    def _build_append(self, payload: Any, kind: str, branch: str, given_id: str | None) -> library_writes.Append:
        role: str | None = "system"
        prompt = None
        if kind == "message":
            role = messages.role(payload)
            if role == "assistant" and _is_pending(payload):
                raise InvalidInput("that assistant message is still pending", hint="Append it once it has finished.")
        elif kind == "compaction":
            raise InvalidInput("a compaction cannot be appended", hint="Use `with session.compaction() as c`.")
        elif arguments.identifier(kind, "a kind") != "branch_summary":
            role = None
        packed = payloads.pack(payload)
        if role == "user" and self._target.info.title is None:
            prompt = titles.from_prompt(messages.content(codec.as_json(payload)).text)
        if branch != tree.MAIN:
            arguments.identifier(branch, "a branch's name")
        core = self._core
        entry = Entry(
            core.new_id() if given_id is None else arguments.identifier(given_id, "an entry's id"), kind, payload
        )
        return library_writes.Append(entry, packed, role, branch, given_id is None and core.generates_ids, None, prompt)


def checked_title(title: object) -> str | None:
    if not isinstance(title, str):
        raise InvalidInput(f"a title must be a string, not {title!r:.60}")
    return one_line(title, limits.TITLE_CHARS) or None


def packed_metadata(metadata: object) -> bytes:
    packed = payloads.pack(dict(metadata)) if isinstance(metadata, Mapping) else None
    if packed is None or packed.blobs:
        raise InvalidInput("metadata must be a dictionary of under 16 KiB", hint="Keep anything larger in a value.")
    return packed.body


def _is_pending(message: dict[str, Any]) -> bool:
    return "pending" in (message.get("stopReason"), values.as_dict(message.get("message")).get("stopReason"))


def _id_or_none(entry: Entry | str | None) -> str | None:
    return None if entry is None else arguments.entry_id(entry)


def entries_of(transaction: Transaction, head: Head, rows: Iterator[tree.TreeEntry]) -> list[Entry]:
    if head.kept_by != LIBRARY:
        return synced_sessions.read_entries(transaction, head, [row.seq for row in rows])
    decode = payloads.decoder(transaction)
    return [Entry(row.id, row.kind, decode(row.body), row.seq, row.parent_id, to_datetime(row.at)) for row in rows]
