"""Erasing from `top`, and what it does when another client erases or the server goes."""

import asyncio

import pytest

from tests.support.api import BEYOND_LOOPBACK, serving
from tests.support.screens import in_loop, top
from tests.support.transcripts import claude, lately, prompt, uuid

LIST, DELETE = r"GET /v1/sessions\?", "DELETE"
OTHER_KEYS = ["?", "/", "u", "x", "X", "Y", "H", "enter", "space", "tab", "down", "ctrl+q", "ctrl+p", "f1", "s", "e"]


def kept(home):
    return sorted(int(name[-1]) for name in home.sessions())


async def erase(screen, key="x"):
    await screen.press(key)
    await screen.shows("y erase")
    await screen.press("y")


async def never_shows(screen, text, seconds=0.6):
    for _ in range(int(seconds / 0.02)):
        assert text not in screen.text
        await asyncio.sleep(0.02)


@pytest.mark.usefixtures("on_each_backend")
@in_loop
async def test_x_erases_one_and_the_filter_history_and_spend_stay(home, three, source):
    plan = home.json("erase", uuid(1), "--dry-run")
    async with top(source, typed_filter="jam") as screen:
        await screen.shows("damson jam", "quince answer", "hour $3.00")
        await screen.press("x")
        await screen.shows(
            "Erase this session?", f"1 session (0 archived), {plan['bytes']} bytes", "cost ledger is kept"
        )
        await screen.press("y")
        await screen.says("Erased 1 session")
        assert kept(home) == [2, 3]
        assert "quince" not in screen.text
        await screen.shows("medlar answer", "damson jam", "Filter: jam", "History:", "hour $3.00")


@in_loop
async def test_capital_x_erases_all_whatever_the_filter(home, three, source):
    async with top(source, typed_filter="quince") as screen:
        await screen.shows("quince answer", "hour $3.00")
        await screen.press("X")
        await screen.shows("Erase all sessions?", "3 sessions (1 archived)")
        await screen.press("y")
        await screen.says("Erased 3 sessions")
        await screen.shows("Nothing matches", "Filter: quince", "hour $3.00")
        assert kept(home) == []
        assert "quince jam" not in screen.text


@pytest.mark.parametrize("opener", ["x", "X"])
@in_loop
async def test_five_keys_cancel_and_every_other_is_swallowed(home, three, opener):
    async with top() as screen:
        await screen.shows("quince answer", "month $")
        for key in ("n", "N", "escape", "q", "ctrl+c"):
            await screen.press(opener)
            await screen.shows("y erase")
            dialog = screen.app.screen
            await screen.press(*(OTHER_KEYS if key == "n" else []))
            assert screen.app.screen_stack == [screen.app.board, dialog]
            await screen.press(key)
            await screen.shows("quince answer")
            assert screen.app.screen_stack == [screen.app.board]
            assert screen.app.is_running is True
        assert screen.app.board.chooser.cursor == 0
        assert "damson jam" in screen.text  # so H has not hidden the history
        assert screen.said == []
    assert kept(home) == [1, 2, 3]


@in_loop
async def test_y_does_nothing_until_the_counts_are_there(home, relay):
    counts = relay.hold("GET /v1/erasure")
    async with top(relay.url) as screen:
        await screen.shows("quince jam")
        await screen.press("x", "y", "y")
        await screen.shows("Counting…")
        counts.released.set()
        await screen.shows("y erase")
        assert relay.asked(DELETE) == 0
        assert kept(home) == [1, 2, 3]
        await screen.press("y", "y")
        await screen.says("Erased")
        assert relay.asked(DELETE) == 1
        assert kept(home) == [2, 3]


