"""Takes the README's picture, which is the top of a page:

edge-cts report --scoreboard DIR... && python tools/report_screenshot.py scoreboard.html docs/report.png
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

if __name__ == "__main__":
    report, picture = map(Path, sys.argv[1:])
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(report.resolve().as_uri())
        top = page.locator("header").bounding_box()
        assert top is not None
        area = {"x": top["x"] - 16, "y": 0, "width": top["width"] + 32, "height": top["y"] + top["height"] + 16}
        page.screenshot(path=picture, full_page=True, clip=area)
        browser.close()
