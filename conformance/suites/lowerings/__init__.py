"""The cases of test_lowerings.py, under the builders that they are about.

A case under outside/ lies just beyond what its builder takes. It may be declined, and must not be lowered wrongly.
"""

from collections.abc import Collection, Iterator
from typing import Any

from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.suites.lowerings import arguments, options, qnn, quantized, shared
from edge_cts.conformance.suites.lowerings.rows import At, has_executorch
from edge_cts.conformance.suites.lowerings.unreachable import UNREACHABLE
from edge_cts.reference.lowerings import rule_for
from edge_cts.reference.lowerings.driver import Driver, is_foldable
from edge_cts.reference.lowerings.quantization import grid_of
from edge_cts.reference.lowerings.site import short_name
from edge_cts.reference.lowerings.sizes import size_of
from edge_cts.reference.qnn.rules import RULES

__all__ = ["CASES", "PRECISIONS", "REFERENCES", "ROWS", "SMOKE", "UNREACHABLE"]

PRECISIONS = {"xnnpack": "fp32", "qnn": "fp16"}
SMOKE = ("convolution/plain", "softmax/after_convolution")
_TABLES = (
    (shared.BUILDERS, PRECISIONS),
    (arguments.BUILDERS, PRECISIONS),
    (options.BUILDERS, {"xnnpack": "fp32"}),
    (qnn.BUILDERS, {"qnn": "fp16"}),
    (quantized.BUILDERS, dict.fromkeys(PRECISIONS, "int8")),
)
# These emit no op. Constants are computed while lowering, and the integers of a weight are found again from its grid.
_WITHOUT_A_RULE = {
    "getitem": Driver,
    "sym_size": size_of,
    **dict.fromkeys(("arange", "full", "scalar_tensor", "quantize_per_channel"), is_foldable),
    "quantize_per_channel_group": is_foldable,
    **dict.fromkeys(("dequantize_per_channel", "dequantize_per_channel_group"), grid_of),
}
_NAMED_WITHOUT_ATEN = ("getitem", "scalar_tensor.default", "sym_size.int")


def _installed() -> Iterator[tuple[str, Collection[str], list[At]]]:
    """The names of some builders, the backends that have them unless a name says otherwise, and their cases."""
    for table, precisions in _TABLES:
        for names, listed in table.items():
            cases = (each if isinstance(each, At) else At(each, precisions) for each in listed)
            if installed := [each for each in cases if has_executorch(each.since)]:
                yield names, precisions, installed


def _references() -> Iterator[tuple[str, Any]]:
    for names, backends, _cases in _installed():
        for only, _, name in (each.rpartition(":") for each in names.split()):
            op = f"aten.{name}" if name.count(".") < 2 else name
            for backend in [only] if only else backends:
                own = RULES.get(short_name(op)) if backend == "qnn" else None
                reference = own or rule_for(op) or _WITHOUT_A_RULE[short_name(op)]
                yield f"{backend}:{name if name in _NAMED_WITHOUT_ATEN else op}", reference


_INSTALLED = [each for *_, cases in _installed() for each in cases]
CASES = [each.case for each in _INSTALLED]
ROWS = [
    Row(f"lowerings/{backend}/{case.id}", backend, case, "smoke" if case.id in SMOKE else "standard", precision)
    for backend in PRECISIONS
    for case, precision in ((each.case, each.precisions.get(backend)) for each in _INSTALLED)
    if precision
]
# From a builder's name to the dotted name of its reference.
REFERENCES = {name: f"{reference.__module__}.{reference.__name__}" for name, reference in _references()}
