"""The shipped cases. docs/lookup/cases.md says how they are made."""

import itertools
from collections.abc import Iterator

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue import (
    blocks,
    chains,
    convolutions,
    core_aten,
    elementwise,
    indexing,
    matrices,
    movement,
    near_misses,
    normalization,
    opinfo,
    pooling,
    pretrained,
    reductions,
    sharing,
    storage,
)
from edge_cts.conformance.catalogue.levels import with_core, with_level

_OPERATORS = (convolutions, matrices, normalization, pooling, elementwise, reductions, movement, indexing)
_OTHERS = (core_aten, opinfo, chains, sharing, storage, near_misses, blocks, pretrained)


def cases() -> Iterator[Case]:
    of_operators = (with_core(case) for module in _OPERATORS for case in module.cases())
    return map(with_level, itertools.chain(of_operators, *(module.cases() for module in _OTHERS)))
