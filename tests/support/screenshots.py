"""The README's pictures. Run by scripts/screenshots."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from tests.support import pictures
from tests.support.api import serving
from tests.support.browser import NAMES, chromium
from tests.support.home import ROOT, Home
from tests.support.screens import top

IMAGES = ROOT / "docs/images"
READ = "44444444-4444-4444-8444-444444444444"


async def dashboard():
    async with top(size=(132, 34)) as screen:
        await screen.shows("History:", "month ", "Shop review")
        await screen.press("down", "down", "down")
        await asyncio.sleep(2)
        return pictures.as_html(screen.app)


def main(home):
    home.add_samples()
    home.sync()
    IMAGES.mkdir(exist_ok=True)
    drawn = asyncio.run(dashboard())
    with serving(home) as server, chromium(next(filter(None, map(shutil.which, NAMES)))) as browser:
        pictures.save(browser, drawn, IMAGES / "top.png")
        page = browser.new_page(viewport={"width": 1212, "height": 680})
        page.goto(home.json("web", "--no-browser")["url"])
        page.goto(f"{server.url}/#/session?id={READ}")
        page.locator(".outline li").first.wait_for()
        page.screenshot(path=IMAGES / "web.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        scratch_home, path = Home(Path(scratch, "home")), os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(scratch_home.path), MOORAGE_HOME=str(scratch_home.data), LANG="C.UTF-8")
        main(scratch_home)
