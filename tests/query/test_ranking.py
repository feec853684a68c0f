"""The default search, which ranks sessions by the evidence for a question."""

from contextlib import closing

import pytest

import moorage
from moorage.query.search import postings, relatedness
from moorage.store import connect
from moorage.store.database import EntryText
from tests.support.transcripts import claude, prompt, reply, tool_use, uuid

pytestmark = pytest.mark.usefixtures("on_each_backend")


def say(home, *texts):
    """Write a session for each text, numbered from 1."""
    for number, text in enumerate(texts, 1):
        claude(home.claude, number, [prompt(number, text)])


def order(hits):
    """Return the numbers of the sessions, in the order of their first hits."""
    numbers = {uuid(number): number for number in range(1, 60)}
    return list(dict.fromkeys(numbers[hit["sessionId"]] for hit in hits))


def highlighted(hit):
    return [hit["snippet"][start:end] for start, end in hit["highlights"]]


def test_a_question_finds_the_session_whatever_the_endings_of_its_words(home):
    say(home, "Tidy the README", "We retried the migration and the worker stopped", "What did we do? Why? How?")
    [hit] = home.ranked("why did the worker's migrations stop after retrying?")
    assert hit["sessionId"] == uuid(2)
    assert hit["match"] == "all"
    assert highlighted(hit) == ["retried", "migration", "worker", "stopped"]


def test_the_phrase_comes_first_then_all_words_then_some_which_are_labelled(home):
    say(home, "the pool", "a timeout in the pool", "there was a pool timeout in the worker today", "nothing else")
    hits = home.ranked("pool timeout")
    assert order(hits) == [3, 2, 1]
    assert [hit["match"] for hit in hits] == ["phrase", "all", "some"]
    assert [hit["missing"] for hit in hits] == [[], [], ["timeout"]]
    assert "user · lacks timeout" in home.run("search", "pool timeout").out
    assert order(home.hits("pool timeout")) in ([2, 3], [3, 2])


def test_a_word_that_is_nowhere_lowers_a_hit_without_removing_it(home):
    say(home, "the pool has a timeout")
    assert [hit["missing"] for hit in home.ranked("pool timeout zebra")] == [["zebra"]]
    assert [hit["missing"] for hit in home.ranked("pool zebra")] == [["zebra"]]


@pytest.mark.parametrize(
    "query",
    ["sourdough starter hydration ratio", "how long does it take to roast a chicken?", "xqzvk", "what is a yak"],
)
def test_a_query_on_another_subject_finds_nothing(home, query):
    say(home, "how long does it take to build?", "what is the ratio of hits to misses in the cache")
    assert home.ranked(query) == []


def test_a_large_history_does_not_answer_a_sentence_for_one_chance_word(home, monkeypatch):
    monkeypatch.setattr(relatedness, "_LARGE_HISTORY", 1)
    say(home, "make the button blue", "fix the leaking handle of the socket", "we decided to rename Zanzibar")
    assert home.ranked("why is the sky blue?") == []
    assert home.ranked("how to fix a leaking kitchen sink") == []
    assert order(home.ranked("where did we fix the leaking socket in the kitchen?")) == [2]
    assert order(home.ranked("what about Zanzibar?")) == [3]
    assert 'To see where "blue" occurs, search for it alone' in home.run("search", "why is the sky blue?").err
    assert order(home.ranked("sky blue")) == [1]  # a list of keywords is taken word by word


def test_a_phrase_is_found_among_many_entries_that_have_its_words(home, monkeypatch):
    monkeypatch.setattr(postings, "_MOST_PROSE", 2)
    monkeypatch.setattr(postings, "_MOST_OTHERS", 2)
    say(home, "the worker pool is out of sockets", *[f"sockets of the pool, worker {number}" for number in range(12)])
    calls = [tool_use(number, "Bash", {}, "the worker pool is out of sockets") for number in range(100, 120, 2)]
    claude(home.claude, 20, [record for call in calls for record in call])
    [hit] = home.ranked("the worker pool is out of sockets", "--limit", "1")
    assert hit["sessionId"] == uuid(1)
    assert hit["match"] == "phrase"


