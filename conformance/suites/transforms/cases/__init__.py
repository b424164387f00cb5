"""The cases, by id."""

from collections.abc import Mapping

from edge_cts.conformance.suites.transforms.cases import decompositions, layouts, qnn, xnnpack
from edge_cts.conformance.suites.transforms.cases.writing import TransformCase

__all__ = ["CASES", "TransformCase"]

CASES: Mapping[str, TransformCase] = {
    each.case.id: each for module in (xnnpack, layouts, qnn, decompositions) for each in module.cases()
}
