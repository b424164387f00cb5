"""Holds the reference lowerings, and ExecuTorch's XNNPACK and QNN builders, to the same cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from edge_cts.conformance.case import Level
from edge_cts.conformance.checks import Check
from edge_cts.conformance.suites.lowerings import judging
from edge_cts.conformance.suites.lowerings.cases import BY_NAME, SMOKE
from edge_cts.reference.lowerings import rule_for

__all__ = ["REFERENCES", "checks"]

_PRECISIONS = {"xnnpack": "fp32", "qnn": "fp16"}

# The operators of the builders that the cases reach: those of both backends, and then each one's own.
_SHARED = """
    _softmax.default abs.default add.Tensor amax.default avg_pool2d.default bmm.default cat.default ceil.default
    clamp.default constant_pad_nd.default convolution.default cos.default div.Tensor elu.default exp.default
    floor.default gelu.default hardswish.default hardtanh.default linear.default log.default maximum.default mean.dim
    minimum.default mm.default mul.Tensor neg.default permute_copy.default prelu.default relu.default rsqrt.default
    sigmoid.default sin.default slice_copy.Tensor sqrt.default sub.Tensor tanh.default unsqueeze_copy.default
    view_copy.default
"""
_OWN = {
    "xnnpack": "addmm.default clone.default leaky_relu.default max_pool2d.default pow.Tensor_Scalar squeeze_copy.dim",
    "qnn": """
        _native_batch_norm_legit_no_training.default adaptive_avg_pool2d.default hardsigmoid.default matmul.default
        max_pool2d_with_indices.default select_copy.int split_with_sizes_copy.default squeeze_copy.dims stack.default
        unbind.int
    """,
}

# From a builder's name, to the dotted name of its reference lowering.
REFERENCES: Mapping[str, str] = {
    f"{op_set}:aten.{op}": f"{rule.__module__}.{rule.__name__}"
    for op_set, own in _OWN.items()
    for op in f"{_SHARED} {own}".split()
    if (rule := rule_for(f"aten.{op}"))
} | {"qnn:aten.index_put.default": "edge_cts.reference.qnn.lower_index_put"}


def checks(implementations: Sequence[str]) -> Iterator[Check]:
    for op_set, precision in _PRECISIONS.items():
        for name in BY_NAME:
            runs = {each: partial(judging.check_named, name, op_set, precision, each) for each in implementations} or {
                "reference": partial(judging.check_function, name, op_set, precision),
                "builders": partial(judging.check_builders, name, op_set, precision),
            }
            level: Level = "smoke" if name in SMOKE else "standard"
            for implementation, run in runs.items():
                yield Check(f"lowerings/{op_set}/{name}", op_set, implementation, run, level, precision)
