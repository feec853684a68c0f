"""`search --file` and `--branch`, and the routes for searching while typing and for similar sessions."""

import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest

from moorage import store
from moorage.core.model import Filters
from moorage.services.search import within_file_and_branch
from tests.support.api import serving
from tests.support.credentials import KEY
from tests.support.home import ROOT, append
from tests.support.traces import MARKER, traces
from tests.support.transcripts import (
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    prompt,
    qwen,
    qwen_line,
    reply,
    tool_use,
    uuid,
)

pytestmark = pytest.mark.usefixtures("on_each_backend")


def work(home, number, path, branch, **more):
    """Write a session that speaks of a timeout and reads one file."""
    lines = [prompt(number * 10, "a timeout"), *tool_use(number * 10 + 1, "Read", {"file_path": path}, "text")]
    return claude(home.claude, number, [{**line, "gitBranch": branch, **more} for line in lines])


def found(home, *options):
    return {hit["sessionId"] for hit in home.ranked("timeout", *options)}


def ids(*numbers):
    return set(map(uuid, numbers))


@pytest.fixture
def four(home):
    work(home, 1, "/w/app/db/pool.py", "main")
    work(home, 2, "/w/app/mydb/pool.py", "fix/pool")
    work(home, 3, "/w/other/db/pool.py", "fix/pool", cwd="/w/other")
    work(home, 4, "/w/app/db/pool.py.bak", "HEAD")
    home.sync()


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        (["--file", "pool.py"], [1, 2, 3]),
        (["--file", "db/pool.py"], [1, 3]),
        (["--file", "/w/app/db/pool.py"], [1]),
        (["--file", "/db/pool.py"], []),
        (["--file", "db/pool.py", "--project", "other"], [3]),
        (["--file", "pool.py", "--session", uuid(4)], []),
        (["--file", "db/pool.py", "--regex"], [1, 3]),
        (["--branch", "fix/pool"], [2, 3]),
        (["--branch", "fix"], []),
        (["--branch", "HEAD"], []),
        (["--branch", "fix/pool", "--project", "app"], [2]),
        (["--branch", "fix/pool", "--session", uuid(1)], []),
        (["--branch", "fix/pool", "--file", "db/pool.py"], [3]),
    ],
    ids=str,
)
def test_a_file_and_a_branch_only_narrow_a_search(home, four, options, numbers):
    assert found(home, *options) == ids(*numbers)


def test_a_path_that_starts_with_a_dot_is_in_the_current_folder(home, monkeypatch):
    (home.path / "pool.py").mkdir()  # a folder of that name here is no reason to refuse a bare name
    work(home, 1, f"{home.path}/db/pool.py", "main")
    work(home, 2, "/w/app/db/pool.py", "main")
    monkeypatch.chdir(home.path)
    assert found(home, "--file", "./db/pool.py") == ids(1)
    assert found(home, "--file", "pool.py") == ids(1, 2)
    assert "does not name a file" in home.run("search", "timeout", "--file", "db/", status=2).err


def test_a_filter_that_leaves_one_session_does_not_bring_in_its_copied_history(home):
    first = [prompt(1, "a timeout", gitBranch="main"), reply(2, "Yes.", gitBranch="main")]
    claude(home.claude, 1, first)
    copied = [{**line, "sessionId": uuid(1)} for line in first]
    claude(home.claude, 2, [*copied, prompt(3, "go on", gitBranch="fork")])
    assert found(home, "--branch", "fork") == set()
    assert found(home, "--branch", "fork", "--session", uuid(2)) == ids(2)


def test_every_branch_of_a_session_counts_and_survives_a_new_parse(home):
    path = work(home, 1, "a.py", "main")
    home.sync()
    odd_values = [prompt(20 + number, "odd", gitBranch=value) for number, value in enumerate([["x"], "a b", "\0", 7])]
    append(path, claude_lines(1, [*odd_values, prompt(30, "more", gitBranch="später")]))
    for _ in range(2):
        assert found(home, "--branch", "main") == ids(1)
        assert found(home, "--branch", "später") == ids(1)
        assert found(home, "--branch", "b") == set()
        home.run("doctor", "--repair")


