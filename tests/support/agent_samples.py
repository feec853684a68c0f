"""Each agent's sample sessions, laid out in a scratch home as that agent would have left them."""

import shutil
import sqlite3
from contextlib import closing

from moorage.agents import AGENTS
from moorage.cli.demo import SAMPLES
from tests.support.home import DATA
from tests.support.transcripts import qwen, qwen_line, qwen_reply


def install_samples(name):
    home = AGENTS[name].home()
    if name == "qwen":
        prompt = qwen_line(1, "user", message={"role": "user", "parts": [{"text": "Count the quinces"}]})
        qwen(home, [prompt, qwen_reply(2, 100)])
        return
    folder = SAMPLES / name if (SAMPLES / name).exists() else DATA / "agents" / name
    assert folder.exists(), f"put sessions of {name} in {folder}"
    shutil.copytree(folder, home, ignore=shutil.ignore_patterns("*.sql"))
    for dump in folder.glob("*.sql"):
        with closing(sqlite3.connect(home / f"{dump.stem}.db")) as database:
            database.executescript(dump.read_text(encoding="utf-8"))
