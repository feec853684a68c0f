from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.cli.demo import SAMPLES
from moorage.store import connect
from tests.support.home import append, write
from tests.support.transcripts import claude, prompt, reply, tool_use, turns, uuid

pytestmark = pytest.mark.usefixtures("on_each_backend")
TEXTS = [
    "The connection pool timed out",
    "Time to pool our connections",
    "Call get_user_name() in src/db/pool.py, then parseHTTPHeader",
    "Un café très chaud à Łódź, Straße",
    "Decomposed: cre\u0300me ｆｕｌｌ ｶﾞｲﾄﾞ",
    "请把redis连接池的超时设置改短",
    "재고가 충분합니다 🛒 ПРИВЕТ",
    "git push --force AND NOT NEAR(x) -> done",
    "\x1b[31mcrimson\x1b[0m error→arrow\0after",
]


@pytest.fixture
def texts(home):
    claude(home.claude, 1, [prompt(number, text) for number, text in enumerate(TEXTS)])
    home.sync()


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("connection POOL", {0: ["connection", "pool"]}),
        ('"connection pool"', {0: ["connection pool"]}),
        ("“pool our”", {1: ["pool our"]}),
        ('"pool connection"', {}),
        ("connect*", {0: ["connection"], 1: ["connections"]}),
        ('"pool ti"*', {0: ["pool timed"]}),
        ("get_user_name()", {2: ["get_user_name"]}),
        ("db/pool.py", {2: ["db/pool.py"]}),
        ("parsehttpheader", {2: ["parseHTTPHeader"]}),
        ("cafe TRES lodz strasse", {3: ["café", "très", "Łódź", "Straße"]}),
        ("crème full ガイド", {4: ["cre\u0300me", "ｆｕｌｌ", "ｶﾞｲﾄﾞ"]}),
        ("连接池 redis", {5: ["redis", "连接池"]}),
        ("超时", {5: ["超时"]}),
        ("时超", {}),
        ("재고 привет 🛒", {6: ["재고", "🛒", "ПРИВЕТ"]}),
        ("--force", {7: ["force"]}),
        ("AND NOT", {7: ["AND", "NOT"]}),
        ('NEAR(x "done', {7: ["NEAR(x", "done"]}),
        ("->", {7: ["->"]}),
        ("crimson arrow after", {8: ["crimson", "arrow", "after"]}),
        ("", {}),
    ],
)
def test_a_query_finds_and_highlights(home, texts, query, found):
    hits = home.hits(query)
    assert {hit["seq"] - 1: [hit["snippet"][a:b] for a, b in hit["highlights"]] for hit in hits} == found


@given(st.text(st.sampled_from("ab é连\"'*()^:{}[]+-\\\0\udc80%_ \n") | st.characters()), st.booleans())
def test_whatever_is_typed_is_a_query(home, texts, query, regex):
    assert '"hits"' in home.run("search", "--json", *["--regex"] * regex, "--", query).out


def test_prose_calls_and_output_are_all_found_and_prose_comes_first(home):
    lines = [*tool_use(1, "Bash", {"command": "grep quince"}, "quince here"), reply(3, "the quince")]
    claude(home.claude, 1, [*lines, reply(4, [{"type": "thinking", "thinking": "a medlar, maybe"}]), *turns(5, 9)])
    assert [hit["seq"] for hit in home.hits("quince")] in ([3, 2, 1], [3, 1, 2])
    assert [(hit["role"], hit["seq"]) for hit in home.hits("medlar")] == [("assistant", 4)]
    assert len(home.hits("quince", "--limit", 2)) == 2


def test_the_snippet_is_where_the_words_stand_together(home):
    claude(home.claude, 1, [prompt(1, "apple " + "filler " * 99 + "an apple and a pear " + "filler " * 99)])
    [hit] = home.hits("apple", "pear")
    assert "an apple and a pear" in hit["snippet"]
    assert len(hit["snippet"]) < 200


def test_a_saved_tool_output_is_found_to_its_end_and_is_one_hit_with_its_preview(home):
    home.sync(SAMPLES)
    [hit] = home.hits("11999")
    assert hit["sessionId"][:8] == "66666666"
    assert hit["role"] == "tool"
    assert "\n  11999\n" in home.run("show", hit["sessionId"], "--around", hit["seq"]).out
    assert len(home.hits('"101 102 103"')) == 1


@pytest.mark.parametrize("flags", [[], ["--regex"]])
def test_copied_history_is_one_hit_unless_the_fork_is_asked(home, flags):
    home.sync(SAMPLES)
    hits = home.hits("Please READ_FILE", "--agent", "claude", *flags)
    assert [hit["sessionId"][:8] for hit in hits] == ["22222222"]
    assert len(home.hits("Please READ_FILE", "--session", "33333333", *flags)) == 1


def test_regex_scans_every_stored_byte(home):
    filler = [prompt(number, "é" * 30_000) for number in range(3, 9)]  # so that the match lies in a later block
    path = claude(home.claude, 1, [prompt(1, "x", gitBranch="fix-427"), *filler, reply(9, "key sk-ant-abc123 here")])
    append(path, b"damaged loquat line\n")
    write(path.with_suffix("") / "notes.bin", b"\xff\xfe tamarind")
    [hit] = home.hits("--regex", r"sk-ant-[a-z]+\d+")
    assert hit["seq"] == 8
    assert hit["snippet"] == "key sk-ant-abc123 here"
    assert hit["highlights"] == [[4, 17]]
    assert [hit["seq"] for hit in home.hits("--regex", r'"gitBranch":"fix-\d+"')] == [1]
    assert [len(home.hits("--regex", pattern)) for pattern in ("^damaged lo.uat", "tamarin.", "SK-ANT")] == [1, 1, 0]


