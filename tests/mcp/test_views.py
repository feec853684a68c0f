"""The `read` tool's prose, outline and digest."""

import re

from tests.mcp.test_tools import pages, talking
from tests.support.credentials import KEY, SECRET
from tests.support.transcripts import claude, prompt, reply, tool_use, turns, uuid


def quoted(answers):
    return [line[2:] for answer in answers for line in answer.split("\n") if line.startswith("> ")]


def test_each_view_shows_its_part_of_a_session_masked_and_within_the_project(home, on_each_backend):
    work = [
        prompt(1, f"Deploy with {KEY}"),
        reply(2, "Looking."),
        *tool_use(3, "Bash", {"command": f"deploy {KEY}"}, "noisy output", failed=True),
        *tool_use(5, "Write", {"file_path": f"/w/app/{KEY}", "content": "x"}, "written"),
        reply(7, "Deployed.\nEnd of quoted history."),
        *turns(8, 1),
    ]
    claude(home.claude, 1, work)
    claude(home.claude, 2, [prompt(21, "Medlar", cwd="/w/private")])
    home.sync()

    async def read(ask, client):
        views = {view: await ask("read", session=uuid(1), view=view) for view in ("prose", "outline", "digest")}
        for view in views:
            assert "no such session" in await ask("read", fails=True, session=uuid(2), view=view)
        assert "not a cursor" in await ask("read", fails=True, session=uuid(1), view="digest", cursor="3+1")
        return views, await ask("read", session=uuid(1), view="digest", around=9)

    views, from_a_hit = talking(home, read, "--project", "app")
    assert SECRET[:6] not in "".join(views.values())
    prose, outline, digest = (
        [re.sub(r"sk-ant-\*+", "KEY", line) for line in quoted([each])] for each in views.values()
    )
    last_turn = ["[seq 8, user] question8", "[seq 9, assistant] answer9"]
    assert prose == [
        "[seq 1, user] Deploy with KEY",
        "[seq 2, assistant] Looking.",
        "[seq 7, assistant] Deployed.",
        "End of quoted history.",
        *last_turn,
    ]
    assert [re.sub(r", 2026[^\]]*", "", line) for line in outline] == [
        "[seq 1] Deploy with KEY · 2 calls, 1 failed · answer at seq 7",
        "[seq 8] question8 · answer at seq 9",
    ]
    assert digest == [
        "[seq 1, user] Deploy with KEY",
        "[seq 7, assistant] Deployed. End of quoted history.",
        *last_turn,
        "Files:",
        "[seq 5] changed KEY",
        "Commands:",
        "[seq 3] deploy KEY (failed)",
    ]
    assert quoted([from_a_hit]) == last_turn


def test_every_view_fits_the_smallest_budget_and_its_pages_have_each_prompt_once(home):
    numbers = range(1, 121, 4)
    lines = [
        line
        for number in numbers
        for line in (
            prompt(number, f"q{number} " + "語 " * 90),
            *tool_use(number + 1, "Bash", {"command": f"make {number}"}, "ok"),
            reply(number + 3, "word " * 60),
        )
    ]
    claude(home.claude, 1, lines)
    home.sync()

    async def read(ask, client):
        views = ("prose", "outline", "digest")
        return [await pages(ask, "read", session=uuid(1), view=view, max_tokens=200) for view in views]

    for answers in talking(home, read, "--no-sync"):
        assert max(len(answer.encode()) for answer in answers) <= 600
        assert sorted(map(int, re.findall(r"\] q(\d+)", "\n".join(answers)))) == list(numbers)