def test_a_key_that_the_index_has_without_its_entry_is_skipped(home):
    say(home, "the pool", "another pool")
    home.sync()
    with closing(connect(str(home.store))) as database, database.write() as transaction:
        transaction.index([EntryText(999, True, b"a pool of orphans")])
    assert sorted(order(home.ranked("pool"))) == [1, 2]
    assert home.ranked("orphans") == []


def test_a_rare_word_counts_for_more_than_a_common_one(home):
    say(home, "quince jelly", *(f"plum jelly {number}" for number in range(8)))
    assert order(home.ranked("plum quince"))[0] == 1


def test_a_query_of_only_stop_words_is_searched(home):
    say(home, "to be or not to be", "a plum")
    assert order(home.ranked("not to be")) == [1]


@pytest.mark.parametrize("query", ["UserName", "user_name", "userName", "user-name"])
def test_an_identifier_is_found_in_any_style_and_inside_a_longer_one(home, query):
    say(home, "call getUserName()", "set user_name", "the userNameField", "name the user", "a username")
    claude(home.claude, 6, tool_use(60, "Read", {"file_path": "/a.go"}, "func loadCurrentUserNameOnce() {}"))
    hits = home.ranked(query)
    assert sorted(order(hits)) == [1, 2, 3, 5, 6]
    assert [highlighted(hit) for hit in hits if hit["sessionId"] == uuid(1)] == [["getUserName"]]


def test_an_exact_search_does_not_look_inside_identifiers_or_change_words(home):
    say(home, "call getUserName() on migrations")
    assert home.hits("UserName") == []
    assert home.hits("migration") == []
    assert home.hits("migratons") == []
    assert home.ranked('"migration"') == []


def test_a_misspelled_word_is_corrected_and_the_output_says_so(home):
    say(home, "deploy to kubernetes", "deploy by hand")
    result = home.json("search", "kubrenetes")
    assert order(result["hits"]) == [1]
    assert result["corrections"] == {"kubrenetes": "kubernetes"}
    assert (
        '"kubrenetes" is not in the history, so "kubernetes" was searched for' in home.run("search", "kubrenetes").err
    )


def test_a_misspelled_word_is_corrected_although_the_history_has_it_with_another_ending(home):
    say(home, "the migration failed")
    assert home.json("search", "migartions")["corrections"] == {"migartions": "migration"}


def test_a_word_that_is_in_the_history_is_not_corrected(home):
    say(home, "a trial", "a trail", "another trail")
    result = home.json("search", "trial")
    assert order(result["hits"]) == [1]
    assert "corrections" not in result


def test_a_quoted_phrase_is_required_and_a_prefix_and_chinese_keep_their_meaning(home):
    say(home, "the connection pool leaks", "pool the connection leaks", "请把连接池的超时改短", "池连接")
    assert order(home.ranked('"connection pool" leaks')) == [1]
    assert sorted(order(home.ranked("conn*"))) == [1, 2]
    assert order(home.ranked("连接池")) == [3]


def test_synonyms_lift_a_session_that_says_it_in_other_words(home):
    say(
        home,
        "the cleanup removes the wrong directory",
        "the cleanup is slow",
        "is the cleanup ready",
        "a folder to delete",
    )
    hits = home.ranked("cleanup deletes incorrect folder")
    assert order(hits)[0] == 1
    assert hits[0]["match"] == "some"


def test_a_long_session_cannot_fill_the_page(home):
    say(home, "quince in a longer sentence", "quince in another longer sentence")
    claude(home.claude, 3, [prompt(number, "quince") for number in range(100, 160)])
    assert sorted(order(home.ranked("quince", "-n", 9))) == [1, 2, 3]
    assert sorted(order(home.ranked("quince", "-n", 3))) == [1, 2, 3]
    assert len(home.ranked("quince", "-n", 100)) == 62


def test_evidence_is_gathered_across_a_session(home):
    say(home, "quince", "medlar", "loquat")
    claude(home.claude, 4, [prompt(40, "go on"), prompt(41, "quince"), reply(42, "medlar"), prompt(43, "loquat")])
    assert order(home.ranked("quince medlar loquat"))[0] == 4


