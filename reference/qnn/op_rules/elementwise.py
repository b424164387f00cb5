"""Ops that compute each element from the same element of their operands, which broadcast as in numpy."""

import numpy as np

from edge_cts.reference.emitted import functions
from edge_cts.reference.emitted.errors import NotInterpretable, require
from edge_cts.reference.emitted.graph import Array, Op
from edge_cts.reference.emitted.interpreter import Definition
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.op_rules.demands import require_same_type

HARD_SIGMOID, FLOOR_DIVIDE, RECIPROCAL = 2, 4, 10  # operations of ElementWiseNeuron, -Binary and -Unary


def _of(function: functions.Function, inputs: int = 1, **defaults: float) -> Definition:
    """The function takes the operands, and then the parameters."""

    def compute(op: Op, *operands: Array) -> list[Array]:
        functions.require_broadcast(*operands)
        return [function(*operands, *{**defaults, **op.params}.values())]

    return Definition(compute, inputs, optional=tuple(defaults))


def _only_operation(number: int, function: functions.Function, inputs: int = 1, **defaults: float) -> Definition:
    def chosen(*arguments: Array) -> Array:
        if arguments[-1] != number:
            raise NotInterpretable(f"the interpreter lacks its operation {arguments[-1]}")
        return function(*arguments[:-1])

    return _of(chosen, inputs, **defaults, operation=-1)


def _round(x: Array) -> Array:
    if (np.abs(x - np.trunc(x)) == 0.5).any():
        raise NotInterpretable("it is not established which way a tie goes")
    return np.asarray(np.rint(x))


def _logical(function: functions.Function, inputs: int = 2) -> Definition:
    def on_booleans(*operands: Array) -> Array:
        if any(operand.dtype != bool for operand in operands):
            raise NotInterpretable("it is not established whether it works on the bits of a number")
        return function(*operands)

    return _of(on_booleans, inputs)


def _add(op: Op, a: Array, b: Array) -> list[Array]:
    require_same_type(*op.inputs, *op.outputs)
    functions.require_broadcast(a, b)
    return [a + b]


def _less(op: Op, a: Array, b: Array) -> list[Array]:
    require_same_type(*op.inputs)
    require(op.outputs[0].dtype is DataType.BOOL_8, "the output is not BOOL_8")
    functions.require_broadcast(a, b)
    return [a < b]


def _select(op: Op, condition: Array, a: Array, b: Array) -> list[Array]:
    require(op.inputs[0].dtype is DataType.BOOL_8, "the condition is not BOOL_8")
    require_same_type(*op.inputs[1:], *op.outputs)
    functions.require_broadcast(condition, a, b)
    return [np.where(condition, a, b)]


def _change_type(source: str, target: str) -> Definition:
    """The real values stay. `source` and `target` say which types may stand on each side."""

    def compute(op: Op, x: Array) -> list[Array]:
        for tensor, kind in ((op.inputs[0], source), (op.outputs[0], target)):
            dtype = tensor.dtype
            fits = {
                "quantized": dtype.quantized,
                "unquantized": not dtype.quantized,
                "float": dtype.storage.kind == "f",
            }
            require(fits[kind], f"{tensor.name} is {dtype.name}, which is not {kind}")
        return [x]

    return Definition(compute, 1, complete=True)


OPS = {
    "Cast": _change_type("unquantized", "unquantized"),
    "Convert": _change_type("quantized", "quantized"),
    "Dequantize": _change_type("quantized", "float"),
    "Quantize": _change_type("float", "quantized"),
    "ElementWiseAbs": _of(np.abs),
    "ElementWiseAsin": _of(np.arcsin),
    "ElementWiseAtan": _of(np.arctan),
    "ElementWiseCeil": _of(np.ceil),
    "ElementWiseCos": _of(np.cos),
    "ElementWiseExp": _of(np.exp),
    "ElementWiseFloor": _of(np.floor),
    "ElementWiseLog": _of(np.log),
    "ElementWiseNeg": _of(np.negative),
    "ElementWiseRound": _of(_round),
    "ElementWiseRsqrt": _of(functions.rsqrt),
    "ElementWiseSign": _of(np.sign),
    "ElementWiseSin": _of(np.sin),
    "ElementWiseSquareRoot": _of(np.sqrt),
    "ElementWiseUnary": _only_operation(RECIPROCAL, lambda x: 1 / x),
    "ElementWiseNeuron": _only_operation(
        HARD_SIGMOID, lambda x, alpha, beta: functions.clamp(alpha * x + beta, 0, 1), alpha=0.2, beta=0.5
    ),
    "Elu": _of(functions.elu, alpha=1),
    "Gelu": _of(functions.gelu),
    "HardSwish": _of(functions.hardswish),
    "Prelu": _of(functions.prelu, 2),
    "Relu": _of(lambda x: np.maximum(x, 0)),
    "ReluMinMax": _of(functions.clamp, min_value=-np.inf, max_value=np.inf),
    "Sigmoid": _of(functions.sigmoid),
    "Tanh": _of(np.tanh),
    "ElementWiseAdd": Definition(_add, 2, complete=True),
    "ElementWiseBinary": _only_operation(FLOOR_DIVIDE, lambda a, b: np.floor(a / b), 2),
    "ElementWiseDivide": _of(np.divide, 2),  # An integer output drops the fraction.
    "ElementWiseMaximum": _of(np.maximum, 2),
    "ElementWiseMinimum": _of(np.minimum, 2),
    "ElementWiseMultiply": _of(np.multiply, 2),
    "ElementWisePower": _of(np.float_power, 2),
    "ElementWiseSubtract": _of(np.subtract, 2),
    "ElementWiseEqual": _of(np.equal, 2),
    "ElementWiseGreater": _of(np.greater, 2),
    "ElementWiseGreaterEqual": _of(np.greater_equal, 2),
    "ElementWiseLess": Definition(_less, 2, complete=True),
    "ElementWiseLessEqual": _of(np.less_equal, 2),
    "ElementWiseNotEqual": _of(np.not_equal, 2),
    "IsNan": _of(np.isnan),
    "IsInf": _of(
        lambda x, below, above: np.isinf(x) & np.where(x < 0, below, above), detect_negative=True, detect_positive=True
    ),
    "ElementWiseAnd": _logical(np.logical_and),
    "ElementWiseNot": _logical(np.logical_not, 1),
    "ElementWiseOr": _logical(np.logical_or),
    "ElementWiseXor": _logical(np.logical_xor),
    "ElementWiseSelect": Definition(_select, 3, complete=True),
}
