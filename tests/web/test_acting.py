"""The web page acts, on a phone."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.api import serving
from tests.support.browser import PHONE
from tests.support.fleet import git
from tests.support.home import wait_until
from tests.support.scripted_agent import heard
from tests.support.transcripts import claude, prompt, reply, uuid


def tap(page, name):
    page.get_by_role("button", name=name, exact=True).tap()


def choose(page, name):
    page.get_by_text("More", exact=True).tap()
    tap(page, name)


def test_a_run_is_started_answered_merged_stopped_and_resumed(home, fleet, scripted_claude, visit):
    with serving(home) as server, visit(server, "400", acts=True, **PHONE) as page:
        page.get_by_role("link", name="Runs").tap()
        expect(page.locator("main")).to_contain_text("No runs")
        tap(page, "New run")
        page.get_by_label("Prompt").fill("Please ASK")
        page.get_by_label("Folder").fill("/nowhere")
        page.get_by_label("Work in a new git worktree").check()
        tap(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("There is no folder /nowhere")
        page.get_by_label("Folder").fill(str(fleet.project))
        tap(page, "Start")
        expect(page.locator(".question")).to_contain_text("Do you want to proceed?")
        page.get_by_role("button", name="2 No").tap()
        expect(page.locator(".screen")).to_contain_text("Done with Please ASK")
        page.get_by_label("Text to send").fill("<b>And</b> more")
        tap(page, "Send")
        expect(page.locator(".screen")).to_contain_text("Done with <b>And</b> more")
        expect(page.get_by_label("Text to send")).to_have_value("")
        assert heard(home) == ["Please ASK", "answer 2", "<b>And</b> more"]

        Path(fleet.ls()[1]["workspace"], "stock.txt").write_text("plums\n")
        page.get_by_role("link", name="Changes").tap()
        expect(page.locator(".net-diff .added")).to_have_text("+plums")
        expect(page.locator("main")).to_contain_text("uncommitted changes")
        tap(page, "Merge…")
        page.get_by_label("Commit message").fill("Stock plums")
        tap(page, "Merge")
        expect(page.locator("#toast")).to_contain_text("Merged moorage/shop-01 into main")
        assert git(fleet.project, "log", "-1", "--format=%s") == "Stock plums"
        tap(page, "Dismiss")
        tap(page, "Stop…")
        tap(page, "Stop")
        expect(page.locator("h1 .badge")).to_have_text("stopped")
        tap(page, "Dismiss")
        tap(page, "Resume")
        expect(page.locator("h1 .badge")).to_have_text("idle")


def test_a_tap_on_a_question_that_has_been_replaced_is_refused(home, fleet, scripted_claude, visit):
    fleet.json("new", "claude", "--prompt", "ASK and ASK")
    with serving(home) as server, visit(server, "409", acts=True, **PHONE) as page:
        page.go("#/run?num=1")
        yes = page.get_by_role("button", name="1 Yes")
        expect(yes).to_be_enabled()
        page.route("**/screen", lambda route: None)  # the phone has lost its signal for a moment
        fleet.run("send", 1, "2")
        wait_until(lambda: len(heard(home)) == 2)
        fleet.run("wait", 1, "--until", "waiting")
        yes.tap()
        expect(page.locator("#toast")).to_contain_text("now shows another question")
    assert heard(home) == ["ASK and ASK", "answer 2"]


def test_a_session_is_renamed_pinned_handed_off_and_erased(home, visit):
    here = {"cwd": str(home.path)}
    claude(home.claude, 1, [prompt(1, "Mend the quince", **here), reply(2, "Done", **here)])
    with serving(home) as server, visit(server.catch_up(), "404", acts=True, **PHONE) as page:
        page.get_by_role("link", name="Mend the quince").tap()
        choose(page, "Rename…")
        page.get_by_label("Title").fill("Jam")
        tap(page, "Rename")
        expect(page.locator("h1")).to_have_text("Jam")
        choose(page, "Pin")
        expect(page.locator("h1")).to_have_text("pinnedJam")
        choose(page, "Hand off…")
        page.get_by_label("Start it as a run").uncheck()
        tap(page, "Hand off")
        expect(page.locator(".facts")).to_contain_text("Codex")
        choose(page, "Erase…")
        expect(page.locator("dialog")).to_contain_text("This erases 1 session")
        tap(page, "Erase for good")
        expect(page.locator("main")).to_contain_text("This session has been erased.")
    assert list(home.sessions()) == [uuid(1)]


def test_a_page_that_only_reads_says_how_to_act_and_still_notifies(home, fleet, scripted_claude, visit):
    fleet.json("new", "claude")
    with serving(home) as server, visit(server, permissions=["notifications"]) as page:
        page.go("#/runs")
        expect(page.locator("main")).to_contain_text("moorage web --act")
        page.get_by_role("button", name="New run").click()
        expect(page.locator("#toast")).to_contain_text("moorage web --act")
        page.get_by_role("button", name="Notify me").click()
        expect(page.get_by_role("button", name="Notify me")).to_have_attribute("aria-pressed", "true")
        fleet.run("send", 1, "Please ASK")
        shown = """async () => (await (await navigator.serviceWorker.getRegistration("/page/")).getNotifications())
            .map(each => each.body)"""
        assert wait_until(lambda: page.evaluate(shown)) == ["Run 1 (shop-01) is waiting."]
