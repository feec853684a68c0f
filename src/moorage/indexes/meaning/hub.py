"""Downloading a model from the Hugging Face hub. No other part of search by meaning goes online."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub

from moorage.core.errors import MoorageError, NotFound
from moorage.core.text import one_line
from moorage.indexes.meaning.encoder import SETTINGS_FILES, WEIGHTS_FILES, WHAT_WORKS
from moorage.platform.files import make_folder


def download(name: str, folder: Path) -> None:
    """Download the files that are needed, and only one form of the weights. The folder appears once it is whole."""
    make_folder(folder.parent)
    with TemporaryDirectory(prefix=".download-", dir=folder.parent) as scratch:
        staged = Path(scratch, "model")
        try:
            files = huggingface_hub.list_repo_files(name)
            weights = next((file for file in WEIGHTS_FILES if file in files), None)
            if weights:
                # A large ONNX model has a second file, whose name starts with that of the first.
                wanted = [*SETTINGS_FILES, f"{weights}*"]
                huggingface_hub.snapshot_download(name, local_dir=staged, allow_patterns=wanted)
        except Exception as error:  # the classes depend on the version of the hub's client, and on its HTTP library
            hint = "Check the name and your connection. Or fetch the model yourself, and give its folder to --model."
            raise MoorageError(f"cannot download {name}: {one_line(str(error), 200)}", hint=hint) from error
        if not weights:
            raise NotFound(f"{name} has no weights that Moorage can run", hint=WHAT_WORKS)
        shutil.rmtree(folder, ignore_errors=True)
        staged.rename(folder)
