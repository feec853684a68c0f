"""The web page in Chromium."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import wire
from tests.support.api import serving
from tests.support.browser import PIXEL
from tests.support.home import PATIENCE, ROOT, append, wait_until
from tests.support.hostile import SCRIPT, everywhere
from tests.support.repositories import CART, Repository
from tests.support.transcripts import claude, claude_lines, lately, prompt, reply, tool_use, turns, uuid

AXE = ROOT / ".tools/axe/node_modules/axe-core/axe.min.js"
ONE = f"#/session?id={uuid(1)}"
FITS = "all => all.every(each => each.scrollWidth <= each.clientWidth)"


def test_sign_in_search_open_a_hit_see_an_entry_arrive_and_read_a_chart(home, visit):
    output = "\n".join(f"line {number}" + (" 🛒 greengage" if number == 3000 else "") for number in range(4000))
    lines = [*turns(1, 150), *tool_use(301, "Bash", {"command": "cat"}, output), *turns(303, 150)]
    path = claude(home.claude, 1, lately(lines))
    with serving(home) as server, visit(server.catch_up()) as page:
        expect(page.get_by_role("link", name="question1")).to_be_visible()
        assert page.url == f"{server.url}/"
        assert page.evaluate("document.cookie") == ""
        page.keyboard.type("/greeng")
        expect(page.locator(".hits mark")).to_have_text("greengage")
        page.keyboard.press("Enter")
        expect(page.locator(".hits a.row")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator(".item.target mark")).to_be_in_viewport()
        page.get_by_role("button", name="Latest").click()
        expect(page.locator(".items").get_by_text("answer602")).to_be_in_viewport()
        append(path, claude_lines(1, lately([prompt(603, "the newest"), reply(604, "just **now**", output=969_900)])))
        expect(page.locator(".items strong", has_text="now")).to_be_in_viewport()
        page.get_by_role("link", name="Usage").click()
        expect(page.locator(".tiles")).to_contain_text("$15.00")
        chart = page.get_by_role("img", name="Spend per day")
        expect(chart.locator("rect.series0").first).to_be_visible()
        for key in ("Tab", "End"):
            chart.press(key)
        readout = page.locator(".chart", has=chart).locator(".readout")
        said = [
            readout.inner_text(),
            (chart.press("ArrowLeft"), readout.inner_text())[1],
        ]  # midnight may have come between
        assert abs(sum(float(re.search(r"\d{4}: \$([\d.]+)", each)[1]) for each in said) - 15) < 0.02


def test_the_session_view_has_an_outline_diffs_images_subagents_and_links(home, visit):
    home.add_samples()
    image = {"type": "image", "source": {"media_type": "image/png", "data": PIXEL}}
    edit = tool_use(2, "Edit", {"file_path": "a.py", "old_string": "old_line", "new_string": "new_line"}, "ok")
    claude(home.claude, 1, [prompt(1, [image]), *edit, reply(4, "plum " * 3000 + "stone"), *turns(5, 200)])
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go(ONE)
        page.get_by_role("button", name="Start").click()
        expect(page.locator(".code .added")).to_have_text("+new_line")
        expect(page.locator(".item img")).to_have_js_property("naturalWidth", 1)
        page.get_by_role("button", name="Show all of it").click()
        expect(page.locator(".items")).to_contain_text("plum stone")
        page.locator(".outline").get_by_role("link", name="question301").click()
        expect(page.locator(".item.target")).to_contain_text("question301")
        page.evaluate("document.querySelector('.transcript').scrollTop += 3000")
        page.locator(".outline").get_by_role("link", name="question301").click()
        expect(page.locator(".item.target")).to_be_in_viewport()
        page.get_by_role("link", name="#302").click()
        page.reload()
        expect(page.locator(".item.target", has_text="answer302")).to_be_in_viewport()
        page.go("#/?words=SPAWN&agent=claude")
        page.locator("a.row").click()
        page.locator(".subagent a").click()
        expect(page.locator(".facts")).to_contain_text("Subagent of")
        page.go("#/session?id=66666666-6666-4666-8666-666666666666")
        expect(page.locator(".outline line.compacted")).to_have_count(1)
        page.get_by_role("img", name="Context size").press("Home")
        expect(page.locator(".outline .readout")).to_contain_text(re.compile(r"#\d+: 6,\d+ tokens"))


def test_back_forward_and_reload_keep_the_view_and_only_a_window_is_drawn(home, visit):
    for number in range(2, 402):
        claude(home.claude, number, [prompt(2000 + number * 2, f"title{number}.")])
    claude(home.claude, 1, turns(1, 900))
    with serving(home) as server, visit(server.catch_up()) as page:
        page.get_by_label("Filter by agent").select_option("claude")
        expect(page.locator("a.row").first).to_contain_text("title401.")
        wait_until(lambda: page.evaluate("void (view.scrollTop = 1e6)") or page.get_by_text("question1").count())
        assert page.locator("a.row").count() < 40
        page.get_by_text("question1").click()
        expect(page.locator(".items").get_by_text("answer1800")).to_be_in_viewport()
        seen = set()
        while 1000 not in seen:
            seen |= set(
                page.evaluate("""() => { document.querySelector('.transcript').scrollTop = 0
                return [...document.querySelectorAll('.item.text')].map(each => +each.dataset.seq) }""")
            )
        assert seen >= set(range(1000, 1801))
        assert page.locator(".item").count() < 720
        page.evaluate("document.querySelector('.transcript').scrollTop = 5000")
        page.wait_for_timeout(1000)  # for the pages that are on their way
        reading = page.locator(".item").evaluate_all(
            "all => all.find(each => each.getBoundingClientRect().top > 300).dataset.seq"
        )
        for move in (
            page.reload,
            lambda: (page.go_back(), expect(page.get_by_text("title2.")).to_be_in_viewport(), page.go_forward()),
        ):
            move()
            expect(page.locator(f".item[data-seq='{reading}']").first).to_be_in_viewport()
        page.go_back()
        expect(page.get_by_label("Filter by agent")).to_have_value("claude")
        page.go_back()
        expect(page.get_by_label("Filter by agent")).to_have_value("")


def test_a_hostile_transcript_stays_inert_even_without_the_policy(home, visit):
    markdown = "[c](https://example.invalid/c) <https://example.invalid/d>\n\n| a |\n|--:|\n| b |"
    everywhere(home, f"{SCRIPT}\n\n{markdown}\n\n<script><img src=x>")  # a project is named by what follows the last /
    for has_policy in (True, False):
        with serving(home) as server, visit(server.catch_up(), bypass_csp=not has_policy) as page:
            for place, sign in (
                ("#/", ".row"),
                ("#/search?q=marker", ".row"),
                ("#/usage?until=2026-03-01&by=project", ".legend-item"),
                (ONE, ".outline li"),
            ):
                page.go(place)
                expect(page.locator(sign).first).to_contain_text("<script>")
                expect(page.locator("main :is(script, img, [onerror], a:not([href^='#'], [download]))")).to_have_count(
                    0
                )
                assert page.title() != "ran"
            expect(page.locator(".items")).to_contain_text("c (https://example.invalid/c)")
    with serving(home) as server, visit(server, "Trusted") as page:
        assert "TrustedHTML" in page.evaluate("try { view.innerHTML = '<b>' } catch (error) { error.message }")


def test_runs_are_live_and_an_erasure_reaches_every_view(home, fleet, visit):
    for number in (1, 2, 3):
        claude(home.claude, number, [prompt(number * 10, f"jam{number} pot")])
    with serving(home) as server, visit(server.catch_up(), "404") as page:
        for number, place in ((1, ONE), (2, "#/search?q=pot"), (3, "#/")):
            page.go(place)
            expect(page.locator("main")).to_contain_text(f"jam{number}")
            home.run("erase", uuid(number), "--yes")
            expect(page.locator("main")).not_to_contain_text(f"jam{number}")
            assert "jam" not in page.title()
        expect(page.locator("main")).to_contain_text("moorage sync PATH")
        page.go("#/?since=2026-01-01&until=2026-01-01")
        page.get_by_label("Filter by time").select_option("7d")
        expect(page).to_have_url(f"{server.url}/#/?since=7d")
        page.get_by_role("link", name="Runs").click()
        expect(page.locator("main")).to_contain_text("moorage new claude")
        fleet.new("--name", "baker")
        expect(page.locator(".row")).to_contain_text(re.compile("running.*baker"))
        fleet.kill_server()
        expect(page.locator(".row")).to_contain_text("stopped")


def test_a_lost_server_a_used_link_and_a_rotated_token_say_what_to_do(home, visit):
    with serving(home) as server, visit(server, "ERR_|401") as page:
        expect(page.locator("main")).to_contain_text("No sessions yet")
        page.go("sign-in?code=used")
        expect(page.locator("main")).to_contain_text("That link has been used")
        page.get_by_role("link", name="Go on").click()
        expect(page.locator("main")).to_contain_text("No sessions yet")
        server.stop()
        expect(page.locator("#notice")).to_contain_text("The server is lost")
        claude(home.claude, 1, turns(1, 1))
        home.sync()
        home.configure("[history]\nenabled = false")
        with serving(home, "--port", server.port):
            expect(page.locator(".row")).to_contain_text("question1")
            expect(page.locator("#notice")).to_contain_text("Capture is off")
            home.run("token", "--rotate")
            expect(page.locator("main")).to_contain_text("You are not signed in.Run moorage web")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 360)])
def test_no_view_has_a_serious_axe_finding_or_overflows(home, fleet, scripted_claude, visit, scheme, width):
    if not AXE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("axe-core is not installed")
    home.add_samples()
    tree = fleet.json("new", "claude", "--worktree", "--prompt", "Please ASK")["workspace"]
    Path(tree, "draft.txt").write_text("y" * 300)
    edit = tool_use(
        3, "Edit", {"file_path": "a.py", "old_string": "x", "new_string": "y" * 300}, "no\n" * 99, failed=True
    )
    claude(
        home.claude,
        1,
        [prompt(1, "go"), reply(2, "```py\ndef f(): return 'a', 1  # b\n```\n\n| a |\n|-|\n| b |"), *edit],
    )
    views = {
        "#/": ".row",
        "#/search?q=shop": "mark",
        "#/similar?session=11111111-1111-4111-8111-111111111111": ".subject a",
        "#/runs": ".row",
        "#/run?num=1": ".question",
        "#/run?num=1&tab=changes": ".net-diff",
        "#/recap?since=2026-01-01": ".project-recap",
        "#/usage?until=2026-12-25": "rect.level4",
        "#/expired": ".state",
    }
    home.configure("[budget]\ndaily = 5\nweekly = 25\nmonthly = 100\n")
    shop = Repository(home, "market")
    shop.session(2).write("cart.py", CART + "x" * 300).commit("Add the cart")
    views |= {
        f"#/code?folder={shop.folder}&file=cart.py": ".blame",
        f"#/code?folder={shop.folder}&rev=HEAD": ".evidence .row",
        f"#/changes?id={uuid(2)}": ".net-diff",
    }
    views |= {f"{ONE}&seq=3&mark=no": ".target mark", "#/session?id=44444444-4444-4444-8444-444444444444": ".subagent"}
    with (
        serving(home) as server,
        visit(server.catch_up(), acts=True, color_scheme=scheme, viewport={"width": width, "height": 800}) as page,
    ):
        page.evaluate(AXE.read_text(encoding="utf-8"))
        for place, sign in views.items():
            page.go(place)
            expect(page.locator(sign).first).to_be_visible()
            found = page.evaluate("axe.run({preload: false})")
            serious = [
                (each["id"], each["nodes"][0]["html"])
                for each in found["violations"]
                if each["impact"] in ("serious", "critical")
            ]
            assert serious == [], place
            assert len(found["passes"]) > 10
            assert page.locator("html, main, .transcript").evaluate_all(FITS), place


def test_the_pass_goes_to_no_other_port_and_an_export_is_saved(home, browser, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda address: True)
    claude(home.claude, 1, turns(1, 1))
    with serving(home) as server, wire.upstream() as other, browser.new_page() as page:
        page.set_default_timeout(PATIENCE * 1000)
        server.catch_up()
        home.run("web")
        wait_until((home.data / "sign-in.html").exists)
        page.goto((home.data / "sign-in.html").as_uri())
        page.get_by_role("link", name="question1").click()
        page.get_by_text("Export").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Markdown", exact=True).click()
        assert download.value.suggested_filename == "session.md"
        assert "answer2" in download.value.path().read_text()
        other.scripts += [wire.Script([b"{}"])] * 2
        page.goto(other.url)
        assert other.requests[0][2].get("Cookie") is None
        assert page.evaluate("localStorage.length") == 0
        page.goto(server.url)
        expect(page.get_by_role("link", name="question1")).to_be_visible()


def test_the_usage_page_says_what_its_total_lacks(home, visit):
    claude(home.claude, 1, lately([prompt(1, "Go"), reply(2, "word " * 544, output=1)]))
    with serving(home) as server, visit(server.catch_up()) as page:
        page.go("#/usage")
        expect(page.locator(".footnote").first).to_contain_text("an estimated 999 more output tokens")


def write_two_sessions_about_a_pool(home):
    failure = tool_use(3, "Bash", {"command": "grow pool"}, "pool is locked", failed=True)
    claude(
        home.claude, 1, [prompt(1, "Mend the pool timeout", gitBranch="fix/pool"), reply(2, "A small pool"), *failure]
    )
    reading = tool_use(12, "Read", {"file_path": "/w/app/db/pool.py"}, "pool = 4")
    claude(home.claude, 2, [prompt(11, "Explain the pool timeout"), *reading])


def test_hits_are_grouped_labelled_and_filtered(home, visit):
    write_two_sessions_about_a_pool(home)
    with serving(home) as server, visit(server.catch_up()) as page:
        titles, roles = page.locator(".hits h2"), page.locator(".hits .role")
        page.get_by_label("Search everything").fill("pools timeuot")
        expect(page.locator(".search-note")).to_contain_text('so "timeout" was searched for')
        expect(titles).to_have_count(2)
        first_group = page.locator(".hits > li", has_text="Mend")
        expect(first_group.locator(".row", has_text="A small pool")).to_have_text("assistantA small poollacks timeuot")
        expect(first_group.locator(".row", has_text="Mend").locator(".badge")).to_have_count(0)
        page.get_by_label("Filter by role").select_option(label="What I said")
        expect(roles).to_have_text(["user", "user"])
        page.go_back()
        expect(page.get_by_label("Filter by role")).to_have_value("")
        for name, value, title in (
            ("tool", "bash", "Mend"),
            ("file", "db/pool.py", "Explain"),
            ("branch", "fix/pool", "Mend"),
        ):
            page.get_by_label(f"Filter by {name}").fill(value)
            expect(titles).to_have_text([re.compile(title)])
            page.keyboard.press("Enter")
            expect(page.locator(".hits a.row").first).to_be_focused()
            page.get_by_label(f"Filter by {name}").clear()
            expect(titles).to_have_count(2)
        page.get_by_label("Failed calls").check()
        expect(titles).to_have_text(["Mend the pool timeout"])
        page.get_by_label("Exact words").check()
        expect(page.locator("main")).to_contain_text("No hits.Try other words, or fewer filters.")
        page.reload()
        expect(page.get_by_label("Exact words")).to_be_checked()


def test_sessions_like_this_one_from_a_hit_and_from_a_session(home, visit):
    write_two_sessions_about_a_pool(home)
    with serving(home) as server, visit(server.catch_up(), "404") as page:
        page.go("#/search?q=mend")
        page.get_by_role("link", name="Sessions like this").click()
        expect(page.locator(".subject")).to_have_text("Like Mend the pool timeout")
        page.locator(".hits h2", has_text="Explain").click()
        page.get_by_role("link", name="Similar").click()
        expect(page.locator(".hits h2")).to_have_text(["Mend the pool timeout"])
        home.run("erase", uuid(2), "--yes")
        expect(page.locator("main")).to_contain_text("This session is not in the store.")
        expect(page.locator("main")).not_to_contain_text("pool")


def test_from_a_session_to_its_commit_and_from_a_line_to_its_entry_under_a_crossed_budget(home, visit):
    shop = Repository(home)
    commit = shop.session(1, f"Add a cart {SCRIPT}").write("cart.py", CART + SCRIPT).commit("Add <b>the</b> cart")
    claude(home.claude, 2, lately([prompt(901, "go"), reply(902, "ok", output=100_000)], 0))
    home.configure("[budget]\nmonthly = 1\n")
    with serving(home) as server, visit(server.catch_up()) as page:
        expect(page.locator("#budgets .bad")).to_have_text("Over: monthly $1.50 of $1")
        page.go(ONE)
        page.get_by_role("link", name="Changes").click()
        expect(page.locator(".net-diff .added").first).to_have_text("+def total(items, discount):")
        page.get_by_role("link", name=commit[:8]).click()
        expect(page.locator(".evidence")).to_contain_text("Add <b>the</b> cart: made it")
        page.get_by_label("File").fill("cart.py")
        page.keyboard.press("Enter")
        expect(page.locator(".blame .prompt")).to_contain_text("Add a cart <script>")
        page.get_by_role("link", name="#2").first.click()
        expect(page.locator(".item.target")).to_contain_text("cart.py")