def test_what_a_person_said_outweighs_a_file_that_a_tool_printed(home):
    say(home, "the quince and the medlar are ripe")
    file = "quince " + "filler " * 300 + " ".join(map(str, range(300))) + " medlar loquat"
    claude(home.claude, 2, tool_use(20, "Read", {"file_path": "/a"}, file))
    claude(home.claude, 3, tool_use(30, "Read", {"file_path": "/b"}, "medlar quince"))
    assert order(home.ranked("quince medlar")) == [1, 3, 2]
    assert order(home.ranked("quince medlar loquat"))[0] == 1


def test_an_old_entry_is_credited_with_words_that_are_too_common_to_fetch(home, monkeypatch):
    monkeypatch.setattr(postings, "_MOST_PROSE", 5)
    with moorage.open(home.store) as store:
        store.create("old").append({"role": "user", "content": "pear and plum and quince"})
        newer = store.create("newer")
        for fruit in ["pear", "plum"] * 20:
            newer.append({"role": "user", "content": fruit})
        [with_rare_word], [with_common_words] = store.search("quince plum", limit=1), store.search("plum pear", limit=1)
    assert with_rare_word.session_id == "old"
    assert with_rare_word.match == "all"
    assert with_common_words.session_id == "old"
    assert with_common_words.match == "all"


def test_many_copies_do_not_hide_the_original(home, monkeypatch):
    monkeypatch.setattr(postings, "_MOST_PROSE", 2)
    for number in range(1, 12):
        claude(home.claude, number, [prompt(0, "quince"), prompt(number, f"fork number {number}")])
        home.sync()
    assert len(home.ranked("quince", "-n", 1)) == 1


def test_a_user_is_not_corrected_to_or_told_of_another_users_words(home):
    with moorage.open(home.store) as store:
        store.for_user("a").create("s").append({"role": "user", "content": "the zeppelin project"})
        store.for_user("b").create("s").append({"role": "user", "content": "the zeppelim typo"})
        [hit] = store.for_user("b").search("zeppelin")
        assert hit.user == "b"
        assert hit.corrections == {"zeppelin": "zeppelim"}
        assert store.for_user("c").search("zeppelin") == []
        assert store.for_user("b").search("zeppelin", exact=True) == []


@pytest.mark.parametrize("exact", [[], ["--exact"]])
@pytest.mark.parametrize(
    ("flags", "seqs"),
    [
        (["--role", "user"], [1]),
        (["--role", "assistant"], [2]),
        (["--role", "command"], [3, 5, 7]),
        (["--role", "output"], [4, 6]),
        (["--tool", "bash"], [3, 4, 7]),
        (["--failed"], [5, 6]),
        (["--failed", "--role", "output"], [6]),
        (["--failed", "--tool", "Bash"], []),
    ],
)
def test_filters_on_what_an_entry_is(home, exact, flags, seqs):
    lines = [prompt(1, "quince"), reply(2, "quince"), *tool_use(3, "Bash", {"command": "ls quince"}, "quince")]
    lines += tool_use(5, "Read", {"file_path": "/quince"}, "no quince", failed=True)
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "rm quince"}}
    claude(home.claude, 1, [*lines, reply(7, [{"type": "text", "text": "a medlar"}, call])])
    assert sorted(hit["seq"] for hit in home.ranked("quince", *exact, *flags)) == seqs


def test_a_regex_cannot_be_narrowed_by_role(home):
    say(home, "quince")
    result = home.run("search", "--regex", "q.ince", "--role", "user", status=2)
    assert "cannot be narrowed by role" in result.err


def test_sessions_like_one_share_its_subject(home):
    say(
        home,
        "the webhook signature check rejects stripe events",
        "tidy the readme and check the links",
        "stripe sends a webhook whose signature we cannot verify",
        "add dark mode",
    )
    hits = home.ranked("--like", uuid(1))
    assert order(hits) == [3]
    assert hits[0]["match"] == "similar"
    assert home.ranked("--like", uuid(4)) == []


def test_hits_are_printed_under_their_session(home):
    claude(home.claude, 1, [prompt(1, "Plant fruit"), prompt(2, "a quince"), reply(3, "one quince")])
    heading, *lines = home.run("search", "quince").out.splitlines()
    assert heading.endswith("Plant fruit")
    assert lines == ["  #2 user", "    a quince", "  #3 assistant", "    one quince"]
