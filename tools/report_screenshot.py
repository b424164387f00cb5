"""Takes the README's picture of a report: python tools/report_screenshot.py REPORT.html docs/report.png"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

if __name__ == "__main__":
    report, picture = map(Path, sys.argv[1:])
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1200, "height": 960})
        page.goto(report.resolve().as_uri())
        page.screenshot(path=picture)
        browser.close()
