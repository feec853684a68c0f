"""A LangGraph thread's checkpoints and their pending writes, stored as values of its session."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from moorage.adapters import _graph_cache, _graph_messages
from moorage.adapters._graph_cache import Written
from moorage.adapters._graph_values import Freezer, Frozen, Thawer
from moorage.adapters._group_read import Steps
from moorage.library.editor import SessionEditor
from moorage.store import entries, entry_erasure, payloads, state
from moorage.store.database import Transaction
from moorage.store.payloads import Packed, pack_record

_CHECKPOINTS, _WRITES = "langgraph/c/", "langgraph/w/"
_ALL = 2**62


class StoredCheckpoint(Struct, array_like=True):
    namespace: str
    id: str
    parent_id: str | None
    run_id: str | None
    deltas: list[str]  # channels whose values are to be worked out from its ancestors' writes
    metadata: Frozen
    rest: Frozen
    channels: dict[str, Frozen]


class StoredWrite(Struct, array_like=True):
    path: str
    task_id: str
    index: int
    channel: str
    value: Frozen
    run_id: str | None = None  # a LangGraph run that resumes writes to a checkpoint of the run before


class Loaded(Struct):
    id: str
    parent_id: str | None
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    writes: list[tuple[str, str, Any]]


def checkpoint_name(namespace: str, checkpoint_id: str) -> str:
    return _name(_CHECKPOINTS, namespace, checkpoint_id)


def writes_name(namespace: str, checkpoint_id: str, task_id: str) -> str:
    return f"{_name(_WRITES, namespace, checkpoint_id)}/{_short_hash(task_id)}"


def put(
    freezer: Freezer,
    namespace: str,
    parent_id: str | None,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
) -> None:
    editor, values = freezer.editor, checkpoint["channel_values"]
    deltas = [name for name in metadata.get("counters_since_delta_snapshot") or () if name not in values]
    if deltas and parent_id:
        _append_deltas(editor, freezer, _tasks(editor.transaction, editor.head.key, namespace, parent_id), deltas)
    saved = StoredCheckpoint(
        *(namespace, checkpoint["id"], parent_id, run_of(metadata), deltas),
        freezer.freeze(dict(metadata)),
        freezer.freeze({**checkpoint, "channel_values": {}}),
        {name: freezer.freeze(value, appends=_is_program_channel(name)) for name, value in values.items()},
    )
    for message in freezer.unlisted:
        _graph_messages.bill_unlisted(editor, freezer.cache, message)
    if texts := _graph_cache.texts(freezer.appended):
        for written in freezer.cache.containing(texts.values()):
            _point_at(editor, written, texts)
    _store(freezer, checkpoint_name(namespace, saved.id), saved)


def put_writes(
    freezer: Freezer,
    namespace: str,
    checkpoint_id: str,
    writes: Sequence[tuple[int, str, Any]],
    task_id: str,
    path: str,
    run_id: str | None,
) -> None:
    """Store a task's writes. Only special ones, such as an error or an interrupt, replace an earlier write."""
    editor = freezer.editor
    name = writes_name(namespace, checkpoint_id, task_id)
    by_index = {write.index: write for write in msgspec.convert(editor.get(name) or [], list[StoredWrite])}
    replaces = all(channel in WRITES_IDX_MAP for _, channel, _ in writes)
    for index, channel, value in writes:
        if replaces or index not in by_index:
            frozen = freezer.freeze(value)
            by_index[index] = StoredWrite(path, task_id, index, channel, frozen, run_id)
            frozen.point_at(freezer.cache.texts)
    _store(freezer, name, list(by_index.values()))


def find(transaction: Transaction, session: int, namespace: str, checkpoint_id: str | None) -> StoredCheckpoint | None:
    """Return the checkpoint with that id, or the latest if no id is given."""
    return _ask_for_checkpoint(transaction, session, namespace, checkpoint_id)()


def _ask_for_checkpoint(
    transaction: Transaction, session: int, namespace: str, checkpoint_id: str | None
) -> Callable[[], StoredCheckpoint | None]:
    name = checkpoint_name(namespace, checkpoint_id or "").encode()
    if checkpoint_id:
        answer = state.ask_for_value(transaction, session, name)
    else:
        answer = state.ask_for_values(transaction, session, name, only_last=True)
    decode = payloads.decoder(transaction)
    return lambda: next((msgspec.convert(decode(body), StoredCheckpoint) for (body,) in answer()), None)


