"""One row for each pass of the real pipelines, and all that comes from those rows. `rows` says how one is written."""

import importlib.metadata
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from packaging.version import Version

from edge_cts.conformance.harness.checks.rules import Row
from edge_cts.conformance.suites.transforms import edge, qnn, qnn_decompositions, xnnpack
from edge_cts.conformance.suites.transforms.rows import PassCase, Pipeline

# These passes run under every adapter. The portable one is the cheapest, but cannot quantize.
_EDGE_BACKENDS = {"fp32": "portable", "fp16": "portable", "int8": "xnnpack"}
PIPELINES = (
    Pipeline("edge", "Edge", edge.PASSES, at="fp32", backends=_EDGE_BACKENDS),
    Pipeline("xnnpack", "XNNPACK", xnnpack.PASSES, at="fp32", in_delegate=True),
    Pipeline("qnn", "QNN", {**qnn_decompositions.PASSES, **qnn.PASSES}, at="fp16"),
)
INSTALLED = object()  # as an implementation: the passes of the installed ExecuTorch


def _dotted_name(function: Callable[..., Any]) -> str:
    function = function.func if isinstance(function, partial) else function
    return f"{function.__module__}.{function.__name__}"


def _installed_cases() -> Iterator[tuple[Pipeline, PassCase]]:
    installed = Version(importlib.metadata.version("executorch")).release
    for pipeline in PIPELINES:
        yield from ((pipeline, each) for each in pipeline.cases() if Version(each.real.since).release <= installed)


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


CASES: Mapping[str, PassCase] = {each.case.id: each for pipeline in PIPELINES for each in pipeline.cases()}
# The name of each real pass, and the dotted name of its reference.
REFERENCES: Mapping[str, str] = {
    real.name: _dotted_name(real.reference.function) for each in PIPELINES for real in each.passes if real.reference
}
REFERENCE_ROWS = list(_reference_rows())
PIPELINE_ROWS = list(_pipeline_rows())
COVERAGE_ROWS = [Row(f"passes/{each.name}/all_have_cases", each.name, each) for each in PIPELINES if not each.backends]
