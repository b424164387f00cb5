"""The half of test_attribution.py that loads the backends, in a process of its own. Writes what it saw as JSON."""

import contextlib
import dataclasses
import io
import json
import pickle
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

from edge_cts.backends.base import Unavailable
from edge_cts.backends.recipe import Recipe
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.diagnosis.kernels import name_kernel
from edge_cts.conformance.diagnosis.lowerings import capture, examine, interpret_delegates
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.garbage import collect_seldom
from edge_cts.conformance.harness.sources import CATALOGUE, cases_in
from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.lowerings import CASES, REFERENCES, UNREACHABLE
from edge_cts.reference.emitted.graph import Op

sys.path.append(str(Path(__file__).parents[1] / "support"))
import faulty_builders as faulty
import ways_round_qnn
from checks import checks, outcome

IMAGE, BY_ID = X(1, 4, 6, 6), {each.id: each for each in CASES}
SMALL = case("small", lambda x, w: (F.conv2d(x, w, padding=1) + x).sigmoid().tanh(), IMAGE, W(4, 4, 3, 3))


def many_operators(x, w, slopes, dense, bias):
    image = F.prelu(F.conv2d(x, w, bias, padding=1).relu() - x, slopes)
    pooled = torch.cat([F.max_pool2d(image, 2, 2), F.avg_pool2d(image, 2, 2, count_include_pad=False)], 1)
    rows = F.linear(F.pad(pooled, (1, 0)).permute(0, 2, 1, 3).reshape(3, 8, 4), dense, bias)[:, 1:5]
    mixed = torch.bmm(rows.softmax(-1), F.gelu(rows)).clamp(-1, 1)
    resized = F.interpolate(image, scale_factor=2.0, mode="bilinear")
    return torch.maximum(mixed.sin(), rows.tanh()) / rows.exp() * mixed, resized.sigmoid().mean((2, 3), keepdim=True)


MANY = case("many", many_operators, IMAGE, W(4, 4, 3, 3), W(1), W(4, 4), W(4))


def summary(finding):
    finding = pickle.loads(pickle.dumps(finding))
    return [finding.status, str(finding.builder), finding.detail, finding.kernels]


def with_one_more_op(partition, emission, op_type, **params):
    """As if this one builder had emitted another op after its last op."""
    last = emission.ops[-1]
    inner = dataclasses.replace(last.outputs[0], name="inner")
    spoiled = (dataclasses.replace(last, outputs=(inner,)), Op(op_type, "planted", (inner,), last.outputs, params))
    ops = tuple(each for op in partition.graph.ops for each in (spoiled if op is last else [op]))
    new = dataclasses.replace(emission, ops=(*emission.ops[:-1], *spoiled))
    emissions = [new if each is emission else each for each in partition.emissions]
    return dataclasses.replace(partition, graph=dataclasses.replace(partition.graph, ops=ops), emissions=emissions)


def each_builder_spoiled(backend, precision, negation):
    captured = capture(MANY, backend, precision, 0)
    pairs = [["None", str(examine(captured).builder)]]
    for key, partition in captured.partitions.items():
        for emission in (emission for emission in partition.emissions if emission.ops):
            partitions = {**captured.partitions, key: with_one_more_op(partition, emission, negation)}
            finding = examine(dataclasses.replace(captured, partitions=partitions))
            pairs.append([str(emission.call.builder), str(finding.builder)])
    return pairs


def checked(name, implementation, **arguments):
    found = checks("lowerings", "--lowering", implementation)
    return outcome(next(check for check in found if check.row.id == f"lowerings/xnnpack/{name}"), **arguments)


def with_an_infinity_made_finite(backend):
    """The audit's bound is relative to the value, and must not become infinite with it."""
    captured = capture(case("overflow", torch.exp, X(4).exactly([0, 1, 2, 1000])), backend, "fp32", 0)
    ((key, partition),) = captured.partitions.items()
    spoiled = with_one_more_op(partition, partition.emissions[0], "Clamp", output_min=0.0, output_max=1e30)
    return summary(examine(dataclasses.replace(captured, partitions={key: spoiled})))


def command(*arguments):
    from edge_cts.cli import main

    sys.argv, output = ["edge-cts", "lowering", *arguments, "--in-process"], io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            main()
        except SystemExit as exit:
            return [exit.code, output.getvalue()]


