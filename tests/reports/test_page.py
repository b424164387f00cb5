"""The HTML report in a real browser."""

import shlex

import pytest
from certificates import Claim, waiver
from playwright.sync_api import expect
from results import FORMAT_1, HOSTILE, a_model, a_record, a_run, call, hostile_results, store

from edge_cts.reports.certification.face import pages
from edge_cts.reports.html import Notice
from edge_cts.reports.runs import read_results
from edge_cts.reports.text import printable

pytestmark = pytest.mark.xdist_group("chromium")
WIDTH = "document.documentElement.scrollWidth"
STAND_IN = {"precisions": ["fp32"], "emulated": True, "native_kernels": True, "emulation_note": "Not its kernels."}
OF_MODELS = {"options": {"models": ["net.py"]}, "backends": {"sim": STAND_IN}}
MANY = [a_record(f"op{n % 40}/{n}", "pass" if n % 3 else "wrong-result") for n in range(400)]


def fact(within, name):
    return within.locator(f'dt:text-is("{name}") + dd')


def is_in_plain_view(locator):
    """Nothing covers it, and it is on the screen."""
    return locator.evaluate(
        """node => {
            const { x, y, height } = node.getClientRects()[0];
            return node.contains(document.elementFromPoint(x + 2, y + Math.min(height / 2, 8)));
        }"""
    )


def listed(page):
    return page.locator("#cases summary .name")


def test_the_first_screen_holds_the_answer_and_its_limits_even_without_scripts(show):
    run = a_run(complete=False, options={"level": "smoke"})
    page = show(run, [a_record(emulated=True)], notice=Notice("Not conformant", ["vision"]), java_script_enabled=False)
    for text in ("Not conformant", "Not proven", "it was stopped", "smoke level only", "emulated, not run on a device"):
        assert page.get_by_text(text).bounding_box()["y"] < 700
    assert "Yes" not in page.inner_text("header")


def test_every_backend_has_its_answer_on_the_first_screen(show):
    records = [a_record(backend=backend) for backend in "abcdefg"]
    page = show(a_run(), [*records, a_record("sin/a", "crash", backend="g")])
    expect(page.locator(".glance li")).to_have_text([*(f"{name} ✓ Yes" for name in "abcdef"), "g ✕ No"])
    expect(page.locator(".glance")).to_be_in_viewport()


def test_the_first_screen_tells_all_that_four_failing_backends_left_out(show):
    note = "The fusion is its algorithm, with its list of supported operators. The kernels are not its own: " * 2
    usual = {"precisions": ["fp32", "fp16", "int8", "int8-dynamic"], "allowances": ["flush-subnormals", "fp16-floats"]}
    emulated = usual | {"emulated": True, "emulation_note": note[:165], "slow_to_lower": True}
    backends = {"a": usual, "b": emulated, "c": usual, "d": emulated}
    wrong = {"verdict": "wrong-result", "ops": ["aten.conv2d.default", "aten.softmax.int"]}
    records = []
    for name, info in backends.items():
        on = {"backend": name, "emulated": info is emulated}
        records += [a_record(f"upsample_{n}/a", "wrong-result" if n % 2 else "crash", **on) for n in range(20)]
        records += [a_record(f"chain/conv+softmax{n or ''}", known_defect=f"d{n}", **wrong, **on) for n in range(6)]
    page = show(a_run(backends=backends, not_run={"e": "unavailable: no SDK"}), records, height=800)
    for told in page.locator(".answer dd, .limits li").all():
        expect(told).to_be_in_viewport(ratio=1)
    expect(page.locator(".left-out")).to_have_text("Not run: e: unavailable: no SDK")
    last = page.locator(".answer").last
    scope = ["standard, with only its core cases", "fp16, int8, int8-dynamic", "flush-subnormals, fp16-floats"]
    expect(last.locator("dd")).to_have_text([*scope, note[:165]])
    last.get_by_role("link", name="chain/conv+softmax", exact=True).click()
    expect(page.locator("#failures")).to_contain_text("1 failure in 1 group")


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
    page.locator("#operators tbody td a").click()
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
    expect(page.locator("#models tbody th").first).to_have_text(printable(HOSTILE))


def test_an_empty_run_and_a_strange_url_open(show):
    page = show(a_run(), [], "#q=%&at=nowhere&constructor=1&verdict=__proto__")
    expect(page.locator("header")).to_contain_text("Not proven")
    expect(page.locator("#filters")).to_contain_text("0 of 0 records")


def test_dark_narrow_and_printed(show):
    page = show(*read_results(FORMAT_1), color_scheme="dark", width=360, height=740)
    brightness = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(brightness) < 50
    assert page.evaluate(WIDTH) <= 360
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


