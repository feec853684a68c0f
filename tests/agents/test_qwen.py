import pytest

from tests.support.transcripts import qwen, qwen_line, qwen_logged_call, qwen_reply, uuid

ASKED = qwen_line(1, "user", message={"role": "user", "parts": [{"text": "Plant the quince"}]})


@pytest.mark.parametrize(
    "lines",
    [
        [qwen_logged_call(2, 100), qwen_reply(3, 100), qwen_logged_call(4, 100), qwen_reply(5, 100)],
        [qwen_reply(2, 100), qwen_logged_call(3, 100), qwen_reply(4, 100), qwen_logged_call(5, 100)],
        [qwen_reply(2, 100), qwen_reply(3, 100)],
        [qwen_logged_call(2, 150), qwen_logged_call(3, 50, subagent_name="helper"), qwen_reply(4, 150)],
        [qwen_logged_call(2, 150), qwen_reply(3, 150), qwen_logged_call(4, 50, prompt_id="compress-1")],
    ],
)
def test_each_call_is_billed_once(home, lines):
    qwen(home.qwen, [ASKED, *lines])
    [session] = home.sessions().values()
    assert session["agent"] == "qwen"
    assert session["title"] == "Plant the quince"
    assert {model: row["output"] for model, row in home.costs("model").items()} == {"gpt-5": 200}


def test_a_fork_is_not_billed_for_what_it_copied(home):
    lines = [ASKED, qwen_logged_call(2, 100), qwen_reply(3, 100)]
    qwen(home.qwen, lines)
    copies = [line | {"sessionId": uuid(2), "forkedFrom": {"sessionId": uuid(1)}} for line in lines]
    qwen(home.qwen, [*copies, qwen_logged_call(4, 7, sessionId=uuid(2)) | {"sessionId": uuid(2)}])
    assert {session: row["output"] for session, row in home.costs("session").items()} == {uuid(1): 100, uuid(2): 7}
    assert home.sessions()[uuid(2)]["parentId"] == uuid(1)
