"""The list, the timeline, search and usage."""

import re

import pytest
from textual.binding import Binding

from moorage.tui.base_screen import key_name
from moorage.tui.help import Board, Chooser, TimelineView, UsageView
from tests.support.home import append
from tests.support.hostile import ATTACK, everywhere
from tests.support.screens import in_loop, top
from tests.support.transcripts import claude, claude_lines, lately, prompt, reply, tool_use, turns, uuid


@in_loop
async def test_the_list_is_live_and_starts_with_older_history(home, three, source):
    home.configure("[history]\nretention_days = 9000\nmax_bytes = '2GB'")
    async with top(source) as screen:
        await screen.shows("quince jam", "medlar jam", "quince answer", "hour $3.00", "7 days $3.00")
        await screen.press("down")
        await screen.shows("medlar answer")
        claude(home.claude, 4, lately([prompt(40, "sloe jam"), reply(41, "sloe answer", output=100_000)]))
        await screen.shows("sloe jam", "hour $4.50")
        append(home.claude / f"projects/-w-app/{uuid(2)}.jsonl", claude_lines(2, lately([prompt(22, "and more?")])))
        await screen.shows("and more?")  # the cursor has stayed on its session
        await screen.shows("damson jam", "kept, for 9,000 days, up to 2.0 GB")
        assert re.search("archived .*damson jam", screen.text)
        await screen.press("H")
        await screen.lacks("damson", "History:")


@pytest.mark.parametrize("columns", [80, 140, 200])
@in_loop
async def test_headings_align_with_their_columns_and_equal_names_are_told_apart(home, columns):
    for number, owner in enumerate(("one", "two"), 1):
        claude(home.claude, number, lately([prompt(number, "quince", cwd=f"/w/{owner}/a/long/way/down/to/the/app")]))
    async with top(size=(columns, 24)) as screen:
        await screen.shows("TITLE", "one/…/app", "two/…/app")
        heading, row = (next(line for line in screen.text.splitlines() if word in line) for word in ("TITLE", "one/"))
        assert heading.index("TITLE") == row.index("quince")


@in_loop
async def test_an_empty_store_and_a_filter_say_what_to_do(home):
    home.configure("[history]\nenabled = false")
    async with top() as screen:
        await screen.shows("No sessions yet", "Capture is off")
        await screen.press("enter", "x", "e", "r", "H")
        await screen.shows("H lists older sessions")
        await screen.press("f", *"agent:nobody", "enter")
        await screen.shows("there is no agent called 'nobody'", "Esc clears it")
        await screen.press("escape", "u")
        await screen.shows("No usage in the last 30 days")


@in_loop
async def test_a_long_list_pages_as_the_cursor_goes_down(home, source):
    for number in range(450):
        claude(home.claude, number, [prompt(number * 2, f"title{number}.")])
    home.sync()
    async with top(source) as screen:
        await screen.shows("title449.")
        assert len(screen.app.board.chooser.rows) == 200
        for held in (400, 450):
            await screen.press("end")
            await screen.until(lambda: len(screen.app.board.chooser.rows) == held)  # noqa: B023
        await screen.press("end")
        await screen.shows("title0.")
        await screen.press("f", *"agent:claude TITLE33.", "enter")
        await screen.until(lambda: [row.id for row in screen.app.board.chooser.rows] == [uuid(33)])


@in_loop
async def test_the_timeline_folds_and_shows_diffs_branches_costs_and_payloads(home, source):
    edit = tool_use(3, "Edit", {"file_path": "/w/app/a.py", "old_string": "old_line", "new_string": "new_line"}, "ok")
    again = prompt(7, "once more", parentUuid=uuid(1000))
    lines = [
        prompt(1, "fix it"),
        reply(2, "Some **bold**\n```py\nx = 1\n```"),
        *edit,
        *tool_use(5, "Bash", {"command": "ls"}, "plums"),
    ]
    claude(home.claude, 1, lately([*lines, again]))
    async with top(source, size=(80, 40)) as screen:
        await screen.shows("fix it")
        await screen.press("enter")
        await screen.shows(
            "following", "Some bold", "x = 1", "-old_line", "+new_line", "▸ Bash ls", "Branch: instead of #1"
        )
        assert "0 in · 100 out · $0.0015 · ≈1.0 s" in screen.text
        assert "plums" not in screen.text
        await screen.press("up", "up", "up", "enter")
        await screen.shows("▾ Bash ls", "plums")
        await screen.press("r")
        await screen.shows("Raw payload of #5 and its result, #6", '"id": "toolu_5"')
        await screen.press("escape", "space")
        await screen.lacks("plums")
        await screen.press("down", "down", "enter")
        await screen.until(lambda: re.search("▌ fix it", screen.text))


@in_loop
async def test_subagents_open_and_compactions_are_marked(home):
    home.add_samples()
    async with top(size=(100, 50), typed_filter="agent:claude SPAWN") as screen:
        await screen.shows("Please SPAWN_AGENT")
        await screen.press("enter")
        await screen.shows("following", "↳ Subagent Check stock")
        while "▌ ↳ Subagent" not in screen.text:
            await screen.press("up")
        await screen.press("enter")
        await screen.shows("subagent of 44444444")
        await screen.press("p")
        await screen.shows("Please SPAWN_AGENT")
        await screen.press("escape", "escape", "escape", "escape", "f", *"66666666", "enter")
        await screen.shows("Conversation compacted")