def test_an_operator_leads_to_its_cause_in_words_and_its_culprit(show):
    confirmation = {"confirmed": True, "detail": "It was tried."}
    known = {"known_defect": "scalars", "culprit": "partitioner", "confirmation": confirmation}
    records = [a_record("addmm/beta", "wrong-result", **known), a_record("addmm/plain")]
    page = show(a_run(known_defects={"npu": {"scalars": "It ignores beta."}}), records)
    for link, section in (("th a", "#failures"), ("td a", "#cases")):
        page.locator(f"#operators tbody {link}").click()
        if section == "#cases":
            page.locator("#cases summary").first.click()
        expect(fact(page.locator(section), "Known defect")).to_have_text("scalars: It ignores beta.")
        expect(fact(page.locator(section), "Culprit")).to_have_text("partitioner")
        expect(fact(page.locator(section), "Confirmation")).to_have_text("Confirmed. It was tried.")


def test_a_failing_model_has_commands_to_copy_a_remedy_and_its_likeness(show):
    name = "my $(net); it's.py"
    advice = {
        "command": shlex.join(["edge-cts", "check", name, "--backend", "npu"]),
        "remedies": [{"summary": "Leave it out.", "script": "leave(it)"}],
        "resembles": [{"cause": "layout", "summary": "It is turned.", "example": "a/b", "likeness": "So is this."}],
    }
    failures = show(a_run(**OF_MODELS), [a_model(verdict="wrong-result", **advice)]).locator("#failures")
    diagnose, reduce = (fact(failures, step).locator("code").text_content() for step in ("Diagnose", "Reduce"))
    assert shlex.split(diagnose) == ["edge-cts", "check", name, "--backend", "npu", "--diagnose"]
    assert shlex.split(reduce) == ["edge-cts", "reduce", name, "--backend", "npu", "--output", "net_small.py"]
    expect(fact(failures, "Remedy").locator("code")).to_have_text("leave(it)")
    expect(fact(failures, "Resembles")).to_have_text("The known defect layout: It is turned. So is this.")


def test_models_have_rows_a_plot_and_their_errors_by_layer(show):
    layers = [
        {"number": 1, "label": "conv", "wrong": False, "relative_error": 1e-7, "bound_used": 0.1},
        {"number": 2, "label": "softmax", "wrong": True, "first_wrong": True},
    ]
    records = [
        a_model(ms=9, error=1e-6),
        a_model(ms=2, precision="int8", delegated=0.5, more={"sqnr_db": 30}),
        a_model(ms=1, error=1e-6, backend="sim", emulated=True),
        a_model("broken", verdict="wrong-result", layers=layers),
    ]
    page = show(a_run(**OF_MODELS), records)
    expect(page.locator("#operators")).to_be_hidden()
    expect(page.locator(".answer").first).to_contain_text("Passed: net. Failed: broken.", use_inner_text=True)
    rows = page.locator(".models tbody tr")
    expect(rows.nth(2).locator("> *")).to_have_text(
        ["net", "npu int8", "✓ pass", "SQNR 30.0 dB", "50%", "2 ms", "2.0 MB", "-"]
    )
    expect(rows.nth(3).locator('[data-label="Latency"]')).to_have_text("emulated")
    exact, quick = (point.bounding_box() for point in page.locator(".point").all())
    assert quick["x"] < exact["x"] and quick["y"] > exact["y"]
    expect(page.locator(".layers tbody th")).to_have_text(["1. conv", "2. softmax first wrong"])
    rows.first.get_by_role("link").click()
    expect(fact(page.locator("#failures"), "First wrong")).to_have_text("operator 2, softmax")


def test_a_yes_names_its_models(show):
    page = show(*read_results(FORMAT_1.with_name("format_1_models")))
    expect(page.locator(".answer")).to_contain_text("Yes, for these models")
    expect(page.locator(".answer")).to_contain_text("Passed: hf:microsoft/resnet-50, hf:sentence-transformers/")


def test_stand_in_times_are_apart_noise_has_its_reason_and_a_phone_shows_every_figure(show):
    noisy = a_model(ms=9, more={"noisy": 1, "p99_ms": 12, "speedup": 2}, noise="its rounds disagree")
    page = show(a_run(**OF_MODELS), [noisy, a_model(ms=1, backend="sim", emulated=True)], width=390)
    expect(page.locator(".timings tbody b")).to_have_text(["npu"])
    expect(page.locator(".stand-ins tbody b")).to_have_text(["sim"])
    expect(page.locator(".timings")).to_contain_text("noisy: its rounds disagree")
    expect(page.locator("#latency")).to_contain_text("95% confidence intervals")
    edges = page.locator("td.number").evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
    assert len(edges) == 16 and max(edges) <= 390


