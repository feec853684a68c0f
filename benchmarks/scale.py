"""Commands on 2 GB of history in 20,000 sessions, and how their time and memory grow with ten times as much."""

import argparse
import os
import tempfile
import uuid
from pathlib import Path

from benchmarks.commands import WORD, faster, first_sync, in_turn, moorage, ripgrep, seconds, serving
from benchmarks.generate import generate
from benchmarks.harness import machine, print_table, size_of

MEDIAN_SESSION_BYTES = 7_500  # which gives about 10,000 sessions for each GB
QUICK = {
    "A sync with nothing new": ["sync"],
    "`search`": ["search", "--json", WORD],
    "`sessions`": ["sessions"],
    "`cost`": ["cost", "--json"],
}


def multiply(folder, times):
    """Copy each transcript with other ids, so that no copy shares a record or a reply with another."""
    for path in sorted(folder.glob("projects/*/*.jsonl")):
        data = path.read_bytes()
        for number in range(1, times):
            name = str(uuid.uuid5(uuid.UUID(path.stem), str(number)))
            renamed = data.replace(path.stem.encode(), name.encode())
            for start in (b'uid":"', b'"msg_', b'"req_'):
                renamed = renamed.replace(start, start + b"%d" % number)
            path.with_stem(name).write_bytes(renamed)
    os.sync()


def figures(home, lines):
    """Return each measure's name with its time and peak memory."""
    done = first_sync(home, lines)
    found = {"First sync": (done.seconds, done.peak_bytes)}
    moorage(home, "cost")  # which loads the price list
    for label, arguments in QUICK.items():
        [runs] = in_turn(3, lambda arguments=arguments: moorage(home, *arguments))
        found[label] = seconds(runs), max(each.peak_bytes for each in runs)
    return found


def beside_peers(home):
    def search(label):
        ours, theirs = in_turn(11, lambda: moorage(home, *QUICK["`search`"]), lambda: ripgrep(home))
        return faster(label, ours, "ripgrep, unranked", theirs, "3.5×")

    yield search("`search`")
    with serving(home):
        yield search("`search`, with a server")
    for command in ("secrets", "doctor"):
        first = moorage(home, command)
        yield faster(f"`{command}`, with nothing new", [moorage(home, command)], "the first time", [first])


def growth(small, large):
    for label, (time, peak) in small.items():
        large_time, large_peak = large[label]
        yield [
            label,
            f"{time:.3g} s, {peak / 1e6:.0f} MB",
            f"{large_time:.3g} s, {large_peak / 1e6:.0f} MB",
            f"{large_time / time:.1f}×",
            f"{large_peak / peak:.1f}×",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=2000)
    parser.add_argument("--times", type=int, default=10, help="how many times as large the second history is")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="moorage-") as scratch:
        home = Path(scratch)
        history = generate(home / ".claude", options.megabytes, MEDIAN_SESSION_BYTES)
        small = figures(home, history["lines"])
        print(f"{machine()}. {history['bytes'] / 1e9:.1f} GB in {history['files']:,} sessions.", end=" ")
        print(f"The store: {size_of(home / 'moorage') / 1e9:.2f} GB.\n")
        print_table(["", "Moorage", "Peer", "Ratio", "Target"], list(beside_peers(home)))
        multiply(home / ".claude", options.times)
        large = figures(home, history["lines"] * options.times)
        print(f"\nThe larger store: {size_of(home / 'moorage') / 1e9:.2f} GB.\n")
        print_table(["", "The history", f"{options.times} times as much", "Time", "Memory"], list(growth(small, large)))


if __name__ == "__main__":
    main()
