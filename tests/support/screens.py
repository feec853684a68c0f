"""`moorage top` under Textual's pilot, with what its screen says as plain text."""

import asyncio
import functools
import time
from contextlib import ExitStack, asynccontextmanager

from moorage.cli.top import build_dashboard
from moorage.platform import config
from tests.support.home import PATIENCE


def in_loop(test):
    """Lets a test be a coroutine."""
    return functools.wraps(test)(lambda *arguments, **named: asyncio.run(test(*arguments, **named)))


class Screen:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def said(self):
        """The messages that have been shown, oldest first."""
        return self.app.said

    async def type(self, text):
        await self.press(*text)

    async def until(self, condition, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting, with {self.said} and:\n{self.text}"
            await asyncio.sleep(0.02)
        return value

    async def shows(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def lacks(self, *texts):
        await self.until(lambda: not any(text in self.text for text in texts))

    async def says(self, text):
        return await self.until(lambda: next((each for each in self.said if text in each), None))


@asynccontextmanager
async def top(server=None, *, size=(80, 24), follows=True, typed_filter="", toasts=False):
    with ExitStack() as stack:
        app = build_dashboard(stack, config.load(), server, typed_filter, follows=follows)
        app.said, notify = [], app.notify
        app.notify = lambda text, **options: (app.said.append(text), notify(text, **options))
        async with app.run_test(size=size, notifications=toasts) as pilot:
            yield Screen(pilot)
