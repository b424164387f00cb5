"""What an input is to the model, as far as its values, its name and the operators that read it tell."""

import re
from collections.abc import Iterator
from enum import Enum, auto

import torch
from torch.fx import Node

from edge_cts.reference.programs.queries import base_name

_MASK_NAME = re.compile("mask|keep|valid|pad", re.IGNORECASE)
_MASKING_VALUE = -1e4  # or lower, in a mask that is added to scores
_PASSING_ON = {"to", "_to_copy", "type_as", "view", "reshape", "unsqueeze", "squeeze", "expand", "slice", "contiguous"}
_READING_MASKS = {"rsub", "eq", "ne", "logical_not"}
# With the position of the argument. PyTorch does not check that it is in order, and then gives anything.
_READING_SORTED = {("searchsorted", 0), ("bucketize", 1), ("embedding_bag", 2), ("_embedding_bag", 2)}


class Kind(Enum):
    MASK = auto()
    SORTED = auto()  # boundaries or offsets
    DISCRETE = auto()  # such as token ids, indices and positions
    CONTINUOUS = auto()


def kind_of(tensor: torch.Tensor, node: Node) -> Kind:
    uses = set(_uses(node))
    if uses & _READING_SORTED:
        return Kind.SORTED
    if tensor.is_complex():
        return Kind.CONTINUOUS
    low, high = (float(each) for each in tensor.double().aminmax())
    zero = tensor == 0
    if not tensor.is_floating_point():
        return Kind.MASK if low >= 0 and high <= 1 else Kind.DISCRETE
    if low == high:
        # torch.ones and torch.zeros stand in for data as often as for masks.
        used_as_mask = _MASK_NAME.search(node.name) or any(name in _READING_MASKS for name, _ in uses)
        return Kind.MASK if low in (0, 1) and used_as_mask else Kind.CONTINUOUS
    if (zero | (tensor == 1)).all() or (zero.any() and (zero | (tensor <= _MASKING_VALUE)).all()):
        return Kind.MASK
    return Kind.CONTINUOUS


def _uses(node: Node) -> Iterator[tuple[str, int]]:
    for user in node.users:
        name = base_name(str(user.target))
        if name in _PASSING_ON:
            yield from _uses(user)
        else:
            yield from ((name, position) for position, argument in enumerate(user.args) if argument is node)
