"""The list of what setup has added, which is all that `--undo` may remove. It holds none of the user's settings."""

from pathlib import Path

import msgspec
from msgspec import Struct

from moorage.agents.base.integration import Addition
from moorage.core.errors import Unproven
from moorage.platform.files import make_folder, replace_file


class ServiceUnit(Struct, frozen=True, tag="service"):
    file: Path
    checksum: str


class Receipt(Struct):
    agent: str | None
    part: str
    added: Addition | ServiceUnit
    made_file: bool = False
    found_depth: int = 0  # how many of a setting's keys were in the file already


class Receipts:
    def __init__(self, home: Path) -> None:
        self._file = home / "setup.json"

    def all(self) -> list[Receipt]:
        """Return the receipts, oldest first."""
        try:
            data = self._file.read_bytes()
            return msgspec.json.decode(data, type=list[Receipt], dec_hook=lambda kind, text: Path(text))
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            hint = "Remove that file. Whatever setup added before then has to be removed by hand."
            raise Unproven(f"cannot tell what setup has added, because {self._file} is unreadable", hint=hint) from None

    def find(self, part: str, file: Path) -> Receipt | None:
        return next((one for one in self.all() if one.part == part and one.added.file == file), None)

    def replace(self, old: Receipt | None, new: Receipt | None) -> None:
        """Put one receipt in the place of another. Either can be None, to only add or only remove."""
        receipts: list[Receipt | None] = [*self.all(), None]
        receipts[receipts.index(old) if old in receipts else -1] = new
        if remaining := [receipt for receipt in receipts if receipt]:
            make_folder(self._file.parent)
            replace_file(self._file, [msgspec.json.encode(remaining, enc_hook=str)])
        else:
            self._file.unlink(missing_ok=True)
