"""QNN's passes over quantization."""

from functools import partial

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.nn import functional as F

from edge_cts.backends.inspection.spelling import SPELLS_OUT
from edge_cts.backends.qnn_tags import (
    INTEGER_IO,
    OUTPUT_ENCODINGS,
    QUANTIZATION,
    REQUANTIZATION,
    integers_at_the_boundary,
)
from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.transforms.progress import fewer_where, own_operators
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Reference, Table
from edge_cts.conformance.suites.transforms.shared import (
    IMAGE,
    INT8,
    KERNEL,
    MATRIX,
    SMALL,
    integer_weight,
    per_channel,
    qdq,
    quantized,
)
from edge_cts.reference.invariants import encodings
from edge_cts.reference.programs.listing import Invariant
from edge_cts.reference.transforms.half_precision_layers import LAYERS, compute_in_halves
from edge_cts.reference.transforms.nodes import calls, is_folded, operand, traced
from edge_cts.reference.transforms.quantization_folding import DEQUANTIZES, QUANTIZES, fold_quantization
from edge_cts.reference.transforms.quantized_boundary import quantize_at_the_boundary

SEQUENCE, INTEGER_WEIGHT, INTEGERS = X(2, 4, 8), integer_weight(3, 4), W(5, 4).integers(-20, 21, torch.int8)
EXACT_IMAGE, EXACT_BIAS = IMAGE.among(-1, 0, 0.5, 2), W(3).among(-1, 0.5)  # Halves hold them, and the results.


def varies(node: Node, program: ExportedProgram) -> bool:
    """Builders convert a constant as they store it, so that is no work for a pass."""
    return node.op != "placeholder" or node.name in program.graph_signature.user_inputs


def _unfolded(program: ExportedProgram) -> int:
    conversions = [node for node in own_operators(program) if calls(node, f"{QUANTIZES} {DEQUANTIZES}")]
    return sum(varies(operand(node), program) and not _is_encoding(node) for node in conversions)


def _is_encoding(node: Node) -> bool:
    """A mark counts only where a backend could honour it."""
    source = operand(node)
    if calls(node, DEQUANTIZES):
        return is_folded(node) and calls(source, QUANTIZES) and _is_encoding(source)
    only_one = len(source.users) == 1 and not (is_folded(source) and calls(source, DEQUANTIZES))
    return is_folded(node) and only_one and all(calls(user, DEQUANTIZES) for user in node.users)


def _quantized_weight(x: Tensor, integers: Tensor) -> Tensor:
    return F.linear(x, quantized.dequantize_per_tensor(integers, 1 / 64, 0, -127, 127, torch.int8))


def _rounded(x: Tensor, scale: float = 0.03) -> Tensor:
    return qdq(x, scale, 128, (0, 255, torch.uint8))


def _requantized(x: Tensor, scale: float) -> Tensor:
    return _rounded(_rounded(_rounded(_rounded(x).abs()), scale).neg(), scale)


def _requantized_for_two(x: Tensor) -> tuple[Tensor, Tensor]:
    y = _rounded(_rounded(_rounded(x).abs()), 0.5)
    return _rounded(y.neg()), _rounded(y.relu())


def _conversions_without_an_operator(program: ExportedProgram) -> int:
    quantizes = [node for node in program.graph.nodes if calls(node, QUANTIZES) and node.users]
    return sum(calls(operand(q), DEQUANTIZES) and operand(q).args[1:] != q.args[1:] for q in quantizes)


def _boundary_operators_lacking(program: ExportedProgram) -> int:
    """Each is an operator itself, while its other half is an encoding."""

    def is_operator(node: Node) -> bool:
        return SPELLS_OUT not in node.meta and not is_folded(node)

    def is_at_the_boundary(node: Node) -> bool:
        if calls(node, QUANTIZES):
            return operand(node).op == "placeholder" and not any(map(is_operator, node.users))
        return calls(node, DEQUANTIZES) and not is_operator(operand(node)) and node in returned

    returned = program.graph.output_node().all_input_nodes
    return -sum(is_operator(node) and is_at_the_boundary(node) for node in own_operators(program))


def _computes_in_float32(node: Node) -> bool:
    return calls(node, LAYERS) and traced(operand(node)).dtype == torch.float32


def _parts_of(*operators: str) -> Invariant:
    return partial(encodings.parts_are_noted, key=QUANTIZATION, operators=[f"aten.{name}" for name in operators])


_BOUNDARY_IS_NOTED = partial(
    encodings.boundary_is_noted,
    key=QUANTIZATION,
    chosen=integers_at_the_boundary,
    dtypes=INTEGER_IO,
    outputs=OUTPUT_ENCODINGS,
)
_ONLY_IN_CALIBRATION = (
    "No pass manager lists it. Only the context manager SeqMSE calls it, which no option of a quantizer or a lowering "
    "enters, and it works on the observers of a model that is being calibrated."
)

