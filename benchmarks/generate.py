"""Write a realistic Claude Code history: python -m benchmarks.generate FOLDER MEGABYTES

The text is real. Tool output is source code from Python's standard library, and prose is its docstrings and manual.
The same Python version and size always give the same files.
"""

import ast
import base64
import json
import random
import re
import statistics
import sys
import sysconfig
import uuid
import warnings
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from pydoc_data.topics import topics

MODELS = ["claude-sonnet-4-5-20250929", "claude-opus-4-5-20251101", "claude-haiku-4-5-20251001"]
PROJECTS = ["shop", "billing", "docs-site", "infra", "mobile", "parser", "scheduler", "search"]
FIRST_DAY = datetime(2026, 1, 5, tzinfo=UTC)


class Corpus:
    def __init__(self):
        library = Path(sysconfig.get_path("stdlib"))
        self.files, prose = [], list(topics.values())
        for path in sorted(library.rglob("*.py")):
            name = path.relative_to(library)
            if {"site-packages", "pydoc_data", "encodings"} & set(name.parts) or path.stat().st_size < 4000:
                continue
            try:
                source = path.read_text(encoding="utf-8")
                if "test" not in str(name):
                    with warnings.catch_warnings(action="ignore"):
                        nodes = ast.walk(ast.parse(source))
                    kinds = (ast.Module, ast.ClassDef, ast.FunctionDef)
                    prose += [ast.get_docstring(node) or "" for node in nodes if isinstance(node, kinds)]
            except (SyntaxError, ValueError):
                continue
            self.files.append((str(name), source))
        self.prose = " ".join(" ".join(prose).split())


