"""The cases of test_index_put.py, and the level from which each is checked in each way."""

from dataclasses import replace

from edge_cts.conformance.case import Case, Level
from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.suites.index_put.catalogue import NAMED, generate
from edge_cts.conformance.suites.index_put.forms import Form

# Compiling for the emulator takes seconds, and that sets these sizes.
SMOKE = ("kv_cache", "split_square")
STANDARD_FORMS, FULL_FORMS = 100, 160
REFERENCE_FORMS_ON_EMULATOR = 40


def _row(name: str, form: Form, level: Level) -> Row:
    return Row(f"lowerings/index_put/{name}", "qnn", form, level, form.precision, "host", emulated=True)


_NAMED = [_row(f"named/{name}", form, "smoke" if name in SMOKE else "standard") for name, form in NAMED.items()]
_GENERATED = [
    _row(f"generated/{seed:03}-{form}", form, "standard" if seed < STANDARD_FORMS else "full")
    for seed, form in enumerate(map(generate, range(FULL_FORMS)))
]
ROWS = [*_NAMED, *_GENERATED]
REFERENCE_IN_INTERPRETER = [replace(row, target=None, emulated=False) for row in ROWS]
REFERENCE_ON_EMULATOR = [
    *(replace(row, level="standard") for row in _NAMED),
    *(replace(row, level="full") for row in _GENERATED[:REFERENCE_FORMS_ON_EMULATOR]),
]
CASES = [Case(row.id, row.case.build, ("index_put",)) for row in ROWS]