def everything(transaction: Transaction, session: int, namespace: str | None = None) -> list[StoredCheckpoint]:
    start = _CHECKPOINTS if namespace is None else _name(_CHECKPOINTS, namespace, "")
    return [msgspec.convert(plain, StoredCheckpoint) for _, plain in _scan(transaction, session, start)]


def load(
    transaction: Transaction, session: int, serde: SerializerProtocol, namespace: str, checkpoint_id: str | None
) -> Steps[Loaded | None]:
    """Load the checkpoint that `find` would, with its metadata and pending writes."""
    found = _ask_for_checkpoint(transaction, session, namespace, checkpoint_id)
    yield
    if (saved := found()) is None:
        return None
    prefix = f"{_name(_WRITES, namespace, saved.id)}/".encode()
    tasks, decode = state.ask_for_values(transaction, session, prefix, only_last=False), payloads.decoder(transaction)
    thawed = Thawer(transaction, session, serde, _parts(saved)).thaw
    yield
    written = _in_order(msgspec.convert(decode(body), list[StoredWrite]) for (body,) in tasks())
    thawed_write = Thawer(transaction, session, serde, [write.value for write in written]).thaw
    yield
    checkpoint: Checkpoint = thawed(saved.rest)
    checkpoint["channel_values"] = {name: thawed(frozen) for name, frozen in saved.channels.items()}
    writes = [(write.task_id, write.channel, thawed_write(write.value)) for write in written]
    return Loaded(saved.id, saved.parent_id, checkpoint, thawed(saved.metadata), writes)


def metadata(
    transaction: Transaction, session: int, serde: SerializerProtocol, saved: StoredCheckpoint
) -> dict[str, Any]:
    return dict(Thawer(transaction, session, serde, [saved.metadata]).thaw(saved.metadata))


def run_ids(transaction: Transaction, session: int) -> list[str | None]:
    """Return the ids of the LangGraph runs that wrote a thread's checkpoints and writes."""
    written = (write for task in _writes(transaction, session, _WRITES).values() for write in task)
    return [*(saved.run_id for saved in everything(transaction, session)), *(write.run_id for write in written)]


def prune(editor: SessionEditor) -> None:
    """Erase all of a thread's checkpoints except the latest, and the ancestors that those need."""
    checkpoints = everything(editor.transaction, editor.head.key)
    staying = _latest_with_ancestry(checkpoints)
    if len(staying) < len(checkpoints):
        _erase_all_but(editor, staying)


def erase_runs(editor: SessionEditor, erased_run_ids: Collection[str]) -> None:
    for name, written in _writes(editor.transaction, editor.head.key, _WRITES).items():
        staying = [write for write in written if write.run_id not in erased_run_ids]
        if len(staying) < len(written):
            editor.set_packed(name, pack_record(staying) if staying else None)
    _erase_all_but(
        editor,
        [saved for saved in everything(editor.transaction, editor.head.key) if saved.run_id not in erased_run_ids],
    )


def run_of(metadata: CheckpointMetadata) -> str | None:
    return None if metadata.get("run_id") is None else str(metadata["run_id"])


def _is_program_channel(channel: str) -> bool:
    """Return whether a channel is the program's own. `__root__` is a state with no fields; other `__` names are not."""
    return channel == "__root__" or not channel.startswith("__")


def _latest_with_ancestry(checkpoints: Sequence[StoredCheckpoint]) -> list[StoredCheckpoint]:
    """Return each namespace's latest checkpoint, and the ancestors that its delta channels are computed from."""
    by_id = {(checkpoint.namespace, checkpoint.id): checkpoint for checkpoint in checkpoints}
    needed = []
    for saved in {
        checkpoint.namespace: checkpoint for checkpoint in sorted(checkpoints, key=lambda checkpoint: checkpoint.id)
    }.values():
        missing_channels = set(saved.deltas)
        needed.append(saved)
        while missing_channels:
            parent = by_id.pop((saved.namespace, needed[-1].parent_id or ""), None)
            if parent is None:
                break
            needed.append(parent)
            missing_channels -= parent.channels.keys()
    return needed


