"""The system's Chromium, headless and kept off the network."""

import contextlib

from playwright.sync_api import sync_playwright

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def launched(executable):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=[*_QUIET, "--disable-sync"])
        try:
            yield browser
        finally:
            browser.close()
