"""Lines that a program hands over as its agent writes them. They are kept like a file, beside any transcript."""

from moorage.agents.base.parser import FileRole
from moorage.core import times
from moorage.core.model import Facts
from moorage.indexes import checkouts, projects
from moorage.ingest.parse import JsonLinesParser, cursor_of
from moorage.store import blocks, machines, sources, sync_commits, tombstones
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sync_batch import Batch, Chunk


def add(transaction: Transaction, role: FileRole, lines: bytes) -> None:
    """The caller has the import lock."""
    kept = next(iter(sources.of_slot(transaction, role.session, sources.MIRROR)), None)
    size, size_before = (kept.size, kept.size) if kept else (0, None)
    chunk = Chunk(role.session, sources.MIRROR, 0, role.place, "lines", times.now(), size_before, size + len(lines))
    first, rest = divmod(size, BLOCK_BYTES)
    data, packer = (blocks.load(transaction, kept.key, first) if kept and rest else b"") + lines, blocks.Packer()
    chunk.blocks = [
        packer.pack(number, data[start : start + BLOCK_BYTES], None)
        for number, start in enumerate(range(0, len(data), BLOCK_BYTES), first)
    ]
    parser = JsonLinesParser(role, cursor_of(kept), lambda *damage: None)
    parser.feed(lines)
    parser.hand_over(chunk)
    facts = chunk.facts = chunk.facts or Facts()
    facts.checkout = checkouts.of_folder(facts.cwd) if facts.cwd else None
    if role.parent_id:
        facts.parent_id, facts.parent_kind = role.parent_id, "subagent"
    written = sync_commits.write(transaction, Batch(machines.own(transaction), tombstones.serial(transaction), [chunk]))
    projects.settle(transaction, list(written.sessions))


def read(transaction: Transaction, session: int) -> bytes | None:
    kept = sources.mirror(transaction, session)
    return None if kept is None else b"".join(blocks.stream(transaction, kept.key, kept.size))
