"""The routes that the screens read."""

import pytest

import moorage
from tests.support.api import serving
from tests.support.home import PUBLIC, append, wait_until
from tests.support.transcripts import claude, claude_lines, prompt, reply, tool_use, turns, uuid
from tests.support.wire import said, send, upstream

ONE = f"/v1/sessions/{uuid(1)}"


def items(server, path=ONE, query="", kind=None):
    return [each for each in server.get(f"{path}/timeline?limit=500&{query}")["items"] if kind in (None, each["kind"])]


def paged(server, path, limit, forwards):
    found, where = [], "after=0" if forwards else ""
    while where is not None:
        page = server.get(f"{path}/timeline?limit={limit}&{where}")
        found = found + page["items"] if forwards else page["items"] + found
        seq = page["nextAfter" if forwards else "nextBefore"]
        where = None if seq is None else f"{'after' if forwards else 'before'}={seq}"
    return found


OUTSIDE_THE_CONVERSATION = 1015 + 370 + 5015 + 215


@pytest.mark.usefixtures("on_each_backend")
def test_pages_of_any_size_join_up_and_their_calls_add_up_to_the_session(home):
    home.add_samples()
    with serving(home) as server:
        for session in server.catch_up().listed("archived=true").values():
            whole = items(server, path := f"/v1/sessions/{session['id']}")
            assert paged(server, path, 1, forwards=False) == paged(server, path, 3, forwards=True) == whole
            billed = sum(
                each["usage"]["totalTokens"] for each in whole if "usage" in each and not each["usage"]["copied"]
            )
            # One session's compaction was a call outside the conversation, which is on no page.
            outside = OUTSIDE_THE_CONVERSATION if session["id"].startswith("66666666") else 0
            assert billed == session["totalTokens"] - outside, session["id"]


@pytest.mark.skipif(not PUBLIC.exists(), reason="the public transcripts are not here")
def test_pages_of_real_transcripts_join_up(home):
    home.sync(PUBLIC)
    with serving(home) as server:
        for name in server.listed("archived=true"):
            assert paged(server, f"/v1/sessions/{name}", 23, False) == paged(server, f"/v1/sessions/{name}", 500, True)


@pytest.mark.parametrize("gap", [0, 39, 40, 60])
def test_a_result_is_shown_once_however_far_from_its_call_and_wherever_a_page_ends(home, gap):
    call, result = tool_use(2, "Bash", {"command": "ls"}, "plums")
    claude(home.claude, 1, [prompt(1, "go"), call, *(reply(10 + n, f"wait{n}") for n in range(gap)), result])
    with serving(home) as server:
        for limit in (1, 2, 500):
            shown = [each["kind"] for each in paged(server.catch_up(), ONE, limit, True) if each.get("text") == "plums"]
            assert shown == ["call" if gap < 40 else "result"]


def test_a_call_has_its_diff_result_cost_and_time_even_if_they_come_in_separate_syncs(home):
    call, result = tool_use(3, "Edit", {"file_path": "/w/app/a.py", "old_string": "x", "new_string": "y"}, "Edited")
    call["message"]["usage"] |= {"input_tokens": 1000, "cache_read_input_tokens": 3000}
    thought = {
        **call,
        "uuid": uuid(7),
        "message": {**call["message"], "content": [{"type": "thinking", "thinking": "Hm"}]},
    }
    path = claude(home.claude, 1, [prompt(1, "go"), thought])
    home.sync()
    append(path, claude_lines(1, [{**call, "parentUuid": uuid(7)}, result]))
    with serving(home) as server:
        *_, edit, usage = items(server.catch_up())
        assert edit["subject"] == "a.py"
        assert edit["input"] == "-x\n+y"
        assert edit["text"] == "Edited"
        assert edit["outcome"] == "+1 −1 · 1.0 s"
        assert usage["text"] == "4.0k in (75% cached) · 100 out · $0.0054 · ≈2.0 s · claude-sonnet-4-5-20250929"


