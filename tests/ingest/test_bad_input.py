"""One bad line, file or link never stops a sync or costs a good record, and is reported once."""

import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.cli.demo import SAMPLES
from moorage.core import codec, limits
from moorage.platform import descriptors
from tests.support.home import append, write
from tests.support.transcripts import (
    claude,
    claude_lines,
    codex,
    codex_header,
    codex_turn,
    jsonl,
    pi,
    pi_turn,
    prompt,
    reply,
    tool_use,
    turns,
    uuid,
)

WHOLE = claude_lines(1, [reply(50, "recovered")]).rstrip()
DAMAGE = {
    "words": (b"not json at all", 0),
    "an array": (b"[1, 2]", 0),
    "binary": (bytes(range(11, 256)), 0),
    "torn": (WHOLE[:150], 0),
    "zeros": (b"\0" * 5000, 0),
    "deep": (b'{"a":' * 100_000, 0),
    "deep and closed": (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", 0),
    "zeros, whole": (b"\0" * 50 + WHOLE, 1),
    "whole, zeros": (WHOLE + b"\0" * 50, 1),
    "whole, torn": (WHOLE + WHOLE[:80], 1),
    "torn, whole, torn": (WHOLE[:33] + WHOLE + WHOLE[:80], 1),
    "torn, zeros, whole": (WHOLE[:200] + b"\0" * 9 + WHOLE, 1),
    "bad utf-8": (WHOLE.replace(b"recovered", b"recovered \xff\xfe"), 1),
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("first", [True, False])
def test_a_damaged_line(home, kind, first):
    line, recovered = DAMAGE[kind]
    before = b"" if first else claude_lines(1, turns(1, 1))
    path = claude(home.claude, 1, [])
    path.write_bytes(data := before + line + b"\n" + claude_lines(1, turns(3, 1)))
    [problem] = home.sync()["problems"]
    assert problem["path"] == str(path)
    assert problem["line"] == (1 if first else 3)
    assert home.total()["output"] == 100 * (2 - first + recovered)
    assert len(home.hits("recovered")) == recovered
    assert home.run("export", uuid(1), "--format", "raw").data == data
    path.write_bytes(data.replace(b"\n", b"\r\n"))
    assert home.sync()["problems"] == []
    assert home.sync("--problems")["problems"] == [problem]


@given(st.data())
def test_a_record_torn_anywhere_loses_no_other_record(home, data):
    name = data.draw(st.sampled_from(sorted(SAMPLES.glob("*/*s/**/*-*.jsonl"))))
    lines, place = name.read_bytes().split(b"\n")[:-1], name.relative_to(SAMPLES)
    at = data.draw(st.integers(1, len(lines) - 1))
    torn = lines[at][: data.draw(st.integers(1, len(lines[at]) - 1))]
    views = []
    for junk in (b"", torn):
        home.start_afresh()
        path = write(home.path / place, b"\n".join([*lines[:at], junk + lines[at], *lines[at + 1 :], b""]))
        assert [problem["line"] for problem in home.sync(path)["problems"]] == ([at + 1] if junk else [])
        views.append((home.said(*home.sessions()), home.total()))
    assert views[0] == views[1]


ANYTHING = st.sampled_from([None, True, -1, 1e300, 10**30, "", "x\0\ud800", "../..", [], [None, 1], [{}], {}, {"a": 1}])


@given(st.data())
def test_a_field_of_any_wrong_type_stops_nothing(home, data):
    name = data.draw(st.sampled_from(sorted(SAMPLES.glob("*/*s/**/*-*.jsonl"))))
    records = [json.loads(line) for line in name.read_bytes().split(b"\n")[:-1]]
    for record in records:
        holder, key = record, data.draw(st.sampled_from(list(record)))
        if inner := next((each for each in ("message", "payload") if each in record), None):
            key = inner
        while isinstance(value := holder[key], dict | list) and value and data.draw(st.integers(0, 5)):
            holder, key = (
                value,
                data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))),
            )
        holder[key] = data.draw(ANYTHING)
    home.start_afresh()
    home.sync(write(home.path / name.relative_to(SAMPLES), jsonl(records)))
    [session] = home.sessions()
    assert home.run("export", session, "--format", "raw").data == jsonl(records)
    for form in ("json", "markdown", "html"):
        home.run("export", session, "--format", form)
    home.run("show", session, "--full", "--all")
    home.run("cost")


