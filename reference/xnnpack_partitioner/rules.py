"""The table: a row for each operator that XNNPACK can take, in the installed release of ExecuTorch."""

import importlib.metadata
from dataclasses import dataclass
from enum import StrEnum

from packaging.version import Version

from edge_cts.reference.xnnpack_partitioner import constraints as c
from edge_cts.reference.xnnpack_partitioner.constraints import Constraint


class Precision(StrEnum):
    FP32 = "fp32"  # float16 graphs count as this too
    STATIC = "static"  # dequantize -> operator -> quantize, with scales that are known ahead of time
    DYNAMIC = "dynamic"  # quantized weights, and an input that is quantized as it comes


@dataclass(frozen=True)
class Weights:
    """The names of an operator's arguments, where XNNPACK packs the weight and bias ahead of time."""

    input: str
    weight: str
    bias: str | None = None
    may_be_inputs: bool = True  # under force_fp32_dynamic_linear


@dataclass(frozen=True)
class Support:
    op: str
    precisions: frozenset[Precision]
    constraints: tuple[Constraint, ...] = ()  # besides the common ones
    weights: Weights | None = None
    constants: tuple[str, ...] = ()  # other arguments that go with the node
    activations: tuple[str, ...] = ()  # fused if they alone read the result; without weights, only where quantized
    kept_whole: bool = False  # kept from decomposition
    companion_only: bool = False  # never claimed for its own sake


FLOAT = frozenset({Precision.FP32})
STATIC = frozenset({Precision.STATIC})
DYNAMIC = frozenset({Precision.DYNAMIC})
FLOAT_OR_STATIC = FLOAT | STATIC
ANY = FLOAT | STATIC | DYNAMIC

RELU = ("aten.relu.default",)
CLAMPS = (*RELU, "aten.hardtanh.default")

