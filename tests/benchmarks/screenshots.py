"""Remakes the README's screenshots from the H100 runs in docs/examples/runs."""

import asyncio
import os
import tempfile
import time

from runner.preflight.machine import Machine
from tests.support.dashboard import copy_examples, dashboard
from tests.support.picture import paint
from vidbench.home import INSTALL_ROOT

SIZE = (120, 36)


async def shoot(user, name):
    await asyncio.sleep(1.5)
    paint(user.strips, SIZE[0], INSTALL_ROOT / "docs" / "screenshots" / f"{name}.png")


async def main():
    copy_examples()
    async with dashboard(Machine(), SIZE) as user:
        await user.press("3")
        await user.sees("marked")
        await user.press("space", "down", "b")
        await shoot(user, "history")
        await user.find("wan_fast")
        await user.press("enter")
        await user.sees("replay,")
        await user.press("p")
        user.app.bench.follower.shown.seek(0.56)
        await shoot(user, "live")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"VIDBENCH_HOME": home, "TZ": "UTC"}
        time.tzset()
        asyncio.run(main())