def four_bit_weights(by_block):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
    from torchao.quantization.granularity import PerGroup

    from edge_cts.backends.xnnpack import XnnpackBackend
    from edge_cts.backends.xnnpack_capture import read_graphs
    from edge_cts.reference import xnnpack

    torch.manual_seed(0)
    layer, x, backend = torch.nn.Sequential(torch.nn.Linear(64, 6)).eval(), torch.randn(1, 64), XnnpackBackend()
    if by_block:
        quantize_(layer, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    config = xnnpack_quantizer.get_symmetric_quantization_config(True, is_dynamic=True, weight_qmin=-8, weight_qmax=7)
    backend.quantizer = lambda precision: xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    program = backend.lower(layer, (x,), None, "fp32" if by_block else "int8-dynamic")
    (graph,), (real,) = read_graphs(program.files["model.pte"]), backend.load(program)(x)
    (interpreted,) = xnnpack.interpret(graph, [x.numpy()])
    return [[each.dtype.name for each in graph.statics], float(abs(interpreted - real.numpy()).max() / real.std())]


def with_an_export_recipe(plain):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.export import ExportRecipe, LoweringRecipe

    recipe = Recipe(export_recipe=ExportRecipe(lowering_recipe=LoweringRecipe(partitioners=[XnnpackPartitioner()])))
    return dataclasses.replace(plain, build=lambda rng: dataclasses.replace(plain.build(rng), recipe=recipe))


def on_xnnpack():
    backend = adapter_named("xnnpack")
    tiny = case("tiny", F.linear, X(3, 5).normal(0, 1e-5), W(4, 5))
    return {
        "each": each_builder_spoiled(backend, "fp32", "Negate"),
        "installed": [builder.name for builder in backend.inspector().builders.installed()],
        "healthy": summary(interpret_delegates(SMALL, backend, "fp32", 0)),
        "tiny_scales": summary(interpret_delegates(tiny, backend, "int8", 0)),
        "negates": summary(interpret_delegates(SMALL, faulty.XnnpackNegates(), "fp32", 0)),
        "subtracts": summary(interpret_delegates(SMALL, faulty.XnnpackSubtracts(), "int8", 0)),
        "by_recipe": summary(interpret_delegates(with_an_export_recipe(SMALL), faulty.XnnpackNegates(), "fp32", 0)),
        "raises": summary(interpret_delegates(SMALL, faulty.XnnpackRaises(), "fp32", 0)),
        "undelegated": summary(interpret_delegates(case("erf", torch.erf, IMAGE), backend, "fp32", 0)),
        "overfed": summary(interpret_delegates(cases_in(CATALOGUE)["control/map-dynamic"], backend, "fp32", 0)),
        "portable": summary(interpret_delegates(SMALL, adapter_named("portable"), "fp32", 0)),
        "kernel": name_kernel(SMALL, faulty.XnnpackWrongTanh(), "fp32", 0),
        "four_bits": [four_bit_weights(by_block) for by_block in (False, True)],
        "vendor": [
            checked("elementwise/unary", f"faulty_builders:{name}").verdict
            for name in ("negating", "XnnpackNegates", "QnnNegates")
        ],
        "quantized": [checked("int8/linear", name).verdict for name in ("reference", "faulty_builders:without_biases")],
        "option": [
            checked("elementwise/unary", "faulty_builders:XnnpackNegatesOnRequest", backend=each).verdict
            for each in (backend, type(backend)({"negate": "yes"}))
        ],
        "seeds": [
            [checked("elementwise/unary", "faulty_builders:negating", seed=seed).detail for seed in (0, 1)],
            [checked("elementwise/gelu_tanh", "builders", seed=seed).detail for seed in (0, 1)],
        ],
        "infinity": with_an_infinity_made_finite(backend),
        "listing": command("lowerings/xnnpack/elementwise/gelu_tanh", "--backend", "xnnpack"),
        "unknown_case": command("lowerings/xnnpack/softmax/lats", "--backend", "xnnpack"),
    }


def on_qnn():
    backend = adapter_named("qnn")
    return {
        "each": each_builder_spoiled(backend, "fp16", "ElementWiseNeg"),
        "installed": [builder.name for builder in backend.inspector().builders.installed()],
        "healthy": summary(interpret_delegates(SMALL, backend, "16a4w", 0)),
        "negates": summary(interpret_delegates(SMALL, faulty.QnnNegates(), "fp16", 0)),
        "raises": summary(interpret_delegates(SMALL, faulty.QnnRaises(), "fp16", 0)),
        "no_reference": summary(interpret_delegates(case("tie", torch.round, X(4).exactly(0.5)), backend, "fp16", 0)),
        "blocks": summary(interpret_delegates(BY_ID["16a4w/linear_in_blocks"], backend, "16a4w", 0)),
        "replaced": ways_round_qnn.with_the_guilty_and_an_innocent_builder_replaced(),
        "remedies": ways_round_qnn.remedies_in_plain_scripts(),
    }


if __name__ == "__main__":
    collect_seldom()
    report = Path(sys.argv[1])
    apply_speedups()
    seen = {"references": list(REFERENCES), "unreachable": list(UNREACHABLE), "xnnpack": on_xnnpack()}
    try:
        seen["qnn"] = on_qnn()
    except Unavailable as error:
        seen["unavailable"] = str(error)
    report.write_text(json.dumps(seen))
