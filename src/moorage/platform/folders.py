"""Listing a folder in the way that makes a `stat` of each of its files quick and complete."""

import os
import stat
import sys
from contextlib import ExitStack

if sys.platform == "win32":

    class Entry:
        """An entry that asks the file itself. A listing lacks its id, and has an old size while it is held open."""

        def __init__(self, listed: os.DirEntry[str]) -> None:
            self._listed = listed
            self.name = listed.name
            self.is_dir = listed.is_dir

        def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
            return os.stat(self._listed.path, follow_symlinks=follow_symlinks)

        def is_symlink(self) -> bool:
            tag = self._listed.stat(follow_symlinks=False).st_reparse_tag
            return tag in (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)  # the latter is a junction

    def list_folder(stack: ExitStack, folder: str) -> list[Entry]:
        return list(map(Entry, stack.enter_context(os.scandir(folder))))

else:
    Entry = os.DirEntry[str]

    def list_folder(stack: ExitStack, folder: str) -> list[Entry]:
        """Return a folder's entries, which can be used until the stack closes."""
        # Through a descriptor, so that a `stat` of each file does not resolve its whole path again.
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, handle)
        return list(stack.enter_context(os.scandir(handle)))
