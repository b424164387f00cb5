"""Holds the interpreters against real runs: how many cases they decide, and whether they accuse a passing one.

    edge-cts run --backend B --level standard --results real
    python tools/interpreter_coverage.py real

It prints a line for each case that does not simply pass and agree, and then a table. It exits with 1 if a case that
passes for real is accused.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

from edge_cts.conformance.diagnosis.lowerings import Agreement, LoweringFinding, interpret_delegates
from edge_cts.conformance.diagnosis.trials import Trials
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import CATALOGUE, Address, cases_in
from edge_cts.reports.records import Record, Verdict
from edge_cts.reports.runs import read_results


def finding_of(runner: Runner, record: Record) -> LoweringFinding:
    reply = Trials(runner, record.backend, str(record.precision)).probe(interpret_delegates, Address(record.id))
    return reply.value if reply.ok else LoweringFinding(Agreement.UNDETERMINED, "the lowering crashed or hung")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the folder of a real run")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one in N of the cases")
    parser.add_argument("--case", action="append", default=[], metavar="ID", help="take only these")
    arguments = parser.parse_args()
    run, records = read_results(arguments.results)
    variants: dict[str, list[Record]] = {}
    for record in records:
        ran = record.delegated and (record.verdict is Verdict.PASS or record.verdict.failed)
        known = record.kind == "execution" and record.id in cases_in(CATALOGUE)
        if ran and known and record.id in (arguments.case or [record.id]):
            variants.setdefault(record.variant, []).append(record)

    counts: Counter[tuple[str, bool, Agreement]] = Counter()
    for variant, chosen in variants.items():
        with Runner(Settings(seed=run.seed, backend_options=chosen[0].backend_options)) as runner:
            for record in sorted(chosen, key=lambda record: record.id)[:: arguments.every]:
                finding = finding_of(runner, record)
                counts[variant, record.verdict.failed, finding.status] += 1
                if record.verdict.failed or finding.status is not Agreement.AGREES:
                    headline = finding.detail.partition("\n")[0]
                    print(f"{variant} {record.id}: {record.verdict}, {finding.status}: {headline}", flush=True)

    print("\n| Run | For real | " + " | ".join(Agreement) + " |\n" + "| --- " * (len(Agreement) + 2) + "|")
    for variant, failed in itertools.product(variants, (False, True)):
        row = " | ".join(str(counts[variant, failed, status]) for status in Agreement)
        print(f"| {variant} | {'fails' if failed else 'passes'} | {row} |")
    return int(any(not failed and status.accuses for _, failed, status in +counts))


if __name__ == "__main__":
    sys.exit(main())
