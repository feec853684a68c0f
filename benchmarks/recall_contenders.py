"""The programs that the recall benchmark compares.

Each has two steps. `prepare` installs it and indexes a home, and may download things. `rank` answers the queries with
lists of session ids, best first. It runs in a process of its own, which has no network but loopback.
"""

import json
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from benchmarks import harness
from benchmarks.commands import QUIET
from benchmarks.harness import MOORAGE
from benchmarks.server import Server, started

LIMIT = 50


class Moorage:
    label = "Moorage"
    store = "moorage"
    exact = False

    def variables(self, home):
        return {"MOORAGE_HOME": str(home / self.store)}

    def prepare(self, home, model):
        harness.run([MOORAGE, "sync"], home, **self.variables(home))

    def rank(self, home, queries):
        """Ask a server, because starting a process for each of thousands of queries is slow."""
        token = harness.run([MOORAGE, "token"], home, **self.variables(home)).output.strip()
        options = {"limit": LIMIT, "exact": "true"} if self.exact else {"limit": LIMIT}
        with started([MOORAGE, "serve"], home, **self.variables(home)) as listening:
            server = Server(*listening, token)
            while not server.get("/v1/status")["caughtUp"]:
                time.sleep(0.1)
            answers = [server.get("/v1/search?" + urlencode({"q": query, **options})) for query in queries]
        rankings = [[hit["sessionId"] for hit in answer["hits"]] for answer in answers]
        # The figures are meant to hold for the command too.
        for query, ranking in zip(queries[:3], rankings, strict=False):
            if self.rank_by_command(home, query) != ranking:
                sys.exit(f"`moorage search` and the server give different answers to {query!r}.")
        return rankings

    def rank_by_command(self, home, query):
        options = ["--json", "--limit", LIMIT, *(["--exact"] if self.exact else [])]
        done = harness.run([MOORAGE, "search", *options, "--", query], home, **self.variables(home))
        return [hit["sessionId"] for hit in json.loads(done.output)["hits"]]


class MoorageExact(Moorage):
    label = "Moorage, `--exact`"
    exact = True


class MoorageSemantic(Moorage):
    label = "Moorage, with meaning"
    store = "moorage-semantic"  # so that the other rows never search by meaning

    def prepare(self, home, model):
        super().prepare(home, model)
        environment = harness.download_environment(home) | self.variables(home)
        command = [MOORAGE, "semantic", "on", *(["--model", model] if model else [])]
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)


class PlainFts5:
    """What SQLite gives with no tuning: one document for each session, stemmed, and ranked by BM25 on any word."""

    label = "Plain FTS5"

    def prepare(self, home, model):
        """There is nothing to install, and the index is quick to build in memory."""

    def rank(self, home, queries):
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE VIRTUAL TABLE sessions USING fts5(id UNINDEXED, prose, tokenize=porter)")
            for path in sorted(home.glob(".claude/projects/*/*.jsonl")):
                database.execute("INSERT INTO sessions VALUES (?, ?)", (path.stem, "\n".join(read_prose(path))))
            search = "SELECT id FROM sessions WHERE sessions MATCH ? ORDER BY rank LIMIT ?"
            matches = (" OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) for query in queries)
            return [[session_id for (session_id,) in database.execute(search, (match, LIMIT))] for match in matches]


def read_prose(transcript):
    """Yield the text of the user's and the assistant's messages, without tool calls, tool output or thinking."""
    for line in transcript.read_bytes().splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if record.get("type") in ("user", "assistant") and not record.get("isMeta"):
            content = record["message"]["content"]
            if isinstance(content, str):
                yield content
            else:
                yield from (block["text"] for block in content if block.get("type") == "text")


class Agentsview:
    label = "agentsview"

    def install(self):
        return harness.python_peer("agentsview==0.46.1") / "agentsview"

    def prepare(self, home, model):
        harness.run([self.install(), "sync"], home, **QUIET)

    def rank(self, home, queries):
        """Use the search of its web page, which ranks sessions by relevance."""
        serve = [self.install(), "serve", "--no-browser", "--no-update-check", "--no-sync", "--host", "127.0.0.1"]
        with started(serve, home, **QUIET) as listening:
            server = Server(*listening)
            paths = ("/api/v1/search?" + urlencode({"q": query, "limit": LIMIT}) for query in queries)
            return [[result["session_id"] for result in server.get(path)["results"] or []] for path in paths]


class FastResume:
    label = "fast-resume"

    def install(self):
        return harness.python_peer("fast-resume==2.14.0") / "fr"

    def prepare(self, home, model):
        harness.run([self.install(), "--rebuild", "--list"], home)

    def rank(self, home, queries):
        search = [self.install(), "--json", "--no-refresh", "--limit", LIMIT, "--"]
        answers = (json.loads(harness.run([*search, query], home).output) for query in queries)
        return [[session["id"] for session in answer["sessions"]] for answer in answers]


class DejaVu:
    label = "deja-vu"

    def install(self):
        return harness.node_peer("@vshulcz/deja-vu@0.18.0") / "deja"

    def prepare(self, home, model):
        harness.run([self.install(), "index"], home)

    def rank(self, home, queries):
        search = [self.install(), "search", "--json", "--limit", LIMIT]
        answers = (json.loads(harness.run([*search, query], home).output) for query in queries)
        return [[hit["session"]["id"] for hit in answer["hits"] or []] for answer in answers]


PEERS = {"agentsview": Agentsview(), "fast-resume": FastResume(), "deja-vu": DejaVu()}
CONTENDERS = {
    "moorage": Moorage(),
    "exact": MoorageExact(),
    "semantic": MoorageSemantic(),
    "fts5": PlainFts5(),
    **PEERS,
}


def rank_offline(name, home, queries):
    """Run a contender's `rank` in a process that has no network but loopback."""
    command = [sys.executable, "-m", "benchmarks.recall_contenders", name, home]
    done = subprocess.run(
        command, cwd=harness.ROOT, input=json.dumps(queries), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout)


if __name__ == "__main__":
    harness.go_offline("benchmarks.recall_contenders")
    print(json.dumps(CONTENDERS[sys.argv[1]].rank(Path(sys.argv[2]), json.load(sys.stdin))))
