"""Storing the lines that a program passes in as its agent writes them. They are stored like a file of the session."""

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
    """Append lines to a session's mirror, and parse them. The caller holds the import lock."""
    stored = next(iter(sources.of_slot(transaction, role.session, sources.MIRROR)), None)
    size, size_before = (stored.size, stored.size) if stored else (0, None)
    chunk = Chunk(role.session, sources.MIRROR, 0, role.place, "lines", times.now(), size_before, size + len(lines))
    first, rest = divmod(size, BLOCK_BYTES)
    last_block = blocks.load(transaction, stored.key, first) if stored and rest else b""
    data = last_block + lines
    packer = blocks.Packer()
    chunk.blocks = [
        packer.pack(number, data[start : start + BLOCK_BYTES], None)
        for number, start in enumerate(range(0, len(data), BLOCK_BYTES), first)
    ]
    parser = JsonLinesParser(role, cursor_of(stored), lambda *damage: None)
    parser.feed(lines)
    parser.flush_into(chunk)
    facts = chunk.facts = chunk.facts or Facts()
    facts.checkout = checkouts.of_folder(facts.cwd) if facts.cwd else None
    if role.parent_id:
        facts.parent_id, facts.parent_kind = role.parent_id, "subagent"
    written = sync_commits.write(
        transaction, Batch(machines.own_name(transaction), tombstones.serial(transaction), [chunk])
    )
    projects.update_projects(transaction, list(written.sessions))


def read(transaction: Transaction, session: int) -> bytes | None:
    stored = sources.mirror(transaction, session)
    return None if stored is None else b"".join(blocks.stream(transaction, stored.key, stored.size))