def test_a_recorded_call_has_its_measured_latency(home):
    with upstream() as provider, serving(home, "--upstream", f"anthropic={provider.url}") as server:
        provider.scripts.append(said("Nine.", 1))
        url = home.json("token", "--proxy")["ANTHROPIC_BASE_URL"]
        connection = send(f"{url}/v1/messages", {"model": "m", "messages": [{"role": "user", "content": "How many?"}]})
        connection.getresponse().read(), connection.close()
        path = "/v1/sessions/" + next(iter(wait_until(server.listed)))
        [call], (_, answer, usage) = server.get(f"{path}/calls")["calls"], items(server, path)
        assert usage["seq"] == answer["seq"]
        assert usage["usage"]["measured"] is True
        assert usage["usage"]["firstByteMs"] == call["firstByteMs"]
        assert usage["usage"]["durationMs"] == call["durationMs"]


@pytest.mark.usefixtures("on_each_backend")
@pytest.mark.parametrize("between", [1, 300])
def test_a_branch_names_what_it_replaced_however_long_ago(home, between):
    claude(home.claude, 1, [*turns(1, 1 + between), prompt(900, "again", parentUuid=uuid(1002))])
    with moorage.open() as store:
        session = store.create(id="own")
        first = session.append({"role": "user", "content": "one"})
        session.append({"role": "assistant", "content": "two"})
        session.rewind(to=first)
        session.append({"role": "user", "content": "three"})
    with serving(home) as server:
        for path, replaced in ((ONE, 3), ("/v1/sessions/own", 2)):
            branch, entry = server.catch_up().get(f"{path}/timeline?limit=1")["items"]
            assert branch["kind"] == "branch"
            assert branch["insteadOf"] == replaced
            assert branch["seq"] == entry["seq"]
            assert items(server, path, kind="branch") == [branch]


def test_long_text_is_cut_unless_it_is_asked_for_whole(home):
    home.add_samples()
    claude(home.claude, 1, [prompt(1, "plum " * 9000)])
    with serving(home) as server:
        [short], [whole] = items(server.catch_up()), items(server, query="whole=1")
        assert len(short["text"]) == 12_000
        assert short["cut"] is True
        assert len(whole["text"]) == 44_999
        assert "cut" not in whole
        [call] = items(server, path := "/v1/sessions/66666666-6666-4666-8666-666666666666", kind="call")
        [saved] = items(server, path, f"whole={call['seq']}", "call")
        assert call["cut"] is True
        assert saved["text"].count("\n") == 11_999


@pytest.mark.usefixtures("on_each_backend")
def test_the_outline_filters_usage_and_export_routes_answer(home):
    home.add_samples()
    claude(home.claude, 1, [*turns(1, 400), prompt(900, "ÄPFEL")])
    home.run("rename", uuid(1), "ÄPFEL 100%")
    with serving(home) as server:
        long = server.catch_up().get(f"{ONE}/outline")
        assert long["totalPrompts"] == 401
        assert len(long["landmarks"]) == 134
        assert long["landmarks"][1]["text"] == "question7"
        compacted = server.get("/v1/sessions/66666666-6666-4666-8666-666666666666/outline")
        assert "compaction" in [each["kind"] for each in compacted["landmarks"]]
        assert min(point["tokens"] for point in compacted["context"]) > 6000
        [child] = server.get("/v1/sessions/44444444-4444-4444-8444-444444444444/outline")["children"]
        assert child["parentKind"] == "subagent"
        assert server.get("/v1/filters")["agents"] == ["claude", "codex", "pi"]
        assert [list(server.listed(f"archived=true&words={words}")) for words in ("%C3%A4pfel+app", "%25", "_x")] == [
            [uuid(1)],
            [uuid(1)],
            [],
        ]
        rows, agents = server.get("/v1/usage?by=day&split=agent")["rows"], home.costs("agent")
        assert {name: sum(row["costMicros"] for row in rows if row["part"] == name) for name in agents} == {
            name: row["costMicros"] for name, row in agents.items()
        }
        connection = server.send("GET", f"{ONE}/export?format=raw")
        assert connection.getresponse().read() == home.run("export", uuid(1), "--format", "raw").data
        connection.close()
