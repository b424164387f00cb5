"""Most of a small case's lowering is fixed cost, so cases share a program. No failure is taken from a shared one."""

from collections.abc import Callable, Iterator, Sequence

from edge_cts.conformance.checks import Outcome
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.isolation import Reply
from edge_cts.conformance.harness.pipeline import Lowered
from edge_cts.conformance.harness.stages import Stage
from edge_cts.conformance.sources import Address
from edge_cts.reports.records import Verdict

PACK_SIZE = 24
_SMALLEST = 3  # fewer are cheaper alone than through a pack that may fail again


def settle_together(
    addresses: Sequence[Address], lower: Callable[[Sequence[Address]], Reply], execute: Callable[[Lowered], Reply]
) -> Iterator[tuple[Address, Outcome, str]]:
    """Each case that is settled, with the native output of the program that settled it."""
    if len(addresses) < _SMALLEST:
        return
    lowering = lower(addresses)
    if lowering.ok:
        parts = dict(zip(addresses, lowering.value.parts, strict=True))
        for address, part in parts.items():
            if not part.must_run:
                yield address, part.outcome(Verdict.DECLINED, part.declined), lowering.log
        rest = [address for address, part in parts.items() if part.must_run]
        if rest and (running := execute(lowering.value)).ok:
            for address in rest:
                outcome = pipeline.conclude(lowering.value, parts[address], running.value)
                if not outcome.verdict.failed:
                    yield address, outcome, lowering.log + running.log
            return
    elif lowering.stage is Stage.PREPARE:
        rest = [address for address in addresses if address.id != lowering.facts.get("case")]
    else:
        rest = list(addresses)
    if lowering.timed_out:
        return
    third = -(-len(rest) // 3)
    # Without the cases that are out of the way, the rest may do. If none is, look for the culprit.
    groups = [rest] if len(rest) < len(addresses) else [rest[at : at + third] for at in range(0, len(rest), third)]
    for group in groups:
        yield from settle_together(group, lower, execute)
