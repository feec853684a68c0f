"""A thread's checkpoints and their pending writes, as values of its session."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from moorage.adapters import _graph_messages as messages
from moorage.adapters._graph_values import Freezer, Frozen, Thawer
from moorage.library.editor import SessionEditor, stored_value
from moorage.store import entries, entry_erasure, payloads, state
from moorage.store.database import Transaction

_CHECKPOINTS, _WRITES = "langgraph/c/", "langgraph/w/"
_ALL = 2**62


class Saved(Struct, array_like=True):
    namespace: str
    id: str
    parent_id: str | None
    run_id: str | None
    deltas: list[str]  # channels whose values are to be worked out from its ancestors' writes
    metadata: Frozen
    rest: Frozen
    channels: dict[str, Frozen]


class Written(Struct, array_like=True):
    path: str
    task_id: str
    index: int
    channel: str
    value: Frozen
    run_id: str | None = None  # a run that resumes writes to a checkpoint of the run before


def put(
    freezer: Freezer,
    namespace: str,
    parent_id: str | None,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
) -> None:
    edit, values = freezer.edit, checkpoint["channel_values"]
    deltas = [name for name in metadata.get("counters_since_delta_snapshot") or () if name not in values]
    if deltas and parent_id:
        _enter_deltas(edit, freezer, _tasks(edit.transaction, edit.head.key, namespace, parent_id), deltas)
    saved = Saved(
        *(namespace, checkpoint["id"], parent_id, run_of(metadata), deltas),
        freezer.freeze(dict(metadata)),
        freezer.freeze({**checkpoint, "channel_values": {}}),
        {name: freezer.freeze(each, enters=_is_the_programs(name)) for name, each in values.items()},
    )
    for message in freezer.alone:
        messages.bill_alone(edit, message)
    if texts := messages.texts(freezer.entered):
        for name in freezer.memory.holding(texts.values()):
            _point_at(edit, name, texts)
    _keep(freezer, _name(_CHECKPOINTS, namespace, saved.id), saved)


def put_writes(
    freezer: Freezer,
    namespace: str,
    checkpoint_id: str,
    writes: Sequence[tuple[int, str, Any]],
    task_id: str,
    path: str,
    run_id: str | None,
) -> None:
    """A task's own writes stand once they are made; an error, an interrupt and the like replace the one before."""
    edit, name = freezer.edit, f"{_name(_WRITES, namespace, checkpoint_id)}/{_short(task_id)}"
    kept = {each.index: each for each in msgspec.convert(edit.get(name) or [], list[Written])}
    last, decode = edit.head.last_entry, payloads.decoder(edit.transaction)
    recent = entries.bodies(edit.transaction, edit.head.key, list(range(max(last - messages.RECENT, 0) + 1, last + 1)))
    texts = messages.texts((seq, decode(body)) for seq, body in recent.items())
    replaces = all(channel in WRITES_IDX_MAP for _, channel, _ in writes)
    for index, channel, said in writes:
        if replaces or index not in kept:
            kept[index] = Written(path, task_id, index, channel, frozen := freezer.freeze(said), run_id)
            frozen.point_at(texts)
    _keep(freezer, name, list(kept.values()))


def find(transaction: Transaction, session: int, namespace: str, checkpoint_id: str | None) -> Saved | None:
    """With no id, the latest."""
    name = _name(_CHECKPOINTS, namespace, checkpoint_id or "")
    if not checkpoint_id:
        name = (state.last_name(transaction, session, name.encode()) or b"").decode()
    plain = stored_value(transaction, session, name)
    return plain and msgspec.convert(plain, Saved)


def everything(transaction: Transaction, session: int, namespace: str | None = None) -> list[Saved]:
    start = _CHECKPOINTS if namespace is None else _name(_CHECKPOINTS, namespace, "")
    return [msgspec.convert(plain, Saved) for _, plain in _scan(transaction, session, start)]


def thaw(
    transaction: Transaction, session: int, serde: SerializerProtocol, saved: Saved
) -> tuple[Checkpoint, CheckpointMetadata, list[tuple[str, str, Any]]]:
    written = _in_order(_tasks(transaction, session, saved.namespace, saved.id))
    thawed = Thawer(transaction, session, serde, [*_parts(saved), *(each.value for each in written)]).thaw
    checkpoint: Checkpoint = thawed(saved.rest)
    checkpoint["channel_values"] = {name: thawed(frozen) for name, frozen in saved.channels.items()}
    return checkpoint, thawed(saved.metadata), [(each.task_id, each.channel, thawed(each.value)) for each in written]


def metadata(transaction: Transaction, session: int, serde: SerializerProtocol, saved: Saved) -> dict[str, Any]:
    return dict(Thawer(transaction, session, serde, [saved.metadata]).thaw(saved.metadata))


def runs(transaction: Transaction, session: int) -> list[str | None]:
    written = (each for task in _writes(transaction, session, _WRITES).values() for each in task)
    return [*(saved.run_id for saved in everything(transaction, session)), *(each.run_id for each in written)]


def prune(edit: SessionEditor) -> None:
    kept = everything(edit.transaction, edit.head.key)
    if len(staying := _latest_with_ancestry(kept)) < len(kept):
        _erase_all_but(edit, staying)


def erase_runs(edit: SessionEditor, going: Collection[str]) -> None:
    for name, written in _writes(edit.transaction, edit.head.key, _WRITES).items():
        if len(staying := [each for each in written if each.run_id not in going]) < len(written):
            edit.set(name, _plain(staying) or None)
    _erase_all_but(edit, [each for each in everything(edit.transaction, edit.head.key) if each.run_id not in going])


def run_of(metadata: CheckpointMetadata) -> str | None:
    return None if metadata.get("run_id") is None else str(metadata["run_id"])


def _is_the_programs(channel: str) -> bool:
    """A state that has no fields is all in `__root__`. Other such names are LangGraph's own."""
    return channel == "__root__" or not channel.startswith("__")


def _latest_with_ancestry(kept: Sequence[Saved]) -> list[Saved]:
    """Each namespace's latest, and the ancestors that its delta channels are worked out from."""
    named = {(each.namespace, each.id): each for each in kept}
    needed = []
    for saved in {each.namespace: each for each in sorted(kept, key=lambda each: each.id)}.values():
        wanting = set(saved.deltas)
        needed.append(saved)
        while wanting and (parent := named.pop((saved.namespace, needed[-1].parent_id or ""), None)):
            needed.append(parent)
            wanting -= parent.channels.keys()
    return needed


def _erase_all_but(edit: SessionEditor, staying: Collection[Saved]) -> None:
    """The other checkpoints go with their writes, and so does each message that only they held."""
    transaction, session = edit.transaction, edit.head.key
    stay = {_name("", each.namespace, each.id) for each in staying}
    needed = {seq for saved in staying for frozen in _parts(saved) for seq in frozen.seqs()}
    for saved in everything(transaction, session):
        if _name("", saved.namespace, saved.id) not in stay:
            for name in (
                _name(_CHECKPOINTS, saved.namespace, saved.id),
                *_tasks(transaction, session, saved.namespace, saved.id),
            ):
                edit.set(name, None)
    for written in _writes(transaction, session, _WRITES).values():
        needed.update(seq for each in written for seq in each.value.seqs())
    unneeded = [row.seq for row in entries.with_bodies(transaction, session) if row.seq not in needed]
    entry_erasure.excise(transaction, edit.head, unneeded, edit.draft.pending.blob_refs())


def _enter_deltas(edit: SessionEditor, freezer: Freezer, tasks: dict[str, list[Written]], deltas: list[str]) -> None:
    """A delta channel's messages are in no checkpoint, but in the writes that led to it."""
    added = [each for each in _in_order(tasks) if each.channel in deltas]
    thawer = Thawer(edit.transaction, edit.head.key, freezer.serde, [each.value for each in added])
    for each in added:
        if type(said := thawer.thaw(each.value)) is list:
            each.value = freezer.freeze(said, enters=True)
        else:
            each.value.spans += freezer.freeze([said], enters=True).spans
    for name, written in tasks.items() if added else ():
        edit.set(name, _plain(written))


def _keep(freezer: Freezer, name: str, record: Saved | list[Written]) -> None:
    freezer.edit.set(name, _plain(record))
    pieces = (piece for frozen in _values(record) for piece in frozen.pieces if isinstance(piece, bytes))
    freezer.memory.written.append((name, b"".join(pieces)))


def _point_at(edit: SessionEditor, name: str, texts: dict[int, bytes]) -> None:
    if plain := edit.get(name):
        record: Any = msgspec.convert(plain, Saved if name.startswith(_CHECKPOINTS) else list[Written])
        if sum(frozen.point_at(texts) for frozen in _values(record)):
            edit.set(name, _plain(record))


def _values(record: Saved | list[Written]) -> list[Frozen]:
    return [each.value for each in record] if isinstance(record, list) else list(record.channels.values())


def _parts(saved: Saved) -> list[Frozen]:
    return [saved.metadata, saved.rest, *saved.channels.values()]


def _tasks(transaction: Transaction, session: int, namespace: str, checkpoint_id: str) -> dict[str, list[Written]]:
    return _writes(transaction, session, _name(_WRITES, namespace, checkpoint_id) + "/")


def _writes(transaction: Transaction, session: int, start: str) -> dict[str, list[Written]]:
    return {name: msgspec.convert(plain, list[Written]) for name, plain in _scan(transaction, session, start)}


def _in_order(tasks: dict[str, list[Written]]) -> list[Written]:
    written = (each for task in tasks.values() for each in task)
    return sorted(written, key=lambda each: (each.path, each.task_id, each.index))


def _scan(transaction: Transaction, session: int, start: str) -> Iterator[tuple[str, Any]]:
    decode = payloads.decoder(transaction)
    for row in state.scan(transaction, session, "value", start.encode(), b"", _ALL):
        yield row.name.decode(), decode(row.body)


def _name(kind: str, namespace: str, checkpoint_id: str) -> str:
    return f"{kind}{_short(namespace) if namespace else ''}/{checkpoint_id.replace('/', '/ ')}"


def _short(text: str) -> str:
    return xxh3_128_hexdigest(text.encode(errors="surrogatepass"))[:20]


def _plain(record: object) -> Any:
    return msgspec.msgpack.decode(msgspec.msgpack.encode(record))
