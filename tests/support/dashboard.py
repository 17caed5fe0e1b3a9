"""Drives the dashboard by keys, and reads its screen as text."""

import asyncio
import shutil
from contextlib import asynccontextmanager

from tui.app import Dashboard
from vidbench.home import INSTALL_ROOT, runs_folder

EXAMPLES = INSTALL_ROOT / "docs" / "examples" / "runs"


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips) + "\n"

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)

    async def find(self, words):
        await self.press("slash", "ctrl+u", *words, "enter")

    async def answer(self, line):
        await self.sees("OK (enter)")
        await self.press("ctrl+u", *str(line), "enter")

    async def waits_for(self, condition, patience_s=60):
        try:
            async with asyncio.timeout(patience_s):
                while not condition():
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise AssertionError(f"gave up waiting, with this on the screen:\n{self.text}") from None

    async def sees(self, *texts, patience_s=60):
        await self.waits_for(lambda: all(text in self.text for text in texts), patience_s)

    async def stops_seeing(self, text):
        await self.waits_for(lambda: text not in self.text)

    async def is_told(self, text):
        await self.waits_for(lambda: any(text in one.message for one in self.app._notifications))

    async def click_on(self, text, right_by=0, times=1):
        await self.sees(text)
        y, line = next((y, line) for y, line in enumerate(self.text.splitlines()) if text in line)
        await self.pilot.click(offset=(line.index(text) + right_by, y), times=times)

    def line_with(self, text):
        return next(line for line in self.text.splitlines() if text in line)


@asynccontextmanager
async def dashboard(machine=None, size=(120, 40)):
    async with Dashboard(machine).run_test(size=size) as pilot:
        yield User(pilot)


def copy_examples():
    shutil.copytree(EXAMPLES, runs_folder())