class Session:
    """One transcript like Claude Code 2's: a line for each content block, and results repeated for the screen."""

    def __init__(self, corpus, chance, tally):
        self.corpus, self.chance, self.tally = corpus, chance, tally
        self.id, self.parent = self.uuid(), None
        self.cwd = f"/home/dev/{chance.choice(PROJECTS)}"
        self.time = FIRST_DAY + timedelta(minutes=chance.randrange(180 * 24 * 60))
        self.model = chance.choices(MODELS, [6, 3, 1])[0]
        self.context = 15_000
        self.lines, self.size = [], 0

    def uuid(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128), version=4))

    def noise(self, length):
        return base64.b64encode(self.chance.randbytes(length * 3 // 4)).decode()

    def key(self, prefix):
        return f"{prefix}_01{re.sub('[+/]', 'x', self.noise(24))[:22]}"

    def length(self, median, spread, most):
        return max(min(int(self.chance.lognormvariate(0, spread) * median), most), 12)

    def prose(self, median):
        length = self.length(median, 1.0, 8000)
        start = self.corpus.prose.find(" ", self.chance.randrange(len(self.corpus.prose) - 9000)) + 1
        self.tally["prose"] += length
        return self.corpus.prose[start : start + length]

    def excerpt(self, source, median, most):
        length = self.length(median, 1.15, most)
        start = source.rfind("\n", 0, self.chance.randrange(max(len(source) - length, 1))) + 1
        return source[start : start + length]

    def write(self, record):
        self.lines.append(
            json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"
        )
        self.size += len(self.lines[-1])

    def node(self, kind, **fields):
        self.time += timedelta(milliseconds=self.chance.randrange(200, 9000))
        own = self.uuid()
        stamp = self.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        where = {"cwd": self.cwd, "sessionId": self.id, "version": "2.1.100", "gitBranch": "main"}
        head = {"parentUuid": self.parent, "isSidechain": False, "userType": "external", **where}
        self.write({**head, "type": kind, **fields, "uuid": own, "timestamp": stamp})
        self.parent = own

    def reply(self, blocks):
        written = self.chance.randrange(200, 4000)
        self.context = self.context + written if self.context < 160_000 else 20_000
        usage = {
            "input_tokens": self.chance.randrange(1, 12),
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": self.context,
            "cache_creation": {"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": 0},
            "output_tokens": self.chance.randrange(30, 900),
            "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
            "service_tier": "standard",
        }
        self.tally["output tokens"] += usage["output_tokens"]
        message = {"model": self.model, "id": self.key("msg"), "type": "message", "role": "assistant"}
        request = self.key("req")
        for block in blocks:
            ending = {"stop_reason": None, "stop_sequence": None, "usage": usage}
            self.node("assistant", message={**message, "content": [block], **ending}, requestId=request)

    def tool(self):
        """A call's name and input, the output that the model sees, and the copy for the screen."""
        name, source = self.chance.choice(self.corpus.files)
        path, kind = f"{self.cwd}/src/{name}", self.chance.choices(["Read", "Bash", "Edit"], [40, 35, 25])[0]
        if kind == "Read":
            text = self.excerpt(source, 3000, 50_000)
            numbered = "\n".join(f"{number:6}→{line}" for number, line in enumerate(text.split("\n"), 1))
            return kind, {"file_path": path}, numbered, {"type": "text", "file": {"filePath": path, "content": text}}
        if kind == "Bash":
            output = self.excerpt(source, 650, 30_000)
            call = {"command": f"git show HEAD:src/{name} | sed -n 1,200p", "description": f"Look at {name}"}
            return kind, call, output, {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
        old, new = self.excerpt(source, 200, 4000), self.excerpt(source, 300, 4000)
        output = f"The file {path} has been updated. Here is the edited part:\n{self.excerpt(source, 600, 4000)}"
        screen = {
            "filePath": path,
            "oldString": old,
            "newString": new,
            "originalFile": self.excerpt(source, 7000, 70_000),
        }
        return kind, {"file_path": path, "old_string": old, "new_string": new}, output, screen

    def turn(self):
        snapshot = {"messageId": self.uuid(), "trackedFileBackups": {}, "timestamp": self.time.isoformat()}
        self.write({"type": "file-history-snapshot", "snapshot": snapshot, "isSnapshotUpdate": False})
        self.node("user", message={"role": "user", "content": self.prose(160)})
        for _ in range(int(self.chance.expovariate(1 / 7))):
            blocks = []
            if self.chance.random() < 0.3:
                blocks.append({"type": "thinking", "thinking": self.prose(330), "signature": self.noise(600)})
            if self.chance.random() < 0.6:
                blocks.append({"type": "text", "text": self.prose(190)})
            (name, arguments, output, screen), call_id = self.tool(), self.key("toolu")
            self.reply([*blocks, {"type": "tool_use", "id": call_id, "name": name, "input": arguments}])
            if self.chance.random() < 0.5:
                hook = {"type": "hook_progress", "hookEvent": "PreToolUse", "hookName": f"PreToolUse:{name}"}
                self.node("progress", data=hook, toolUseID=call_id)
            self.tally["tool output"] += len(output.encode(errors="replace"))
            result = {"tool_use_id": call_id, "type": "tool_result", "content": output}
            self.node("user", message={"role": "user", "content": [result]}, toolUseResult=screen)
        self.reply([{"type": "text", "text": self.prose(850)}])


def generate(folder, megabytes, median_session_bytes=250_000):
    """Write the history beneath `folder`, which stands for ~/.claude, and return its measurements."""
    corpus, chance, tally = Corpus(), random.Random(1), Counter()
    lengths, files, session, total = [], 0, None, 0
    while total < megabytes * 10**6:
        earlier, session = session, Session(corpus, chance, tally)
        if earlier and chance.random() < 0.03 and earlier.size < 10**6:  # a fork copies its parent
            session.cwd, session.parent, session.time = earlier.cwd, earlier.parent, earlier.time
            session.lines = [line.replace(earlier.id.encode(), session.id.encode()) for line in earlier.lines]
        wanted = session.length(median_session_bytes, 1.2, 20 * 10**6)
        while session.size < wanted:
            session.turn()
        path = Path(folder, "projects", session.cwd.replace("/", "-"), f"{session.id}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        total += path.write_bytes(b"".join(session.lines))
        lengths += map(len, session.lines)
        files += 1
    return {
        "bytes": total,
        "files": files,
        "lines": len(lengths),
        "prose": round(tally["prose"] / total, 3),
        "toolOutput": round(tally["tool output"] / total, 3),
        "medianLine": int(statistics.median(lengths)),
        "p99Line": int(statistics.quantiles(lengths, n=100)[98]),
        "outputTokens": tally["output tokens"],
    }


if __name__ == "__main__":
    print(json.dumps(generate(sys.argv[1], float(sys.argv[2]))))
