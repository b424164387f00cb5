"""How far and how fast `edge-cts reduce` shrinks the 60-operator networks of hidden_defects.py, start-up included.

python benchmarks/reduction_cost.py OUTPUT_DIR [DEFECT ...]
"""

import argparse
import contextlib
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

NETWORKS = Path(__file__).with_name("hidden_defects.py")
DEFECTS = ("softmax_layout", "addmm_scalars", "shared_weight_batch_norm", "mutable_weight", "non_rank4_nhwc")


def cpu_seconds(process):
    """Of the command and its fork servers, with the children that they have waited for."""
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])


def measure(defect, folder):
    output, log = folder / f"{defect}.py", folder / f"{defect}.log"
    command = [sys.executable, "-m", "edge_cts", "reduce", f"hidden/{defect}", "--cases", str(NETWORKS)]
    started, cpu = time.monotonic(), 0.0
    with log.open("w") as file:
        process = psutil.Popen(
            [*command, "--backend", "xnnpack", "--output", str(output)], stdout=file, stderr=subprocess.STDOUT
        )
        # The servers are killed in the end, so their time must be read while they live.
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                cpu = max(cpu, cpu_seconds(process))
            time.sleep(0.5)
    text = log.read_text()
    summary = re.search(r"Reduced from (\d+) operators to (\d+) operator.* and (\d+) candidate", text)
    if summary is None:
        return f"{defect}: not reduced; see {log}"
    before, after, candidates = summary.groups()
    culprit = re.findall(r"^  culprit +(.*)", text, re.MULTILINE)[-1]
    cost = f"{candidates} candidates, {cpu:.0f} CPU s, {time.monotonic() - started:.0f} s"
    return f"{defect}: {before} -> {after} operators, {cost}; {culprit}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("defects", nargs="*", default=DEFECTS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.defects:
        print(measure(name, arguments.folder), flush=True)
