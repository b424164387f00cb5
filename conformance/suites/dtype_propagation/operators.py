"""One-line programs of `x` and `y`, each tried on every pair of dtypes and of ranks that eager PyTorch accepts."""

import itertools
import re
from collections.abc import Iterator

import torch

from edge_cts.conformance.suites.dtype_propagation.trials import Trial
from edge_cts.reference.torchscript import api

DTYPES = (
    torch.bool,
    torch.uint8,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
)
_RANK_PAIRS = ((0, 0), (0, 2), (2, 0), (1, 1), (1, 2), (2, 2), (4, 4))
_RANKS = (0, 1, 2, 4)

_UNARY = """abs neg relu sigmoid tanh exp log sqrt rsqrt sin erf floor round sign reciprocal square logical_not
    bitwise_not isnan sum mean prod argmax any std clone flatten nonzero zeros_like"""
_BINARY = """add sub mul div floor_divide remainder pow atan2 maximum minimum eq lt logical_and bitwise_and copysign
    matmul outer"""

# Statements are separated by semicolons, and the last is the result. TorchScript writes a dtype as its number.
PROGRAMS = {
    **{name: f"torch.{name}(x)" for name in _UNARY.split()},
    **{name: f"torch.{name}(x, y)" for name in _BINARY.split()},
    "add_int": "x + 2",
    "mul_float": "x * 2.5",
    "mul_size": "y * x.numel()",
    "mul_item": "y * x.max().item()",
    "div_floor": "torch.div(x, y, rounding_mode='floor')",
    "div_none": "torch.div(x, y, rounding_mode=None)",
    "clamp_float": "torch.clamp(x, None, 0.5)",
    "where": "torch.where(x > 0, x, y)",
    "masked_fill": "x.masked_fill(y > 0, 1)",
    "gelu_tanh": "torch.ops.aten.gelu(x, approximate='tanh')",
    "sum_keepdim": "x.sum([0], True) + y",
    "sum_to_no_dimensions": "x.flatten().sum([0]) + y",
    "sum_dtype": "x.sum(dtype=torch.float64)",
    "cumsum": "x.cumsum(0)",
    "softmax_dtype": "x.softmax(0, dtype=torch.float32)",
    "to_dtype": "x.to(torch.int16)",
    "to_dtype_of": "x.to(y.dtype)",
    "type_as": "x.type_as(y)",
    "view_copy_dtype": "torch.view_copy(x, dtype=torch.int32)",
    "full_like": "torch.full_like(x, 2.5)",
    "arange": "torch.arange(x.numel()) * y.sum()",
    "ones_of_size": "torch.ones(x.size()) * y",
    "tensor_literal": "torch.tensor(1.5) * x",
    "reshape": "x.reshape([2, 2]) * y",
    "permute": "x.permute([1, 0])",
    "select": "x.flatten()[0] + y",
    "index": "x[y.long().flatten()]",
    "embedding": "torch.embedding(x, y)",
    "linear": "torch.ops.aten.linear(x, y, None)",
    "conv2d": "torch.conv2d(x, y, None, [1, 1], [1, 1])",
    "max_pool2d": "torch.ops.aten.max_pool2d_with_indices(x, [2, 2])",
    "layer_norm": "torch.layer_norm(x, [2])",
    "max_dim": "torch.max(x, 0)",
    "topk": "torch.topk(x, 2)",
    "sort": "torch.sort(x, 0, True)",
    "var_mean": "torch.var_mean(x)",
    "frexp": "torch.frexp(x)",
    "cat": "torch.cat([x, y])",
    "stack": "torch.stack([x, y])",
    "chunk_unpack": "a, b = x.chunk(2); a + y",
    "unbind_index": "x.unbind(0)[0] * y",
    "quantize_per_tensor": "torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)",
    "dequantize": "torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize()",
    "add_in_place": "x.add_(y)",
    "compare_in_place": "x.gt_(y)",
    "add_after_unsqueeze_": "x.unsqueeze_(0); x + y",
    "add_after_squeeze_": "x.squeeze_(); x + y",
    "add_after_resize_": "x.resize_([1]); x + y",
}
# Whether a dimension can be squeezed depends on its size, so these are given sizes, and sizes of 1.
_NEEDS_SIZES = frozenset({"add_after_squeeze_"})


def operator_trials(name: str, seed: int) -> Iterator[Trial]:
    *statements, result = PROGRAMS[name].split("; ")
    binary = re.search(r"\by\b", PROGRAMS[name]) is not None
    header = f"def forward({'x, y' if binary else 'x'}):"
    graph = api.script("\n    ".join([header, *statements, f"return {result}"]) + "\n")
    size = 1 if name in _NEEDS_SIZES else 2
    value = 1 + seed / (2 * seed + 1)  # under 1.5, so that it is an index and a divisor in every dtype
    for ranks in _RANK_PAIRS if binary else [(rank,) for rank in _RANKS]:
        for chosen in itertools.product(DTYPES, repeat=len(ranks)):
            inputs = [torch.full([size] * rank, value, dtype=dtype) for rank, dtype in zip(ranks, chosen, strict=True)]
            yield Trial(graph, [inputs], with_sizes=name in _NEEDS_SIZES)
