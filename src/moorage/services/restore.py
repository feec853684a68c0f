"""Putting a session's files back. This only ever adds files, and only beneath one folder."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, zip_longest
from pathlib import Path, PurePath
from typing import Any

import msgspec
from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.agent import Agent
from moorage.agents.base.registry import installed_agent
from moorage.agents.base.restorer import DatabaseRestorer, Restorer, restorer_of
from moorage.core.errors import MoorageError, NotFound, Refused
from moorage.core.text import count
from moorage.ingest import base_files, journals
from moorage.ingest.identify import FileHead
from moorage.ingest.source_files import OpenFile, Unreadable
from moorage.platform.files import add_file, make_folder
from moorage.query.sessions import with_subagents
from moorage.services import restore_database
from moorage.store import blocks, machines, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, JOURNAL, SIDE, TRANSCRIPT, Generation, Original


class KeptFile(Struct):
    """One file of a session, and where it belongs."""

    session: SessionRow
    path: Path
    generation: Generation  # whose bytes to write
    number: int  # of the transcript's or side file's generation
    kept: list[Generation]  # all that there are of those
    is_transcript: bool
    needed_bytes: int | None = None  # of an ancestor, only so many are read by the fork; it may have grown since
    data: bytes | None = None  # if the generation is a journal, the file that is made from it

    def chunks(self, transaction: Transaction) -> Iterator[bytes]:
        if self.data is None:
            return blocks.stream(transaction, self.generation.key, self.generation.size)
        return (self.data[start : start + BLOCK_BYTES] for start in range(0, len(self.data), BLOCK_BYTES))


class Restored(Struct):
    transcript: Path
    paths: list[Path] = []  # all that are in place now
    written: list[Path] = []
    unwritten: list[Path] = []  # in a dry run, those that would have been
    choices: list[KeptFile] = []  # those that had several generations
    missing_ancestor: str | None = None
    lacks_turns: bool = False  # the agent's own transcript was left in place, and holds less than is kept

    def as_json(self) -> dict[str, Any]:
        return {
            "paths": list(map(str, self.paths)),
            "written": list(map(str, self.written)),
            "generations": [{"path": str(f.path), "generation": f.number, "of": len(f.kept)} for f in self.choices],
            "missingAncestor": self.missing_ancestor,
        }


def restore(
    transaction: Transaction, session: SessionRow, to: Path | None = None, generation: int | None = None
) -> Restored:
    """Write a session's files into its agent's folder, or `to`. If any is there and differs, write none."""
    if to is None and session.agent in AGENTS:
        restorer = restorer_of(AGENTS[session.agent])
        if isinstance(restorer, DatabaseRestorer):
            return _into_database(transaction, session, restorer, session.cwd)
    files, missing = _Planner(transaction, to, folder=session.cwd).plan(session, generation)
    if different := [file.path for file in files if os.path.lexists(file.path) and not _holds(transaction, file)]:
        raise Refused(
            "\n".join(f"{path} is there already, and differs from what is kept" for path in different),
            hint="Nothing was written. Move that away first, or restore somewhere else with --to DIR.",
        )
    return _write(transaction, files, missing)


def restore_missing(
    transaction: Transaction, session: SessionRow, agent: Agent, folder: str, *, dry_run: bool = False
) -> Restored:
    """Add whatever the agent lacks to resume a session. The files that it still has are left as they are."""
    restorer = restorer_of(agent)
    if isinstance(restorer, DatabaseRestorer):
        return _into_database(transaction, session, restorer, folder, dry_run=dry_run)
    if _best(transaction, session, None).is_partial:  # then only the agent's own file will do
        for path in map(
            Path, filter(os.path.exists, sources.paths(transaction, machines.own_name(transaction), session.key))
        ):
            return Restored(path, [path])
    files, missing = _Planner(transaction, None, resuming=agent, folder=folder).plan(session, None)
    own = msgspec.structs.replace(files[0], needed_bytes=None if files[0].data else files[0].generation.size)
    needed = [own, *(file for file in files if file.needed_bytes is not None)]
    short = [file for file in needed if os.path.lexists(file.path) and not _holds(transaction, file)]
    for file in short:
        if file is not own or (file.generation.sound and not file.data and not _has_records(file.path, agent)):
            raise Refused(
                f"{file.path} has lost history that this session needs",
                hint="Moorage has it, but overwrites nothing. Move that file away, and resume again.",
            )
    return msgspec.structs.replace(_write(transaction, files, missing, dry_run=dry_run), lacks_turns=bool(short))


def transcript(transaction: Transaction, session: SessionRow, number: int | None) -> Generation:
    """A session's transcript: the generation with that number, or else the latest."""
    return _whole(session, _best(transaction, session, number))


def _best(transaction: Transaction, session: SessionRow, number: int | None) -> Generation:
    return _choose(session, transcripts(sources.of_session(transaction, session.key)), number)


