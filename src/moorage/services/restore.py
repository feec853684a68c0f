"""Restoring a session's files. This only ever adds files, and only beneath one folder."""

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
from moorage.agents.base.capabilities import LINKED
from moorage.agents.base.registry import installed_agent
from moorage.agents.base.restorer import DatabaseRestorer, Restorer, restorer_of
from moorage.core.errors import MoorageError, NotFound, Refused
from moorage.core.text import count
from moorage.ingest import base_files, journals
from moorage.ingest.identify import FileHead
from moorage.ingest.source_files import OpenFile, Unreadable
from moorage.platform import paths
from moorage.platform.files import add_file, make_folder
from moorage.query.sessions import with_subagents
from moorage.services import restore_database, still_in_agent
from moorage.store import blocks, machines, sources
from moorage.store.blocks import BLOCK_BYTES
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow
from moorage.store.sources import ANCESTOR, JOURNAL, SIDE, TRANSCRIPT, Generation, Original


class StoredFile(Struct):
    """A stored file of a session, and the path that it is restored to."""

    session: SessionRow
    path: Path
    generation: Generation  # whose bytes to write
    number: int  # of the transcript's or side file's generation
    generations: list[Generation]  # all the generations of this file
    is_transcript: bool
    needed_bytes: int | None = None  # how much of an ancestor's file the fork reads; it may have grown since
    data: bytes | None = None  # if the generation is a journal, the file that is made from it
    is_rebuilt: bool = False  # it has only what was kept of the agent's own file, so the two need not match

    def chunks(self, transaction: Transaction) -> Iterator[bytes]:
        if self.data is None:
            return blocks.stream(transaction, self.generation.key, self.generation.size)
        return (self.data[start : start + BLOCK_BYTES] for start in range(0, len(self.data), BLOCK_BYTES))


class Restored(Struct):
    """The outcome of a restore."""

    transcript: Path
    paths: list[Path] = []  # all the files that are in place now
    written: list[Path] = []
    unwritten: list[Path] = []  # in a dry run, the files that would have been written
    rewritten_files: list[StoredFile] = []  # the files that had several generations
    missing_ancestor: str | None = None
    lacks_turns: bool = False  # the agent's own transcript was left in place, and has less than is stored

    def as_json(self) -> dict[str, Any]:
        return {
            "paths": list(map(str, self.paths)),
            "written": list(map(str, self.written)),
            "generations": [
                {"path": str(f.path), "generation": f.number, "of": len(f.generations)} for f in self.rewritten_files
            ],
            "missingAncestor": self.missing_ancestor,
        }


def restore(
    transaction: Transaction, session: SessionRow, to: Path | None = None, generation: int | None = None
) -> Restored:
    """Write a session's files into its agent's folder, or `to`. If any is there and differs, write none."""
    _require_transcript(session)
    if to is None and session.agent in AGENTS:
        restorer = restorer_of(AGENTS[session.agent])
        if isinstance(restorer, DatabaseRestorer):
            return _into_database(transaction, session, restorer, session.cwd)
    files, missing = _Planner(transaction, to, folder=session.cwd).plan(session, generation)
    # Sessions can share a linked file, such as a plan, so one that differs may only be newer. It stays as it is.
    own = [file for file in files if not file.generation.slot.startswith(SIDE + LINKED)]
    different = [file.path for file in own if os.path.lexists(file.path) and not _matches_disk(transaction, file)]
    if different:
        raise Refused(
            "\n".join(f"{path} is there already, and differs from what is kept" for path in different),
            hint="Nothing was written. Move that away first, or restore somewhere else with --to DIR.",
        )
    return _write(transaction, files, missing)


def restore_missing(
    transaction: Transaction, session: SessionRow, agent: Agent, folder: str, *, dry_run: bool = False
) -> Restored:
    """Add whatever the agent lacks to resume a session. The files that it still has are left as they are."""
    _require_transcript(session)
    if agent.spec.resume and agent.spec.resume.is_remote:
        return Restored(agent.home())
    if agent.spec.restore is None:
        own_file = still_in_agent.require_file(transaction, session, agent)
        return Restored(own_file, [own_file])
    restorer = restorer_of(agent)
    if isinstance(restorer, DatabaseRestorer):
        return _into_database(transaction, session, restorer, folder, dry_run=dry_run)
    if _find_transcript(transaction, session, None).is_partial:  # then only the agent's own file will do
        for path in sources.paths(transaction, machines.own_name(transaction), session.key):
            if os.path.exists(path):
                return Restored(Path(path), [Path(path)])
    files, missing = _Planner(transaction, None, resuming=agent, folder=folder).plan(session, None)
    own = msgspec.structs.replace(files[0], needed_bytes=None if files[0].data else files[0].generation.size)
    needed = [own, *(file for file in files if file.needed_bytes is not None)]
    incomplete = [file for file in needed if os.path.lexists(file.path) and not _matches_disk(transaction, file)]
    for file in incomplete:
        if file is not own or (file.generation.sound and not file.data and not _has_records(file.path, agent)):
            raise Refused(
                f"{file.path} has lost history that this session needs",
                hint="Moorage has it, but overwrites nothing. Move that file away, and resume again.",
            )
    return msgspec.structs.replace(_write(transaction, files, missing, dry_run=dry_run), lacks_turns=bool(incomplete))


def transcript(transaction: Transaction, session: SessionRow, number: int | None) -> Generation:
    """Return the generation of a session's transcript with that number, or the latest. Refuse a partly erased one."""
    return _require_whole(session, _find_transcript(transaction, session, number))


def _find_transcript(transaction: Transaction, session: SessionRow, number: int | None) -> Generation:
    """Return the generation with that number, or the latest, even if part of it was erased."""
    return _choose_generation(session, transcripts(sources.of_session(transaction, session.key)), number)


def transcripts(slots: dict[str, list[Generation]]) -> list[Generation]:
    """Return the generations of a session's transcript, or of its journal if it has no transcript."""
    return slots.get(TRANSCRIPT) or slots.get(JOURNAL, [])


def rebuild_from_journal(transaction: Transaction, session: SessionRow, generation: Generation) -> bytes | None:
    """Return the file that the agent would export for a journal, or None if the generation is not a journal."""
    if generation.slot != JOURNAL:
        return None
    return installed_agent(session.agent).parser.export(journals.read(transaction, generation))


def _into_database(
    transaction: Transaction,
    session: SessionRow,
    restorer: DatabaseRestorer,
    folder: str | None,
    *,
    dry_run: bool = False,
) -> Restored:
    """Restore a session and its subagents to the database that they came from, unless the agent has them."""
    for generation in transcripts(sources.of_session(transaction, session.key))[:1]:
        origins = [Path(path.rpartition("#")[0]) for path in sources.paths_of(transaction, generation.key)]
        if origins and restore_database.database_with(restorer, session) is None:
            restorer = restorer.for_database(origins[0])
    databases: list[Path] = []
    is_lacking = False
    for member in with_subagents(transaction, session):
        database = restore_database.database_with(restorer, member)
        if database is None and (member is session or not _find_transcript(transaction, member, None).is_partial):
            export = rebuild_from_journal(transaction, member, transcript(transaction, member, None)) or b""
            is_lacking = True
            database = (
                restorer.agent.databases()[0]
                if dry_run
                else restore_database.import_session(restorer, member, export, folder)
            )
        if database:
            databases.append(database)
    changed = databases[:1] if is_lacking else []
    if dry_run and changed:
        return Restored(databases[0], unwritten=changed)
    return Restored(databases[0], paths=databases[:1], written=changed)


def _require_transcript(session: SessionRow) -> None:
    if session.is_prompts_only:
        hint = "`moorage show` prints them, and `moorage handoff` starts a new session from them."
        raise NotFound(f"only the prompts of {session.id} are known, because its transcript was deleted", hint=hint)


def _require_whole(session: SessionRow, generation: Generation) -> Generation:
    if generation.is_partial:
        hint = "If the agent still has its file, `moorage sync --reimport PATH` brings back all of it."
        raise Refused(f"part of the transcript of {session.id} was erased, so it is not whole", hint=hint)
    return generation


