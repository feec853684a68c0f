"""A fake model provider on loopback, which speaks Anthropic's, OpenAI's (both) and Gemini's dialects.

Each reply is billed differently, so that a total shows which replies it holds. A prompt with RUN_ECHO in it is
answered with a call of the agent's shell tool, and one with ASK_FIRST with a call that needs permission. HOLD_REPLY is
not answered until the test says so, and FAIL_REQUEST gets a 400. SPAWN_AGENT starts a subagent, and RECALL searches
history over MCP. Anything else is answered with text. As the real APIs do, it refuses a call without its result, half
of a character, and an image of over 5 MiB.
"""

import json
import re
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CUES = re.compile("RUN_ECHO|ASK_FIRST|HOLD_REPLY|FAIL_REQUEST|SPAWN_AGENT|RECALL")
_COMMAND = "echo hello-from-$((6*7))"
TOOL_OUTPUT = "hello-from-42"
_CALLS, _RESULTS = ("tool_use", "function_call"), ("tool_result", "function_call_output")
_SHELL_TOOLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "count_words": "text"}
_SHELL_TOOLS |= {"run_shell_command": "command", "terminal": "command"}


# What a provider with `extras` adds to each usage. The reasoning is part of the output.
EXTRAS = {"fiveMinutes": 400, "oneHour": 300, "searches": 2, "reasoning": 80}


@dataclass
class Call:
    """One request, and how it was answered."""

    number: int
    headers: dict
    body: dict
    extras: dict = field(default_factory=dict)  # more that its usage says; see EXTRAS
    was_limited: bool = False

    @property
    def bill(self):
        return {"input": 1000 + self.number, "output": 200 + self.number, "cacheRead": 5000 + self.number}

    @property
    def blocks(self):
        """The conversation that was sent, whatever its dialect: each block with its role."""
        given = self.body.get("messages") or self.body.get("input") or _from_gemini(self.body.get("contents", []))
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else map(_from_chat, given):
            content = item.get("content") or [item]
            yield from (
                (item.get("role"), part) for part in ([{"text": content}] if isinstance(content, str) else content)
            )

    @property
    def turns(self):
        """As pairs of user, assistant, call or result, and text."""
        found = []
        for role, part in self.blocks:
            if part.get("type") in _CALLS:
                found.append(("call", part["name"]))
            elif part.get("type") in _RESULTS:
                found.append(("result", json.dumps(part.get("content", part.get("output")))))
            elif "text" in part and role in ("user", "assistant"):
                found.append((role, part["text"]))
        return found

    @property
    def refusal(self):
        waiting = set()
        for role, part in self.blocks:
            call_id = part.get("call_id") or part.get("tool_use_id") or part.get("id")
            if part.get("type") in _CALLS:
                waiting.add(call_id)
            elif part.get("type") in _RESULTS:
                if call_id not in waiting and "previous_response_id" not in self.body:
                    return f"the result {call_id} follows no call"
                waiting.discard(call_id)
            elif role == "user" and waiting:
                break
        sent = json.dumps(self.body, ensure_ascii=False)
        if waiting or re.search("[\ud800-\udfff]", sent):
            return f"the calls {waiting} have no result" if waiting else "the body is not valid JSON: lone surrogate"
        images = re.findall(r'"data": "([^"]*)"', sent)
        return "image exceeds 5 MB maximum" if any(len(image) > 5 * 2**20 for image in images) else None

    @property
    def text(self):
        asks_for_title = "title" in json.dumps([self.body.get("output_config"), self.body.get("text")])
        if re.search("Generate a (short, descriptive )?title", json.dumps(self.body.get("messages", [])[:2])):
            return "Fake title"
        return '{"title": "Fake title"}' if asks_for_title else f"Reply {self.number}."

    def asks(self, cue):
        """Whether the prompt that is being answered holds that word."""
        turns = self.turns
        last = max((at for at, (who, _) in enumerate(turns) if who in ("assistant", "call")), default=-1)
        cues = [found for who, text in turns[last + 1 :] if who == "user" for found in _CUES.findall(text)]
        return cues[-1:] == [cue] and "Reply" in self.text

    @property
    def tool(self):
        tools = [each for tool in self.body.get("tools") or [] for each in tool.get("functionDeclarations", [tool])]
        offered = {tool.get("function", tool).get("name") for tool in tools}
        if self.asks("RUN_ECHO") or self.asks("ASK_FIRST"):
            return next((name for name in _SHELL_TOOLS if name in offered), None)
        if self.asks("RECALL"):
            return next((name for name in offered if name and name.endswith("moorage__search")), None)
        if self.asks("SPAWN_AGENT") and "agent" in offered:
            return "agent"
        if self.asks("SPAWN_AGENT"):
            return "Agent" if "messages" in self.body else "spawn_agent" if self.namespace else "tool_search"
        return "wait_agent" if self.turns[-2:-1] == [("call", "spawn_agent")] else None

    @property
    def namespace(self):
        """Codex offers its tools for subagents only after a search for them."""
        found = [tool for item in self.body["input"] if isinstance(item, dict) for tool in item.get("tools", [])]
        return next((tool["name"] for tool in found if "spawn_agent" in str(tool)), None)

    @property
    def arguments(self):
        if self.asks("RECALL"):
            return json.dumps({"query": "quince"})
        if self.tool in ("Agent", "agent"):
            return json.dumps(
                {"description": "Check stock", "prompt": "Please RUN_ECHO", "subagent_type": "general-purpose"}
            )
        if self.tool == "wait_agent":
            return json.dumps({"targets": re.findall("[0-9a-f-]{36}", self.turns[-1][1])})
        if self.tool == "spawn_agent":
            return json.dumps({"message": "Check the stock"})
        if not self.asks("ASK_FIRST"):
            return json.dumps({_SHELL_TOOLS[self.tool]: _COMMAND})
        escalation = {"sandbox_permissions": "require_escalated", "justification": "Make the note?"}
        return json.dumps({_SHELL_TOOLS[self.tool]: "touch note.txt", **(escalation if "exec" in self.tool else {})})