def transcripts(slots: dict[str, list[Generation]]) -> list[Generation]:
    return slots.get(TRANSCRIPT) or slots.get(JOURNAL, [])


def rebuilt(transaction: Transaction, session: SessionRow, kept: Generation) -> bytes | None:
    """None unless that is a journal."""
    if kept.slot != JOURNAL:
        return None
    return installed_agent(session.agent).parser.export(journals.read(transaction, kept))


def _into_database(
    transaction: Transaction,
    session: SessionRow,
    restorer: DatabaseRestorer,
    folder: str | None,
    *,
    dry_run: bool = False,
) -> Restored:
    """A session that the agent has is left as it is. Any other goes back into the database that it came from."""
    for kept in transcripts(sources.of_session(transaction, session.key))[:1]:
        came_from = [Path(path.rpartition("#")[0]) for path in sources.paths_of(transaction, kept.key)]
        if came_from and restore_database.database_with(restorer, session) is None:
            restorer = restorer.for_database(came_from[0])
    found: list[Path] = []
    is_lacking = False
    for each in with_subagents(transaction, session):
        database = restore_database.database_with(restorer, each)
        if database is None and (each is session or not _best(transaction, each, None).is_partial):
            export = rebuilt(transaction, each, transcript(transaction, each, None)) or b""
            is_lacking = True
            database = (
                restorer.agent.databases()[0] if dry_run else restore_database.put_back(restorer, each, export, folder)
            )
        found += filter(None, [database])
    changed = found[:1] if is_lacking else []
    return Restored(found[0], [], [], changed) if dry_run and changed else Restored(found[0], found[:1], changed)


def _whole(session: SessionRow, generation: Generation) -> Generation:
    if generation.is_partial:
        hint = "If the agent still has its file, `moorage sync --reimport PATH` brings back all of it."
        raise Refused(f"part of the transcript of {session.id} was erased, so it is not whole", hint=hint)
    return generation


def _choose(session: SessionRow, generations: list[Generation], number: int | None) -> Generation:
    if session.agent == "library":
        hint = "It has no agent's files. `moorage export` writes it out."
        raise NotFound(f"{session.id} was written through the library", hint=hint)
    if not generations:
        hint = "Only its side files or calls were found. Sync the transcript's folder, if there is one."
        raise NotFound(f"no transcript of {session.id} is kept", hint=hint)
    for generation in chain.from_iterable(base_files.segments(session, generations)):
        if number in (None, generation.number):
            return generation
    raise NotFound(
        f"there is no generation {number}", hint=f"This transcript has {count(len(generations), 'generation')}."
    )