@in_loop
async def test_counts_that_fail_or_come_for_a_cancelled_dialog_allow_nothing(home, relay):
    late = relay.hold("GET /v1/erasure", times=1)
    async with top(relay.url) as screen:
        await screen.shows("quince jam")
        await screen.press("x")
        await screen.until(lambda: late.caught)
        relay.alter("GET /v1/erasure$", lambda *answer: (503, {"error": "the store is away"}))
        await screen.press("n", "X")
        late.released.set()
        await screen.shows("Cannot count, so cannot erase: the store is away")
        await screen.press("y")
        await never_shows(screen, "Erasing")
        assert relay.asked(DELETE) == 0
        assert kept(home) == [1, 2, 3]


@pytest.mark.parametrize("by", ["us", "another client"])
@in_loop
async def test_no_late_list_brings_a_row_back(home, relay, by):
    async with top(relay.url) as screen:
        await screen.shows("quince jam")
        await screen.press("H")
        await screen.lacks("damson jam")
        late, later = relay.hold(LIST, times=1), None
        await screen.press("H")
        await screen.until(lambda: late.caught)
        later = relay.hold(LIST)  # so that no fresh list hides the fault
        if by == "us":
            relay.flowing.clear()
            await erase(screen)
        else:
            home.run("erase", uuid(1), "--yes")
        await screen.lacks("quince")
        late.released.set()
        await screen.until(lambda: later.caught)
        await never_shows(screen, "quince")
        later.released.set()
        await screen.shows("damson jam")


@pytest.mark.parametrize(
    ("keys", "route"),
    [(["/", *"quince"], "GET /v1/search"), (["enter"], "GET .*/timeline"), (["enter", "r"], "GET .*/events/")],
    ids=["hits", "page", "payload"],
)
@in_loop
async def test_no_late_answer_shows_what_another_client_erased(home, relay, keys, route):
    async with top(relay.url) as screen:
        await screen.shows("quince answer")
        late = relay.hold(route)
        for key in keys:
            await screen.until(lambda: key != "r" or "following" in screen.text)  # noqa: B023
            await screen.press(key)
        await screen.until(lambda: late.caught)
        await asyncio.sleep(0.3)  # for the request of the last key
        home.run("erase", uuid(1), "--yes")
        await screen.until(lambda: [row.id for row in screen.app.board.chooser.rows] == [uuid(2), uuid(3)])
        late.released.set()
        await never_shows(screen, "quince jam")
        await screen.shows("No hits" if keys[0] == "/" else "medlar answer")


@in_loop
async def test_no_late_stream_event_brings_a_row_back(home, relay):
    async with top(relay.url) as screen:
        await screen.shows("quince answer")
        relay.flowing.clear()
        claude(home.claude, 1, lately([prompt(12, "quince again")]))
        home.sync()
        await erase(screen)
        await screen.says("Erased")
        relay.flowing.set()
        await never_shows(screen, "quince")


@in_loop
async def test_all_that_is_held_goes_when_another_client_erases(home, three, source):
    async with top(source) as screen:
        await screen.press("/", *"jam")
        await screen.shows("quince jam", "damson jam")
        while screen.app.screen.chooser.selected.hit.session_id != uuid(1):
            await screen.press("down")
        await screen.press("enter")
        await screen.shows("quince answer")
        await screen.press("x")
        await screen.shows("y erase")
        home.run("erase", uuid(1), "--yes")
        await screen.says("That session has been erased")
        await screen.shows("/ jam", "damson jam")
        assert "quince" not in screen.text
        await screen.press("escape")
        assert "quince" not in screen.text
        await screen.shows("medlar answer")


@in_loop
async def test_a_refusal_shows_its_reason(home, three, source):
    original = home.claude / f"projects/-w-app/{uuid(1)}.jsonl"
    original.with_stem(uuid(4)).write_bytes(original.read_bytes().replace(uuid(1).encode(), uuid(4).encode()))
    home.sync()
    async with top(source, typed_filter=uuid(1), toasts=True) as screen:
        await screen.shows("quince answer")
        await erase(screen)
        await screen.shows("Not erased: some of this is shared with", "quince jam")
        assert kept(home) == [1, 2, 3, 4]


