"""Holds lowerings of index_put to QNN against the reference."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from edge_cts.conformance.case import Level
from edge_cts.conformance.checks import Check
from edge_cts.conformance.harness.outcome import Outcome
from edge_cts.conformance.suites.index_put import comparison
from edge_cts.conformance.suites.index_put.catalogue import NAMED, generate
from edge_cts.conformance.suites.index_put.forms import Form
from edge_cts.reference.qnn import lower_index_put

__all__ = ["checks"]

# Compiling for the emulator takes seconds, and that sets these sizes.
SMOKE = ("kv_cache", "split_square")
STANDARD_FORMS, FULL_FORMS = 100, 160
REFERENCE_FORMS_ON_EMULATOR = 40


def checks(implementations: Sequence[str]) -> Iterator[Check]:
    for name, form in NAMED.items():
        level: Level = "smoke" if name in SMOKE else "standard"
        yield from _checks_of(f"named/{name}", form, implementations, level, replay="standard")
    for seed in range(FULL_FORMS):
        form, level = generate(seed), "standard" if seed < STANDARD_FORMS else "full"
        replay: Level | None = "full" if seed < REFERENCE_FORMS_ON_EMULATOR else None
        yield from _checks_of(f"generated/{seed:03}-{form}", form, implementations, level, replay)


def _checks_of(
    case: str, form: Form, implementations: Sequence[str], level: Level, replay: Level | None
) -> Iterator[Check]:
    """`replay` is the level from which the reference's graph is also run on the emulator."""

    def check(implementation: str, run: Callable[[], Outcome], level: Level, emulated: bool = True) -> Check:
        target = "host" if emulated else None
        return Check(f"lowerings/index_put/{case}", "qnn", implementation, run, level, form.precision, target, emulated)

    for name in implementations:
        yield check(name, partial(comparison.check_named, form, name), level)
    if not implementations:
        yield check("reference", partial(comparison.check_function, form, lower_index_put), level, emulated=False)
        yield check("IndexPutVisitor", partial(comparison.check_builder, form), level)
        if replay:
            yield check("reference-on-emulator", partial(comparison.check_reference_on_emulator, form), replay)
