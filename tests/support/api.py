"""A real `moorage serve` on loopback, and a client that sends exactly what it is told to."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

from moorage.platform.signals import STOP_EVENT_VARIABLE
from tests.support.home import wait_until
from tests.support.systems import IS_WINDOWS

# Runs `moorage` with some of its constants or functions replaced: {"module:name": "expression"}.
_PATCHED = """
import json, sys
from importlib import import_module
for target, value in json.loads(sys.argv.pop(1)).items():
    module, name = target.split(":")
    getattr(owner := import_module(f"moorage.{module}"), name)
    setattr(owner, name, eval(value))
import_module("moorage.cli").main()
"""
BEYOND_LOOPBACK = {
    "services.server_address:are_loopback": "lambda addresses: False"
}  # while it listens on loopback alone


@dataclass
class Answer:
    status: int
    headers: object
    body: dict


class Stream:
    def __init__(self, connection):
        self.connection, self.last_id = connection, None
        self.response = connection.getresponse()
        assert self.response.status == 200
        self.frame()

    def frame(self):
        """The fields of the next block of lines; None at the stream's end."""
        fields = {}
        while (line := self.response.readline()) != b"\n":
            if not line:
                return None
            name, _, fields[name] = line.decode().rstrip("\n").partition(": ")
        self.last_id, self.latest = fields.get("id", self.last_id), fields
        return fields

    def next(self):
        while "data" not in (fields := self.frame()):
            pass
        return json.loads(fields["data"])

    def until(self, text):
        """The events up to the entry with that text."""
        events = [self.next()]
        while events[-1].get("text") != text:
            events.append(self.next())
        return events

    def texts(self, last):
        return [event["text"] for event in self.until(last) if event["type"] == "entry"]


class Server:
    def __init__(self, home, process, log, stop_event=None):
        self._stop_event = stop_event
        self.process, self._log, self._home = process, log, home

        def address():
            assert process.poll() is None, self.log
            return re.search(r" at (https?://\S+:(\d+))", self.log)

        found = wait_until(address)
        self.url, self.port = found[1], int(found[2])
        self.token = home.run("token").out.strip()
        self.connect = lambda: HTTPConnection("127.0.0.1", self.port, timeout=60)

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def send(self, method, path, headers=(), body=None):
        """A header given as None is left out, and one given as a list is repeated."""
        usual = {"Host": f"127.0.0.1:{self.port}", "Authorization": f"Bearer {self.token}"}
        usual |= {"Content-Length": len(body)} if body else {}
        connection = self.connect()
        connection.putrequest(method, path, skip_host=True)
        for name, value in (usual | dict(headers)).items():
            for each in value if isinstance(value, list) else ([value] if value is not None else []):
                connection.putheader(name, each)
        connection.endheaders(body)
        return connection

    def ask(self, method, path, headers=(), body=None):
        with closing(self.send(method, path, headers, body)) as connection, connection.getresponse() as response:
            body, is_a_page = response.read(), response.headers.get_content_type() == "text/html"
            return Answer(response.status, response.headers, body if is_a_page else json.loads(body or "{}"))

    def get(self, path, status=200, method="GET"):
        answer = self.ask(method, path)
        assert answer.status == status, answer.body
        return answer.body

    def post(self, path, body=None, status=200, headers=()):
        """Act, with the token that may."""
        answer = self.ask("POST", path, self.acting | dict(headers), json.dumps(body or {}).encode())
        assert answer.status == status, answer.body
        return answer.body

    @property
    def acting(self):
        return {"Authorization": f"Bearer {self._home.run('token', '--act').out.strip()}"}

    def delete(self, path, status=200):
        return self.get(path, status, "DELETE")

    def listed(self, query=""):
        return {session["id"]: session for session in self.get(f"/v1/sessions?{query}")["sessions"]}

    def catch_up(self):
        wait_until(lambda: self.get("/v1/status")["caughtUp"])
        return self

    @contextmanager
    def stream(self, query="", last_id=None):
        connection = self.send("GET", f"/v1/events?{query}", {"Last-Event-ID": last_id})
        with closing(connection), (opened := Stream(connection)).response:
            yield opened

    def stop(self):
        if IS_WINDOWS:
            from moorage.platform.windows import events

            wait_until(lambda: events.exists(self._stop_event, sets_it=True))
        else:
            self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)


def patched(changes):
    return [sys.executable, "-c", _PATCHED, json.dumps(changes)]


@contextmanager
def serving(home, *arguments, patches=None, standby=False):
    """Without `standby`, the server starts no standby process, which would add half a second to each test."""
    patches = (patches or {}) | ({} if standby else {"server.standby_keeper:run": "lambda server: None"})
    log, stop_event = home.path / "server.log", os.urandom(8).hex()
    with log.open("wb") as file:
        command = [*patched(patches), "serve", "--port", "0", *map(str, arguments)]
        variables = {STOP_EVENT_VARIABLE: stop_event} if IS_WINDOWS else {}
        process = subprocess.Popen(command, stderr=file, env=os.environ | variables)
    try:
        yield (server := Server(home, process, log, stop_event))
        assert "Traceback" not in server.log, server.log
    finally:
        process.kill()
        process.wait()
