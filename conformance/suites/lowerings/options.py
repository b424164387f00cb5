"""What reaches XNNPACK's builders only if a user's script asks for it. Each recipe is made in the child."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.backends.recipe import Recipe
from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.lowerings.rows import IMAGE, MATRIX, At, Table, at

_LINEAR = W(4, 5), W(4)


def _lowered_by(recipe: Callable[[], Recipe], plain: Case) -> Case:
    return replace(plain, build=lambda rng: replace(plain.build(rng), recipe=recipe()))


def _linear_decomposed() -> Recipe:
    """As `to_edge` leaves it. Only a strict export notes which nodes came from one linear."""
    from executorch.backends.xnnpack.partition import config, xnnpack_partitioner

    configs = [each for each in config.ALL_PARTITIONER_CONFIGS if each is not config.LinearConfig]
    return Recipe(strict=True, partitioners=[xnnpack_partitioner.XnnpackPartitioner(configs)])


def _partitioner(name: str) -> Recipe:
    from executorch.backends.xnnpack.partition import xnnpack_partitioner

    return Recipe(partitioners=[getattr(xnnpack_partitioner, name)()])


def _without_dim_order() -> Recipe:
    from executorch.exir import EdgeCompileConfig

    return Recipe(edge_config=EdgeCompileConfig(_skip_dim_order=True))


def _two_layers(x: Tensor, first: Tensor, bias: Tensor, second: Tensor) -> Tensor:
    return F.linear(F.linear(x, first, bias).relu(), second)


def _only(precision: str, partitioner: str) -> At:
    layer = case(f"options/only_{precision}", F.linear, X(1, 5), *_LINEAR)
    return at(_lowered_by(partial(_partitioner, partitioner), layer), xnnpack=precision)


BUILDERS: Table = {
    "linear.default": [
        _lowered_by(_linear_decomposed, case("options/decomposed", _two_layers, MATRIX, *_LINEAR, W(4, 4))),
        _lowered_by(_linear_decomposed, case("options/decomposed_rank3", _two_layers, X(2, 3, 5), *_LINEAR, W(4, 4))),
        _only("fp32", "XnnpackFloatingPointPartitioner"),
        _only("int8", "XnnpackQuantizedPartitioner"),
        _only("int8-dynamic", "XnnpackDynamicallyQuantizedPartitioner"),
    ],
    "clone.default": [_lowered_by(_without_dim_order, case("options/no_dim_order", torch.clone, IMAGE))],
}
