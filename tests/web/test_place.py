"""The web page keeps the user's place, and stays current."""

import re
import signal
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.api import serving
from tests.support.browser import PHONE, look_away_and_back
from tests.support.home import append, wait_until, write
from tests.support.transcripts import claude, claude_lines, jsonl, lately, prompt, reply, tool_use, turns, uuid

ONE = f"#/session?id={uuid(1)}"
OUTPUT = "\n".join(f"line {number}" + (" greengage" if number == 3000 else "") for number in range(4000))


def long_session(home):
    return claude(
        home.claude, 1, [*turns(1, 150), *tool_use(301, "Bash", {"command": "cat"}, OUTPUT), *turns(303, 150)]
    )


def subagent(home, parent, at, text="Check the stock"):
    lines = [prompt(at, text, uuid="sub-1"), reply(at + 5000, "The stock is fine", uuid="sub-2")]
    about = {"isSidechain": True, "agentId": "a1", "sessionId": uuid(parent)}
    write(home.claude / f"projects/-w-app/{uuid(parent)}/subagents/agent-a1.jsonl", jsonl(it | about for it in lines))


def scroll_top(locator):
    return locator.evaluate("element => element.scrollTop")


def top_of(locator):
    return pytest.approx(locator.bounding_box()["y"], abs=1.5)  # scrolling goes by whole pixels


def test_a_hit_and_the_place_in_its_output_survive_another_tab_and_a_reload(home, visit):
    long_session(home)
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go("#/search?q=greengage")
        with page.context.expect_page() as opened:
            page.locator(".hits a.row").click(modifiers=["Control"])
        tab = opened.value
        expect(tab.locator(".target mark")).to_be_in_viewport()
        with tab.expect_response(lambda response: "whole=" in response.url):
            look_away_and_back(tab)
        expect(tab.locator(".target mark")).to_be_in_viewport()
        output = tab.locator(".target pre.long")
        output.evaluate("element => element.scrollTop = 9000")
        wait_until(lambda: 9000 in next(iter(tab.evaluate("history.state?.scrolls ?? {}").values()), []))
        before = top_of(output)
        with tab.expect_response(lambda response: "whole=" in response.url):
            look_away_and_back(tab)
        assert scroll_top(output) == 9000
        tab.reload()
        expect(output).to_have_js_property("scrollTop", 9000)
        assert output.bounding_box()["y"] == before


def test_the_way_back_from_a_subagent_leads_to_its_row(home, visit):
    call = tool_use(101, "Agent", {"description": "Check the stock"}, "fine\n" * 20)
    claude(home.claude, 1, [*turns(1, 50), *call, *turns(103, 150)])
    subagent(home, 1, 101)
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go(f"{ONE}&seq=99")
        expect(page.locator(".target")).to_contain_text("question99")
        details, row = page.locator(".item.call details"), page.locator(".subagent a")
        details.locator("summary").click()
        row.scroll_into_view_if_needed()
        before = top_of(row)
        row.click()
        expect(page.locator(".facts")).to_contain_text("Subagent of")
        page.go_back()
        expect(row).to_be_focused()
        expect(details).to_have_attribute("open", "")
        assert row.bounding_box()["y"] == before
        row.click()
        page.locator(".facts a").click()
        expect(page.locator(".target.subagent")).to_be_in_viewport()


def test_the_keys_go_on_from_where_the_user_landed(home, visit):
    long_session(home)
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go(f"{ONE}&seq=401&mark=question401")
        expect(page.locator(".target")).to_be_focused()
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="#401")).to_be_focused()
        page.locator(".outline").get_by_role("link", name="question201").click()
        expect(page.locator(".target", has_text="question201")).to_be_focused()
        page.keyboard.press("PageDown")
        expect(page.locator(".target")).not_to_be_in_viewport()
        page.keyboard.press("Home")
        expect(page.locator(".item[data-seq='1']").first).to_be_in_viewport()


def test_subagents_appear_live_are_exported_and_are_listed_if_they_have_no_parent(home, visit):
    claude(home.claude, 1, turns(1, 2))
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go(ONE)
        expect(page.locator(".items")).to_contain_text("answer4")
        subagent(home, 1, 5)
        expect(page.locator(".subagent a")).to_contain_text("Check the stock")
        expect(page.locator(".outline")).to_contain_text("subagent Check the stock")
        for name in ("HTML", "Markdown"):
            page.get_by_text("Export").click()
            with page.expect_download() as download:
                page.get_by_role("button", name=name, exact=True).click()
            assert "The stock is fine" in download.value.path().read_text()
        subagent(home, 2, 50, "An orphan")
        page.go("#/")
        expect(page.locator(".row .name")).to_have_text(["An orphan", "question1"])