_ROWS = (
    # Products with packed weights
    Support(
        "aten.linear.default", ANY, weights=Weights("input", "weight", "bias"), activations=CLAMPS, kept_whole=True
    ),
    Support(
        "aten.addmm.default",
        ANY,
        (c.UNIT_ALPHA, c.UNIT_BETA, c.BIAS_IS_A_ROW),
        weights=Weights("mat1", "mat2", "self"),
        activations=CLAMPS,
    ),
    Support("aten.mm.default", ANY, weights=Weights("self", "mat2"), activations=CLAMPS),
    Support(
        "aten.convolution.default",
        ANY,
        (c.CONV_1D_OR_2D, c.CONV_1D_RESHAPES),
        weights=Weights("input", "weight", "bias", may_be_inputs=False),
        activations=CLAMPS,
    ),
    Support("aten.bmm.default", FLOAT),
    # Elementwise, two operands
    Support("aten.add.Tensor", FLOAT_OR_STATIC, (c.UNIT_ALPHA,), activations=RELU),
    Support("aten.sub.Tensor", FLOAT_OR_STATIC, (c.UNIT_ALPHA,)),
    Support("aten.mul.Tensor", FLOAT_OR_STATIC),
    Support("aten.div.Tensor", FLOAT),
    Support("aten.maximum.default", FLOAT),
    Support("aten.minimum.default", FLOAT),
    Support("aten.prelu.default", FLOAT, (c.RANK_4, c.CONSTANT_SLOPE), constants=("weight",), kept_whole=True),
    # Elementwise, one operand
    Support("aten.abs.default", FLOAT),
    Support("aten.ceil.default", FLOAT),
    Support("aten.clamp.default", FLOAT_OR_STATIC),
    Support("aten.cos.default", FLOAT),
    Support("aten.exp.default", FLOAT),
    Support("aten.floor.default", FLOAT),
    Support("aten.gelu.default", FLOAT, (c.EXACT_GELU, c.FLOAT32)),
    Support("aten.hardswish.default", FLOAT, kept_whole=True),
    Support("aten.hardtanh.default", FLOAT_OR_STATIC),
    Support("aten.leaky_relu.default", FLOAT),
    Support("aten.log.default", FLOAT),
    Support("aten.neg.default", FLOAT),
    Support("aten.pow.Tensor_Scalar", FLOAT, (c.SQUARE,)),
    Support("aten.relu.default", FLOAT_OR_STATIC),
    Support("aten.rsqrt.default", FLOAT),
    Support("aten.sigmoid.default", FLOAT),
    Support("aten.sin.default", FLOAT),
    Support("aten.sqrt.default", FLOAT),
    Support("aten.tanh.default", FLOAT),
    # Windows, reductions and normalization
    Support("aten.avg_pool2d.default", FLOAT, (c.RANK_4, c.FLOOR_MODE, c.PADDING_NOT_COUNTED, c.PLAIN_DIVISOR)),
    Support(
        "aten.max_pool2d.default",
        FLOAT_OR_STATIC,
        (c.RANK_4, c.STRIDE_WITHIN_WINDOW, c.FLOOR_MODE_IF_DYNAMIC),
        kept_whole=True,
    ),
    Support("aten.upsample_bilinear2d.vec", FLOAT, (c.STATIC_SHAPES, c.EXACT_SCALE), kept_whole=True),
    Support("aten.mean.dim", FLOAT_OR_STATIC, (c.RANK_4, c.OVER_THE_IMAGE, c.KEEPS_DIMS, c.NO_DTYPE)),
    Support("aten.max.dim", FLOAT, (c.RANK_4, c.OVER_HEIGHT_OR_WIDTH, c.KEEPS_DIMS, c.FIRST_RESULT_ONLY)),
    Support("aten._softmax.default", FLOAT, (c.LAST_DIM, c.NOT_CHANNELS_LAST)),
    Support(
        "aten._native_batch_norm_legit_no_training.default",
        FLOAT,
        (c.BATCH_NORM_RANK, c.CONSTANT_STATISTICS, c.FIRST_RESULT_ONLY),
        constants=("weight", "bias", "running_mean", "running_var"),
    ),
    # Data movement
    Support("aten.cat.default", FLOAT_OR_STATIC, (c.SEVERAL_TENSORS,)),
    Support("aten.clone.default", FLOAT, (c.SAME_LAYOUT, c.NOT_PASSED_THROUGH)),
    Support("aten._to_copy.default", FLOAT_OR_STATIC),
    Support("aten.constant_pad_nd.default", FLOAT, (c.NO_CROPPING,)),
    Support("aten.permute_copy.default", FLOAT_OR_STATIC),
    Support("aten.slice_copy.Tensor", FLOAT_OR_STATIC, (c.UNIT_STEP, c.STATIC_SHAPES, c.SAME_QUANTIZATION)),
    Support("aten.unsqueeze_copy.default", FLOAT_OR_STATIC, (c.TRAILING_DIM, c.ONE_DYNAMIC_SIZE)),
    Support("aten.view_copy.default", FLOAT_OR_STATIC),
    # Conversions
    Support("quantized_decomposed.quantize_per_tensor.default", STATIC),
    Support("quantized_decomposed.dequantize_per_tensor.default", STATIC),
    Support("torchao.quantize_affine.default", DYNAMIC, kept_whole=True, companion_only=True),
    Support("torchao.dequantize_affine.default", DYNAMIC, kept_whole=True, companion_only=True),
    Support("torchao.choose_qparams_affine.default", DYNAMIC, kept_whole=True, companion_only=True),
)

# What a release adds, or has in the place of an earlier row.
_SINCE = {
    "1.6": (
        Support("aten.elu.default", FLOAT_OR_STATIC, (c.UNSCALED_ELU, c.NORMAL_ALPHA), kept_whole=True),
        Support("aten.gelu.default", FLOAT, (c.FLOAT32,)),
        # PyTorch would decompose it with casts to float32 and back, which the delegate cannot take.
        Support("aten.silu.default", FLOAT, (c.FLOAT16,), kept_whole=True),
    ),
}


def rules_of(release: str) -> dict[str, Support]:
    later = [rows for since, rows in _SINCE.items() if Version(since).release <= Version(release).release]
    return {rule.op: rule for rows in (_ROWS, *later) for rule in rows}


RULES = rules_of(importlib.metadata.version("executorch"))
