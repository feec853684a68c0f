"""A small program that stands in for Claude Code, for the tests of guards, which need it to misbehave on cue.

It calls the hooks and writes the records that Claude Code does. tests/e2e checks the same features with the real one.
While the file `limit` is in HOME, each turn meets a usage limit that resets at the time in that file. ASK in a prompt
opens a question, and each ASK after it opens the same one again. HOLD keeps a turn going until the file `release` is
there. With the file `slow`, an answered question stays on the screen for a moment.
Everything that it is sent goes to the file `heard`.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

QUESTION = f"{'─' * 40}\n Do you want to proceed?\n ❯ 1. Yes\n   2. No\n"


def install(home, monkeypatch=None):
    program = home.path / "bin/claude"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\nexec {sys.executable} -IS -X utf8 {__file__} "$@"\n')
    program.chmod(0o755)
    if monkeypatch:
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")


def heard(home):
    file = home.path / "heard"
    return file.read_text().splitlines() if file.exists() else []


class Agent:
    def __init__(self, arguments):
        options = dict(pairwise(arguments))
        self.hooks = json.loads(Path(options["--settings"]).read_bytes())["hooks"]
        resumed = options.get("--resume", "")
        self.id = options.get("--session-id") or Path(resumed).stem
        usual = Path.home() / f".claude/projects/-shop/{self.id}.jsonl"
        self.transcript = Path(resumed) if "/" in resumed else usual
        self.transcript.parent.mkdir(parents=True, exist_ok=True)
        self.last = None

    def hook(self, event, **fields):
        payload = {"hook_event_name": event, "session_id": self.id, "transcript_path": str(self.transcript), **fields}
        subprocess.run(self.hooks[event][-1]["hooks"][0]["command"], shell=True, input=json.dumps(payload).encode())

    def record(self, role, text, **fields):
        message = {"role": role, "content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
        about = {"sessionId": self.id, "cwd": os.getcwd(), "timestamp": datetime.now(UTC).isoformat()}
        link = {"parentUuid": self.last, "uuid": str(uuid.uuid4())}
        self.last = link["uuid"]
        with self.transcript.open("a") as file:
            print(json.dumps({"type": role, **link, **about, "message": message, **fields}), file=file)

    def note(self, text):
        with open(Path.home() / "heard", "a") as file:
            print(text, file=file)

    def ask(self):
        import termios  # which Windows lacks
        import tty

        settings = termios.tcgetattr(0)
        tty.setcbreak(0)
        print(f"\x1b[2J\x1b[H{QUESTION}", flush=True)
        self.hook("PermissionRequest")
        self.note(f"answer {os.read(0, 100).decode().strip()}")
        time.sleep(0.7 if (Path.home() / "slow").exists() else 0)
        termios.tcsetattr(0, termios.TCSANOW, settings)
        print("\x1b[2J\x1b[H", end="", flush=True)
        self.hook("PostToolUse")

    def turn(self, prompt):
        self.note(prompt)
        self.hook("UserPromptSubmit", prompt=prompt)
        self.record("user", prompt)
        if (limit := Path.home() / "limit").exists():
            text, quota = "You've hit your limit", {"resetsAt": float(limit.read_text())}
            self.record("assistant", text, isApiErrorMessage=True, error="rate_limit", quotaLimits=quota)
            return self.hook("StopFailure", error="rate_limit", last_assistant_message=text)
        for _ in range(prompt.count("ASK")):
            self.ask()
        while "HOLD" in prompt and not (Path.home() / "release").exists():
            time.sleep(0.05)
        self.record("assistant", f"Done with {prompt}")
        print(f"Done with {prompt}", flush=True)
        return self.hook("Stop")


def main(arguments):
    if (Path.home() / "untrusted").exists():
        input("Do you trust this folder?")
    agent = Agent(arguments)
    agent.hook("SessionStart")
    for prompt in arguments[arguments.index("--") + 1 :] if "--" in arguments else ():
        agent.turn(prompt)
    for line in sys.stdin:
        agent.turn(line.strip())


if __name__ == "__main__":
    main(sys.argv[1:])
