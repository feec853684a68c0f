"""Finding an embedding model on this machine, and loading it. This module can be imported without the extra."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.core.errors import InvalidInput, MoorageError, NotFound
from moorage.platform.paths import moorage_folders
from moorage.store.vectors import ModelRow

if TYPE_CHECKING:
    from moorage.indexes.meaning.encoder import Encoder

DEFAULT_MODEL = "ibm-granite/granite-embedding-small-english-r2"

_EXTRA_PACKAGES = ("numpy", "onnxruntime", "tokenizers", "threadpoolctl", "huggingface_hub")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_TURN_ON_AGAIN = "Run `moorage semantic on`."
_loading = threading.Lock()


def require_extra() -> None:
    if missing := [package for package in _EXTRA_PACKAGES if not find_spec(package)]:
        hint = (
            "Install 'moorage[semantic] @ git+REPOSITORY_URL' with uv tool, pipx or pip, as you installed Moorage."
            " REPOSITORY_URL is the address of Moorage's git repository."
        )
        raise MoorageError(f"search by meaning needs the extra `semantic` ({missing[0]} is missing)", hint=hint)


def load(model: ModelRow) -> "Encoder":
    """Return the store's model, or raise an error that says how to get it. This never goes online."""
    require_extra()
    folder = _folder(model.name)
    if not folder.is_dir():
        hint = "Name another with `moorage semantic on --model`." if os.path.isabs(model.name) else _TURN_ON_AGAIN
        raise NotFound(f"the model {model.name} is not on this machine", hint=hint)
    with _loading:
        return _load_once(folder, model.checksum)


def install(name: str | None, current: ModelRow | None, on_download: Callable[[str], None]) -> ModelRow:
    """Make sure that a model is on this machine and works. With no name, take the current one or the default."""
    from moorage.indexes.meaning.encoder import Encoder

    name = _full_name(name) if name is not None else current.name if current else DEFAULT_MODEL
    folder = _folder(name)
    if not os.path.isabs(name):
        with suppress(MoorageError):
            checksum = Encoder(folder).checksum
            # If they differ, another machine that shares the store has probably downloaded a later version.
            if not current or current.name != name or current.checksum == checksum:
                return ModelRow(name, checksum)
        from moorage.indexes.meaning.hub import download

        on_download(name)
        download(name, folder)
    return ModelRow(name, Encoder(folder).checksum)


@lru_cache(maxsize=1)
def _load_once(folder: Path, checksum: str) -> "Encoder":
    from moorage.indexes.meaning.encoder import Encoder

    encoder = Encoder(folder)
    if encoder.checksum != checksum:
        raise MoorageError(f"the model in {folder} is not the one that made the store's vectors", hint=_TURN_ON_AGAIN)
    return encoder


def _full_name(name: str) -> str:
    if name and os.path.isdir(folder := os.path.expanduser(name)):
        return os.path.abspath(folder)
    if not _HUB_NAME.fullmatch(name):
        hint = f"A name on the hub has two parts, like {DEFAULT_MODEL}."
        raise InvalidInput(f"{name!r} is neither a folder nor the name of a model", hint=hint)
    return name


def _folder(name: str) -> Path:
    return Path(name) if os.path.isabs(name) else moorage_folders()[0] / "models" / name.replace("/", "--")