def test_values_that_strict_json_refuses_are_no_problem(home):
    path = claude(home.claude, 1, [prompt(1, "cut \ud83d here", score=float("nan"))])
    append(path, claude_lines(1, [prompt(2, "one SEP two")]).replace(b"SEP", "\u2028".encode()))
    append(path, WHOLE + claude_lines(1, [prompt(60, "joined")]))
    assert home.sync()["problems"] == []
    assert home.said(uuid(1)) == ["cut \ufffd here", "one \u2028 two", "recovered", "joined"]


@pytest.mark.parametrize("count", [-5, 10**40, "many", [1]])
def test_an_impossible_token_count_is_reported_and_the_text_is_stored(home, count):
    claude(home.claude, 1, [reply(1, "fine"), reply(2, "odd", output=count)])
    [problem] = home.sync()["problems"]
    assert problem["line"] == 2
    assert "is not a token count" in problem["reason"]
    assert home.total()["output"] == 100
    assert home.said(uuid(1)) == ["fine", "odd"]


def test_unknown_record_types_are_stored_as_bookkeeping(home):
    claude(home.claude, 1, [*turns(1, 1), {"type": "from-the-future", "message": {"role": "user", "content": "hm"}}])
    assert home.sync()["problems"] == []
    assert home.said(uuid(1)) == ["question1", "answer2"]
    last = home.json("show", uuid(1), "--all")["events"][-1]
    assert last["kind"] == "custom"
    assert last["payload"]["type"] == "from-the-future"


def test_bad_files_and_links_are_each_reported_once(home):
    folder = claude(home.claude, 1, turns(1, 1)).parent
    (folder / "dangling.jsonl").symlink_to("nowhere")
    (folder / "self.jsonl").symlink_to("self.jsonl")
    os.mkfifo(folder / "pipe.jsonl")
    (folder / "endless.jsonl").symlink_to("/dev/zero")
    write(folder / "junk.jsonl", b"\x89PNG\r\n" + bytes(range(256)))
    write(folder / "foreign.jsonl", b'{"level": "info"}\n')
    write(folder / "broken.jsonl.zst", b"\x28\xb5\x2f\xfd" + b"\xff" * 40)
    (folder / "folder.jsonl").mkdir()
    write(folder / "empty.jsonl", b"")
    names = sorted(os.path.basename(problem["path"]).split(".")[0] for problem in home.sync()["problems"])
    assert names == ["broken", "dangling", "endless", "foreign", "junk", "pipe", "self"]
    assert home.sync()["problems"] == []
    assert home.total()["output"] == 100


def test_a_file_that_cannot_be_read_is_tried_again(home, monkeypatch):
    path, real_open = claude(home.claude, 1, turns(1, 1)), descriptors.open_to_read

    def refuse(name, *arguments):  # by hand, because file modes do not bind root
        if name == str(path):
            raise PermissionError(13, "Permission denied")
        return real_open(name, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(descriptors, "open_to_read", refuse)
        assert [problem["reason"] for problem in home.sync()["problems"]] == ["cannot be read (Permission denied)"]
        assert home.sync()["problems"] == []
    assert home.total()["output"] == 100


def test_the_store_is_never_opened_as_a_transcript(home):
    folder = claude(home.claude, 1, turns(1, 1)).parent
    home.sync()
    (folder / f"{uuid(2)}.jsonl").symlink_to(home.store)
    assert home.sync(home.path, home.store) == {"files": 0, "sessions": 0, "entries": 0, "problems": []}


def test_a_link_among_side_files_is_not_followed(home):
    folder = claude(home.claude, 1, turns(1, 1)).with_suffix("") / "tool-results"
    write(folder / "kept.txt", b"tamarind")
    (folder / "key.txt").symlink_to(write(home.path / "private", b"kumquat"))
    assert len(home.sync()["problems"]) == 1
    assert len(home.hits("tamarind")) == 1
    assert home.hits("--regex", "kumquat") == []


def test_a_compressed_file_that_ends_early_gives_what_it_has(home):
    path = codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "first", 100)])
    compress = codec.zstd().compress
    write(path.with_suffix(".jsonl.zst"), compress(path.read_bytes()) + compress(jsonl(codex_turn(9, "b", 200)))[:-9])
    path.unlink()
    [problem] = home.sync()["problems"]
    assert "ends early" in problem["reason"]
    assert home.total()["output"] == 100


