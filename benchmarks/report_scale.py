"""CPU time and peak memory of each report, and the time that the page takes to open, as results grow.

python benchmarks/report_scale.py RESULTS_DIR... [--sizes 50000,500000] [--formats html,csv,compare]

The given records are repeated under new ids. Each command runs in a process of its own, start-up included.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from edge_cts.reports.merging import merge_results
from edge_cts.reports.runs import RECORDS_FILE, RUN_FILE

PAGE_SIZE_LIMIT = 100_000  # records; larger pages are written, and not opened
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def grow(run, records, size, folder):
    folder.mkdir()
    (folder / RUN_FILE).write_text(run.model_dump_json(exclude={"record_count"}), encoding="utf-8")
    with (folder / RECORDS_FILE).open("w", encoding="utf-8") as lines:
        for number, record in zip(range(size), itertools.cycle(records)):
            new_id = f"{record.id}/copy{number // len(records)}"
            renamed = {"id": new_id, "command": (record.command or "").replace(record.id, new_id)}
            lines.write(record.model_copy(update=renamed).model_dump_json() + "\n")


def cost(*arguments):
    """CPU seconds and peak megabytes."""
    process = subprocess.Popen([sys.executable, "-m", "edge_cts", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"edge-cts {arguments[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def opening_seconds(report):
    """From navigation to the first frame with every section drawn, in five fresh pages: on the clock, and as CPU
    time of the page's main thread, which a busy machine changes less."""
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        times = []
        for _ in range(5):
            page = browser.new_page()
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable", {"timeDomain": "threadTicks"})
            page.goto(report.as_uri())
            elapsed = page.evaluate(PAINTED) / 1000
            metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
            times.append((elapsed, metrics["ThreadTime"]))
            assert page.locator("#cases summary").count()
            page.close()
        browser.close()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sizes", default="50000,500000")
    parser.add_argument("--formats", default="html,markdown,junit,csv,json,compare")
    options = parser.parse_args()
    run, records = merge_results(options.folders)
    for size in map(int, options.sizes.split(",")):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "results")
            grow(run, records, size, folder)
            for name in options.formats.split(","):
                output = Path(scratch, f"report.{name}")
                reporting = "report", folder, "--format", name, "--output", output
                seconds, megabytes = cost(*(("compare", folder, folder) if name == "compare" else reporting))
                written = f", wrote {output.stat().st_size / 1e6:.1f} MB" if output.exists() else ""
                print(f"{size:,} records, {name}: {seconds:.1f} CPU s, {megabytes:.0f} MB{written}", flush=True)
                if name == "html" and size <= PAGE_SIZE_LIMIT:
                    elapsed, busy = map(statistics.median, zip(*opening_seconds(output), strict=True))
                    print(f"  opens in {elapsed:.2f} s, {busy:.2f} CPU s (load average {os.getloadavg()[0]:.1f})")


if __name__ == "__main__":
    main()
