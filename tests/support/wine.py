"""Runs pytest under Wine, with what Wine lacks served from Linux: PostgreSQL, and git. Run by scripts/test-windows."""

import json
import os
import re
import secrets
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager

from tests.support import servers


class _GitRelay(socketserver.StreamRequestHandler):
    """Runs Linux's git for `wine_git.py`. Wine's drive Z: is the root folder, so a path only loses or gains that."""

    def handle(self):
        request = json.loads(self.rfile.readline())
        if not secrets.compare_digest(request["secret"], self.server.secret):
            return
        variables = {name: _from_wine(value) for name, value in request["variables"].items()}
        done = subprocess.run(
            ["git", *map(_from_wine, request["arguments"])],
            input=bytes.fromhex(request["input"]),
            cwd=_from_wine(request["folder"]),
            env={"PATH": os.environ["PATH"], **variables},
            capture_output=True,
        )
        output = re.sub(rb"(?m)^/", b"Z:/", done.stdout) if "rev-parse" in request["arguments"] else done.stdout
        self.wfile.write(json.dumps([done.returncode, output.hex(), done.stderr.hex()]).encode())


def _from_wine(text):
    return text[2:].replace("\\", "/") if text[:2].upper() == "Z:" else text


@contextmanager
def _git_relay():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _GitRelay) as server:
        server.secret = secrets.token_hex(16)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{server.server_address[1]} {server.secret}"
        server.shutdown()


if __name__ == "__main__":
    python, *arguments = sys.argv[1:]
    with servers.Postgres("fsync=off") as postgres, _git_relay() as relay:
        environment = os.environ | {"TEST_POSTGRES": postgres.url, "TEST_GIT_RELAY": relay}
        # Python under Wine cannot use a stream that is a file, so it gets pipes.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(["wine", python, "-m", "pytest", *arguments], env=environment, **pipes) as wine:
            threading.Thread(
                target=lambda: [os.write(1, data) for data in iter(wine.stdout.read1, b"")], daemon=True
            ).start()
            wine.wait()
            subprocess.run(["wineserver", "--kill"], check=False)  # of this script's own prefix
    sys.exit(wine.returncode)