def _choose_generation(session: SessionRow, generations: list[Generation], number: int | None) -> Generation:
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
    """Works out which files a restore needs, and the path of each."""

    def __init__(
        self, transaction: Transaction, to: Path | None, *, resuming: Agent | None = None, folder: str | None = None
    ) -> None:
        self._folder = None if to else folder
        self._transaction = transaction
        self._to = to
        self._resuming = resuming

    def plan(self, session: SessionRow, number: int | None) -> tuple[list[StoredFile], str | None]:
        """Return the files that should exist, the session's transcript first, and the id of any missing ancestor."""
        files = list(self._files(session, number, required=True))
        for subagent in with_subagents(self._transaction, session)[1:]:
            files += self._files(subagent, None, required=False)
        generation = _find_transcript(self._transaction, session, number)
        needed = base_files.lineage_of(self._transaction, session, generation)
        bases = {file.path: file for file in map(self._base, needed.bases)}
        by_path = {file.path: file for file in reversed(files)}
        for path in bases.keys() & by_path.keys():
            by_path[path].needed_bytes = bases.pop(path).needed_bytes
        return [*reversed(by_path.values()), *bases.values()], needed.missing

    def _files(self, session: SessionRow, number: int | None, *, required: bool) -> Iterator[StoredFile]:
        slots = sources.of_session(self._transaction, session.key)
        generations = transcripts(slots)
        generation = _choose_generation(session, generations, number) if generations or required else None
        place = self._place(session, generation)
        if generation and (required or not generation.is_partial):
            rebuilt = self._rebuilt(session, place, _require_whole(session, generation), slots.get(JOURNAL, []))
            if not (rebuilt and generation.slot == JOURNAL):
                main = self._transcript(session, place, generation, slots)
                yield main
                yield from self._made_from_journal(session, main.path, slots.get(JOURNAL, []))
            yield from rebuilt
        for earlier, *_ in base_files.segments(session, generations)[1:] if number is None else ():
            if not earlier.is_partial:
                yield self._transcript(session, self._place(session, earlier), earlier, slots)
        for slot, versions in slots.items():
            side_files = self._restorer(session).agent.side_files
            if side_files and slot.startswith(SIDE) and not versions[0].is_partial:
                path = self._path(session, side_files.place(place, slot.removeprefix(SIDE)))
                yield StoredFile(session, path, versions[0], versions[0].number, versions, is_transcript=False)

    def _made_from_journal(
        self, session: SessionRow, transcript: Path, versions: list[Generation]
    ) -> Iterator[StoredFile]:
        """Yield the missing files that go beside a transcript. They have only some fields, so the agent's own win."""
        for journal in versions[:1]:
            records = journals.read(self._transaction, journal)
            for name, data in self._restorer(session).files_beside(transcript, records).items():
                if not os.path.lexists(path := transcript.with_name(name)):
                    yield StoredFile(session, path, journal, journal.number, [journal], is_transcript=False, data=data)

    def _rebuilt(
        self, session: SessionRow, place: str, generation: Generation, stored_journals: list[Generation]
    ) -> list[StoredFile]:
        """Return the files that the agent's restorer makes from the session's journal."""
        if not stored_journals:
            return []
        journal = generation if generation.slot == JOURNAL else stored_journals[-1]
        files = self._restorer(session).rebuild(place, journals.read(self._transaction, journal), self._folder)
        return [
            StoredFile(session, self._path(session, name), journal, 1, [journal], False, data=data, is_rebuilt=True)
            for name, data in files.items()
        ]

    def _base(self, base: base_files.Base) -> StoredFile:
        """Return the file of an ancestor whose start a fork needs."""
        session = base.session
        generation = base.generation
        if generation.slot.startswith(
            ANCESTOR
        ):  # the start of an erased session's file, which was stored for this fork
            ancestor = msgspec.structs.replace(session, id=base.id)
            path = self._path(session, self._place(ancestor, generation))
            return StoredFile(
                session, path, generation, 1, [generation], is_transcript=False, needed_bytes=generation.size
            )
        slots = sources.of_session(self._transaction, session.key)
        file = self._transcript(session, self._place(session, generation), generation, slots)
        file.needed_bytes = base.size
        return file

    def _transcript(
        self, session: SessionRow, place: str, generation: Generation, slots: dict[str, list[Generation]]
    ) -> StoredFile:
        versions = next(
            segment for segment in base_files.segments(session, transcripts(slots)) if generation in segment
        )
        file = StoredFile(session, self._path(session, place), generation, generation.number, versions, True)
        file.data = rebuild_from_journal(self._transaction, session, generation)
        depends_on_cwd = place != self._restorer(session).place_for_cwd(place, "/")
        present = None
        if self._to is None and not depends_on_cwd:
            present = self._existing_path(session, file.path, self._root(session, place))
        if present:
            file.path = present
        elif not self._resuming:
            packed = _packed_form(generation, slots)
            if packed:
                original, file.generation = packed
                file.path = self._path(session, f"{place}.zst" if original.compressed else place)
        return file

    def _existing_path(self, session: SessionRow, usual: Path, root: Path) -> Path | None:
        """Return the path at which the agent still has this transcript, even if it is compressed or was moved."""
        seen = map(Path, sources.paths(self._transaction, machines.own_name(self._transaction), session.key))
        moved = [path for path in seen if path.is_relative_to(root) and path.name.startswith(usual.name)]
        return next((path for path in (usual, Path(f"{usual}.zst"), *moved) if os.path.lexists(path)), None)

    def _restorer(self, session: SessionRow) -> Restorer:
        return restorer_of(self._resuming or installed_agent(session.agent))

    def _place(self, session: SessionRow, generation: Generation | None) -> str:
        """Return a transcript's path relative to the agent's folder."""
        restorer = self._restorer(session)
        place = (generation and generation.place) or restorer.usual_place(
            session.original_name, session.cwd, session.created_at
        )
        if generation and generation.slot == JOURNAL:
            place = PurePath(place).with_suffix(".json").as_posix()
        if self._resuming:
            place = restorer.place_to_resume(place)
        return restorer.place_for_cwd(place, self._folder) if self._folder else place

    def _root(self, session: SessionRow, place: str) -> Path:
        return self._to or self._restorer(session).locate(place)[0]

    def _path(self, session: SessionRow, place: str) -> Path:
        """Return the absolute path of a place, refusing one that leads outside the root folder."""
        root, relative_path = (self._to, PurePath(place)) if self._to else self._restorer(session).locate(place)
        if not paths.can_be_created(relative_path):
            hint = "Nothing was written. Restore this session in WSL, or use `moorage export`."
            raise Refused(f"this system does not allow a file called {relative_path}", hint=hint)
        path = root.absolute() / relative_path
        # Resolved, so that neither a name nor a link on the way can lead out.
        if (
            not Path(os.path.realpath(path.parent), path.name).is_relative_to(os.path.realpath(root))
            or ".." in relative_path.parts
        ):
            raise Refused(
                f"{path} leads outside {root}", hint="Nothing was written. Restore with --to an empty folder."
            )
        return path


