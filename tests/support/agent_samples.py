"""Each agent's sample sessions, laid out in a scratch home as that agent would have left them."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from moorage.agents import AGENTS
from moorage.cli.demo import SAMPLES
from moorage.platform import app_folders
from tests.support.home import DATA
from tests.support.transcripts import qwen, qwen_line, qwen_reply

# The others are web services, whose data exports tests/agents/test_data_exports.py covers.
WITH_SAMPLES = [name for name in AGENTS.built_in if AGENTS[name].spec.home]
_MOVED_ON_WINDOWS = {
    ".config": "AppData/Roaming",
    ".local/share/goose": "AppData/Roaming/Block/goose/data",
    ".local/share/zed": "AppData/Local/Zed",
}


def install_samples(name):
    home = AGENTS[name].home()
    if name == "qwen":
        prompt = qwen_line(1, "user", message={"role": "user", "parts": [{"text": "Count the quinces"}]})
        qwen(home, [prompt, qwen_reply(2, 100)])
        return
    folder = SAMPLES / name if (SAMPLES / name).exists() else DATA / "agents" / name
    assert folder.exists(), f"put sessions of {name} in {folder}"
    if (folder / "home").is_dir():  # the user's whole home, as on Linux
        folder, home = folder / "home", Path.home()
    shutil.copytree(folder, home, ignore=shutil.ignore_patterns("*.sql"), dirs_exist_ok=True)
    for dump in folder.rglob("*.sql"):  # state.sql becomes state.db, and state.vscdb.sql becomes state.vscdb
        target = home / dump.relative_to(folder).with_suffix("")
        with closing(sqlite3.connect(target if target.suffix else f"{target}.db")) as database:
            database.executescript(dump.read_text(encoding="utf-8"))
    for on_linux, on_windows in _MOVED_ON_WINDOWS.items() if app_folders.system(os.environ) == "windows" else ():
        if (folder / on_linux).exists():
            shutil.copytree(home / on_linux, home / on_windows, dirs_exist_ok=True)
            shutil.rmtree(home / on_linux)


def bill_of_samples(name):
    """Return what `cost` has to report for an agent's samples, or None if they are in samples.json."""
    bill = DATA / "agents" / name / "bill.json"
    return json.loads(bill.read_text(encoding="utf-8")) if bill.exists() else None


def agents_files(home):
    """Return the contents of every file in a scratch home that is not Moorage's, by path."""
    files = (path for path in home.path.rglob("*") if path.is_file() and not path.is_relative_to(home.data))
    return {path: path.read_bytes() for path in files}
