"""Exporting one session as a file."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.core import codec
from moorage.core.errors import InvalidInput, MoorageError, NotFound, Refused
from moorage.platform import paths
from moorage.platform.files import replace_file
from moorage.query.sessions import Summary, with_subagents
from moorage.services import restore
from moorage.services.context import Context
from moorage.services.sessions import as_result, summarise
from moorage.services.show import event_result
from moorage.store import blocks, ledger, redacted_blocks, sources
from moorage.store.database import SQLITE_MAGIC, Transaction
from moorage.store.events import Event, Selection, read
from moorage.store.sessions import SessionRow

SUFFIXES = {"raw": ".jsonl", "json": ".json", "markdown": ".md", "html": ".html", "atif": ".atif.json"}
FORMATS = tuple(SUFFIXES)
BY_SUFFIX = {suffix: form for form, suffix in SUFFIXES.items()} | {".htm": "html"}


def export(
    context: Context,
    transaction: Transaction,
    session: SessionRow,
    form: str,
    generation: int | None = None,
    *,
    redacts: bool = False,
) -> Iterator[bytes]:
    """Return a session in one of `FORMATS`, as chunks of bytes. Markdown and HTML have its subagents too."""
    family = with_subagents(transaction, session) if form in ("markdown", "html") else [session]
    summaries = summarise(context, transaction, family)
    if form == "raw" and not sources.of_session(transaction, session.key):
        payloads = (event.payload for event in read(transaction, session, Selection(bookkeeping=True), redacts=redacts))
        return (msgspec.json.encode(payload) + b"\n" for payload in payloads)
    if redacts:
        from moorage.core import redaction

        for each in summaries:
            each.row = replace(each.row, title=redaction.mask_title(each.row.title))
    summary = summaries[0]
    if form == "raw":
        transcript = restore.transcript(transaction, session, generation)
        rebuilt = restore.rebuild_from_journal(transaction, session, transcript)
        if rebuilt is not None:
            return iter([redaction.mask(rebuilt) if redacts else rebuilt])
        if redacts:
            return redacted_blocks.masked_blocks(blocks.RangeReader(transaction), transcript.key, transcript.size)
        return blocks.stream(transaction, transcript.key, transcript.size)
    if generation is not None:
        raise InvalidInput(
            "--generation goes with --format raw", hint="The other formats hold every generation's entries."
        )
    events = read(
        transaction, session, Selection(bookkeeping=form == "json"), whole_outputs=form != "json", redacts=redacts
    )
    if form == "json":
        return _json(summary, (msgspec.json.encode(event_result(event, with_payload=True)) for event in events))
    if form == "atif":
        return _atif(transaction, summary, events)
    if form == "markdown":
        from moorage.render.markdown_export import document
    else:
        from moorage.render.html_export import document
    subagents = (
        (each, read(transaction, each.row, Selection(), whole_outputs=True, redacts=redacts)) for each in summaries[1:]
    )
    return (piece.encode() for piece in document(summary, events, subagents))


def save(ours: list[Path], transaction: Transaction, path: Path, chunks: Iterable[bytes]) -> None:
    """Write an export atomically. An existing file is replaced, unless it is an agent's, a database, or in `ours`."""
    real = os.path.normpath(paths.real(path))
    try:
        if os.path.exists(path):
            if not stat.S_ISREG(os.stat(path).st_mode):  # such as /dev/stdout
                with open(path, "wb") as device:
                    device.writelines(chunks)
                return
            is_transcript = any(sources.is_source(transaction, name) for name in (real, os.path.abspath(path)))
            is_agents = is_transcript or any(agent.has_in_home(Path(real)) for agent in AGENTS.values())
            if is_agents or real in map(os.path.realpath, ours):
                what = "an agent's own file" if is_agents else "one of Moorage's own files"
                raise Refused(f"{path} is {what}", hint="Nothing was written. Export to another file.")
            with open(real, "rb") as existing:
                if existing.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC:
                    raise Refused(
                        f"{path} is a backup or another database", hint="Nothing was written. Export to another file."
                    )
        replace_file(Path(real), chunks)
    except OSError as error:
        raise MoorageError(f"cannot write {path}: {error.strerror}", hint="Choose another file with -o.") from None


def _atif(transaction: Transaction, summary: Summary, events: Iterator[Event]) -> Iterator[bytes]:
    from moorage.render.atif_export import trajectory

    document = trajectory(summary, events, ledger.of_session(transaction, summary.row.key))
    if document is None:
        raise NotFound("nothing has been said in that session, and ATIF needs a step", hint="Use --format json.")
    return iter([codec.encode(document) + b"\n"])


def _json(summary: Summary, events: Iterator[bytes]) -> Iterator[bytes]:
    yield b'{"session":' + msgspec.json.encode(as_result(summary)) + b',"events":['
    for index, event in enumerate(events):
        yield (b",\n" if index else b"\n") + event
    yield b"\n]}\n"