def _packed_form(generation: Generation, slots: dict[str, list[Generation]]) -> tuple[Original, Generation] | None:
    """Return the original file that a generation was unpacked from, if all of it is stored."""
    for slot, generations in slots.items():
        original = Original.from_slot(slot)
        wanted = (generation.number, generation.size, generations[0].size)
        if original and (original.number, original.size, original.packed_size) == wanted:
            return original, generations[0]
    return None


def _matches_disk(transaction: Transaction, file: StoredFile) -> bool:
    """Tell whether the file on disk has the stored bytes. One that cannot be read does not."""
    if file.is_rebuilt:
        return True
    try:
        with closing(OpenFile(str(file.path))) as on_disk:
            unpack = file.is_transcript and file.generation.slot == TRANSCRIPT
            theirs = on_disk.blocks() if unpack else on_disk.raw_blocks()
            if file.needed_bytes is not None and (unpack or not file.is_transcript):
                stored = blocks.stream(transaction, file.generation.key, file.needed_bytes)
                return all(next(theirs, b"").startswith(block) for block in stored)
            return all(one == other for one, other in zip_longest(file.chunks(transaction), theirs))
    except (OSError, Unreadable):
        return False


def _has_records(path: Path, agent: Agent) -> bool:
    try:
        with closing(OpenFile(str(path))) as on_disk:
            return any(FileHead(on_disk, [agent]).records)
    except (OSError, Unreadable):
        return False


def _write(
    transaction: Transaction, files: list[StoredFile], missing_ancestor: str | None, *, dry_run: bool = False
) -> Restored:
    """Write the files that do not exist yet."""
    restored = Restored(files[0].path, [file.path for file in files], missing_ancestor=missing_ancestor)
    restored.rewritten_files = [file for file in files if len(file.generations) > 1]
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
