"""`ls` with 100 live runs, beside `ls` with one. usage: scripts/benchmark runs [--runs N] [--repeats N]"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from moorage.cli.demo import SAMPLES

MOORAGE = Path(sys.executable).with_name("moorage")
SAMPLE = "22222222-2222-4222-8222-222222222222"
FILES = 50

# A hundred real agents do not fit a small machine. This leaves the files that `ls` reads for one, and then sleeps.
STAND_IN = """#!/bin/sh
folder=${2%/*} session=$4 transcript=$HOME/.claude/projects/shop/$4.jsonl
sed "s/SAMPLE/$session/g; s/msg_/msg_$session/g; s/\\"uuid\\":\\"/&$$/g" "$HOME/sample.jsonl" >"$transcript"
payload='{"session_id":"%s","transcript_path":"%s","hook_event_name":"%s"}'
for event in SessionStart UserPromptSubmit Stop; do
    printf "$payload" "$session" "$transcript" $event | sh "$folder/hook.sh" $event >/dev/null 2>&1
done
printf '{"sessionId":"%s","status":"idle","updatedAt":%s999}' "$session" $(date +%s) >"$HOME/.claude/sessions/$$.json"
exec sleep 3600
""".replace("SAMPLE", SAMPLE)


class Site:
    """A scratch HOME with a project and its runs."""

    def __init__(self, stack, runs, worktrees):
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.variables = {"MOORAGE_HOME": f"{self.home}/moorage", "PATH": f"{self.home}/bin:/usr/bin:/bin"}
        for folder in ("bin", "shop", ".claude/projects/shop", ".claude/sessions"):
            (self.home / folder).mkdir(parents=True)
        shutil.copy(next(SAMPLES.rglob(f"{SAMPLE}.jsonl")), self.home / "sample.jsonl")
        self.install("claude", STAND_IN)
        for _ in range(FILES):
            (self.home / "shop" / f"{uuid.uuid4()}.txt").write_text("stock\n" * 100)
        for command in ("init -q", "add .", "-c user.name=b -c user.email=b@example.invalid commit -qm Start"):
            self.call("git", *command.split())
        stack.callback(self.call, "tmux", "-S", self.home / "moorage/tmux.sock", "kill-server")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: self.call(MOORAGE, "new", "claude", *["--worktree"] * worktrees), range(runs)))
        self.call(MOORAGE, "sync")
        listed = json.loads(self.call(MOORAGE, "ls", "--json"))["runs"]
        assert [(run["activity"], run["dirty"], run["totalTokens"] > 0) for run in listed] == [
            ("idle", False, True)
        ] * runs

    def install(self, name, script):
        (self.home / "bin" / name).write_text(script)
        (self.home / "bin" / name).chmod(0o755)

    def call(self, *command):
        environment = {"HOME": str(self.home), **self.variables}
        return subprocess.run(command, cwd=self.home / "shop", env=environment, capture_output=True, check=True).stdout

    def time_ls(self):
        return harness.run([MOORAGE, "ls"], self.home, **self.variables).seconds

    def tmux_calls(self):
        self.install("tmux", f'#!/bin/sh\necho >>"$HOME/calls"\nexec {shutil.which("tmux")} "$@"')
        self.time_ls()
        return (self.home / "calls").read_text().count("\n")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=21)
    options = parser.parse_args()
    rows = []
    for label, worktrees in (("In one checkout", False), ("Each in its own worktree", True)):
        with ExitStack() as stack:
            sites = [Site(stack, runs, worktrees) for runs in (1, options.runs)]
            times = zip(*([site.time_ls() for site in sites] for _ in range(options.repeats)), strict=True)
            one, many = map(statistics.median, times)
            rows.append(
                [
                    label,
                    f"{one * 1000:.0f} ms",
                    f"{many * 1000:.0f} ms",
                    f"{many / one:.2f}",
                    "2",
                    str(sites[1].tmux_calls()),
                ]
            )
    print(harness.machine())
    harness.print_table(
        ["`ls`, with the runs", "1 run", f"{options.runs} runs", "Ratio", "Target", "Calls of tmux"], rows
    )


if __name__ == "__main__":
    main()
