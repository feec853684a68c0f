"""Keeps a store of today's format, on each back end. usage: python -m tests.compat.stores

Run it once for each format, with a host name that is fit to be published, as under `unshare --uts`.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from moorage.core import codec
from moorage.store.schema import FORMAT_VERSION
from tests.support import everything, servers
from tests.support.fleet import fleet_in
from tests.support.home import Home, write


def main():
    kept, home = Path(__file__).with_name(f"format-{FORMAT_VERSION}"), Home(Path("/tmp/demo/home"))
    kept.mkdir()
    os.environ.clear()
    os.environ.update(HOME=str(home.path), MOORAGE_HOME=str(home.data), MOORAGE_USER="demo", PATH=os.defpath, TZ="UTC")
    with pytest.MonkeyPatch.context() as patch, fleet_in(home, patch) as fleet, servers.Postgres() as postgres:
        everything.fill(home)
        fleet.new()
        fleet.run("decommission", 1)
        fleet.gc()
        home.run("backup", copy := home.path / "copy.db")
        write(kept / "store.db.zst", codec.zstd().compress(copy.read_bytes(), 19))
        home.run("--store", f"{postgres.url}?schema=kept", "load", copy)
        dump = [shutil.which("pg_dump", path=servers.PATH), "--no-owner", "--schema=kept", postgres.url]
        lines = subprocess.run(dump, capture_output=True, check=True).stdout.splitlines(keepends=True)
        plain = b"".join(line for line in lines if not line.startswith((b"--", b"\\restrict", b"\\unrestrict")))
        write(kept / "postgres.sql.zst", codec.zstd().compress(plain, 19))
        write(kept / "portrait.json", json.dumps(everything.portrait(home, copy), indent=1).encode() + b"\n")
    shutil.rmtree(home.path)


if __name__ == "__main__":
    main()