def test_codex_qwen_and_hermes_state_their_branches(home):
    codex(home.codex, uuid(5), [codex_header(uuid(5), git={"branch": "one"}), *codex_turn(1, "a timeout", 100)])
    said = {"role": "user", "parts": [{"text": "a timeout"}]}
    qwen(home.qwen, [qwen_line(1, "user", message=said, gitBranch="two")])
    home.hermes.mkdir()
    with closing(sqlite3.connect(home.hermes / "state.db")) as hermes:
        hermes.executescript((ROOT / "tests/data/agents/hermes/state.sql").read_text("utf-8"))
        hermes.executescript("UPDATE sessions SET git_branch = 'three'; UPDATE messages SET content = 'a timeout'")
    for branch, agent in (("one", "codex"), ("two", "qwen"), ("three", "hermes")):
        assert {hit["agent"] for hit in home.ranked("timeout", "--branch", branch)} == {agent}


def test_a_branch_is_erased_with_its_session_and_does_not_come_back(home):
    path = work(home, 1, "a.py", MARKER)
    assert found(home, "--branch", MARKER) == ids(1)
    home.run("erase", uuid(1), "--yes")
    append(path, claude_lines(1, [prompt(30, "another timeout", gitBranch="next")]))
    assert found(home, "--branch", "next") == ids(1)
    assert not traces(home)


def test_with_redaction_neither_filter_confirms_a_credential(home):
    work(home, 1, f"/w/app/{KEY}", KEY)
    home.sync()
    with closing(store.connect(str(home.store), create=False)) as database:
        for file, branch in ((KEY, None), (None, KEY)):
            assert within_file_and_branch(database, Filters(), file, branch).sessions
            assert within_file_and_branch(database, Filters(), file, branch, redacts=True).sessions == ()


def test_the_route_takes_both_filters(home, four):
    with serving(home, "--no-sync") as server:
        for query in ("q=timeout", "q=timeout&regex=true"):
            hits = server.get(f"/v1/search?{query}&file=db/pool.py&branch=fix/pool")["hits"]
            assert [hit["sessionId"] for hit in hits] == [uuid(3)]
        server.get("/v1/search?q=timeout&file=..", 400)


def test_a_last_word_is_a_prefix_only_if_it_finds_nothing_by_itself(home):
    claude(home.claude, 1, [prompt(1, "the migration failed on greengages")])
    claude(home.claude, 2, [prompt(2, "a pool, and the timeout")])
    claude(home.claude, 3, [prompt(3, "a poolside theme")])
    home.sync()
    with serving(home, "--no-sync") as server:

        def marked(query, more=""):
            hits = server.get(f"/v1/search?typing=true&q={quote(query)}{more}")["hits"]
            return [hit["snippet"][start:end] for hit in hits for start, end in hit["highlights"]]

        assert marked("migration gree") == ["migration", "greengages"]
        assert marked('"failed on gree') == ["failed on greengages"]
        assert marked("why is the migration failing") == ["migration", "failed"]
        assert marked("pool") == ["pool"]
        assert marked("migration of the") == ["migration"]
        assert marked("gree", "&exact=true") == []
        assert server.get("/v1/search?typing=true&q=timeuot")["corrections"] == {"timeuot": "timeout"}
        assert "corrections" not in server.get("/v1/search?typing=true&q=timeou")


def test_the_route_for_similar_sessions_filters_what_it_finds(home):
    claude(home.claude, 1, [prompt(1, "quince and medlar jelly")])
    claude(home.claude, 2, [prompt(2, "medlar with quince", gitBranch="main")])
    claude(home.claude, 3, [prompt(3, "a damson tart")])
    codex(home.codex, uuid(4), [codex_header(uuid(4)), *codex_turn(1, "quince or medlar", 100)])
    home.sync()
    with serving(home, "--no-sync") as server:
        path = f"/v1/similar?session={uuid(1)}&sessionAgent=claude"
        assert server.get(path) == home.json("search", "--like", uuid(1))
        for more, numbers in (("", [2, 4]), ("&agent=codex", [4]), ("&branch=main", [2])):
            assert {hit["sessionId"] for hit in server.get(path + more)["hits"]} == ids(*numbers)
        server.get(f"/v1/similar?session={uuid(1)}&sessionAgent=codex", 404)
