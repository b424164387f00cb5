import pytest
from chromium import launched
from playwright.sync_api import expect

import tools
from edge_cts.reports.html import write_html

expect.set_options(timeout=30_000)


class Viewer:
    """One tab serves all tests that need no settings of their own, since a new one costs more than most tests."""

    def __init__(self, browser):
        self.browser, self.trouble = browser, []
        self.tab = self._new_tab()

    def visit(self, path, fragment="", width=1280, height=720, **settings):
        page = self._new_tab(**settings) if settings else self.tab
        page.set_viewport_size({"width": width, "height": height})
        self.folder = path.parent.as_uri()
        page.goto(path.as_uri() + fragment)
        return page

    def _new_tab(self, **settings):
        page = self.browser.new_page(**settings)
        page.on("pageerror", lambda error: self.trouble.append(error))
        page.on("console", lambda message: self.trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(self.folder) or self.trouble.append(request.url))
        return page


@pytest.fixture(scope="module")
def viewer():
    with launched(tools.require("chromium")) as browser:
        yield Viewer(browser)


@pytest.fixture
def visit(viewer):
    """Opens a file. No test may end with a script's error, a refusal by the page's policy, or a request."""
    viewer.trouble.clear()
    yield viewer.visit
    assert not viewer.trouble


@pytest.fixture
def show(visit, tmp_path):
    def show(run, records, fragment="", notice=None, **settings):
        write_html(tmp_path / "report.html", run, records, notice)
        return visit(tmp_path / "report.html", fragment, **settings)

    return show
