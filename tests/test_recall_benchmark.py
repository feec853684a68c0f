"""The recall benchmark's scoring, and its conversion of LoCoMo. All the data here is invented."""

import json

import pytest

from benchmarks.recall import distinct_sessions, share_empty, share_found
from benchmarks.recall_contenders import PlainFts5
from benchmarks.recall_data import Query, convert_conversation

CONVERSATION = {
    "speaker_a": "Ada",
    "speaker_b": "Ben",
    "session_1_date_time": "4:04 pm on 2 January, 2023",
    "session_1": [{"speaker": "Ben", "text": "I painted a canoe."}, {"speaker": "Ada", "text": "Which colour?"}],
    "session_1_summary": "Not a session.",
    "session_2_date_time": "9:30 am on 11 March, 2023",
    "session_2": [{"speaker": "Ada", "text": "My bees swarmed."}],
    "session_3_date_time": "1:00 pm on 5 May, 2023",
    "qa": [
        {"question": "What does Ben paint?", "evidence": ["D1:1", "D1:2"], "category": 4},
        {"question": "What are their hobbies?", "evidence": ["D1:1; D2:1"], "category": 1},
        {"question": "Would Ada like jazz?", "evidence": [], "category": 3},
    ],
}


def answer(right, ranking):
    return Query("invented", "k", "some words", right), ranking


@pytest.fixture
def history(tmp_path):
    return convert_conversation(CONVERSATION, tmp_path / "locomo-1")


def test_a_query_counts_if_any_of_its_sessions_is_ranked_high_enough():
    answers = [
        answer(["a", "z"], ["a", "b"]),
        answer(["e"], list("abcdef")),
        answer(["f"], list("abcdef")),
        answer(["a"], []),
    ]
    assert share_found(answers, 1) == 0.25
    assert share_found(answers, 5) == 0.5
    assert share_empty(answers) == 0.25


def test_many_hits_in_one_session_take_one_place():
    assert share_found([answer(["b"], list("aaaaaab"))], 5) == 1


def test_a_branch_counts_as_its_session():
    session = "00000000-0000-4000-8000-000000000001"
    assert distinct_sessions([f"{session}-branch", "other", session]) == [session, "other"]


def test_each_session_of_a_conversation_becomes_a_transcript(history):
    transcripts = {path.stem: path for path in history.home.glob(".claude/projects/*/*.jsonl")}
    assert len(transcripts) == 2
    [session] = history.queries[0].sessions
    ben, ada = map(json.loads, transcripts[session].read_text().splitlines())
    assert ben["type"] == "assistant"
    assert ben["timestamp"] == "2023-01-02T16:04:00.000Z"
    assert ada["message"] == {"role": "user", "content": "Ada: Which colour?"}
    assert ada["parentUuid"] == ben["uuid"]


def test_only_questions_with_evidence_are_asked(history):
    assert [query.kind for query in history.queries] == ["single-hop", "multi-hop"]
    assert [len(query.sessions) for query in history.queries] == [1, 2]


def test_the_baseline_matches_any_word_by_its_stem(history):
    question = history.queries[0]
    assert PlainFts5().rank(history.home, ["Who paints boats?", "jazz"]) == [question.sessions, []]
