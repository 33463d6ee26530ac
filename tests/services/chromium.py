"""A headless Chromium, driven by Playwright: the one that CHROMIUM names, or else the one on PATH."""

import os
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.services.process import program

# No name resolves, so the browser can reach only addresses that a test gives it.
_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or program(
        "chromium", "run `apt-get install chromium`, or set CHROMIUM"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_ARGUMENTS)
        try:
            yield browser
        finally:
            browser.close()
