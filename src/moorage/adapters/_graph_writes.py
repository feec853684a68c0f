"""The two writes that LangGraph makes. Each is called with the editor of its thread's session.

They are not closures, because many wait at once in a busy service, and a closure gives the garbage collector a dozen
objects to visit.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Struct

from moorage.adapters import _graph_threads
from moorage.adapters._directory import erased_under_way
from moorage.adapters._graph_cache import ThreadCaches
from moorage.adapters._graph_directory import ThreadDirectory
from moorage.adapters._graph_values import Freezer
from moorage.library.editor import SessionEditor
from moorage.store import library_sessions, tags


class TooEarlyOrLate(Exception):
    """Writes have come for an erased thread. They may belong to a new run, whose first checkpoint is on its way."""


class GraphWriter:
    """Stores the checkpoints and the pending writes of one saver."""

    def __init__(self, directory: ThreadDirectory) -> None:
        self._directory = directory
        self._caches = ThreadCaches()

    def freezer(self, editor: SessionEditor, serde: SerializerProtocol) -> Freezer:
        return Freezer(editor, serde, self._caches.of(editor))

    def tag_runs(self, editor: SessionEditor, run_ids: Iterable[str | None]) -> None:
        if names := [self._directory.tag("run", run) for run in run_ids if run]:
            tags.put(editor.transaction, editor.head.key, dict.fromkeys(names))


class PutCheckpoint(Struct):
    writer: GraphWriter
    serde: SerializerProtocol
    namespace: str
    parent_id: str | None
    checkpoint: Checkpoint
    metadata: CheckpointMetadata

    def __call__(self, editor: SessionEditor) -> None:
        if (self.parent_id or self.namespace) and _follows_an_erasure(editor):  # it would bring back every message
            raise erased_under_way()
        self.store(editor)

    def store(self, editor: SessionEditor) -> None:
        """Write without checking for an erasure, which a copy from another database does in its own way."""
        freezer = self.writer.freezer(editor, self.serde)
        _graph_threads.put(freezer, self.namespace, self.parent_id, self.checkpoint, self.metadata)
        self.writer.tag_runs(editor, [_graph_threads.run_of(self.metadata)])


class PutWrites(Struct):
    writer: GraphWriter
    serde: SerializerProtocol
    namespace: str
    checkpoint_id: str
    writes: Sequence[tuple[int, str, Any]]  # each has its index, its channel and its value
    task_id: str
    task_path: str
    run_id: str | None

    def __call__(self, editor: SessionEditor) -> None:
        if _follows_an_erasure(editor):
            raise TooEarlyOrLate
        self.store(editor)

    def store(self, editor: SessionEditor) -> None:
        """Write without checking for an erasure, which a copy from another database does in its own way."""
        freezer = self.writer.freezer(editor, self.serde)
        _graph_threads.put_writes(
            freezer, self.namespace, self.checkpoint_id, self.writes, self.task_id, self.task_path, self.run_id
        )
        self.writer.tag_runs(editor, [self.run_id])


def _follows_an_erasure(editor: SessionEditor) -> bool:
    """Return whether this write would create a thread that was erased."""
    head = editor.head
    return editor.is_first_write and library_sessions.erased_seq(editor.transaction, head.id, head.owner) > 0
