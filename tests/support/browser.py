"""Chromium, driven by Playwright, and kept from the network."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        browser = playwright.chromium.launch(executable_path=path, args=[offline, "--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()


PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def look_away_and_back(page):
    """Do what another tab in front does. Playwright's pages always count as visible."""
    with page.expect_response(lambda response: "/v1/events" in response.url):
        for is_hidden in ("true", "false"):
            page.evaluate(f"Object.defineProperty(document, 'hidden', {{value: {is_hidden}, configurable: true}})")
            page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
