"""The models behind checks of passes and lowerings, as cases, so that what those checks find can be diagnosed."""

from dataclasses import replace

from edge_cts.conformance.case import Case
from edge_cts.conformance.suites import constant_propagation, index_put, lowerings, transforms
from edge_cts.conformance.suites.partitioner import cases as partitioner

_MODEL = frozenset({"model"})
MODEL_OF = "model-of/"  # before the id of a check of one pass, so that no known defect names its model


def precision_of(id: str) -> str | None:
    """For a check that has one of its own."""
    return next((row.precision for row in (*partitioner.ROWS, *index_put.ROWS, *lowerings.ROWS) if row.id == id), None)


def cases() -> list[Case]:
    return [
        *(replace(row.case, id=row.id, tags=row.case.tags | _MODEL) for row in lowerings.ROWS),
        *(row.case.case for row in partitioner.ROWS),
        *(replace(case, subject=(), tags=_MODEL) for case in index_put.CASES),
        *(replace(row.case.case, id=row.id, tags=_MODEL) for row in constant_propagation.DELEGATED_ROWS),
        *(replace(each.case, id=MODEL_OF + id, subject=(), tags=_MODEL) for id, each in transforms.CASES.items()),
    ]
