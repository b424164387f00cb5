"""What can be expected of values that a random operator decides."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from edge_cts.reference.judging.expected import Array
from edge_cts.reference.judging.oracle import Oracle, widened
from edge_cts.reference.programs.queries import arguments_of, graphs_of, name_of

DRAWS = 48


def draws_random_numbers(program: ExportedProgram, inputs: Sequence[Any]) -> bool:
    """Tags alone do not say: attention and dropout carry the tag even where they draw nothing."""
    if not any(may_draw(node) for graph in graphs_of(program.graph_module) for node in graph.nodes):
        return False
    before = torch.get_rng_state()
    Oracle(program)(tree_map_only(torch.Tensor, widened, list(inputs)))
    return not torch.equal(before, torch.get_rng_state())


def may_draw(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments_of(node)
    return given.get("train") is not False and given.get("training") is not False and given.get("dropout_p") != 0


def range_of(producer: Node | None, draws: Array) -> tuple[Array, Array]:
    """The lowest and highest value of each element. `draws` holds one result for each run of the oracle."""
    name, ones = name_of(producer) if producer else "", np.ones(draws.shape[1:])
    if name in ("rand", "rand_like", "bernoulli"):
        return 0 * ones, ones
    if producer and name in ("randint", "randperm"):
        given = torch.fx.map_arg(arguments_of(producer), lambda node: None)
        low, high = given.get("low", 0), given["n" if name == "randperm" else "high"]
        high = draws.shape[1] if name == "randperm" else high
        if low is not None and high is not None:
            return low * ones, (high - 1) * ones
    reach = 3 * np.abs(draws - draws.mean(0)).max(initial=0)
    return draws.mean(0) - reach, draws.mean(0) + reach