@pytest.mark.parametrize("how", ["dropped", "too slow"])
@in_loop
async def test_a_lost_answer_is_unknown_and_is_not_asked_for_again(home, relay, monkeypatch, how):
    relay.alter(DELETE, lambda *answer: None) if how == "dropped" else relay.hold(DELETE)
    async with top(relay.url) as screen:
        await screen.shows("quince answer")
        relay.flowing.clear()
        await screen.press("x")
        await screen.shows("y erase")
        monkeypatch.setattr("moorage.tui.remote.ANSWER_SECONDS", 3)
        await screen.press("y")
        await screen.says("The result of the erasure is unknown")
        await screen.lacks("quince")
        assert relay.asked(DELETE) == 1
        assert kept(home) == [2, 3]
        assert len(screen.said) == 1


@pytest.mark.parametrize(("status", "field"), [(500, "archiveError"), (200, "readError")])
@in_loop
async def test_an_erasure_that_may_have_left_text_says_so(relay, status, field):
    relay.alter(DELETE, lambda _, done: (status, done | {field: "a reader holds the log", "error": "…"}))
    async with top(relay.url) as screen:
        await screen.shows("quince answer")
        await erase(screen)
        assert (await screen.says("Erased 1 session")).endswith("But a reader holds the log.")


@in_loop
async def test_a_lost_server_is_shown_and_what_was_missed_is_caught_up(home, server):
    async with top(server.url) as screen:
        await screen.shows("quince answer")
        await screen.press("enter")
        await screen.shows("following")
        await asyncio.to_thread(server.stop)
        await screen.shows("No connection to 127.0.0.1", "trying again")
        home.run("erase", uuid(1), "--yes")
        with serving(home, "--port", server.port, "--no-sync"):
            await screen.says("That session has been erased")
            await screen.shows("medlar answer")
            await screen.lacks("No connection", "quince")


@in_loop
async def test_a_wrong_token_is_named(server, monkeypatch):
    monkeypatch.setenv("MOORAGE_TOKEN", "0" * 64)
    async with top(server.url, size=(160, 24)) as screen:
        await screen.shows("the token is wrong; set MOORAGE_TOKEN")


@pytest.mark.parametrize("route", ["GET /v1/erasure", DELETE])
@in_loop
async def test_a_server_without_erasing_or_an_archive_is_reported_once(relay, route):
    relay.alter(route, lambda *answer: (404, {"error": "there is no such route"}) if route != DELETE else (405, {}))
    relay.alter(LIST, lambda status, page: (status, {"sessions": page["sessions"][:2]}))
    async with top(relay.url) as screen:
        await screen.shows("quince answer")
        relay.flowing.clear()
        await (erase(screen) if route == DELETE else screen.press("x"))
        await screen.says("does not erase")
        await screen.press("H")
        await screen.says("no archive")
        await screen.press("x", "X", "H", "H")
        await screen.shows("no archive, no erasing")
        assert len(screen.said) == 2
        assert screen.app.screen == screen.app.board


@in_loop
async def test_a_server_beyond_loopback_is_not_even_asked_to_erase(home, three):
    with serving(home, "--store", home.store, patches=BEYOND_LOOPBACK) as server:
        async with top(server.url) as screen:
            await screen.until(lambda: screen.app._status and not screen.app._status.erasing)
            await screen.press("X", "y")
            assert screen.said == ["This server does not erase. Use `moorage erase` on its machine."]
            assert kept(home) == [1, 2, 3]


@in_loop
async def test_the_counts_follow_the_store_while_the_dialog_is_open(home):
    async with top(follows=False) as screen:
        await screen.press("X")
        await screen.shows("0 sessions")
        assert "y erase" not in screen.text
        claude(home.claude, 1, [prompt(1, "plum")])
        home.sync()
        await screen.shows("1 session (", "y erase")
