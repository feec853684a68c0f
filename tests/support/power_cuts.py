"""Simulated power cuts under a SQLite store. usage: python -m tests.support.power_cuts CUTS [SEED]

A layer under SQLite remembers what each file held when it was last flushed, and the writes since then. A cut copies the
files as a disk could have left them: with none of those writes, or with a random part of their sectors.
"""

import itertools
import random
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import apsw

import moorage
from tests.support.messages import texts, user

_SECTOR = 512


class Disk(apsw.VFS):
    def __init__(self, folder, chance):
        self.folder, self.chance, self.base = folder, chance, apsw.vfs_names()[0]
        self.flushed, self.unflushed = {}, {}  # by path: its bytes; and each later write, or a truncation
        self.on_change = lambda is_flush: None
        super().__init__("power-cuts", self.base, makedefault=True)

    def xOpen(self, name, flags):
        path = name and Path(name if isinstance(name, str) else name.filename())
        return (
            File(self, path, name, flags)
            if path and path.parent == self.folder
            else apsw.VFSFile(self.base, name, flags)
        )

    def xDelete(self, name, syncdir):
        super().xDelete(name, syncdir)
        self.flushed.pop(Path(name), None)
        self.unflushed.pop(Path(name), None)

    def content(self, path, share):
        """Return a file's bytes with that share of the sectors that were not flushed."""
        data = bytearray(self.flushed.get(path, b""))
        for offset, written in self.unflushed.get(path, ()):
            if written is None:
                if self.chance.random() < share:
                    del data[offset:]
                continue
            edges = [offset, *range(offset - offset % _SECTOR + _SECTOR, offset + len(written), _SECTOR)]
            for start, end in itertools.pairwise([*edges, offset + len(written)]):
                if self.chance.random() < share:
                    data += bytes(max(end - len(data), 0))
                    data[start:end] = written[start - offset : end - offset]
        return data


class File(apsw.VFSFile):
    def __init__(self, disk, path, name, flags):
        super().__init__(disk.base, name, flags)
        self.disk, self.path = disk, path

    def xWrite(self, data, offset):
        super().xWrite(data, offset)
        self.disk.unflushed.setdefault(self.path, []).append((offset, bytes(data)))
        self.disk.on_change(False)

    def xTruncate(self, size):
        super().xTruncate(size)
        self.disk.unflushed.setdefault(self.path, []).append((size, None))

    def xSync(self, flags):
        self.disk.on_change(True)
        self.disk.flushed[self.path] = self.disk.content(self.path, 1)
        self.disk.unflushed[self.path] = []


def check(path, appended, erased):
    with moorage.open(path) as store:
        session = store.get("s")
        stored = texts(session.context())
        assert stored[: len(appended)] == appended, "an acknowledged commit was lost"
        assert len(stored) == session.get("count", 0) <= len(appended) + 1, "a commit is there in part"
        assert erased.isdisjoint(one.id for one in store.list(limit=None)), "an erased session came back"
        assert len(store.search("kept", exact=True, limit=10_000)) == len(stored), "the index lost an entry"
    assert not any(name.encode() + b"secret" in path.read_bytes() for name in erased), "erased text came back"
    with closing(apsw.Connection(str(path))) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def main(wanted, seed):
    chance, appended, erased, cuts = random.Random(seed), [], set(), []
    with tempfile.TemporaryDirectory(prefix="moorage-power-") as top:
        (folder := Path(top, "live").resolve()).mkdir()
        disk, checked = Disk(folder, chance), 0

        def cut(is_flush):
            if chance.random() < (0.1 if is_flush else 0.004):
                share = chance.choice((0, 0, 0.5, 0.95))
                cuts.append(({path.name: disk.content(path, share) for path in disk.unflushed}, [*appended], {*erased}))

        with moorage.open(folder / "store.db") as store:
            session = store.create("s")
            disk.on_change = cut
            for number in itertools.count():
                text = f"kept {number} " + chance.randbytes(chance.choice((10, 400, 3000))).hex()
                with session.mutation() as mutation:
                    mutation.append(user(text))
                    mutation.set("count", number + 1)
                appended.append(text)
                if number % 10 == 9:
                    store.create(name := f"doomed{number}").extend([user(f"{name}secret " * 50)] * 5)
                    store.search("kept", exact=True, limit=1)
                    store.erase(name)
                    erased.add(name)
                while cuts and checked < wanted:
                    files, *known = cuts.pop()
                    (after := Path(top, "after")).mkdir()
                    for file_name, data in files.items():
                        (after / file_name).write_bytes(data)
                    check(after / "store.db", *known)
                    shutil.rmtree(after)
                    checked += 1
                if checked == wanted:
                    break
    print(f"{checked:,} power cuts lost nothing, among {len(appended):,} commits and {len(erased):,} erasures.")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
