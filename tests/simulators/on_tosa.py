"""What test_tosa.py asks about. Arm's packages and native libraries stay out of pytest's own process."""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from pass_faults import culprit, drop_the_last, nodes_of, with_fault

from edge_cts.backends.simulator import SimulatorError
from edge_cts.backends.tosa import TosaBackend
from edge_cts.conformance.diagnosis.passes import trace_passes
from edge_cts.conformance.harness.pipeline import run_here
from edge_cts.conformance.operands import Dynamic, W, X, case


def layers(x, weight, bias):
    y = F.conv2d(x, weight, bias, padding=(1, 0)).clamp(-0.5, 0.75)
    return F.avg_pool2d(y[:, 1:3], 2).sigmoid()


LAYERS = case("layers", layers, X(2, 6, 6, 6).channels_last(), W(4, 6, 3, 3), W(4))
ARITHMETIC = case("arithmetic", lambda x, y: (x - y).softmax(-1) @ y, X(12, 12), X(12, 12))


def with_argument(op, position, change):
    def spoil(module):
        for node in nodes_of(module, op)[:1]:
            node.update_arg(position, change(node.args[position]))

    return spoil


def swap_operands(op):
    def spoil(module):
        for node in nodes_of(module, op)[:1]:
            node.args = node.args[::-1]

    return spoil


def with_encoding(op, key, **changes):
    def spoil(module):
        for node in nodes_of(module, op):
            encoding = node.meta[key][0]
            changed = encoding._replace(**{name: change(getattr(encoding, name)) for name, change in changes.items()})
            node.meta[key] = node.meta[key] | {0: changed}

    return spoil


# In the order of the pipeline. The first runs before quantization.
FAULTS = [
    ("DecomposeSoftmaxPass", ARITHMETIC, "int8", drop_the_last("aten.reciprocal")),
    ("NormalizeDelegateIOLayoutPass", LAYERS, "fp32", with_argument("permute", 1, lambda _: [0, 3, 2, 1])),
    ("FoldAndAnnotateQParamsPass", LAYERS, "int8", with_encoding("sigmoid", "input_qparams", scale=lambda s: s * 1.1)),
    ("InsertRescaleInt32Pass", ARITHMETIC, "int8", with_argument("RESCALE", 2, lambda scales: [scales[0] * 1.1])),
    ("QuantizeClampArgumentsPass", LAYERS, "int8", with_argument("clamp", 2, lambda level: level - 20)),
    ("ConvertMmToBmmPass", ARITHMETIC, "fp32", swap_operands("bmm")),
    ("RewriteAvgPool2dPass", LAYERS, "fp32", with_argument("AVG_POOL2D", 3, lambda _: [2, 1])),
    ("RewriteConvPass", LAYERS, "fp32", with_argument("CONV2D", 4, lambda _: [2, 0, 0, 0])),
    ("RewriteMatmulPass", ARITHMETIC, "int8", with_encoding("MATMUL", "input_qparams", zp=lambda zero: zero + 3)),
    ("RewriteSlicePass", LAYERS, "fp32", with_argument("CONST_SHAPE", 0, lambda start: [2 * each for each in start])),
    ("ExirToTosaPass", ARITHMETIC, "fp32", swap_operands("tosa.SUB")),
]


def take_the_first_twice(module):
    for node in nodes_of(module, "tosa.ADD"):
        node.args = (node.args[0],) * 2


def faulty(name, spoil):
    return with_fault(TosaBackend, tosa.inspector().passes.find(name), spoil)


def traced(model, precision):
    trace = trace_passes(model, tosa, precision, 0)
    return {
        "changed": [step.name for step in trace.passes if step.status != "same"],
        "cleared": trace.cleared,
        "passes": len({step.name for step in trace.passes if step.in_delegate}),
    }


def verdicts(precision):
    backends = tosa, faulty("RewriteConvPass", FAULTS[7][3])
    return [run_here(LAYERS, backend, precision).verdict for backend in backends]


def refusal(spoil):
    try:
        run_here(case("add", lambda x, y: (x + y).t(), X(4, 3), X(4, 3)), faulty("EnsureUniqueOutputNodesPass", spoil))
    except SimulatorError as error:
        return str(error)
    return "it ran"


tosa = TosaBackend()
tosa.prepare()
seen = {
    "culprits": {name: culprit(model, faulty(name, spoil), precision) for name, model, precision, spoil in FAULTS},
    "healthy": [traced(model, precision) for model in (LAYERS, ARITHMETIC) for precision in tosa.precisions],
    "verdicts": {precision: verdicts(precision) for precision in tosa.precisions},
    "dynamic": run_here(case("rows", torch.sigmoid, X(Dynamic("rows", (3, 5, 2)), 4)), tosa).verdict,
    "an input too few": refusal(take_the_first_twice),
    "invalid graph": refusal(with_argument("TRANSPOSE", 1, lambda _: [0, 1])),
}
Path(sys.argv[1]).write_text(json.dumps(seen))
