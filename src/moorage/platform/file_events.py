"""The operating system's reports of changed files."""

import os
import sys
import time
from pathlib import Path

import watchfiles

_MARKER = "watcher-marker"
_MARKER_SECONDS = 0.5
# On any other, such as a network or a virtual machine's shared folder, a file can change without a report.
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay")


class FileEvents:
    """Collects the paths that change within some folders, from the first call of `take` on."""

    def __init__(self, folders: list[str], own_folder: Path) -> None:
        """`own_folder` is a folder of Moorage's in which a file may be written."""
        self._own_folder = os.path.realpath(own_folder)
        # macOS reports each path without its links, such as /private/tmp for /tmp.
        real_names = {os.path.join(os.path.realpath(folder), ""): os.path.join(folder, "") for folder in folders}
        self._given_names = {real: given for real, given in real_names.items() if real != given}
        self._marker = Path(self._own_folder, _MARKER)
        self._batches = watchfiles.watch(
            *folders,
            self._own_folder,
            watch_filter=None,
            debounce=1,
            step=1,
            rust_timeout=1,
            yield_on_timeout=True,
            force_polling=False,
            ignore_permission_denied=True,
        )

    def take(self) -> set[str]:
        """Return the changes that have been reported since the last call. This takes a millisecond or two."""
        return self._without_own({path for _, path in next(self._batches)})

    def take_all(self) -> tuple[set[str], bool]:
        """Return the changes, and whether they are proven to include all that were made before this call.

        Linux reports changes in order. So once the change to a marker has been reported, all earlier ones have been.
        """
        marker = self._marker.with_suffix(f".{time.monotonic_ns()}")
        try:
            marker.touch(0o600)
            marker.unlink()
        except OSError:
            return self.take(), False
        changes: set[str] = set()
        deadline = time.monotonic() + _MARKER_SECONDS
        while str(marker) not in changes and time.monotonic() < deadline:
            changes |= {path for _, path in next(self._batches)}
        return self._without_own(changes), str(marker) in changes

    def close(self) -> None:
        self._batches.close()

    def _without_own(self, paths: set[str]) -> set[str]:
        return {self._as_given(path) for path in paths if not path.startswith(self._own_folder)}

    def _as_given(self, path: str) -> str:
        for real, given in self._given_names.items():
            if (path + os.sep).startswith(real):
                return os.path.normpath(given + path[len(real) :])
        return path


def reports_every_change(folder: str) -> bool:
    """Tell whether each change within a folder is reported at once. macOS is silent while a file is held open."""
    if sys.platform != "linux":
        return False
    import psutil

    real = Path(os.path.realpath(folder))
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    holder = next((path for path in (real, *real.parents) if path in mounts), None)
    inner = [kind for path, kind in mounts.items() if path.is_relative_to(real)]
    return holder is not None and all(kind in _LOCAL_FILE_SYSTEMS for kind in (mounts[holder], *inner))
