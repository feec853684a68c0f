"""Appends, loads and size beside other session stores, on SQLite. Prints a Markdown table."""

import json
import os
import random
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.generate import Corpus, Session
from benchmarks.harness import ROOT, machine, print_table, python_peer, run

MESSAGES = 2_000
ROUNDS = 7


def conversation():
    """Turns of a prompt, a tool call, its output and an answer, with the text and sizes of the history benchmark."""
    source, messages = Session(Corpus(), random.Random(1), Counter()), []
    while len(messages) < MESSAGES:
        (name, arguments, output, _), call_id = source.tool(), source.key("call")
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages += [
            {"role": "user", "content": source.prose(160)},
            {"role": "assistant", "content": source.prose(190), "tool_calls": [call]},
            {"role": "tool", "content": output, "tool_call_id": call_id},
            {"role": "assistant", "content": source.prose(850)},
        ]
    # Shifted, so that the last 50 do not open on a tool result, which Moorage would leave out.
    return [*messages[2:], *messages[:2]]


def on_sqlite(messages):
    # Hermes pins packages that the other two cannot use, so its environment comes last on the path.
    [hermes] = python_peer("hermes-agent==0.19.0").parent.glob("lib/*/site-packages")
    path = os.pathsep.join([sysconfig.get_path("purelib"), str(hermes)])
    command = [sys.executable, "-P", ROOT / "benchmarks/library_contenders.py"]
    results = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder:
            Path(folder, "messages.json").write_text(json.dumps(messages))
            results.append(json.loads(run([*command, folder], folder, PYTHONPATH=path).output))

    def figure(what, name):
        return median(result[what][name] for result in results)

    def row(label, what, ours, peer, theirs, target="", *, inverse=False):
        ratio = median(result[what][ours] / result[what][theirs] for result in results)
        said = f"{ratio:.2f}× its time" if inverse else f"{1 / ratio:.1f}× as fast"
        return [
            label,
            f"{figure(what, ours) * 1e3:.2f} ms",
            f"{peer}: {figure(what, theirs) * 1e3:.2f} ms",
            said,
            target,
        ]

    yield row("Append", "append", "moorage", "a bare INSERT", "bare", "1.3×", inverse=True)
    yield row("Append", "append", "moorage", "`SQLiteSession`", "openai", "1.5×")
    yield row("Append", "append", "moorage", "`SessionDB`", "hermes", "3×")
    yield row("Append, async", "append", "async", "`SQLiteSession`", "openai", "1.3×")
    yield row("Append, async", "append", "async", "a bare INSERT on a thread", "thread", inverse=True)
    yield row("The last 50", "load", "moorage", "`SQLiteSession`", "openai", "2×")
    yield row("The last 50, async", "load", "async", "`SQLiteSession`", "openai")
    yield row("The last 50 of 100,000", "load", "long", "Moorage, of 2,000", "moorage", "Flat", inverse=True)
    yield [
        "Indexing a message, at the next search",
        f"{median(r['indexing'] for r in results) * 1e3:.2f} ms",
        "",
        "",
        "",
    ]
    ours, its = figure("size", "moorage"), figure("size", "hermes")
    yield [
        "The file, indexed",
        f"{ours / 1e6:.1f} MB",
        f"`SessionDB`: {its / 1e6:.1f} MB",
        f"{ours / its:.2f} of it",
        "0.25",
    ]


def main():
    messages = conversation()
    sizes = [len(json.dumps(message)) for message in messages]
    print(f"{machine()}. {len(sizes):,} messages, of {median(sizes):,.0f} bytes at the median", end=" ")
    print(f"and {sum(sizes) / len(sizes):,.0f} on average.\n")
    print_table(["", "Moorage", "Peer", "Ratio", "Target"], list(on_sqlite(messages)))


if __name__ == "__main__":
    main()
