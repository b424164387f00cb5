"""The shipped cases. docs/lookup/cases.md says how they are made."""

import itertools
from collections.abc import Iterator
from types import ModuleType

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue import (
    blocks,
    chains,
    control_flow,
    convolutions,
    core_aten,
    dtypes,
    elementwise,
    extents,
    indexing,
    integer_inputs,
    joins,
    language,
    long_graphs,
    matrices,
    methods,
    movement,
    near_misses,
    normalization,
    opinfo,
    pooling,
    pretrained,
    ranges,
    reductions,
    runtime,
    sharing,
    storage,
    whole_groups,
)
from edge_cts.conformance.catalogue.levels import with_core, with_level

_FAMILIES = (convolutions, matrices, normalization, pooling, elementwise, reductions, movement, indexing)
_OPERATORS = (*_FAMILIES, extents, ranges, dtypes)
_OTHERS = (core_aten, opinfo, chains, sharing, joins, storage, near_misses, blocks, whole_groups, pretrained)
_IN_USE = (control_flow, integer_inputs, language, long_graphs, methods, runtime)
MODULES = (*_OPERATORS, *_OTHERS, *_IN_USE)


def cases() -> Iterator[Case]:
    return itertools.chain.from_iterable(map(cases_of, MODULES))


def cases_of(module: ModuleType) -> Iterator[Case]:
    return map(with_level, map(with_core, module.cases()) if module in _OPERATORS else module.cases())