def test_a_session_with_a_damaged_header_keeps_its_id(home):
    for path in (
        codex(home.codex, uuid(1), [codex_header(uuid(1)), *codex_turn(1, "first", 100)]),
        pi(home.pi, uuid(2), pi_turn(1, "second")),
    ):
        path.write_bytes(b"\0" * 60 + path.read_bytes()[60:])
    assert len(home.sync()["problems"]) == 2
    assert {key: row["output"] for key, row in home.costs("session").items()} == {uuid(1): 100, uuid(2): 100}


def test_a_name_that_is_not_utf8_is_stored_and_restored(home):
    try:
        path = write(home.claude / os.fsdecode(b"projects/caf\xe9") / f"{uuid(1)}.jsonl", b"bad\n" + WHOLE + b"\n")
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    write(path.with_name(os.fsdecode(b"agent-caf\xe9.jsonl")), claude_lines(1, [reply(7, "x", isSidechain=True)]))
    assert "caf\ufffd" in home.sync()["problems"][0]["path"]
    shutil.rmtree(home.claude)
    home.json("restore", uuid(1))
    assert path.read_bytes() == b"bad\n" + WHOLE + b"\n"


def test_a_line_of_15_mb_is_searched_to_its_end(home):
    path = claude(home.claude, 1, [*tool_use(1, "Bash", {}, "log line\n" * 1_600_000 + "persimmon"), reply(3, "ok")])
    assert path.stat().st_size > 15_000_000
    assert "persimmon" in home.hits("persimmon")[0]["snippet"]
    assert home.total()["output"] == 200


@pytest.mark.parametrize("pause", [False, True])
def test_a_line_past_the_limit_is_stored_but_not_parsed(home, monkeypatch, pause):
    monkeypatch.setattr(limits, "LINE_BYTES", 2**20)
    path = claude(home.claude, 1, [reply(1, "before"), reply(2, "x" * 3 * 2**20), reply(3, "after")])
    data, problems = path.read_bytes(), []
    for end in [2 * 2**20] * pause + [len(data)]:
        path.write_bytes(data[:end])
        problems += home.sync()["problems"]
    assert [(each["line"], "longer than the limit of 1 MiB" in each["reason"]) for each in problems] == [(2, True)]
    assert home.said(uuid(1)) == ["before", "after"]
    assert home.run("export", uuid(1), "--format", "raw").data == data


def test_a_file_past_the_limit_is_refused_unread(home):
    os.truncate(claude(home.claude, 1, turns(1, 1)), limits.FILE_BYTES + 1)
    claude(home.claude, 2, turns(3, 1))
    assert "larger than the limit of 64 GiB" in home.sync()["problems"][0]["reason"]
    assert list(home.sessions()) == [uuid(2)]


def test_a_flood_of_bad_lines_is_cut_short(home):
    append(claude(home.claude, 1, turns(1, 1)), b"junk\n" * 5000 + WHOLE + b"\n")
    result = home.run("sync")
    assert "1,001 problems" in result.out
    assert len(result.err.splitlines()) < 60
    assert home.total()["output"] == 200


def test_repeated_damage_is_reported_each_time_and_trailing_zeros_once(home):
    path = claude(home.claude, 1, turns(1, 1))
    for more, lines in ((b"junk\n", [3]), (b"junk\n", [4]), (b"\0" * 99, [5]), (WHOLE + b"\n", [])):
        append(path, more)
        assert [problem["line"] for problem in home.sync()["problems"]] == lines
    assert home.total()["output"] == 200


def test_a_file_of_garbage_gets_one_line(home):
    write(home.claude / f"projects/-w-app/{uuid(1)}.jsonl", b"".join(b"garbage %d\n" % number for number in range(30)))
    [line] = [line for line in home.run("sync").err.splitlines() if uuid(1) in line]
    assert "and 29 more in this file" in line


def test_clines_manifest_is_not_taken_for_history_that_cannot_be_read(home):
    write(home.path / f".cline/data/sessions/{uuid(1)}/{uuid(1)}.json", b"{}")
    assert home.sync()["problems"] == []
