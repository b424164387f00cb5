"""The shipped cases. docs/cases.md says how they are made."""

import dataclasses
from collections.abc import Iterator

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue import (
    blocks,
    chains,
    convolutions,
    elementwise,
    indexing,
    matrices,
    movement,
    normalization,
    opinfo,
    pooling,
    pretrained,
    reductions,
    sharing,
)
from edge_cts.conformance.catalogue.smoke import SMOKE

_OPERATORS = (convolutions, matrices, normalization, pooling, elementwise, reductions, movement, indexing, opinfo)
_GRAPHS = (chains, sharing, blocks, pretrained)


def cases() -> Iterator[Case]:
    for module in (*_OPERATORS, *_GRAPHS):
        for case in module.cases():
            yield dataclasses.replace(case, level="smoke", core=True) if case.id in SMOKE else case
