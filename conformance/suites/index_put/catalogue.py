"""The forms that are checked: a table of named ones, and an endless seeded supply."""

from math import prod

import numpy as np
import torch

from edge_cts.conformance.suites.index_put.forms import Form, Index
from edge_cts.reference.emitted.graph import Shape

PAIR, ONE, SCALAR = Index((2,)), Index((1,)), Index(())

NAMED = {
    "rows": Form((5, 4), (PAIR,), (2, 4)),
    "rows_int32": Form((5, 4), (Index((2,), "int32"),), (2, 4)),
    "vector": Form((6,), (Index((3,)),), (3,)),
    "columns": Form((3, 5), (None, PAIR), (3, 2)),
    "kv_cache": Form((1, 4, 16, 8), (None, None, ONE), (1, 4, 1, 8)),
    "kv_cache_prefill": Form((2, 3, 8, 4), (None, None, Index((5,))), (2, 3, 5, 4)),
    "trailing_none": Form((5, 3), (PAIR, None), (2, 3)),
    "trailing_none_square": Form((5, 2), (PAIR, None), (2, 2)),
    "none_on_both_sides": Form((3, 5, 4), (None, PAIR, None), (3, 2, 4)),
    "points": Form((5, 4), (PAIR, PAIR), (2,)),
    "points_of_slices": Form((5, 4, 3), (PAIR, PAIR), (2, 3)),
    "adjacent_after_none": Form((3, 5, 4), (None, PAIR, PAIR), (3, 2)),
    "split": Form((5, 4, 3), (PAIR, None, PAIR), (2, 4)),
    "split_square": Form((5, 2, 3), (PAIR, None, PAIR), (2, 2)),
    "split_by_two": Form((4, 2, 3, 4), (PAIR, None, None, PAIR), (2, 2, 3)),
    "split_after_none": Form((3, 4, 2, 4), (None, PAIR, None, PAIR), (2, 3, 2)),
    "broadcast_one": Form((5, 4), (Index((3,)), ONE), (3,)),
    "broadcast_outer": Form((5, 4), (Index((2, 1)), Index((3,))), (2, 3)),
    "index_rank_0": Form((5, 4), (SCALAR,), (4,)),
    "index_rank_0_split": Form((3, 4, 5), (SCALAR, None, PAIR), (2, 4)),
    "index_rank_2": Form((7, 3), (Index((2, 3)),), (2, 3, 3)),
    "index_rank_2_after_none": Form((3, 7), (None, Index((2, 2))), (3, 2, 2)),
    "index_rank_3": Form((9,), (Index((2, 2, 2)),), (2, 2, 2)),
    "constant_index": Form((5, 4), (Index((2,), constant=True),), (2, 4)),
    "constant_negative": Form((5, 4), (Index((2,), "int32", negative=True, constant=True),), (2, 4)),
    "negative": Form((5, 4), (Index((2,), negative=True),), (2, 4)),
    "negative_column": Form((3, 5), (None, Index((2,), "int32", negative=True)), (3, 2)),
    "empty": Form((5, 4), (Index((0,)),), (0, 4)),
    "empty_scalar_value": Form((5, 4), (None, Index((0,))), ()),
    "accumulate_duplicates": Form((5, 4), (Index((3,)),), (3, 4), accumulate=True),
    "accumulate_columns": Form((2, 3), (None, Index((5,))), (2, 5), accumulate=True),
    "scalar_value": Form((5, 4), (PAIR,), ()),
    "broadcast_value_row": Form((5, 4), (PAIR,), (4,)),
    "broadcast_value_column": Form((5, 4), (PAIR,), (2, 1)),
    "mask": Form((5, 4), (Index((5,), "bool"),), ()),
    "mask_of_elements": Form((3, 4), (Index((3, 4), "bool"),), ()),
    "int8_rows": Form((5, 4), (PAIR,), (2, 4), precision="int8"),
    "int8_kv_cache": Form((1, 2, 6, 4), (None, None, ONE), (1, 2, 1, 4), precision="int8"),
    "int8_narrow_values": Form((5, 4), (PAIR,), (2, 4), precision="int8", narrow_values=True),
    "int8_accumulate": Form((5, 4), (Index((3,)),), (3, 4), accumulate=True, precision="int8"),
    "16bit_rows": Form((5, 4), (PAIR,), (2, 4), precision="16a8w"),
    "16bit_narrow_values": Form((5, 4), (PAIR,), (2, 4), precision="16a8w", narrow_values=True),
}


def generate(seed: int) -> Form:
    """Each trait is rare enough that many forms have only one, so that one defect does not hide the others."""
    rng = np.random.RandomState(seed)  # Unlike Generator, its stream is frozen, and case ids depend on it.

    def chance(probability: float) -> bool:
        return bool(rng.random_sample() < probability)

    def pick(*options: int) -> int:
        return options[rng.randint(len(options))]

    def thinned(shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        return tuple(1 if chance(0.4) else size for size in shape[rng.randint(len(shape) + 1) :])

    rank = pick(1, 2, 2, 3, 3, 3, 4, 4, 5)
    axes = sorted(rng.permutation(rank)[: pick(1, 1, 1, 2, 2, 3)].tolist())
    block = tuple(pick(1, 2, 2, 3) for _ in range(pick(0, 1, 1, 1, 1, 1, 1, 2, 2, 3)))
    if block and chance(0.05):
        block = (0, *block[1:])
    shapes = {axis: thinned(block) if len(axes) > 1 and chance(0.3) else block for axis in axes}
    if len(axes) > 1 and len(block) > 1 and chance(0.5):  # an outer product
        shapes[axes[0]], shapes[axes[-1]] = (*block[:-1], 1), block[-1:]

    # An index has distinct entries if its axis has room. One that spans the block is enough to avoid duplicates.
    accumulate, negative = chance(0.2), chance(0.15)
    spanning = next((axis for axis in axes if shapes[axis] == block), None)
    sizes = [pick(1, 2, 2, 3, 4) for _ in range(rank)]
    for axis in axes:
        if not accumulate and spanning in (axis, None):
            sizes[axis] += prod(shapes[axis]) - 1 if all(shapes[axis]) else 0

    dtype = "int32" if chance(0.4) else "int64"
    indices = tuple(
        Index(shapes[axis], dtype, negative and chance(0.8), constant=chance(0.1)) if axis in shapes else None
        for axis in range(rank if chance(0.15) else axes[-1] + 1)
    )
    selection = _selection(tuple(sizes), indices)
    values = thinned(selection) if chance(0.35) else selection
    precision = "fp16" if chance(0.88) else "int8" if chance(0.7) else "16a8w"
    return Form(tuple(sizes), indices, values, accumulate, precision, precision != "fp16" and chance(0.3))


def _selection(shape: Shape, indices: tuple[Index | None, ...]) -> Shape:
    """PyTorch is asked, so that the cases do not inherit the reference's idea of the rule."""
    tensors = [index and torch.zeros(index.shape, dtype=torch.int64) for index in indices]
    return tuple(torch.ops.aten.index(torch.empty(shape), tensors).shape)
