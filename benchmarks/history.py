"""Sync, store size and the quick commands beside the peers, on generated and on real history."""

import argparse
import json
import shutil
import sys
import tempfile
from itertools import count
from pathlib import Path

from benchmarks import recall_data
from benchmarks.commands import QUIET, WORD, bare_start, faster, first_sync, in_turn, moorage, ripgrep, serving, slower
from benchmarks.generate import generate
from benchmarks.harness import machine, node_peer, print_table, python_peer, run, size_of

SYNC_ROUNDS, ROUNDS = 3, 15
_reply_numbers = count()


def agentsview(home, *arguments):
    return run([python_peer("agentsview==0.46.1") / "agentsview", *arguments], home, **QUIET)


def fast_resume(home, *arguments):
    return run([python_peer("fast-resume==2.14.0") / "fr", *arguments], home)


def ccusage(home):
    return run([node_peer("ccusage@20.0.24") / "ccusage", "claude", "daily", "--offline", "--json"], home)


def syncs(home):
    def agentsview_sync():
        shutil.rmtree(home / ".agentsview", ignore_errors=True)
        return agentsview(home, "sync")

    lines = sum(path.read_bytes().count(b"\n") for path in home.glob(".claude/projects/*/*.jsonl"))
    ours, theirs, prose_only = in_turn(
        SYNC_ROUNDS, lambda: first_sync(home, lines), agentsview_sync, lambda: fast_resume(home, "--rebuild", "--list")
    )
    yield faster("First sync, all indexed", ours, "agentsview", theirs, "5×")
    yield faster("First sync, all indexed", ours, "fast-resume, prose only", prose_only)
    size, its = size_of(home / "moorage"), size_of(home / ".agentsview")
    yield ["Store", f"{size / 1e6:.0f} MB", f"agentsview: {its / 1e6:.0f} MB", f"{size / its:.2f} of it", "0.65"]


def status_line_after_a_reply(home):
    """Add a reply to the largest transcript, as Claude Code does before it asks for the line."""
    path = max(home.glob(".claude/projects/*/*.jsonl"), key=lambda path: path.stat().st_size)
    number = next(_reply_numbers)
    message = {"id": f"msg_status_{number}", "model": "claude-haiku-4-5-20251001", "usage": {"input_tokens": 9}}
    message |= {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}
    record = {"type": "assistant", "sessionId": path.stem, "uuid": f"status-line-reply-{number}", "message": message}
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")
    payload = json.dumps({"session_id": path.stem, "transcript_path": str(path)})
    done = moorage(home, "statusline", stdin=payload.encode())
    if "session" not in done.output:
        sys.exit(f"The status line was {done.output!r}.")
    return done


def quick_commands(home, suffix):
    ours, theirs, usage = in_turn(
        ROUNDS,
        lambda: moorage(home, "cost", "--json"),
        lambda: ccusage(home),
        lambda: agentsview(home, "usage", "daily", "--all", "--offline", "--json"),
    )
    yield faster(f"`cost`{suffix}", ours, "ccusage", theirs, "8×")
    yield faster(f"`cost`{suffix}", ours, "agentsview", usage)
    ours, bare, theirs, grep, lines = in_turn(
        ROUNDS,
        lambda: moorage(home, "search", "--json", WORD),
        lambda: bare_start(home),
        lambda: fast_resume(home, "--json", WORD),
        lambda: ripgrep(home),
        lambda: status_line_after_a_reply(home),
    )
    if not json.loads(ours[0].output)["hits"]:
        sys.exit(f"The search for {WORD} found nothing.")
    yield slower(f"`search`{suffix}", ours, "a bare Python start", bare, "4.5×")
    yield faster(f"`search`{suffix}", ours, "fast-resume, prose only", theirs)
    yield faster(f"`search`{suffix}", ours, "ripgrep, unranked", grep)
    yield slower(f"`statusline`{suffix}", lines, "a bare Python start", bare, "3×")


def measure(home, output_tokens=None):
    yield from syncs(home)
    unprepared, theirs = moorage(home, "cost", "--json"), ccusage(home)
    counted = json.loads(unprepared.output)["total"]["output"], json.loads(theirs.output)["totals"]["outputTokens"]
    if output_tokens and counted != (output_tokens, output_tokens):
        sys.exit(f"Moorage and ccusage count {counted} output tokens; the history has {output_tokens}.")
    yield faster("The first `cost`, which loads the price list", [unprepared], "ccusage", [theirs])
    yield from quick_commands(home, "")
    with serving(home):
        yield from quick_commands(home, ", with a server")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--team-git", type=Path, help="a git directory of entireio/cli, instead of fetching it")
    options = parser.parse_args()
    repository = options.team_git or recall_data.fetch(*recall_data.TEAM)
    headings = ["", "Moorage", "Peer", "Ratio", "Target"]
    with tempfile.TemporaryDirectory(prefix="moorage-") as scratch:
        generated, real = Path(scratch, "generated"), Path(scratch, "real")
        history = generate(generated / ".claude", options.megabytes)
        recall_data.team_history(repository, real)
        print(f"{machine()}. Generated history: {json.dumps(history)}\n")
        print_table(headings, list(measure(generated, history["outputTokens"])))
        print(f"\nReal history: {size_of(real / '.claude') / 1e6:.0f} MB\n")
        print_table(headings, list(measure(real)))


if __name__ == "__main__":
    main()
