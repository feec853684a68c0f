"""One reply in each dialect, streamed and whole; and an upstream that answers as a test scripts it."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

TEXT = "Plums: 在庫 🛒\u2028done."
PIECES = [TEXT[:3], TEXT[3:9], TEXT[9:]]
ARGUMENTS = ['{"fruit"', ': "plum"}']
BILL = {"input": 100, "output": 30, "cacheRead": 900}  # in each dialect's own way of counting
PATHS = {
    "anthropic": "/anthropic/v1/messages",
    "responses": "/openai/responses",
    "chat": "/openai/chat/completions",
    "gemini": "/gemini/v1beta/models/gemini-2.5-pro:streamGenerateContent",
}


def request(dialect, text="How many plums?"):
    said = [{"role": "user", "content": text}]
    return {
        "anthropic": {"model": "m", "system": "Be brief.", "messages": said},
        "responses": {"model": "m", "instructions": "Be brief.", "input": text},
        "chat": {"model": "m", "messages": [{"role": "system", "content": "Be brief."}, *said]},
        "gemini": {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [{"parts": [{"text": text}]}]},
    }[dialect]


def anthropic():
    usage = {"input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": 900}
    message = {"id": "msg_1", "role": "assistant", "model": "m", "content": [], "usage": usage}
    call = {"type": "tool_use", "id": "t1", "name": "count", "input": {}}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, kind, name, pieces) in enumerate(
        [
            ({"type": "text", "text": ""}, "text_delta", "text", PIECES),
            (call, "input_json_delta", "partial_json", ARGUMENTS),
        ]
    ):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: each}} for each in pieces
        ]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 30, "input_tokens": None}}
    content = [{"type": "text", "text": TEXT}, call | {"input": {"fruit": "plum"}}]
    whole = message | {"content": content, "stop_reason": "tool_use", "usage": usage | {"output_tokens": 30}}
    return [*events, {"type": "message_delta", **ending}, {"type": "message_stop"}], whole


def responses():
    said = {"type": "message", "id": "m1", "role": "assistant", "content": [{"type": "output_text", "text": TEXT}]}
    call = {"type": "function_call", "id": "f1", "call_id": "t1", "name": "count", "arguments": "".join(ARGUMENTS)}
    usage = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 30}
    whole = {"id": "resp_1", "model": "m", "status": "completed", "output": [said, call], "usage": usage}
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    for index, (item, empty, kind, pieces) in enumerate(
        [
            (said, {"content": []}, "output_text", PIECES),
            (call, {"arguments": ""}, "function_call_arguments", ARGUMENTS),
        ]
    ):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        events += [{"type": f"response.{kind}.delta", "output_index": index, "delta": each} for each in pieces]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return [*events, {"type": "response.completed", "response": whole}], whole


def chat():
    call = {"id": "t1", "type": "function", "function": {"name": "count", "arguments": ""}}
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}, "completion_tokens": 30}
    deltas = [{"role": "assistant", "content": ""}, *({"content": each} for each in PIECES)]
    deltas += [
        {"tool_calls": [{"index": 0, **each}]} for each in (call, *({"function": {"arguments": a}} for a in ARGUMENTS))
    ]
    head = {"id": "chat_1", "model": "m"}
    events = [head | {"choices": [{"index": 0, "delta": delta}], "usage": None} for delta in deltas]
    events += [head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}], "usage": usage}]
    called = call | {"function": {"name": "count", "arguments": "".join(ARGUMENTS)}}
    message = {"role": "assistant", "content": TEXT, "refusal": None, "tool_calls": [called]}
    return events, head | {"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}


def gemini():
    usage = {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 900,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 10,
    }
    call = {"functionCall": {"name": "count", "args": {"fruit": "plum"}}}

    def chunk(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"responseId": "gem_1", "modelVersion": "m", "candidates": [candidate], "usageMetadata": usage}

    events = [*(chunk([{"text": each}]) for each in PIECES), chunk([call], finishReason="STOP")]
    return events, chunk([{"text": TEXT}, call], finishReason="STOP")


REPLIES = {"anthropic": anthropic(), "responses": responses(), "chat": chat(), "gemini": gemini()}


def frames(events, end="\n"):
    return [f"data: {json.dumps(event, ensure_ascii=False)}{end}{end}".encode() for event in events]


def said(text, number, cached=0, written=0):
    usage = {
        "input_tokens": 10,
        "output_tokens": 100,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": written,
    }
    content = [{"type": "text", "text": text}]
    message = {"id": f"msg_{number}", "model": "m", "content": content, "stop_reason": "end_turn", "usage": usage}
    return Script([json.dumps(message).encode()], headers={"request-id": f"req_{number}"})


@dataclass
class Script:
    chunks: list  # bytes to send; a function to call in between; or None to drop the connection
    status: int = 200
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, body))
        script = self.server.scripts.pop(0)
        self.send_response(script.status)
        for name, values in {
            "content-type": "application/json",
            **script.headers,
            "transfer-encoding": "chunked",
        }.items():
            for value in values if isinstance(values, list) else [values]:
                self.send_header(name, value)
        self.end_headers()
        for chunk in [*script.chunks, b""]:
            if chunk is None:
                self.close_connection = True
                return
            chunk(self.connection) if callable(chunk) else self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    do_GET = do_CONNECT = do_POST

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


@contextmanager
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.scripts, server.requests = f"http://127.0.0.1:{server.server_port}", [], []
        (thread := threading.Thread(target=server.serve_forever, args=(0.02,))).start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def send(url, body, headers=(), method="POST"):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.hostname, parts.port, timeout=60)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method, url.split(parts.netloc, 1)[1], data, dict(headers))
    return connection
