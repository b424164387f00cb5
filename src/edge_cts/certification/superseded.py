"""Cases as released profiles define them, where the catalogue defines them otherwise. No level holds them.

vision@1, quantized@1, dynamic-shapes@1 and passes@1 keep a batch norm's running statistics in parameters.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.conformance.operands import Operand

MODULE, PREFIX = __name__, "superseded/"


class _Superseded(Case):
    def model(self, seed: int) -> Model:
        """An id seeds the data, so it is drawn under the one that the profile names."""
        return Case(self.id.removeprefix(PREFIX), self.build).model(seed)


def cases() -> Iterator[Case]:
    for case in cases_in(CATALOGUE).values():
        build = case.build
        if "batch_norm" in case.id and isinstance(build, partial) and any(map(_is_statistic, tree_leaves(build.args))):
            arguments = tree_map_only(_is_statistic, Operand.as_constant, build.args)
            earlier = replace(case, id=PREFIX + case.id, build=partial(build.func, *arguments))
            yield _Superseded(**vars(earlier))


def _is_statistic(leaf: object) -> bool:
    return isinstance(leaf, Operand) and leaf.role == "statistic"