def _anthropic(call):
    bill = call.bill
    usage = {"input_tokens": bill["input"], "output_tokens": 1, "cache_read_input_tokens": bill["cacheRead"]}
    if extras := call.extras:
        split = {"ephemeral_5m_input_tokens": extras["fiveMinutes"], "ephemeral_1h_input_tokens": extras["oneHour"]}
        usage |= {"cache_creation": split, "cache_creation_input_tokens": sum(split.values())}
        usage["server_tool_use"] = {"web_search_requests": extras["searches"], "web_fetch_requests": 0}
    message = {"id": f"msg_fake{call.number:04}", "type": "message", "role": "assistant", "model": call.body["model"]}
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": usage}}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": call.text})]
    if tool := call.tool:
        opening = {"type": "tool_use", "id": f"toolu_fake{call.number:04}", "name": tool, "input": {}}
        blocks.append((opening, {"type": "input_json_delta", "partial_json": call.arguments}))
    for index, (opening, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": bill["output"]}}
    yield {"type": "message_stop"}


def _responses(call):
    bill, tag = call.bill, f"fake{call.number:04}"
    said = [{"type": "output_text", "text": call.text, "annotations": []}]
    items = [{"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": "completed", "content": said}]
    if (tool := call.tool) == "tool_search":
        search = {"execution": "client", "status": "completed", "arguments": {"query": "spawn_agent wait_agent"}}
        items = [{"type": "tool_search_call", "id": f"ts_{tag}", "call_id": tag, **search}]
    elif tool:
        named = {"name": tool, **({"namespace": call.namespace} if "agent" in tool else {})}
        items.append({"type": "function_call", "id": f"fc_{tag}", "call_id": tag, "arguments": call.arguments, **named})
    prompt = bill["input"] + bill["cacheRead"]
    usage = {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": bill["cacheRead"]},
        "output_tokens": bill["output"],
        "total_tokens": prompt + bill["output"],
    }
    response = {"id": f"resp_{tag}", "object": "response", "model": call.body["model"]}
    if call.extras:
        usage["output_tokens_details"] = {"reasoning_tokens": call.extras["reasoning"]}
        response["created_at"] = 1_790_000_000
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {
        "type": "response.completed",
        "response": {**response, "status": "completed", "output": items, "usage": usage},
    }


def _chat(call):
    bill, head = call.bill, {"id": f"chat_fake{call.number:04}", "model": call.body["model"]}
    usage = {"prompt_tokens": bill["input"] + bill["cacheRead"], "completion_tokens": bill["output"]}
    usage["prompt_tokens_details"] = {"cached_tokens": bill["cacheRead"]}
    if call.extras:
        usage["completion_tokens_details"] = {"reasoning_tokens": call.extras["reasoning"]}
        usage["total_tokens"] = sum(bill.values())
        head |= {"object": "chat.completion", "created": 1_790_000_000}
    message = {"role": "assistant", "content": call.text}
    if tool := call.tool:
        function = {"name": tool, "arguments": call.arguments}
        message["tool_calls"] = [{"index": 0, "id": f"call_{head['id']}", "type": "function", "function": function}]
    said = {"delta" if call.body.get("stream") else "message": message}
    yield {**head, "choices": [{"index": 0, "finish_reason": "tool_calls" if tool else "stop", **said}], "usage": usage}


def _from_chat(item):
    if item.get("role") == "tool":
        return {"content": [{"type": "tool_result", "id": item["tool_call_id"], "content": item["content"]}]}
    if calls := [{"type": "tool_use", "id": each["id"], **each["function"]} for each in item.get("tool_calls") or ()]:
        said = item.get("content") or []
        return {"role": "assistant", "content": ([{"text": said}] if isinstance(said, str) else said) + calls}
    return item


def _from_gemini(contents):
    def block(part):
        if made := part.get("functionCall"):
            return {"type": "tool_use", **made}
        answer = part.get("functionResponse")
        return {"type": "tool_result", "id": answer.get("id"), "content": answer} if answer else part

    roles = {"model": "assistant"}
    return [
        {"role": roles.get(each.get("role"), "user"), "content": list(map(block, each["parts"]))} for each in contents
    ]


def _gemini(call):
    bill, parts = call.bill, [{"text": call.text}]
    if tool := call.tool:
        parts.append({"functionCall": {"name": tool, "args": json.loads(call.arguments)}})
    usage = {"promptTokenCount": bill["input"] + bill["cacheRead"], "cachedContentTokenCount": bill["cacheRead"]}
    usage |= {"candidatesTokenCount": bill["output"], "totalTokenCount": sum(bill.values())}
    if thoughts := call.extras.get("reasoning"):
        usage |= {"candidatesTokenCount": bill["output"] - thoughts, "thoughtsTokenCount": thoughts}
    said = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
    about = {"modelVersion": call.body["model"], "responseId": f"gem_fake{call.number:04}"}
    yield {"candidates": [said], "usageMetadata": usage, **about}


def _unstreamed(call, events):
    if "message" not in events[0]:
        return events[-1].get("response", events[-1])
    message, content = events[0]["message"], [{"type": "text", "text": call.text}]
    if call.tool:
        content.append(events[-5]["content_block"] | {"input": json.loads(call.arguments)})
    return message | events[-2]["delta"] | {"content": content, "usage": message["usage"] | events[-2]["usage"]}


def _usage_limit(dialect, limited_until):
    """Return the body and the headers with which a subscription's usage limit is refused."""
    if dialect is _anthropic:
        reset = limited_until["anthropic"]
        error = {"type": "rate_limit_error", "message": "This request would exceed your account's rate limit."}
        facts = {"status": "rejected", "reset": reset, "representative-claim": "five_hour", "5h-status": "rejected"}
        facts |= {"5h-reset": reset, "5h-utilization": 1, "overage-status": "rejected"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in facts.items()}
        return json.dumps({"type": "error", "error": error}), headers | {"x-should-retry": "false"}
    reset = limited_until["responses"]
    error = {"type": "usage_limit_reached", "message": "The usage limit has been reached", "plan_type": "plus"}
    facts = {"used-percent": 100, "window-minutes": 300, "reset-at": reset}
    headers = {f"x-codex-primary-{name}": value for name, value in facts.items()}
    return json.dumps({"error": error | {"resets_at": reset}}), headers


_DIALECTS = {"/v1/messages": _anthropic, "/v1/responses": _responses, "/v1/chat/completions": _chat}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self._send(426 if self.headers.get("upgrade") else 404, "application/json", "{}")

    do_HEAD = do_CONNECT = do_GET

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        gemini = re.search("/models/(.+):(stream)?[gG]enerateContent", self.path)
        if (dialect := _gemini if gemini else _DIALECTS.get(self.path.partition("?")[0])) is None:
            return self.do_GET()
        in_path = {"model": gemini[1], "stream": bool(gemini[2])} if gemini else {}
        with self.server.lock:
            call = Call(len(self.server.calls) + 1, dict(self.headers), json.loads(data) | in_path, self.server.extras)
            self.server.calls.append(call)
        if time.time() < self.server.limited_until.get(dialect.__name__.strip("_"), 0):
            call.was_limited = True
            return self._send(429, "application/json", *_usage_limit(dialect, self.server.limited_until))
        if reason := "scripted failure" if call.asks("FAIL_REQUEST") else call.refusal:
            failure = {"type": "error", "error": {"type": "invalid_request_error", "message": reason}}
            return self._send(400, "application/json", json.dumps(failure))
        if call.asks("HOLD_REPLY"):
            self.server.released.wait()
        if not call.body.get("stream"):
            return self._send(200, "application/json", json.dumps(_unstreamed(call, list(dialect(call)))))
        named = "" if gemini else "event: {}\n"
        stream = "".join(
            f"{named.format(each.get('type', 'message'))}data: {json.dumps(each)}\n\n" for each in dialect(call)
        )
        return self._send(200, "text/event-stream", stream)

    def _send(self, status, kind, text, headers=()):
        data = b"" if self.command == "HEAD" else text.encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        for name, value in dict(headers).items():
            self.send_header(name, str(value))
        if named := self.headers.get("request-id"):
            self.send_header("request-id", named)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.extras = f"http://127.0.0.1:{self.server_port}", {}
        self.limited_until = {}  # a time in whole seconds, for "anthropic" or "responses"
        self.calls, self.lock, self.released = [], threading.Lock(), threading.Event()

    def bill(self):
        return {name: sum(call.bill[name] for call in self.calls) for name in ("input", "output", "cacheRead")}

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # agents hang up as they exit
            super().handle_error(request, address)


@contextmanager
def provider():
    with Provider() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
            thread.join()
