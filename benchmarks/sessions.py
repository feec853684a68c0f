"""Commands on very many sessions, and on very long ones."""

import json
import random
import subprocess
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

from benchmarks.commands import first_sync, in_turn, installed, moorage, serving, slower
from benchmarks.generate import Corpus, Session
from benchmarks.harness import Run, machine, print_table, run

SCREEN_LINES = 50


def with_short_sessions(home, count):
    chance = random.Random(1)
    for number in range(count):
        name = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        path = home / f".claude/projects/-project-{number % 50}/{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        line = {"type": "user", "sessionId": name, "uuid": name, "cwd": f"/project/{number % 50}"}
        path.write_text(json.dumps(line | {"message": {"content": f"Task {number}"}}) + "\n")
    time.sleep(2)  # a sync takes more care over a file that has only just been written
    first_sync(home, count)
    return home


def many_sessions(scratch):
    home = with_short_sessions(scratch / "20000", 20_000)
    find = ["find", home / ".claude", "-newer", home / ".claude"]
    ours, theirs = in_turn(11, lambda: moorage(home, "sync"), lambda: run(find, home))
    yield slower("A sync of 20,000 files with nothing new", ours, "`find -newer`", theirs, "3.5×")
    few, many = with_short_sessions(scratch / "500", 500), with_short_sessions(scratch / "50000", 50_000)

    def listing(label, *options):
        runs = in_turn(11, lambda: moorage(many, "sessions", *options), lambda: moorage(few, "sessions", *options))
        return slower(label, runs[0], "with 500", runs[1], "1.1×")

    yield listing("`sessions` with 50,000")
    yield listing("The same with `--no-sync`", "--no-sync")
    with serving(few), serving(many):
        yield listing("The same with a server")


def first_screen(home, name):
    environment = {"HOME": str(home), "LANG": "C.UTF-8", "MOORAGE_HOME": str(home / "moorage")}
    began = time.perf_counter()
    with subprocess.Popen([installed() / "moorage", "show", name], env=environment, stdout=subprocess.PIPE) as process:
        for _ in range(SCREEN_LINES):
            process.stdout.readline()
        elapsed = time.perf_counter() - began
        process.kill()
    return Run(elapsed, 0, "")


def long_session(home, lines, rounds):
    session = Session(Corpus(), random.Random(1), Counter())
    while len(session.lines) < lines:
        session.turn()
    path = home / f".claude/projects/-long/{session.id}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"".join(session.lines))
    first_sync(home, lines)
    moorage(home, "cost")  # which loads the price list
    shown, exported, screens, listed = in_turn(
        rounds,
        lambda: moorage(home, "show", session.id),
        lambda: moorage(home, "export", session.id, "--format", "markdown"),
        lambda: first_screen(home, session.id),
        lambda: moorage(home, "sessions"),
    )
    yield slower(f"`show` of {lines:,} entries", shown, "the Markdown export", exported, "1.5×")
    yield slower("Its first screen", screens, "`sessions`", listed)
    yield ["Its peak memory", f"{max(each.peak_bytes for each in shown) / 1e6:.0f} MB", "", "", ""]


def main():
    with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
        scratch = Path(folder)
        rows = [
            *many_sessions(scratch),
            *long_session(scratch / "long", 10_000, 7),
            *long_session(scratch / "longer", 100_000, 3),
        ]
    print(f"{machine()}.\n")
    print_table(["", "Moorage", "Peer", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