def _erase_all_but(editor: SessionEditor, staying: Collection[StoredCheckpoint]) -> None:
    """Erase the other checkpoints, their writes, and each message that only they referred to."""
    transaction, session = editor.transaction, editor.head.key
    staying_names = {_name("", saved.namespace, saved.id) for saved in staying}
    needed = {seq for saved in staying for frozen in _parts(saved) for seq in frozen.seqs()}
    for saved in everything(transaction, session):
        if _name("", saved.namespace, saved.id) not in staying_names:
            for name in (
                _name(_CHECKPOINTS, saved.namespace, saved.id),
                *_tasks(transaction, session, saved.namespace, saved.id),
            ):
                editor.set(name, None)
    for written in _writes(transaction, session, _WRITES).values():
        needed.update(seq for write in written for seq in write.value.seqs())
    unneeded = [row.seq for row in entries.with_bodies(transaction, session) if row.seq not in needed]
    entry_erasure.erase_entries(transaction, editor.head, unneeded, editor.draft.pending.blob_refs())


def _append_deltas(
    editor: SessionEditor, freezer: Freezer, tasks: dict[str, list[StoredWrite]], deltas: list[str]
) -> None:
    """Append a delta channel's messages as entries. They are in no checkpoint, only in the writes that led to it."""
    added = [write for write in _in_order(tasks.values()) if write.channel in deltas]
    thawer = Thawer(editor.transaction, editor.head.key, freezer.serde, [write.value for write in added])
    for write in added:
        value = thawer.thaw(write.value)
        if type(value) is list:
            write.value = freezer.freeze(value, appends=True)
        else:
            write.value.spans += freezer.freeze([value], appends=True).spans
    for name, written in tasks.items() if added else ():
        editor.set_packed(name, pack_record(written))


def _store(freezer: Freezer, name: str, record: StoredCheckpoint | list[StoredWrite]) -> None:
    packed = pack_record(record)
    freezer.editor.set_packed(name, packed)
    pieces = (piece for frozen in _values(record) for piece in frozen.pieces if isinstance(piece, bytes))
    freezer.cache.written.append(Written(name, b"".join(pieces), None if packed.blobs else packed.body))


def _point_at(editor: SessionEditor, written: Written, texts: dict[int, bytes]) -> None:
    """Replace these texts, in a value that was written before their entries were, with references to those."""
    name, body = written.name, written.body
    if plain := payloads.unpack(Packed(body)) if body else editor.get(name):
        record: Any = msgspec.convert(plain, StoredCheckpoint if name.startswith(_CHECKPOINTS) else list[StoredWrite])
        if not sum(frozen.point_at(texts) for frozen in _values(record)):
            return
        if body:
            written.body = editor.shorten(name, body, pack_record(record))
        else:
            editor.set_packed(name, pack_record(record))


def _values(record: StoredCheckpoint | list[StoredWrite]) -> list[Frozen]:
    return [write.value for write in record] if isinstance(record, list) else list(record.channels.values())


def _parts(saved: StoredCheckpoint) -> list[Frozen]:
    return [saved.metadata, saved.rest, *saved.channels.values()]


def _tasks(transaction: Transaction, session: int, namespace: str, checkpoint_id: str) -> dict[str, list[StoredWrite]]:
    return _writes(transaction, session, _name(_WRITES, namespace, checkpoint_id) + "/")


def _writes(transaction: Transaction, session: int, start: str) -> dict[str, list[StoredWrite]]:
    return {name: msgspec.convert(plain, list[StoredWrite]) for name, plain in _scan(transaction, session, start)}


def _in_order(tasks: Iterable[list[StoredWrite]]) -> list[StoredWrite]:
    written = (write for task in tasks for write in task)
    return sorted(written, key=lambda write: (write.path, write.task_id, write.index))


def _scan(transaction: Transaction, session: int, start: str) -> Iterator[tuple[str, Any]]:
    decode = payloads.decoder(transaction)
    for row in state.scan(transaction, session, "value", start.encode(), b"", _ALL):
        yield row.name.decode(), decode(row.body)


def _name(kind: str, namespace: str, checkpoint_id: str) -> str:
    return f"{kind}{_short_hash(namespace) if namespace else ''}/{checkpoint_id.replace('/', '/ ')}"


def _short_hash(text: str) -> str:
    return xxh3_128_hexdigest(text.encode(errors="surrogatepass"))[:20]
