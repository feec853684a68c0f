"""How well and how fast commits and lines are linked to sessions. usage: scripts/benchmark code [OPTIONS]"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks import harness, recall_data
from benchmarks.generate import generate
from benchmarks.harness import MOORAGE
from benchmarks.recall_data import SESSION_ID, TEAM, git
from moorage import store
from moorage.core.model import Filters
from moorage.platform.config import load_from
from moorage.services.blame import blame_file
from moorage.services.commits import sessions_behind
from moorage.services.context import Context

TEAM_CODE = "f446dcfc09fda981a5c373a5f47c54363761fa6e"  # the main branch, when the sessions were saved
ROUNDS, LINES = 7, 1_000


def true_sessions(repository):
    """Map each commit whose trailer names a checkpoint to the sessions that the team's own tool saved there."""
    saved = defaultdict(set)
    files = {
        line.split("\t")[1]: line.split()
        for line in git(repository, "ls-tree", "-r", "--long", TEAM[1]).decode().splitlines()
    }
    for path, (_, _, blob, *_) in files.items():
        transcript = files.get(path.removesuffix("metadata.json") + "full.jsonl")
        if path.endswith("metadata.json") and transcript and transcript[3].isdigit():
            named = json.loads(git(repository, "cat-file", "blob", blob)).get("session_id", "")
            saved[path.replace("/", "")[:12]].update(SESSION_ID.findall(named))
    truth = {}
    for text in git(repository, "log", "--no-merges", "-z", "--format=%H %B", TEAM_CODE).decode().split("\0"):
        if found := {each for name in re.findall(r"Entire-Checkpoint: (\w+)", text) for each in saved[name]}:
            truth[text[:40]] = found
    return truth


def accuracy(repository, folder):
    home, checkout = folder / "home", folder / "checkout"
    recall_data.team_history(repository, home)
    harness.run([MOORAGE, "sync"], home, MOORAGE_HOME=str(folder / "moorage"))
    git(folder, "init", "--quiet", checkout)
    objects = git(repository, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    (checkout / ".git/objects/info/alternates").write_bytes(objects)
    git(checkout, "checkout", "--quiet", TEAM_CODE)
    truth, commits, lines = true_sessions(repository), Counter(), Counter()
    config = load_from(folder / "moorage", folder / "moorage")
    with closing(store.connect(config.store, create=False)) as database:
        context = Context.of(database, config)
        for commit, right in truth.items():
            for first in sessions_behind(context, str(checkout), commit, Filters()).sessions[:1]:
                commits[first.evidence[0].proven, first.id in right] += 1
        for path in git(checkout, "ls-files", "*.go", "*.md").decode().splitlines():
            if not (checkout / path).is_symlink():
                for line in blame_file(database, path, folder=str(checkout)).lines:
                    if line.commit in truth and line.text.strip():
                        lines[line.session_id and line.session_id in truth[line.commit]] += 1

    def row(label, total, right, wrong):
        return [label, f"{total:,}", f"{right + wrong:,}", f"{right / total:.1%}", f"{right / (right + wrong):.1%}"]

    with_leads = (commits[True, is_right] + commits[False, is_right] for is_right in (True, False))
    yield row("Commits: the first session listed", len(truth), *with_leads)
    yield row("Commits: only sessions with proof", len(truth), commits[True, True], commits[True, False])
    yield row("Lines of those commits, by `blame`", lines.total(), lines[True], lines[False])


def edited_texts(home):
    """Return the texts that the generated history wrote into each file of one project."""
    texts = defaultdict(list)
    for transcript in home.glob(".claude/projects/-home-dev-shop/*.jsonl"):
        for line in (line for line in transcript.read_bytes().splitlines() if b'"new_string"' in line):
            edit = json.loads(line)["message"]["content"][0]["input"]
            texts[edit["file_path"].removeprefix("/home/dev/shop/")].append(edit["new_string"])
    return texts


def speed(folder, megabytes, home):
    if home is None:
        generate((home := folder / "home") / ".claude", megabytes)
    data = {"MOORAGE_HOME": str(folder / "moorage")}
    harness.run([MOORAGE, "sync"], home, **data)
    checkout, texts = folder / "shop", edited_texts(home)
    path = max(texts, key=lambda path: len(texts[path]))
    for name, written in texts.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        # Repeated with a change, so that most of the file is a person's and every way of matching has to be tried.
        lines = "\n".join(written).split("\n")
        (checkout / name).write_text(
            "\n".join((lines + [f"{line} # mine" for line in lines] * (LINES if name == path else 0))[:LINES]) + "\n",
            "utf-8",
        )
    git(folder, "init", "--quiet", checkout)
    git(checkout, "add", "-A")
    subprocess.run(
        ["git", "-C", checkout, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-qm", "All"],
        check=True,
    )
    os.chdir(checkout)
    cost = [MOORAGE, "cost"]
    for label, command, peer, peer_command, target in (
        ("`stats`", [MOORAGE, "stats"], "`moorage cost`", cost, "0.5 s"),
        (f"`blame` of {LINES:,} lines", [MOORAGE, "blame", path], "`git blame`", ["git", "blame", path], "1 s"),
        ("`sessions --file`", [MOORAGE, "sessions", "--file", path], "`moorage cost`", cost, ""),
        ("`cost --by branch`", [*cost, "--by", "branch"], "`moorage cost`", cost, ""),
        ("`cost --explain`", [*cost, "--explain"], "`moorage cost`", cost, ""),
    ):
        rounds = [[harness.run(each, home, **data).seconds for each in (command, peer_command)] for _ in range(ROUNDS)]
        ours, theirs = map(median, zip(*rounds, strict=True))
        yield [label, f"{ours:.2f} s", f"{peer}: {theirs:.3f} s", f"{ours / theirs:.1f}× its time", target]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--team-git", type=Path, help="a git directory that has the team's commits and their history")
    parser.add_argument("--megabytes", type=float, default=2000)
    parser.add_argument("--home", type=Path, help="a scratch HOME with a history that was generated earlier")
    options = parser.parse_args()
    repository = options.team_git or recall_data.fetch(*TEAM, with_history_of=TEAM_CODE)
    with tempfile.TemporaryDirectory() as scratch:
        headings = ["", "In all", "With an answer", "Right, of all", "Right, of the answers"]
        harness.print_table(headings, accuracy(repository.resolve(), Path(scratch)))
    print()
    with tempfile.TemporaryDirectory() as scratch:
        rows = speed(Path(scratch), options.megabytes, options.home)
        harness.print_table(["", "Moorage", "Peer", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
