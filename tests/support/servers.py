"""Real PostgreSQL and PgBouncer on loopback, each in a temporary folder."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.home import ROOT, wait_until
from tests.support.systems import IS_WINDOWS

PATH = os.pathsep.join([*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))), os.environ["PATH"], "/usr/sbin"])
PGVECTOR = (ROOT / ".tools/pgvector/bin").resolve()  # a PostgreSQL that has pgvector, which scripts/test installs
_USER = {}
if not IS_WINDOWS and os.geteuid() == 0:  # neither runs as root
    import pwd

    _NOBODY = pwd.getpwnam("nobody")
    _USER = {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid, "extra_groups": []}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Server:
    programs = PATH

    def __init__(self, within=None):
        self.folder = Path(tempfile.mkdtemp(prefix="moorage-server-", dir=within))
        if _USER:
            os.chown(self.folder, _USER["user"], _USER["group"])
        self.port = free_port()
        self.url = f"postgresql://test@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop(self.abrupt)
        shutil.rmtree(self.folder)

    def spawn(self, program, *arguments):
        command = [shutil.which(program, path=self.programs), *map(str, arguments)]
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(command, cwd=self.folder, env={"LC_ALL": "C"}, stdout=log, stderr=log, **_USER)

    def wait_until_up(self):
        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(psycopg.OperationalError):
                return self.query("SELECT 1")

        wait_until(answers)

    def query(self, sql):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def stop(self, signal_name):
        self.process.send_signal(signal.Signals[signal_name])
        self.process.wait()


class Running(_Server):
    """A server that something else has started."""

    def __init__(self, url):
        self.url, self.port = url, urlsplit(url).port


class Postgres(_Server):
    abrupt = "SIGQUIT"  # no checkpoint: the next start has to recover from the log

    def __init__(self, *settings, within=None, programs=PATH, wal_segment_mb=1):
        super().__init__(within)
        self.programs = programs
        self.settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", *settings]
        options = ("-U", "test", "-A", "trust", "-E", "UTF8", "-N", f"--wal-segsize={wal_segment_mb}")
        made = self.spawn("initdb", "-D", "data", *options)
        assert made.wait() == 0, (self.folder / "log").read_text()

    def start(self):
        self.process = self.spawn("postgres", "-D", "data", "-p", self.port, *(f"-c{each}" for each in self.settings))
        self.wait_until_up()


class PgBouncer(_Server):
    """In transaction mode, with fewer server connections than any test has clients."""

    abrupt = "SIGKILL"

    def __init__(self, postgres):
        super().__init__()
        (self.folder / "users").write_text('"test" ""\n')
        (self.folder / "config").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {self.port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nmax_client_conn = 500\nserver_round_robin = 1\n"
        )

    def start(self):
        self.process = self.spawn("pgbouncer", "config")
        self.wait_until_up()


class Wire:
    """Passes bytes to a server, and can lose the next COMMIT on its way there, or its answer on the way back."""

    def __init__(self, server):
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), server.port
        self.url = f"postgresql://test@127.0.0.1:{self._listener.getsockname()[1]}/postgres"
        self.lose = None  # "request" or "answer"
        self.round_trips = 0

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                wrote = []
                for source, sink, what in ((*ends, "request"), (*ends[::-1], "answer")):
                    threading.Thread(target=self._pump, args=(source, sink, what, wrote), daemon=True).start()

    def _pump(self, source, sink, what, wrote):
        prepared = {}
        with source, suppress(OSError):
            while data := source.recv(65536):
                said = data
                if what == "request":
                    self.round_trips += 1
                    prepared.update(re.findall(rb"(moorage\d+)\0(\s*[A-Z][^\0]*\0)", data))
                    said += b"".join(prepared.get(name, b"") for name in re.findall(rb"\0(moorage\d+)\0", data))
                    if b"BEGIN I" in said or b"INSERT" in said:
                        wrote[:] = (
                            [b"WITH head" in said] if b"INSERT" in said else []
                        )  # a plain append commits by itself
                if wrote and (wrote[0] or b"COMMIT\0" in said) and self.lose == what:
                    self.lose = None
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
