"""Samples from PyTorch's OpInfo database, for operators whose corner cases it knows better than we do.

OpInfo gives the shapes and arguments. Floating-point data is drawn again from numpy, like that of any other case.
Which sample an id stands for can change with torch's version, so these carry the tag `opinfo`.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.operands import Operand, X, case

_SAMPLES = 4
_OPERATORS = """
    addmm amax as_strided baddbmm cat constant_pad_nd cumsum diagonal expand flip gather index_select logsumexp matmul
    mean permute repeat roll scatter_add select slice split_with_sizes squeeze stack sum topk transpose unfold unsqueeze
    var view nn.functional.avg_pool2d nn.functional.conv1d nn.functional.conv2d nn.functional.conv_transpose2d
    nn.functional.linear nn.functional.max_pool2d nn.functional.pixel_shuffle nn.functional.prelu softmax
"""


def cases() -> Iterator[Case]:
    for name in _OPERATORS.split():
        for index in range(_SAMPLES):
            short, build = name.removeprefix("nn.functional."), functools.partial(_build, name, index)
            yield Case(
                f"opinfo/{short}/{index}", build, tags=frozenset({"opinfo", "float32"}), core=False, packable=True
            )


def _build(name: str, index: int, rng: np.random.Generator) -> Model:
    operator, samples = _entry(name)
    sample = samples[index * (len(samples) - 1) // (_SAMPLES - 1)]
    args, kwargs = tree_map_only(torch.Tensor, _operand, ((sample.input, *sample.args), sample.kwargs))
    # In a layer, all but the first are weights.
    if name.startswith("nn."):
        args = (args[0], *tree_map_only(Operand, Operand.as_constant, args[1:]))
    return case("sample", operator, *args, **kwargs).build(rng)


@functools.cache
def _entry(name: str) -> tuple[Callable[..., Any], list[Any]]:
    info = next(info for info in _database() if info.name == name and not info.variant_test_name)
    return info.op, list(info.sample_inputs("cpu", torch.float32))


def _database() -> list[Any]:
    """It takes seconds to import, and changes torch's global settings, so only a case's own process does it."""
    # Over half of that time is SciPy's, which gives only reference results, and is optional.
    hidden = sys.modules.setdefault("scipy", None) is None  # type: ignore[arg-type]
    try:
        from torch.testing._internal.common_methods_invocations import op_db
    finally:
        if hidden:
            del sys.modules["scipy"]
    return op_db


def _operand(tensor: torch.Tensor) -> Any:
    operand = X(*tensor.shape)
    return operand if tensor.is_floating_point() else operand.exactly(tensor.numpy()).of(tensor.dtype)
