"""Holds the interpreters against real runs: how many cases they decide, and whether they accuse a passing one.

    edge-cts run --backend qnn --level standard --results real
    python tools/interpreter_coverage.py real

It prints a line for each case that does not simply pass and agree, and then a table. It exits with 1 if a case that
passes for real is accused.
"""

import argparse
import gc
import itertools
import multiprocessing
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.diagnosis.interpretation import interpret_together
from edge_cts.conformance.diagnosis.lowerings import Agreement, LoweringFinding
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.packing import PACK_SIZE
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import read_results

ACCUSED = (Agreement.DIFFERS, Agreement.RAISED)


def interpret(records: Sequence[Record], seed: int) -> list[LoweringFinding]:
    cases = [cases_in(CATALOGUE)[record.id] for record in records]
    return interpret_together(cases, adapter_named(records[0].backend), str(records[0].precision), seed)


class Worker:
    """A forked child, replaced when a lowering kills it."""

    def __init__(self, seed: int) -> None:
        self.seed, self.pool = seed, self._start()

    def findings(self, records: Sequence[Record]) -> Iterator[tuple[Record, LoweringFinding]]:
        """Only agreement is taken from a shared program."""
        try:
            found = self.pool.submit(interpret, records, self.seed).result()
        except BrokenProcessPool:
            self.pool = self._start()
            found = [LoweringFinding(Agreement.UNDETERMINED, "the lowering crashed")] * len(records)
        settled = [len(records) == 1 or finding.status is Agreement.AGREES for finding in found]
        yield from itertools.compress(zip(records, found, strict=True), settled)
        rest = [record for record, done in zip(records, settled, strict=True) if not done]
        for part in filter(None, (rest[: len(rest) // 2], rest[len(rest) // 2 :])):
            yield from self.findings(part)

    @staticmethod
    def _start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def groups(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """Cases that pass share a program, as most of a lowering is fixed cost."""
    shared = [r for r in records if r.verdict is Verdict.PASS and cases_in(CATALOGUE)[r.id].packable]
    yield from (shared[at : at + PACK_SIZE] for at in range(0, len(shared), PACK_SIZE))
    yield from ([record] for record in records if record not in shared)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the folder of a real run of xnnpack or qnn")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one in N of the cases")
    parser.add_argument("--case", action="append", default=[], metavar="ID", help="take only these")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # A fork after torch has used two threads hangs.
    run, records = read_results(arguments.results)
    variants: dict[str, list[Record]] = {}
    for record in records:
        ran = record.verdict is Verdict.PASS or (record.verdict.failed and record.delegated)
        known = record.kind == "execution" and record.backend in ("xnnpack", "qnn") and record.id in cases_in(CATALOGUE)
        if ran and known and record.id in (arguments.case or [record.id]):
            variants.setdefault(record.variant, []).append(record)

    counts: Counter[tuple[str, bool, Agreement]] = Counter()
    for variant, chosen in variants.items():
        batches = list(groups(sorted(chosen, key=lambda record: record.id)[:: arguments.every]))
        adapter_named(chosen[0].backend)  # Loaded once, for every child.
        apply_speedups()
        gc.freeze()
        worker = Worker(run.seed)
        for record, finding in itertools.chain.from_iterable(map(worker.findings, batches)):
            counts[variant, record.verdict.failed, finding.status] += 1
            if record.verdict.failed or finding.status is not Agreement.AGREES:
                headline = finding.detail.partition("\n")[0]
                print(f"{variant} {record.id}: {record.verdict}, {finding.status}: {headline}", flush=True)
        worker.pool.shutdown()

    print("\n| Run | For real | " + " | ".join(Agreement) + " |\n" + "| --- " * (len(Agreement) + 2) + "|")
    for variant, failed in itertools.product(variants, (False, True)):
        row = " | ".join(str(counts[variant, failed, status]) for status in Agreement)
        print(f"| {variant} | {'fails' if failed else 'passes'} | {row} |")
    return int(any(not failed and status in ACCUSED for _, failed, status in +counts))


if __name__ == "__main__":
    sys.exit(main())
