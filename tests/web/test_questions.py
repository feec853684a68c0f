"""The questions that people bring to the web page: where was it said, when, what did it cost, and why."""

import re

from playwright.sync_api import expect

from tests.support.api import serving
from tests.support.browser import PIXEL
from tests.support.repositories import CART, Repository
from tests.support.transcripts import claude, prompt, reply, uuid

ONE = f"#/session?id={uuid(1)}"


def spend(home, number, day, tokens, project="app", **more):
    about = {"timestamp": f"{day}T12:00:00Z", "cwd": f"/w/{project}"}
    lines = [prompt(number * 2, f"title{number}", **about), reply(number * 2 + 1, "ok", output=tokens, **about, **more)]
    claude(home.claude, number, lines)


def test_a_search_pages_past_a_hundred_hits_and_works_within_a_session(home, visit):
    image = {"type": "image", "source": {"media_type": "image/png", "data": PIXEL}}
    claude(
        home.claude, 1, [*(prompt(number, f"plum number{number}") for number in range(1, 151)), prompt(151, [image])]
    )
    claude(home.claude, 2, [prompt(900, "plum number77 elsewhere")])
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go("#/search?q=plum")
        expect(page.locator("a.row")).to_have_count(100)
        page.get_by_role("button", name="Show more hits").click()
        expect(page.locator("a.row")).to_have_count(151)
        page.go(ONE)
        page.locator(".item img").click()
        assert page.locator("dialog img").bounding_box()["width"] > 1000
        page.keyboard.press("Escape")
        page.get_by_label("Search this session").fill("number77")
        expect(page.locator(".outline a.row")).to_have_count(1)
        page.locator(".outline a.row").click()
        expect(page.locator(".target mark")).to_have_text("number77")
        expect(page.get_by_label("Search this session")).to_have_value("number77")


def test_any_period_every_project_and_the_sessions_behind_a_bar(home, visit):
    for number in range(1, 9):
        spend(home, number, "2026-03-10", number * 100_000, f"project{number}")
    spend(home, 9, "2026-03-20", 100_000, "project1", model="claude-opus-4-5")
    spend(home, 10, "2026-04-01", 2_000_000)
    with serving(home) as server, visit(server.catch_up()) as page:
        titles = page.locator(".row .name")
        page.get_by_label("Order").select_option("cost")
        expect(titles).to_have_text([f"title{number}" for number in (10, 8, 7, 6, 5, 4, 3, 2, 9, 1)])
        page.go("#/usage?by=project")
        page.get_by_label("Filter by time").select_option(label="March 2026")
        expect(page.locator(".period")).to_contain_text("1 Mar 2026 to 31 Mar 2026")
        expect(page.locator(".tiles")).to_contain_text("$56.50")
        expect(page.locator(".breakdown a")).to_have_count(8)
        expect(page.locator(".causes")).to_contain_text("Output, including thinking$56.50")
        page.locator("rect[data-part='/w/project7']").click()
        expect(titles).to_have_text(["title7"])
        page.go_back()
        page.get_by_label("Filter by time").select_option(label="Choose dates…")
        page.get_by_label("From").fill("2026-03-15")
        expect(page.locator(".tiles")).to_contain_text("$2.50")
        page.go("#/usage?since=2026-03-01&until=2026-04-30")
        page.locator(".breakdown a", has_text="opus").click()
        expect(titles).to_have_text(["title9"])


def test_the_recap_and_a_sessions_cost_and_commits(home, visit):
    commit = Repository(home).session(1, "Add a cart").write("cart.py", CART).commit("Add the cart")
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go("#/recap?since=2026-01-01")
        expect(page.locator(".project-recap")).to_contain_text(
            re.compile(f"Add a cart.*{commit[:8]} Add the cart.*cart.py")
        )
        page.get_by_role("link", name="Add a cart").click()
        page.get_by_role("button", name="Commits").click()
        expect(page.locator(".outline")).to_contain_text(f"{commit[:8]} Add the cart")
        page.get_by_role("button", name="Cost").click()
        expect(page.locator(".outline .causes")).to_contain_text("Output, including thinking")