@in_loop
async def test_a_long_timeline_follows_the_tail_and_pages_back_with_only_a_window_in_memory(home, source):
    path = claude(home.claude, 1, lately(turns(1, 700)))
    async with top(source, size=(80, 300)) as screen:
        await screen.shows("question1")
        await screen.press("enter")
        await screen.shows("following", "answer1400")
        transcript = screen.app.screen.transcript
        call, result = lately(tool_use(1401, "Bash", {"command": "make"}, "one\ntwo"))
        append(path, claude_lines(1, [call]))
        await screen.shows("▸ Bash make")
        append(path, claude_lines(1, [result]))
        await screen.shows("▸ Bash make  2 lines")
        seen, most = set(), 0
        while 1 not in seen:
            await screen.press("pageup")
            seen |= {
                int(number) for number in re.findall(r"(?:question|answer)(\d+)\n", screen.text.partition("───")[2])
            }
            most = max(most, len(transcript.loaded_items))
        assert seen >= set(range(1, 1300))
        assert most <= 1210
        append(path, claude_lines(1, lately([prompt(1403, "the latest")])))
        await screen.until(lambda: transcript._is_behind)
        assert "question1\n" in screen.text
        assert "following" not in screen.text
        await screen.press("end")
        await screen.shows("following", "the latest")


@in_loop
async def test_search_goes_on_as_one_types_and_lands_on_the_hit(home, three, source):
    output = "\n".join(f"line {number}" + (" greengage" if number == 3000 else "") for number in range(4000))
    claude(home.claude, 5, [*turns(101, 150), *tool_use(401, "Bash", {"command": "cat"}, output), *turns(403, 150)])
    home.sync()
    async with top(source) as screen:
        await screen.press("/", *"dams")
        await screen.shows("damson answer")
        await screen.press(*["backspace"] * 4, *"greeng")
        await screen.shows("line 3000 greengage")
        await screen.press("enter")
        await screen.shows("602 entries", "▌   line 3000 greengage")
        await screen.press("escape", *"zz")
        await screen.shows("No hits")


@in_loop
async def test_usage_charts(home, three, source):
    claude(home.claude, 6, lately([prompt(60, "hi"), reply(61, "ho", model="homemade", output=7000)]))
    home.sync()
    async with top(source) as screen:
        await screen.press("u")
        await screen.shows(
            "Cost at API prices per day, by model", "Last 30 days: $3.00+", "7.0k unpriced", "homemade", "█"
        )
        await screen.press("b", "t")
        await screen.shows("Tokens per day, by project", "█ app", "207.0k")
        await screen.press("left", "left", "left")
        await screen.shows(": $0.00  0 tokens")


@in_loop
async def test_the_help_lists_every_key_in_80_by_24_and_the_footer_omits_the_erase_keys(three):
    async with top() as screen:
        await screen.shows("quince jam", "q quit")
        assert "rase" not in screen.text
        await screen.press("?")
        await screen.shows("x      Erase the session", "X      Erase all sessions", "Esc close")
        for owner in (screen.app, Board, Chooser, TimelineView, UsageView):
            for binding in owner.BINDINGS:
                assert isinstance(binding, Binding)
                assert all(f" {key_name(key)} " in screen.text for key in binding.key.split(","))
                assert owner is Chooser or binding.tooltip in screen.text


@pytest.mark.parametrize("text", [ATTACK, "[bold red]x[/][@click=app.quit]y[/] [/nope]"], ids=["escapes", "markup"])
@in_loop
async def test_transcript_text_stays_text_on_every_screen(home, text):
    everywhere(home, text)
    home.sync()
    async with top(size=(200, 60), toasts=True) as screen:
        for keys, sign in (
            ([], "marker"),
            (["enter"], "following"),
            (["o", "up", "r"], "Raw payload"),
            (["escape", "x"], "y erase"),
            (["n", "/", *"marker"], "assistant marker"),
            (["escape", "u", "m"], "per month"),
        ):
            await screen.press(*keys)
            await screen.shows(sign)
            assert re.findall("[\0-\x09\x0b-\x1f\x7f-\x9f\u202e]", screen.text) == []
            assert text is ATTACK or sign == "per month" or "[bold red]x[/]" in screen.text


@in_loop
async def test_export_writes_a_new_file_and_never_replaces_one(home, three, source, monkeypatch):
    monkeypatch.chdir(home.path)
    async with top(source) as screen:
        await screen.shows("quince answer")
        await screen.press("e", "enter")
        await screen.says("Wrote")
        written = home.path / f"{uuid(1)}.md"
        assert written.read_bytes() == home.run("export", uuid(1)).data
        written.write_text("mine")
        await screen.press("e", "enter")
        await screen.says("Choose another name")
        assert written.read_text() == "mine"