class _Planner:
    def __init__(
        self, transaction: Transaction, to: Path | None, *, resuming: Agent | None = None, folder: str | None = None
    ) -> None:
        self._folder = None if to else folder
        self._transaction = transaction
        self._to = to
        self._resuming = resuming

    def plan(self, session: SessionRow, number: int | None) -> tuple[list[KeptFile], str | None]:
        """The files to have in place, the session's transcript first, and the id of an ancestor that is not kept."""
        files = list(self._files(session, number, required=True))
        for subagent in with_subagents(self._transaction, session)[1:]:
            files += self._files(subagent, None, required=False)
        chosen = _best(self._transaction, session, number)
        needed = base_files.lineage_of(self._transaction, session, chosen)
        bases = {file.path: file for file in map(self._base, needed.bases)}
        by_path = {file.path: file for file in reversed(files)}
        for path in bases.keys() & by_path.keys():
            by_path[path].needed_bytes = bases.pop(path).needed_bytes
        return [*reversed(by_path.values()), *bases.values()], needed.missing

    def _files(self, session: SessionRow, number: int | None, *, required: bool) -> Iterator[KeptFile]:
        slots = sources.of_session(self._transaction, session.key)
        generations = transcripts(slots)
        chosen = _choose(session, generations, number) if generations or required else None
        place = self._place(session, chosen)
        if chosen and (required or not chosen.is_partial):
            yield self._transcript(session, place, _whole(session, chosen), slots)
        for earlier, *_ in base_files.segments(session, generations)[1:] if number is None else ():
            if not earlier.is_partial:
                yield self._transcript(session, self._place(session, earlier), earlier, slots)
        for slot, kept in slots.items():
            side_files = self._restorer(session).agent.side_files
            if side_files and slot.startswith(SIDE) and not kept[0].is_partial:
                path = self._path(session, side_files.place(place, slot.removeprefix(SIDE)))
                yield KeptFile(session, path, kept[0], kept[0].number, kept, is_transcript=False)

    def _base(self, base: base_files.Base) -> KeptFile:
        session, kept = base.session, base.generation
        if kept.slot.startswith(ANCESTOR):  # the start of an erased session's file, which was kept for this fork
            ancestor = msgspec.structs.replace(session, id=base.id)
            path = self._path(session, self._place(ancestor, kept))
            return KeptFile(session, path, kept, 1, [kept], is_transcript=False, needed_bytes=kept.size)
        slots = sources.of_session(self._transaction, session.key)
        file = self._transcript(session, self._place(session, kept), kept, slots)
        file.needed_bytes = base.size
        return file

    def _transcript(
        self, session: SessionRow, place: str, chosen: Generation, slots: dict[str, list[Generation]]
    ) -> KeptFile:
        versions = next(each for each in base_files.segments(session, transcripts(slots)) if chosen in each)
        file = KeptFile(session, self._path(session, place), chosen, chosen.number, versions, True)
        file.data = rebuilt(self._transaction, session, chosen)
        is_bound = place != self._restorer(session).place_for_cwd(place, "/")  # to where it is started
        if (
            self._to is None
            and not is_bound
            and (present := self._still_there(session, file.path, self._root(session, place)))
        ):
            file.path = present
        elif not self._resuming and (packed := _packed_form(chosen, slots)):
            original, file.generation = packed
            file.path = self._path(session, place + ".zst" * original.compressed)
        return file

    def _still_there(self, session: SessionRow, usual: Path, root: Path) -> Path | None:
        """Where the agent has this transcript now, be it compressed or moved within its folder."""
        seen = map(Path, sources.paths(self._transaction, machines.own_name(self._transaction), session.key))
        moved = [path for path in seen if path.is_relative_to(root) and path.name.startswith(usual.name)]
        return next((path for path in (usual, Path(f"{usual}.zst"), *moved) if os.path.lexists(path)), None)

    def _restorer(self, session: SessionRow) -> Restorer:
        return restorer_of(self._resuming or installed_agent(session.agent))

    def _place(self, session: SessionRow, kept: Generation | None) -> str:
        restorer = self._restorer(session)
        place = (kept and kept.place) or restorer.usual_place(session.original_name, session.cwd, session.created_at)
        if kept and kept.slot == JOURNAL:
            place = str(PurePath(place).with_suffix(".json"))
        if self._resuming:
            place = restorer.place_to_resume(place)
        return restorer.place_for_cwd(place, self._folder) if self._folder else place

    def _root(self, session: SessionRow, place: str) -> Path:
        return self._to or self._restorer(session).locate(place)[0]

    def _path(self, session: SessionRow, place: str) -> Path:
        root, within = (self._to, PurePath(place)) if self._to else self._restorer(session).locate(place)
        path = root.absolute() / within
        # Resolved, so that neither a name nor a link on the way can lead out.
        if (
            not Path(os.path.realpath(path.parent), path.name).is_relative_to(os.path.realpath(root))
            or ".." in within.parts
        ):
            raise Refused(
                f"{path} leads outside {root}", hint="Nothing was written. Restore with --to an empty folder."
            )
        return path


def _packed_form(chosen: Generation, slots: dict[str, list[Generation]]) -> tuple[Original, Generation] | None:
    """The file that a generation was unpacked from, if all of that is kept."""
    for slot, kept in slots.items():
        original = Original.from_slot(slot)
        wanted = (chosen.number, chosen.size, kept[0].size)
        if original and (original.number, original.size, original.packed_size) == wanted:
            return original, kept[0]
    return None


def _holds(transaction: Transaction, file: KeptFile) -> bool:
    """Whether the file that is there has the kept bytes. One that cannot be read does not count."""
    try:
        with closing(OpenFile(str(file.path))) as there:
            unpack = file.is_transcript and file.generation.slot == TRANSCRIPT
            theirs = there.blocks() if unpack else there.raw_blocks()
            if file.needed_bytes is not None and (unpack or not file.is_transcript):
                kept = blocks.stream(transaction, file.generation.key, file.needed_bytes)
                return all(next(theirs, b"").startswith(block) for block in kept)
            return all(one == other for one, other in zip_longest(file.chunks(transaction), theirs))
    except (OSError, Unreadable):
        return False


def _has_records(path: Path, agent: Agent) -> bool:
    try:
        with closing(OpenFile(str(path))) as there:
            return any(FileHead(there, [agent]).records)
    except (OSError, Unreadable):
        return False


def _write(
    transaction: Transaction, files: list[KeptFile], missing_ancestor: str | None, *, dry_run: bool = False
) -> Restored:
    restored = Restored(files[0].path, [file.path for file in files], missing_ancestor=missing_ancestor)
    restored.choices = [file for file in files if len(file.kept) > 1]
    if dry_run:
        restored.unwritten = [path for path in restored.paths if not os.path.lexists(path)]
        restored.paths = [path for path in restored.paths if path not in restored.unwritten]
        return restored
    # The transcript goes last: once the agent can see the session, all that it needs is there.
    for file in reversed(files):
        if os.path.lexists(file.path):
            continue
        try:
            make_folder(file.path.parent)
            add_file(file.path, file.chunks(transaction))
        except OSError as error:
            raise MoorageError(
                f"cannot write {file.path}: {error.strerror}",
                hint="No file was overwritten. Fix that and restore again, or use --to DIR.",
            ) from None
        restored.written.insert(0, file.path)
    return restored
