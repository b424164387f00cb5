"""The table: a row for each operator that XNNPACK can take."""

from dataclasses import dataclass
from enum import StrEnum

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
class Rule:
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
    Rule("aten.linear.default", ANY, weights=Weights("input", "weight", "bias"), activations=CLAMPS, kept_whole=True),
    Rule(
        "aten.addmm.default",
        ANY,
        (c.UNIT_ALPHA, c.UNIT_BETA, c.BIAS_IS_A_ROW),
        weights=Weights("mat1", "mat2", "self"),
        activations=CLAMPS,
    ),
    Rule("aten.mm.default", ANY, weights=Weights("self", "mat2"), activations=CLAMPS),
    Rule(
        "aten.convolution.default",
        ANY,
        (c.CONV_1D_OR_2D, c.CONV_1D_RESHAPES),
        weights=Weights("input", "weight", "bias", may_be_inputs=False),
        activations=CLAMPS,
    ),
    Rule("aten.bmm.default", FLOAT),
    # Elementwise, two operands
    Rule("aten.add.Tensor", FLOAT_OR_STATIC, (c.UNIT_ALPHA,), activations=RELU),
    Rule("aten.sub.Tensor", FLOAT_OR_STATIC, (c.UNIT_ALPHA,)),
    Rule("aten.mul.Tensor", FLOAT_OR_STATIC),
    Rule("aten.div.Tensor", FLOAT),
    Rule("aten.maximum.default", FLOAT),
    Rule("aten.minimum.default", FLOAT),
    Rule("aten.prelu.default", FLOAT, (c.RANK_4, c.CONSTANT_SLOPE), constants=("weight",), kept_whole=True),
    # Elementwise, one operand
    Rule("aten.abs.default", FLOAT),
    Rule("aten.ceil.default", FLOAT),
    Rule("aten.clamp.default", FLOAT_OR_STATIC),
    Rule("aten.cos.default", FLOAT),
    Rule("aten.exp.default", FLOAT),
    Rule("aten.floor.default", FLOAT),
    Rule("aten.gelu.default", FLOAT, (c.EXACT_GELU, c.FLOAT32)),
    Rule("aten.hardswish.default", FLOAT, kept_whole=True),
    Rule("aten.hardtanh.default", FLOAT_OR_STATIC),
    Rule("aten.leaky_relu.default", FLOAT),
    Rule("aten.log.default", FLOAT),
    Rule("aten.neg.default", FLOAT),
    Rule("aten.pow.Tensor_Scalar", FLOAT, (c.SQUARE,)),
    Rule("aten.relu.default", FLOAT_OR_STATIC),
    Rule("aten.rsqrt.default", FLOAT),
    Rule("aten.sigmoid.default", FLOAT),
    Rule("aten.sin.default", FLOAT),
    Rule("aten.sqrt.default", FLOAT),
    Rule("aten.tanh.default", FLOAT),
    # Windows, reductions and normalization
    Rule("aten.avg_pool2d.default", FLOAT, (c.RANK_4, c.FLOOR_MODE, c.PADDING_NOT_COUNTED, c.PLAIN_DIVISOR)),
    Rule(
        "aten.max_pool2d.default",
        FLOAT_OR_STATIC,
        (c.RANK_4, c.STRIDE_WITHIN_WINDOW, c.FLOOR_MODE_IF_DYNAMIC),
        kept_whole=True,
    ),
    Rule("aten.upsample_bilinear2d.vec", FLOAT, (c.STATIC_SHAPES,), kept_whole=True),
    Rule("aten.mean.dim", FLOAT_OR_STATIC, (c.RANK_4, c.OVER_THE_IMAGE, c.KEEPS_DIMS, c.NO_DTYPE)),
    Rule("aten.max.dim", FLOAT, (c.RANK_4, c.OVER_HEIGHT_OR_WIDTH, c.KEEPS_DIMS, c.FIRST_RESULT_ONLY)),
    Rule("aten._softmax.default", FLOAT, (c.LAST_DIM, c.NOT_CHANNELS_LAST)),
    Rule(
        "aten._native_batch_norm_legit_no_training.default",
        FLOAT,
        (c.BATCH_NORM_RANK, c.CONSTANT_STATISTICS, c.FIRST_RESULT_ONLY),
        constants=("weight", "bias", "running_mean", "running_var"),
    ),
    # Data movement
    Rule("aten.cat.default", FLOAT_OR_STATIC, (c.SEVERAL_TENSORS,)),
    Rule("aten.clone.default", FLOAT, (c.SAME_LAYOUT, c.NOT_PASSED_THROUGH)),
    Rule("aten._to_copy.default", FLOAT_OR_STATIC),
    Rule("aten.constant_pad_nd.default", FLOAT, (c.NO_CROPPING,)),
    Rule("aten.permute_copy.default", FLOAT_OR_STATIC),
    Rule("aten.slice_copy.Tensor", FLOAT_OR_STATIC, (c.UNIT_STEP, c.STATIC_SHAPES, c.SAME_QUANTIZATION)),
    Rule("aten.unsqueeze_copy.default", FLOAT_OR_STATIC, (c.TRAILING_DIM, c.ONE_DYNAMIC_SIZE)),
    Rule("aten.view_copy.default", FLOAT_OR_STATIC),
    # Conversions
    Rule("quantized_decomposed.quantize_per_tensor.default", STATIC),
    Rule("quantized_decomposed.dequantize_per_tensor.default", STATIC),
    Rule("torchao.quantize_affine.default", DYNAMIC, kept_whole=True, companion_only=True),
    Rule("torchao.dequantize_affine.default", DYNAMIC, kept_whole=True, companion_only=True),
    Rule("torchao.choose_qparams_affine.default", DYNAMIC, kept_whole=True, companion_only=True),
)

RULES = {rule.op: rule for rule in _ROWS}
