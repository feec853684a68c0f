"""`top` and the web page on many sessions and on a long one. usage: scripts/benchmark screens [--home DIR]"""

import argparse
import fcntl
import json
import os
import pty
import random
import select
import shutil
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from statistics import median

from playwright.sync_api import TimeoutError as PlaywrightTimeout

from benchmarks import harness
from benchmarks.commands import QUIET
from benchmarks.generate import Corpus, Session
from benchmarks.harness import MOORAGE
from benchmarks.server import compared, milliseconds, started
from tests.support.browser import NAMES, chromium

LONG_ID = "00000000-0000-4000-8000-000000000001"
# Words that are on the screen only once the list, or the long session, is.
TITLE, OPENING, CLOSING = "Quince", "Medlar", "Damson"
ROUNDS, PEER_ROUNDS, PATIENCE = 7, 3, 60
_SEEN = "words => words.some(word => document.body?.textContent.includes(word)) && performance.now()"


def generate(folder, sessions, entries):
    """Short sessions over half a year, and the long one, which ended last."""
    corpus, chance, now = Corpus(), random.Random(1), datetime.now(UTC)
    for number in range(sessions):
        session = Session(corpus, chance, Counter())
        session.time = now - timedelta(minutes=chance.randrange(60, 180 * 24 * 60))
        if number == 0:
            session.id, session.time = LONG_ID, now - timedelta(seconds=6 * entries)
            session.node("user", message={"role": "user", "content": f"{TITLE} jam"})
            session.reply([{"type": "text", "text": OPENING}])
            while session.tally["entries"] < entries:
                before = len(session.lines)
                session.turn()
                session.tally["entries"] += sum(b'"message":{' in line for line in session.lines[before:])
            session.time = now
            session.node("user", message={"role": "user", "content": "And the last?"})
            session.reply([{"type": "text", "text": CLOSING}])
        else:
            session.turn()
        path = Path(folder, "projects", session.cwd.replace("/", "-"), f"{session.id}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(session.lines))


@contextmanager
def on_terminal(command, home, **variables):
    """Yields a function that types some keys, and returns the time until a word is drawn."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "TERM": "xterm-256color", **variables}
    ends, launched = dict.fromkeys(("stdin", "stdout", "stderr"), theirs), time.perf_counter()

    def until(word, keys=b""):
        began, seen = time.perf_counter() if keys else launched, b""
        os.write(ours, keys)
        while word.encode() not in seen:
            if not select.select([ours], [], [], 120)[0]:
                sys.exit(f"{command[0]} never drew {word!r}.")
            seen += (data := os.read(ours, 65536))
            os.write(ours, b"\x1b[?62c" * data.count(b"\x1b[c") + b"\x1b[1;1R" * data.count(b"\x1b[6n"))
        return time.perf_counter() - began

    with subprocess.Popen(command, env=environment, start_new_session=True, **ends) as process:
        try:
            yield until
        finally:
            process.kill()
            os.close(ours), os.close(theirs)


def terminal_times(home, data, fast_resume):
    for _ in range(ROUNDS):
        with on_terminal([MOORAGE], home, **data) as until:
            rows = until(TITLE)
            until(CLOSING)  # in the preview
            time.sleep(3)
            opened = until("following", b"\r")  # which is drawn with the entries
            start = until(OPENING, b"g")
        with on_terminal([fast_resume], home) as until:
            yield rows, until("/home/dev/"), opened, start  # it lists by the files' times


def page_time(browser, url, words, signed_in=None):
    """From the start of a navigation with an empty cache. None if it never gets there."""
    with browser.new_context(viewport={"width": 1280, "height": 800}, storage_state=signed_in) as context:
        (page := context.new_page()).wait_for_timeout(1000)
        page.goto(url, wait_until="commit")
        with suppress(PlaywrightTimeout):
            return page.wait_for_function(_SEEN, arg=words, timeout=PATIENCE * 1000).json_value() / 1000
        return None


def click_time(browser, url, signed_in):
    with browser.new_context(viewport={"width": 1280, "height": 800}, storage_state=signed_in) as context:
        (page := context.new_page()).goto(url)
        page.wait_for_timeout(2000)
        began = page.get_by_role("link", name=TITLE).evaluate("link => (link.click(), performance.now())")
        return (page.wait_for_function(_SEEN, arg=[CLOSING]).json_value() - began) / 1000


def measure(home):
    agentsview, data = harness.python_peer("agentsview==0.46.1") / "agentsview", {"MOORAGE_HOME": f"{home}/moorage"}
    fast_resume = harness.python_peer("fast-resume==2.14.0") / "fr"
    harness.run([MOORAGE, "cost"], home, **data)
    harness.run([fast_resume, "--list"], home)
    listed = json.loads(harness.run([MOORAGE, "sessions", "--all", "--json"], home, **data).output)["sessions"]
    print(f"{len(listed):,} sessions; the longest has {max(each['eventCount'] for each in listed):,} entries.\n")
    yield ["", "Moorage", "Peer", "Ratio", "Target"]
    rows, their_rows, opened, start = zip(*terminal_times(home, data, fast_resume), strict=True)
    yield compared("`top`: from launch to the first rows", rows, their_rows, "fast-resume", "1,000 ms")
    yield ["`top`: opening the longest session", milliseconds(median(opened)), "", "", "300 ms"]
    yield ["`top`: from its end to its start", milliseconds(median(start)), "", "", ""]
    harness.run([agentsview, "sync"], home, **QUIET)
    with ExitStack() as stack:
        _, port = stack.enter_context(started([MOORAGE, "serve"], home, **data))
        peer = [agentsview, "serve", "--no-browser", "--no-update-check", "--no-sync"]
        ours = f"http://127.0.0.1:{port}"
        browser = stack.enter_context(chromium(next(filter(None, map(shutil.which, NAMES)))))
        with browser.new_context() as context:
            context.new_page().goto(harness.run([MOORAGE, "web", "--no-browser"], home, **data).output.strip())
            signed_in = context.storage_state()
        time.sleep(5)
        clicks = [click_time(browser, ours, signed_in) for _ in range(ROUNDS)]
        yield ["The page: opening the longest session from the list", milliseconds(median(clicks)), "", "", "300 ms"]
        for label, own, their, words, target in (
            ("the first rows", "/", "/", [TITLE], "500 ms"),
            ("the longest session", f"/#/session?id={LONG_ID}", f"/sessions/{LONG_ID}", [OPENING, CLOSING], ""),
        ):
            label = f"The page: from its address to {label}"
            own_times = [page_time(browser, ours + own, words, signed_in) for _ in range(ROUNDS)]
            with started(peer, home, **QUIET) as (
                _,
                port,
            ):  # only now, because it goes on working after a page is closed
                time.sleep(5)
                address = f"http://127.0.0.1:{port}{their}"
                their_times = list(takewhile(bool, (page_time(browser, address, words) for _ in range(PEER_ROUNDS))))
            if their_times:
                yield compared(label, own_times, their_times, target=target)
            else:
                yield [label, milliseconds(median(own_times)), f"agentsview: not within {PATIENCE} s", "", target]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=20_000)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--home", type=Path, help="keep the history and the stores there, for a run on the same day")
    options = parser.parse_args()
    for peer in ("agentsview==0.46.1", "fast-resume==2.14.0"):
        harness.python_peer(peer)
    harness.go_offline("benchmarks.screens")
    with ExitStack() as stack:
        home = options.home or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-benchmark-")))
        if not (home / ".claude").exists():
            generate(home / ".claude", options.sessions, options.entries)
        print(f"{harness.machine()}. History: {harness.size_of(home / '.claude') / 1e9:.1f} GB")
        table = measure(home)
        harness.print_table(next(table), table)


if __name__ == "__main__":
    main()