def test_new_entries_are_announced_to_someone_who_is_reading(home, visit):
    path = claude(home.claude, 1, [*turns(1, 20), *tool_use(41, "Bash", {"command": "ls"}, "a\nb\nc")])
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go(ONE)
        summary = page.locator(".item.call summary")
        summary.click()
        before = top_of(summary)
        append(path, claude_lines(1, turns(43, 10)))
        sign = page.get_by_role("button", name="20 new entries")
        expect(sign).to_be_visible()
        assert summary.bounding_box()["y"] == before
        sign.click()
        expect(page.locator(".items").get_by_text("answer62")).to_be_in_viewport()
        expect(sign).to_have_count(0)


def test_a_scrolled_list_stays_put_when_a_session_arrives(home, visit):
    for number in range(1, 60):
        claude(home.claude, number, [prompt(number * 2, f"title{number}.")])
    with serving(home) as server, visit(server.catch_up()) as page:
        expect(page.get_by_text("title59.")).to_be_visible()
        page.evaluate("view.scrollTop = 1000")
        row = page.get_by_role("link", name="title40.")
        row.focus()
        before = top_of(row)
        claude(home.claude, 99, lately([prompt(500, "The newest")]))
        expect(page.get_by_role("button", name="Newer sessions")).to_be_visible()
        assert row.bounding_box()["y"] == before
        expect(row).to_be_focused()


def test_a_tap_on_a_day_shows_that_day_and_the_totals_keep_moving(home, visit):
    day = datetime.now(UTC) - timedelta(days=9)
    stamp = {"timestamp": day.isoformat()}
    path = claude(home.claude, 1, [prompt(1, "Go", **stamp), reply(2, "ok", output=100_000, **stamp)])
    with serving(home) as server, visit(server.catch_up(), **PHONE) as page:
        page.go("#/usage")
        activity = page.locator(".panel", has_text="Activity")
        expect(page.locator(".causes")).to_be_visible()
        activity.locator("rect.level4").tap()
        expect(activity.locator(".readout")).to_contain_text(
            re.compile(rf"^{day.day} {day:%b}.*100,000 tokens, \$1.50")
        )
        append(path, claude_lines(1, [reply(3, "more", output=100_000, **stamp)]))
        expect(activity.locator(".readout")).to_contain_text("$3.00")
        link = page.locator(".breakdown a")
        link.focus()
        home.configure(f'[prices."{reply(1, "")["message"]["model"]}"]\noutput = 100\n')
        expect(page.locator(".tiles")).to_contain_text("$20.00")
        expect(link).to_be_focused()
        activity.locator("rect.level4").tap()
        activity.get_by_role("link", name="Sessions").tap()
        expect(page).to_have_url(re.compile(f"since={day:%Y-%m-%d}&until={day:%Y-%m-%d}"))


def test_a_new_runs_session_appears_with_its_first_prompt_and_a_row_keeps_the_focus(
    home, fleet, scripted_claude, visit
):
    session = fleet.json("new", "claude")["sessionId"]
    fleet.new()
    with serving(home) as server, visit(server.catch_up(), "404") as page:
        page.go(f"#/session?id={session}&agent=claude")
        expect(page.locator("main")).to_contain_text("not in the store")
        fleet.run("send", 1, "Mend the quince")
        expect(page.locator(".items")).to_contain_text("Done with Mend the quince")
        page.go("#/runs")
        row = page.get_by_role("link", name="2 · shop-02")
        row.focus()
        fleet.run("stop", 2)
        fleet.run("send", 1, "Please ASK")
        expect(page.locator(".row .badge")).to_have_text(["waiting", "stopped"])
        expect(row).to_be_focused()


def test_a_paused_or_stopped_server_is_noticed_and_a_new_sign_in_reaches_the_old_tab(home, visit):
    with serving(home) as server, visit(server, "ERR_|401") as page:
        expect(page.locator("main")).to_contain_text("No sessions yet")
        server.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#notice")).to_contain_text("not answering")
        server.process.send_signal(signal.SIGCONT)
        expect(page.locator("#notice")).to_be_empty()
        home.run("token", "--rotate")
        expect(page.locator("main")).to_contain_text("You are not signed in")
        page.context.new_page().goto(home.json("web", "--no-browser")["url"])
        expect(page.locator("main")).to_contain_text("No sessions yet")
        server.stop()
        expect(page.locator("#notice code")).to_have_text(f"moorage web --port {server.port}")


def test_home_reaches_the_top_while_the_browser_still_animates_a_scroll(home, visit):
    long_session(home)
    with serving(home) as server, visit(server.catch_up()) as page:
        tops = []
        for pause in (0, 20, 50, 80, 110):
            page.go(f"{ONE}&seq={201 + pause}")
            expect(page.locator(".target")).to_be_focused()
            page.keyboard.press("PageDown")
            page.wait_for_timeout(pause)
            page.keyboard.press("Home")
            expect(page.locator(".item[data-seq='1']").first).to_be_attached()
            page.wait_for_timeout(400)  # for the rest of the animation
            tops.append(page.locator(".items").evaluate("items => items.parentElement.scrollTop"))
        assert tops == [0] * 5
