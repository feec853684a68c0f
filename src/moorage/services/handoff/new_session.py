"""Writing a new session into an agent's folder, for a handoff or a repaired copy. No file is ever replaced."""

from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

from moorage.agents.base.parser import ORIGIN_FIELD
from moorage.agents.base.restorer import restorer_of
from moorage.agents.base.writer import NewSession, TranscriptWriter
from moorage.core import codec, times
from moorage.core.errors import MoorageError
from moorage.core.model import SessionName
from moorage.formats.values import Record
from moorage.platform.files import add_file, make_folder
from moorage.store.sessions import SessionRow


def blank(folder: str) -> NewSession:
    return NewSession(str(uuid4()), folder, times.now())


def write(writer: TranscriptWriter, new: NewSession, origin: SessionRow, records: Iterable[Record]) -> Path:
    """Write the records as a new transcript that names its origin, and return its path."""
    agent = writer.agent
    first, *rest = records
    restorer = restorer_of(agent)
    root, relative_path = restorer.locate(restorer.usual_place(SessionName(agent.name, new.id), new.cwd, new.at))
    path = root / relative_path
    try:
        make_folder(path.parent)
        add_file(path, (codec.encode(record) + b"\n" for record in (first | {ORIGIN_FIELD: origin.id}, *rest)))
    except OSError as error:
        raise MoorageError(f"cannot write {path}: {error.strerror}", hint="Nothing was changed.") from None
    return path