def test_a_certificate_marks_what_is_waived_links_both_ways_and_fits_a_phone(visit, tmp_path):
    claim = Claim(waiver=[waiver("add/plain", link="https://example.com/" + "a" * 100)])
    claim.change(["add/plain", "relu/plain"], verdict="wrong-result", detail="call 1: " + "b" * 100)
    for name, content in pages(claim.issue(claim.write(tmp_path / "run"))[0]).items():
        (tmp_path / name).write_bytes(content)
    page = visit(tmp_path / "certificate.html", width=390)
    assert page.evaluate(WIDTH) <= 390
    page.get_by_role("link", name="add/plain").click()
    expect(listed(page)).to_have_text(["add/plain"])
    expect(fact(page.locator("#cases"), "Waived")).to_have_text("Waiver 1: It rounds twice.")
    page.locator("#cases").get_by_role("link", name="Waiver 1").click()
    page.locator("tr:target").get_by_role("link", name="its records").click()
    expect(listed(page)).to_have_text(["add/plain"])
    page.get_by_text("Clear all").click()
    expect(page.locator("#failures summary > .tag")).to_have_text(["not waived", "waiver 1"])
    expect(page.locator(".answer")).to_contain_text("Waivers excuse 1.")
    page.get_by_role("link", name="The certificate's face").click()
    expect(page.locator(".outcome")).to_have_text("not conformant")


def test_the_focus_follows_links_more_and_sorting_and_stays_clear_of_the_toolbar(show):
    page = show(a_run(), MANY)
    focused, operators = page.locator(":focus"), page.locator("#operators")
    page.get_by_role("link", name="Failures").press("Enter")
    expect(focused).to_have_text("Failures")
    assert is_in_plain_view(focused)
    page.keyboard.press("Shift+Tab")
    expect(focused).to_have_text("Sort by name")
    assert is_in_plain_view(focused)
    page.keyboard.press("Enter")
    expect(focused).to_have_text("Sort by failures")
    operators.get_by_text("25 more").press("Enter")
    expect(focused).to_have_text("op15")
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        assert is_in_plain_view(focused)
    page.keyboard.press("Enter")
    expect(focused).to_have_text("Failures")
    page.get_by_text("Clear all").press("Enter")
    expect(focused).to_have_text("400 records")


def test_a_search_keeps_the_section_that_was_being_read_in_view(show):
    page = show(a_run(), MANY, "#at=failures")
    page.get_by_label("Search").press_sequentially("op7/")
    expect(page.locator("#failures")).to_contain_text("3 failures in 1 group")
    assert is_in_plain_view(page.locator("#failures summary").first)


def test_back_finds_the_matrix_as_it_was_left(show):
    page = show(a_run(), MANY)
    page.locator("#operators").get_by_text("25 more").click()
    link = page.locator("#operators tbody td a").last
    link.click()
    expect(listed(page)).to_have_count(10)
    page.go_back()
    expect(page.locator("#operators tbody tr")).to_have_count(40)
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()


def test_a_sections_link_holds_the_filters(show):
    page = show(a_run(), MANY, "#q=op7/&verdict=pass")
    expect(page.get_by_role("link", name="Cases", exact=True)).to_have_attribute(
        "href", "#q=op7%2F&verdict=pass&at=cases"
    )


def test_a_group_is_titled_by_a_real_message_and_the_footer_folds_the_cpus_features(show):
    records = [a_record(f"max/{n}", "lowering-error", detail=f"only dim == {n} is supported") for n in (2, 3)]
    page = show(a_run(targets={"host": {"cpu": "Z80", "isa_features": ["avx2", "fma"]}}), records)
    expect(page.locator("#failures summary .title").first).to_contain_text("only dim == 2 is supported")
    expect(page.locator("#failures")).to_contain_text("2 failures in 1 group")
    assert "Z80" in page.inner_text("footer") and "avx2" not in page.inner_text("footer")
    page.get_by_text("CPU features of host").click()
    assert "avx2, fma" in page.inner_text("footer")


def test_the_scoreboard_sets_releases_side_by_side_and_keeps_markup_as_text(visit, tmp_path, capsys):
    old, new = Claim(profiles=["vision@2"]), Claim(profiles=["vision@2"])
    old.change(["add/plain"], verdict="crash", known_defect=HOSTILE)
    new.change(["relu/plain"], ops=["aten.relu.default"])
    new.run.backends["acme"].versions["acme"] = "2"
    folders = old.write(tmp_path / "old"), new.write(tmp_path / "new")
    hostile = store(tmp_path / "hostile", hostile_results()[1], **hostile_results()[0].model_dump())
    assert call(capsys, "report", "--scoreboard", *folders, hostile, "--output", tmp_path / "a.html").status == 0
    page = visit(tmp_path / "a.html", width=390)
    newer, older = (page.locator(".board tbody", has_text=f"acme {number} ·") for number in (2, 1))
    expect(newer).to_contain_text("0 open causes (0 came, 1 went)")
    expect(newer.locator(".number")).to_have_text(["102", "0", "0", "1 of 193", "0"])
    expect(newer.locator(".profiles")).to_have_text("✓ vision@2")
    expect(older.locator(".profiles")).to_have_text("✕ vision@2")
    expect(page.locator("section", has_text="Causes since acme 1")).to_contain_text(f"{printable(HOSTILE)} (1 case)")
    assert page.locator("img, script").count() == 0 and page.evaluate(WIDTH) <= 390
