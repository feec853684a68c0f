"""Stands between a client and a real server, to hold, lose or alter chosen answers."""

import json
import re
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Rule:
    """For requests whose line, such as "GET /v1/runs", matches. The server has answered before it applies."""

    pattern: str
    alter: object = None  # takes the status and the document, and returns both; or None, to lose the answer
    times: int = 10**9
    caught: int = 0
    released: threading.Event = field(default_factory=threading.Event)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay, line = self.server, f"{self.command} {self.path}"
        relay.requests.append(line)
        with closing(HTTPConnection("127.0.0.1", relay.port)) as connection, suppress(OSError, HTTPException):
            connection.request(self.command, self.path, headers=dict(self.headers))
            with connection.getresponse() as response:
                self._stream(response) if self.path == "/v1/events" else self._answer(line, response)

    do_DELETE = do_GET

    def _answer(self, line, response):
        status, body, headers = response.status, response.read(), response.headers.items()
        for rule in [rule for rule in self.server.rules if re.match(rule.pattern, line) and rule.caught < rule.times]:
            rule.caught += 1
            if rule.alter is None:
                rule.released.wait()
            elif (altered := rule.alter(status, json.loads(body))) is None:
                return
            else:
                status, body = altered[0], json.dumps(altered[1]).encode()
        self._begin(status, [*headers, ("Content-Length", len(body))])
        self.wfile.write(body)

    def _stream(self, response):
        self._begin(response.status, response.headers.items())
        for line in response:
            self.server.flowing.wait()
            self.wfile.write(line)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {name.lower(): value for name, value in headers}.items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.rules, self.requests = [], []
        self.flowing = threading.Event()  # the stream
        self.flowing.set()

    def hold(self, pattern, times=10**9):
        self.rules.append(rule := Rule(pattern, times=times))
        return rule

    def alter(self, pattern, alter):
        self.rules.append(Rule(pattern, alter))

    def asked(self, pattern):
        return sum(bool(re.match(pattern, line)) for line in self.requests)


@contextmanager
def relayed(server):
    with Relay(server.port) as relay:
        (thread := threading.Thread(target=relay.serve_forever, args=(0.02,))).start()
        try:
            yield relay
        finally:
            for event in (relay.flowing, *(rule.released for rule in relay.rules)):
                event.set()
            relay.shutdown()
            thread.join()
