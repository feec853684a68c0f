"""Sync, store size, cost and search beside the peers, on generated history. Prints a Markdown table."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median
from timeit import timeit

from benchmarks.generate import generate
from benchmarks.harness import Run, machine, node_peer, print_table, python_peer, run, size_of
from moorage import open as open_store

MOORAGE = Path(sys.executable).with_name("moorage")
QUIET = {"AGENTSVIEW_NO_DAEMON": "1", "AGENTSVIEW_TELEMETRY_ENABLED": "0", "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1"}
WORD, FILES = "semaphore", 20_000


def moorage(home, *arguments):
    return run([MOORAGE, *arguments], home, MOORAGE_HOME=str(home / "moorage"))


def first_sync(home, history):
    shutil.rmtree(home / "moorage", ignore_errors=True)
    done = moorage(home, "sync", "--json")
    report = json.loads(done.output)
    if (report["entries"], report["problems"]) != (history["lines"], []):
        sys.exit(f"The sync kept {report}, but the history has {history['lines']} lines.")
    return done


def in_turn(rounds, *contenders):
    """Each contender's runs. They alternate, so that a busy moment of the machine's falls on all alike."""
    return list(zip(*([contender() for contender in contenders] for _ in range(rounds)), strict=True))


def seconds(runs):
    return median(each.seconds for each in runs)


def timed(label, ours, peer, theirs, target=""):
    ratio = f"{seconds(theirs) / seconds(ours):.1f}× as fast"
    return [label, f"{seconds(ours):.3g} s", f"{peer}: {seconds(theirs):.3g} s", ratio, target]


def beside_peers(home, history, rounds):
    agentsview = python_peer("agentsview==0.46.1") / "agentsview"
    fast_resume = python_peer("fast-resume==2.14.0") / "fr"
    ccusage = node_peer("ccusage@20.0.24") / "ccusage"

    def agentsview_sync():
        shutil.rmtree(home / ".agentsview", ignore_errors=True)
        return run([agentsview, "sync"], home, **QUIET)

    syncs, theirs, prose_only = in_turn(
        rounds,
        lambda: first_sync(home, history),
        agentsview_sync,
        lambda: run([fast_resume, "--rebuild", "--list"], home),
    )
    ours, its = size_of(home / "moorage"), size_of(home / ".agentsview")
    yield timed("First sync, all indexed", syncs, "agentsview", theirs, "5×")
    yield timed("First sync, all indexed", syncs, "fast-resume, prose only", prose_only)
    yield ["Store", f"{ours / 1e6:.0f} MB", f"agentsview: {its / 1e6:.0f} MB", f"{ours / its:.2f} of it", "0.7"]

    unprepared = moorage(home, "cost", "--json")
    costs, theirs, usage = in_turn(
        rounds * 5,
        lambda: moorage(home, "cost", "--json"),
        lambda: run([ccusage, "claude", "daily", "--offline", "--json"], home),
        lambda: run([agentsview, "usage", "daily", "--all", "--offline", "--json"], home, **QUIET),
    )
    counted = json.loads(costs[0].output)["total"]["output"], json.loads(theirs[0].output)["totals"]["outputTokens"]
    if counted != (history["outputTokens"],) * 2:
        sys.exit(f"Moorage and ccusage count {counted} output tokens; the history has {history['outputTokens']}.")
    yield timed("`cost`, catching up included", costs, "ccusage", theirs, "3×")
    yield timed("`cost`, catching up included", costs, "agentsview", usage)
    yield timed("The first `cost`, which loads the price list", [unprepared], "ccusage", theirs)

    searches, theirs, grep = in_turn(
        rounds * 5,
        lambda: moorage(home, "search", "--json", WORD),
        lambda: run([fast_resume, "--json", WORD], home),
        lambda: ripgrep(home),
    )
    yield timed("`search`, catching up included", searches, "fast-resume, prose only", theirs)
    yield timed("`search`, catching up included", searches, "ripgrep, unranked", grep)


def at_scale(small, small_history, large, large_history):
    before, big, after = (
        first_sync(*each) for each in ((small, small_history), (large, large_history), (small, small_history))
    )
    growth = (big.seconds / large_history["bytes"]) / (seconds([before, after]) / small_history["bytes"])
    size = f"{large_history['bytes'] / 1e9:.1f} GB"
    yield [f"First sync of {size}", f"{big.seconds:.0f} s", "", f"{growth:.2f}× the time per byte", "1.3×"]
    yield [f"Peak memory at {size}", f"{big.peak_bytes / 1e6:.0f} MB", "", "", "300 MB"]
    searches, grep = in_turn(11, lambda: moorage(large, "search", "--json", WORD), lambda: ripgrep(large))
    yield timed(f"`search` of {size}, catching up included", searches, "ripgrep, unranked", grep, "1×")
    with open_store(large / "moorage/store.db") as store:
        within = [Run(timeit(lambda: store.search(WORD), number=1), 0, "") for _ in range(11)]
    yield timed(f"A search of {size} in process", within, "ripgrep, unranked", grep, "10×")


def ripgrep(home):
    return run([shutil.which("rg"), "--ignore-case", "--count", WORD, home / ".claude"], home)


def at_rest(home):
    helps, bare = in_turn(21, lambda: moorage(home, "--help"), lambda: run([sys.executable, "-c", "pass"], home))
    row = timed("`--help`", helps, "a bare Python start", bare, "5×")
    yield [*row[:3], f"{seconds(helps) / seconds(bare):.1f}× its time", row[4]]
    for number in range(FILES):
        session = f"{number:08}-0000-4000-8000-000000000000"
        (path := home / f".claude/projects/-project-{number % 50}/{session}.jsonl").parent.mkdir(
            parents=True, exist_ok=True
        )
        line = {"type": "user", "sessionId": session, "uuid": session, "message": {"content": f"Task {number}"}}
        path.write_text(json.dumps(line) + "\n")
    first_sync(home, {"lines": FILES})
    find = ["find", home / ".claude", "-newer", home / ".claude"]
    syncs, looks = in_turn(11, lambda: moorage(home, "sync"), lambda: run(find, home))
    yield timed(f"A sync of {FILES:,} files with nothing new", syncs, "`find -newer`", looks, "0.3 s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--large", type=float, default=2000, help="megabytes of the larger history; 0 leaves it out")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        history = generate(small / ".claude", options.megabytes)
        rows = list(beside_peers(small, history, options.rounds))
        rows += at_rest(Path(scratch, "many"))
        if options.large:
            rows += at_scale(small, history, large, generate(large / ".claude", options.large))
    print(f"{machine()}. History: {json.dumps(history)}\n")
    print_table(["", "Moorage", "Peer", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
