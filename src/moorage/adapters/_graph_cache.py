"""What a saver remembers of its threads, so that most of its writes need not read or hash the earlier messages."""

import threading
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct

from moorage.library.editor import SessionEditor
from moorage.store import entries, payloads, scrub, tree

# Checkpoints and writes come on several threads, in no fixed order. So new entries are looked for in the latest few of
# those, and new writes are searched for the latest few entries.
_RECENT = 8
_MOST_BYTES = 64 * 2**20
_BYTES_PER_ITEM = 500  # a rough figure for what Python adds


class Written(Struct, gc=False):
    """A value that was written lately."""

    name: str
    data: bytes  # what the serialiser made of the graph's values in it
    body: bytes | None  # as it was stored, unless it has blobs


class ThreadCache:
    """One thread's messages. It is used only under that session's lock."""

    def __init__(self, editor: SessionEditor, erasure_serial: int) -> None:
        self.outcome, self.erasure_serial = editor.outcome, erasure_serial
        self.seqs: dict[str, int] = {}  # of all the session's entries, by id
        self.message_hashes: set[str] = set()  # the first parts of those ids
        self.texts: dict[int, bytes] = {}  # of the latest entries, by seq
        self.seen: dict[bytes, int] = {}  # the seqs of messages, by their checksums
        self.written: deque[Written] = deque(maxlen=_RECENT)
        self._last_entry = 0

    def size(self) -> int:
        recent = sum(map(len, self.texts.values())) + sum([2 * len(written.data) for written in self.written])
        return recent + _BYTES_PER_ITEM * (len(self.seqs) + _RECENT)

    def containing(self, wanted: Collection[bytes]) -> list[Written]:
        """Return the recently written values that contain any of these texts."""
        return [written for written in self.written if any(text in written.data for text in wanted)]

    def add(self, entry_id: str, seq: int, payload: Any) -> None:
        self._add_ids({entry_id: seq})
        self._add_texts([(seq, payload)])

    def catch_up(self, editor: SessionEditor) -> None:
        """Read the entries that others have added."""
        transaction, head = editor.transaction, editor.head
        if head.last_entry > self._last_entry:
            added = tree.seqs_after(transaction, head.key, self._last_entry)
            self._add_ids(added)
            self._last_entry, decode = head.last_entry, payloads.decoder(transaction)
            bodies = entries.bodies(transaction, head.key, sorted(added.values())[-_RECENT:])
            self._add_texts((seq, decode(body)) for seq, body in bodies.items())

    def _add_ids(self, seqs: dict[str, int]) -> None:
        self.seqs |= seqs
        self.message_hashes.update(entry_id.partition("-")[0] for entry_id in seqs)
        self._last_entry = max([self._last_entry, *seqs.values()])

    def _add_texts(self, added: Iterable[tuple[int, Any]]) -> None:
        latest = self.texts | texts(added)
        self.texts = {seq: text for seq, text in latest.items() if seq > self._last_entry - _RECENT}


class ThreadCaches:
    """The caches of the threads that were written last, up to a total size."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_session: OrderedDict[int, tuple[ThreadCache, int]] = OrderedDict()  # each with its size
        self._bytes = 0

    def of(self, editor: SessionEditor) -> ThreadCache:
        """Return a cache that is up to date with an editor's session."""
        serial = scrub.serial(editor.transaction) if editor.erasure_serial is None else editor.erasure_serial
        with self._lock:
            cache, size = self._by_session.pop(editor.head.key, (None, 0))
            is_sound = cache and (cache.outcome is editor.outcome or cache.outcome.is_committed)
            if not (cache and is_sound and cache.erasure_serial == serial):
                cache = ThreadCache(editor, serial)
            cache.outcome, new_size = editor.outcome, cache.size()
            self._bytes += new_size - size
            while self._bytes > _MOST_BYTES and self._by_session:
                self._bytes -= self._by_session.popitem(last=False)[1][1]
            self._by_session[editor.head.key] = cache, new_size
        cache.catch_up(editor)
        return cache


def texts(entries: Iterable[tuple[int, Any]]) -> dict[int, bytes]:
    """Return, by seq, the content of those entries whose content is a single string."""
    contents = ((seq, payload.get("content")) for seq, payload in entries if isinstance(payload, dict))
    return {seq: text.encode(errors="surrogatepass") for seq, text in contents if isinstance(text, str)}