def test_a_broken_regex_is_searched_as_text(home, texts):
    result = home.run("search", "--regex", "NEAR(x")
    assert "searched as plain text" in result.err
    assert "NEAR(x) -> done" in result.out


@pytest.mark.parametrize("flags", [[], ["--regex"]])
def test_filters(home, flags):
    lines = [prompt(1, "plum"), prompt(2, "plum jam", timestamp="2026-03-05T10:00:00Z")]
    claude(home.claude, 1, lines)
    claude(home.claude, 2, [prompt(9, "plum", cwd="/w/other")])

    def found(*filters):
        return sorted((hit["sessionId"], hit["seq"]) for hit in home.hits("plum", *flags, *filters))

    assert found("--since", "2026-03-02") == [(uuid(1), 2)]
    assert found("--until", "20260301") == [(uuid(1), 1), (uuid(2), 1)]
    assert found("--project", "other") == [(uuid(2), 1)]
    assert found("--agent", "pi") == found("--machine", "elsewhere") == found("--user", "nobody") == []


def test_a_huge_saved_output_does_not_crowd_other_hits_out(home):
    path = claude(home.claude, 1, [prompt(1, "one error among many other words")])
    write(path.with_suffix("") / "tool-results/big.txt", (b"error\n" + b"-" * 5000 + b"\n") * 1200)
    assert [hit["role"] for hit in home.hits("error", "-n2")].count("tool") == 1 == len(home.hits("error", "-n2")) - 1


def test_a_leading_wildcard_is_dropped_since_it_would_never_finish_on_a_long_line(home):
    claude(home.claude, 1, [prompt(1, "A" * 1_000_000), prompt(2, "a timeout")])
    assert [hit["snippet"][slice(*hit["highlights"][0])] for hit in home.hits("--regex", "(?i).*TIMEOUT")] == [
        "timeout"
    ]


def test_a_mistyped_option_or_project_is_pointed_out(home, texts):
    assert "did you mean the option --agent" in home.run("search", "--agnet", "pi", "pool").err
    assert "the nearest are app" in home.run("search", "--project", "ap", "pool").err
    assert len(home.hits("--project", "APP", "pool")) == 3


def test_the_best_hits_are_the_same_with_a_filter_and_without_however_many_tie(home):
    claude(home.claude, 1, [prompt(n, "plum " + ("filler " * (n % 50) if n > 90 else "")) for n in range(1, 400)])
    claude(home.claude, 2, [prompt(n, "pear " + "filler " * n) for n in range(1000, 1100)])
    for word in ("plum", "pear", "filler"):
        for limit in (1, 3, 30):
            assert home.hits(word, "-n", limit) == home.hits(word, "-n", limit, "--agent", "claude")


def test_the_best_hits_are_the_same_with_a_filter_and_without_when_tools_outscore_prose(home):
    prose = [prompt(n, "plum " + "filler " * n**2) for n in range(1, 40)]
    calls = [line for n in range(100, 160, 2) for line in tool_use(n, "Bash", {"command": "ls"}, "plum " * (n - 99))]
    claude(home.claude, 1, [*prose, *calls, *(prompt(n, "pear") for n in range(200, 400))])
    for limit in (1, 3, 10, 15, 30):
        assert home.hits("plum", "-n", limit) == home.hits("plum", "-n", limit, "--agent", "claude")


def test_compacting_the_index_ends_and_changes_no_result(home):
    for number in range(1, 4):
        claude(home.claude, number, [prompt(number, f"quince number {number}")])
        home.sync()
    before = home.hits("quince")
    assert len(before) == 3
    with closing(connect(str(home.store))) as database, database.write() as transaction:
        transaction.compact_index(begins_full_merge=True)
        assert not transaction.compact_index(begins_full_merge=False)
    assert home.hits("quince") == before


@pytest.mark.parametrize("numbering", ["{:6}→", "{:6}\t"])
def test_the_line_numbers_of_a_file_that_was_read_are_not_words(home, numbering):
    lines = [f"{numbering.format(number)}line{number} ends" for number in range(4701, 4721)]
    claude(home.claude, 1, tool_use(1, "Read", {"file_path": "a.txt"}, "\n".join(lines)))
    assert home.hits("4711") == []
    [hit] = home.hits('"ends line4711"')
    assert [hit["snippet"][start:end] for start, end in hit["highlights"]] == ["ends line4711"]


@pytest.mark.parametrize(
    ("numbering", "numbers"),
    [("{}", range(4701, 4721)), ("{:6}", range(4720, 4700, -1)), ("{:6}", [1, 2, 4711, 514])],
    ids=["not padded", "descending", "with gaps"],
)
def test_the_ids_in_a_table_are_words(home, numbering, numbers):
    table = "\n".join(f"{numbering.format(number)}\tOPEN" for number in numbers)
    claude(home.claude, 1, tool_use(1, "Bash", {"command": "gh issue list"}, table))
    assert len(home.hits("4711")) == 1