PASSES: Table = {
    Pass(
        "AnnotateQuantAttrs",
        at="int8",
        invariant=partial(encodings.quantization_is_noted, key=QUANTIZATION, conversions=REQUANTIZATION),
    ): [
        Noted(case("fires/conv", F.conv2d, IMAGE, KERNEL, W(4)), at="int8 16a4w"),
        Noted(case("fires/requantized", _requantized, SMALL, 0.11), at="fp16"),
        Noted(case("fires/requantized_for_two", _requantized_for_two, SMALL), at="fp16"),
        Noted(case("outside/float", F.conv2d, IMAGE, KERNEL), at="fp16"),
    ],
    Pass("AnnotateAvgPool1D", at="int8", invariant=_parts_of("avg_pool1d.default", "adaptive_avg_pool1d.default")): [
        case("fires/avg_pool1d", F.avg_pool1d, SEQUENCE, 2),
        case("fires/adaptive", F.adaptive_avg_pool1d, SEQUENCE, 2),
        case("outside/avg_pool2d", F.avg_pool2d, IMAGE, 2),
    ],
    Pass("AnnotateGetAttr", at="int8", invariant=partial(encodings.stored_tensors_are_noted, key=QUANTIZATION)): [
        case("fires/conv1d", F.conv1d, SEQUENCE, W(3, 4, 3)),
        Noted(case("outside/float", F.conv1d, SEQUENCE, W(3, 4, 3)), at="fp16"),
    ],
    Pass("AnnotateStack", at="int8", invariant=_parts_of("stack.default")): [
        case("fires/stack", lambda x, y: torch.stack([x, y], 1), SMALL, SMALL),
        case("outside/cat", lambda x, y: torch.cat([x, y], 1), SMALL, SMALL),
    ],
    Pass("AnnotateUnbind", at="int8", invariant=_parts_of("unbind.int")): [
        case("fires/unbind", torch.unbind, SMALL),
        case("outside/split", torch.split, SMALL, 1),
    ],
    Pass(
        "FoldQDQ", Reference("quantization_folding", fold_quantization, _unfolded, from_export=True), runs_again=True
    ): [
        Noted(case("fires/conv_relu", lambda x, w, b: F.conv2d(x, w, b).relu(), IMAGE, KERNEL, W(4)), at="int8 16a8w"),
        case("outside/float", F.relu, SMALL),
        Noted(
            case("linear", lambda x, w: qdq(F.linear(qdq(x), per_channel(w)), 1 / 8), MATRIX, INTEGER_WEIGHT), sites=4
        ),
        Noted(case("two_readers", lambda x: qdq((y := qdq(x)).abs(), 1 / 4) + qdq(y.neg(), 1 / 8), MATRIX), sites=6),
        Noted(case("requantized", lambda x: qdq(qdq(x.abs()), 1 / 2).neg(), MATRIX), sites=4),
        Noted(case("two_encodings", lambda x: qdq(y := x.abs(), 1 / 2).neg() + qdq(y).relu(), MATRIX), sites=4),
        Noted(case("float_reader", lambda x: (qdq(y := x.abs(), 1 / 2).neg(), y.sqrt()), MATRIX), sites=2),
        Noted(
            case("integers_returned", lambda x: quantized.quantize_per_tensor(x.abs(), 0.125, 0, *INT8), MATRIX),
            sites=0,
        ),
    ],
    Pass(
        "InsertIOQDQ",
        Reference("quantized_boundary", quantize_at_the_boundary, _boundary_operators_lacking, in_delegate=True),
    ): [
        Noted(case("fires/input_read_twice", lambda x, y: (x * y, x + y), SMALL, SMALL), at="int8"),
        case("outside/float", F.relu, SMALL),
        Noted(case("returned_and_read", lambda x: (y := _rounded(_rounded(x).abs()), _rounded(-y)), SMALL), sites=3),
    ],
    Pass(
        "InsertRequantize",
        Reference("requantization", fold_quantization, _conversions_without_an_operator, in_delegate=True),
    ): [
        case("fires/other_scale", _requantized, SMALL, 0.11),
        case("outside/same_scale", _requantized, SMALL, 0.03),
    ],
    Pass(
        "InsertCastForFpActQuantizedWeight",
        Reference("half_precision_layers", compute_in_halves, fewer_where(_computes_in_float32)),
    ): [
        case("fires/linear", _quantized_weight, SMALL.among(-1, 0, 0.5, 2), INTEGERS),
        case("outside/float_weight", F.linear, SMALL, W(5, 4)),
        case(
            "conv", lambda x, w, b: F.conv2d(x, per_channel(w), b), EXACT_IMAGE, integer_weight(3, 4, 1, 1), EXACT_BIAS
        ),
    ],
    Pass("TagQuantIO", at="int8", invariant=_BOUNDARY_IS_NOTED): [
        Noted(case("fires/two_results", lambda x, y: ((x + y).abs(), x * y), SMALL, SMALL), flow="switched_on"),
        Noted(case("outside/float", F.relu, SMALL), at="fp16", flow="switched_on"),
    ],
    Pass("BuildQuantIo", invariant=partial(encodings.marked_dtypes_are_declared, dtypes=INTEGER_IO)): [
        Noted(case("fires/marked_input", F.relu, SMALL), flow="marked_inputs"),
        Noted(case("outside/unmarked", F.relu, SMALL), flow="exported"),
    ],
    Pass(
        "LpaiPartitionFallbackSupport",
        unreachable="Only the pipeline for LPAI has it. It does nothing without LPAI's compile specs, and with them it "
        "asks LPAI's validator about each node, whose library is not among those of onnxruntime-qnn.",
    ): [],
    Pass("InsertSeqMse", unreachable=_ONLY_IN_CALIBRATION): [],
    Pass("RemoveSeqMse", unreachable=_ONLY_IN_CALIBRATION): [],
}
