"""One row for each pass of the real pipelines, and all that comes from those rows. `rows` says how one is written."""

import dataclasses
import importlib.metadata
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from packaging.version import Version

from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.suites.transforms import edge, qnn, qnn_decompositions, to_executorch, xnnpack
from edge_cts.conformance.suites.transforms.rows import Pass, PassCase, Pipeline

# These passes run under every adapter. The portable one is the cheapest, but cannot quantize.
_EDGE_BACKENDS = {"fp32": "portable", "fp16": "portable", "int8": "xnnpack"}
PIPELINES = (
    Pipeline("edge", "Edge", edge.PASSES, at="fp32", backends=_EDGE_BACKENDS),
    Pipeline("xnnpack", "XNNPACK", xnnpack.PASSES, at="fp32", in_delegate=True),
    Pipeline("qnn", "QNN", {**qnn_decompositions.PASSES, **qnn.PASSES}, at="fp16"),
    Pipeline(
        "to_executorch", "`to_executorch`", to_executorch.PASSES, at="fp32", to_executorch=True, backends=_EDGE_BACKENDS
    ),
)
_VERSION = Version(importlib.metadata.version("executorch")).release
INSTALLED = object()  # as an implementation: the passes of the installed ExecuTorch


def _dotted_name(function: Callable[..., Any]) -> str:
    function = function.func if isinstance(function, partial) else function
    return f"{function.__module__}.{function.__name__}"


def is_installed(row: Pass | PassCase) -> bool:
    ended = isinstance(row, PassCase) and row.until and Version(row.until).release <= _VERSION
    return Version(row.since).release <= _VERSION and not ended


def _installed_cases() -> Iterator[tuple[Pipeline, PassCase]]:
    for pipeline in PIPELINES:
        yield from ((pipeline, each) for each in pipeline.cases() if is_installed(each.real) and is_installed(each))


def _reference_rows() -> Iterator[Row]:
    for pipeline, each in _installed_cases():
        if each.expects == "reference" and (reference := each.real.reference):
            built_in = {"reference": {each.real.name: reference.function}, each.real.name: INSTALLED}
            backend = pipeline.backends.get(each.at, pipeline.name)
            yield Row(each.case.id, backend, each, each.case.level, implementations=built_in)


def _pipeline_rows() -> Iterator[Row]:
    for pipeline, each in _installed_cases():
        for precision in each.at.split() if each.expects != "reference" else ():
            yield Row(each.case.id, pipeline.backends.get(precision, pipeline.name), each, each.case.level, precision)


def _shared_rows() -> Iterator[Row]:
    for row in _pipeline_rows():
        if reference := row.case.real.reference:
            yield dataclasses.replace(
                row, level="standard", implementations={"reference": {row.case.real.name: reference.function}}
            )


CASES: Mapping[str, PassCase] = {each.case.id: each for pipeline in PIPELINES for each in pipeline.cases()}
# By the name of each real pass: its reference, and the dotted name of that.
REFERENCE_PASSES: Mapping[str, Callable[..., Any]] = {
    real.name: real.reference.function for each in PIPELINES for real in each.passes if real.reference
}
REFERENCES: Mapping[str, str] = {name: _dotted_name(function) for name, function in REFERENCE_PASSES.items()}
# Likewise of its invariant.
INVARIANTS: Mapping[str, str] = {
    real.name: _dotted_name(real.invariant) for each in PIPELINES for real in each.passes if real.invariant
}
REFERENCE_ROWS = list(_reference_rows())
PIPELINE_ROWS = list(_pipeline_rows())
SHARED_ROWS = list(_shared_rows())  # the cases of the real passes, for their references
COVERAGE_ROWS = [Row(f"passes/{each.name}/all_have_cases", each.name, each) for each in PIPELINES if not each.backends]
