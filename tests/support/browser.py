"""Chromium without a window and without a network."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver

_QUIET = ("disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update")


@contextmanager
def browser(width=1300, height=1000):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["headless", f"window-size={width},{height}", "host-resolver-rules=MAP * ~NOTFOUND", *_QUIET]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened
