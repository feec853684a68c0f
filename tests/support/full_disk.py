"""Fills a real file system under a store. Run by a test, in a mount namespace of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import moorage
from tests.support.home import wait_until
from tests.support.servers import Postgres


def main(backend):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,mode=1777", "tmpfs", folder], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", folder])
        server = stack.enter_context(Postgres(within=folder)) if backend == "postgres" else None
        store = stack.enter_context(moorage.open(server.url if server else f"{folder}/store.db"))
        session, acknowledged, ballast = store.create("s1"), [], Path(folder, "ballast")
        space = os.statvfs(folder)
        ballast.write_bytes(bytes(space.f_bavail * space.f_bsize - 400_000))

        def write(message):
            with session.mutation(key=str(len(acknowledged))) as mutation:
                mutation.append(message)
                mutation.set("count", len(acknowledged) + 1)
            acknowledged.append(message)

        try:
            while True:
                write(message := {"role": "user", "content": os.urandom(3000).hex()})
        except moorage.StorageError as error:
            said = str(error).lower()
        assert "space" in said or (isinstance(server, Postgres) and "connection" in said), said
        ballast.unlink()

        def recovered():
            if server and server.process.poll() is not None:  # it stops when it cannot write its log
                server.start()
            with suppress(moorage.StorageError):
                write(message)
                return True

        wait_until(recovered)
        assert len(acknowledged) > 2
        assert session.context() == acknowledged
        assert session.get("count") == len(acknowledged)
    print("nothing was lost")


if __name__ == "__main__":
    main(sys.argv[1])
