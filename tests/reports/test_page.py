"""The HTML report in a real browser."""

import pytest
from chromium import launched
from playwright.sync_api import expect
from results import FORMAT_1, HOSTILE, a_record, a_run, hostile_results

import tools
from edge_cts.reports.html import Notice, write_html
from edge_cts.reports.runs import read_results
from edge_cts.reports.text import printable

pytestmark = pytest.mark.xdist_group("chromium")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with launched(tools.require("chromium")) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. No test may end with a script's error, a refusal by the page's policy, or a request."""
    path, trouble, pages = tmp_path / "report.html", [], []

    def show(run, records, fragment="", notice=None, **settings):
        write_html(path, run, records, notice)
        pages.append(page := browser.new_page(**{"viewport": {"width": 1280, "height": 720}} | settings))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or trouble.append(request.url))
        page.goto(path.as_uri() + fragment)
        return page

    yield show
    for page in pages:
        page.close()
    assert not trouble


def listed(page):
    return page.locator("#cases summary .name")


def test_the_first_screen_holds_the_answer_and_its_limits_even_without_scripts(show):
    run = a_run(complete=False, options={"level": "smoke"})
    page = show(run, [a_record(emulated=True)], notice=Notice("Not conformant", ["vision"]), java_script_enabled=False)
    for text in ("Not conformant", "Not proven", "it was stopped", "smoke level only", "emulated, not run on a device"):
        assert page.get_by_text(text).bounding_box()["y"] < 700
    assert "Yes" not in page.inner_text("header")


def test_every_backend_has_its_answer_on_the_first_screen(show):
    records = [a_record(backend=backend, precision=f"p{n}") for backend in "abcd" for n in range(8)]
    page = show(a_run(), [*records, a_record("sin/a", "crash", backend="d", precision="p0")])
    expect(page.locator(".glance li")).to_have_text(["a ✓ Yes", "b ✓ Yes", "c ✓ Yes", "d ✕ No"])
    expect(page.locator(".glance")).to_be_in_viewport()


def test_a_real_failure_shows_its_command_worst_element_and_log(show):
    page = show(*read_results(FORMAT_1), "#cause=softmax_layout")
    failures = page.locator("#failures")
    for text in ("2 failures in 1 group; 0 new", "Worst element", "edge-cts run --case chain/conv+softmax --backend"):
        expect(failures).to_contain_text(text)
    failures.get_by_text("Full output").click()
    expect(failures.locator("pre")).to_contain_text("Delegated: aten.convolution.default")
    expect(page.locator("#answer h2")).to_contain_text("No")


def test_the_matrix_keeps_verdicts_apart_and_no_filter_hides_a_failure_in_it(show):
    verdicts = ["pass", "pass", "pass", "declined", "declined", "crash"]
    records = [a_record(f"relu/{n}", verdict) for n, verdict in enumerate(verdicts)]
    page = show(a_run(), [*records, a_record("sin/0", "declined", precision="int8")], "#verdict=pass")
    expect(page.locator("#operators tbody tr > *")).to_have_text(["relu", "✓ 3○ 2✕ 1", "\u2013"])
    expect(page.locator("#coverage .counts").first).to_contain_text("✓ 0 pass○ 0 declined✕ 1 with a failure")
    page.locator("#operators tbody a").click()
    expect(listed(page)).to_have_count(6)


def test_filters_live_in_the_url(show):
    page = show(*read_results(FORMAT_1))
    page.get_by_label("Search").fill("SOFTMAX prelu")
    expect(listed(page)).to_have_text(["chain/prelu+softmax"])
    page.get_by_label("Search").fill("chain/conv+")
    page.get_by_label("Verdict").select_option("known defect")
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("chain/conv+")
    expect(listed(page)).to_have_text(["chain/conv+softmax"])
    page.get_by_text("Clear all").click()
    expect(listed(page)).to_have_count(11)
    page.go_back()
    expect(listed(page)).to_have_count(1)
    page.get_by_role("link", name="Operators").click()
    assert "q=chain" in page.url


def test_a_count_on_the_first_screen_leads_to_its_records(show):
    page = show(*read_results(FORMAT_1))
    page.locator("#answer td.failed a").first.click()
    expect(page.locator("#filters")).to_contain_text("4 of 11 records")
    expect(page.locator("#failures h2")).to_be_in_viewport()


def test_passes_are_listed_by_name(show):
    page = show(*read_results(FORMAT_1))
    expect(page.locator("#passes tbody tr > *")).to_have_text(["const_prop", "○ 1✕ 1", "✕ 1"])


def test_plots_put_errors_on_their_side_of_the_bound_and_medians_in_their_interval(show):
    timing = {"latency_ms": 3, "latency_low_ms": 2, "latency_high_ms": 5}
    records = [
        a_record("a/1", metrics={"bound_used": 1.0}),
        a_record("a/2", "wrong-result", metrics={"bound_used": 1.00001}),
        a_record("native", kind="latency", metrics=timing),
        a_record("qemu", kind="latency", target="q", emulated=True, metrics=timing | {"instructions": 9000}),
    ]
    page = show(a_run(), records)
    passed, bound, failed = (page.locator(f"svg .{name}").bounding_box() for name in ("passed", "bound", "failed"))
    assert passed["x"] < bound["x"] < failed["x"]
    median, interval = page.locator(".median").bounding_box(), page.locator(".interval").first.bounding_box()
    assert interval["x"] < median["x"] < interval["x"] + interval["width"]
    expect(page.locator(".timings tbody .name")).to_have_text(["native"])
    expect(page.locator("#latency")).to_contain_text("9,000 instructions; not the latency")


def test_markup_stays_text(show):
    page = show(*hostile_results(), notice=Notice(HOSTILE, [HOSTILE]))
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2
    assert page.locator("#failures dd code").first.text_content() == printable(HOSTILE)


def test_an_empty_run_and_a_strange_url_open(show):
    page = show(a_run(), [], "#q=%&at=nowhere&constructor=1&verdict=__proto__")
    expect(page.locator("header")).to_contain_text("Not proven")
    expect(page.locator("#filters")).to_contain_text("0 of 0 records")


def test_dark_narrow_and_printed(show):
    page = show(*read_results(FORMAT_1), color_scheme="dark", viewport={"width": 360, "height": 740})
    brightness = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(brightness) < 50
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(brightness) == 255
    expect(page.locator("#failures details:not([open])")).to_have_count(0)
    expect(page.get_by_label("Search")).to_be_hidden()


def test_a_large_run_draws_a_page_of_each_list(show):
    page = show(a_run(), [a_record(f"op{n % 300}/{n}", "crash" if n % 7 else "pass") for n in range(5000)])
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    page.locator("#cases").get_by_text("4,980 more").click()
    expect(listed(page)).to_have_count(320)
