"""Random graphs are valid, and one fault gives one small file."""

import math
import random
import re

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_cts.conformance.catalogue.layers import LAYERS
from edge_cts.conformance.diagnosis.trials import Trials, written
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.models.sketches.source import model_file
from edge_cts.fuzzing.graphs import Drawing, random_sketch
from edge_cts.fuzzing.search import Fuzzer
from edge_cts.reduction.search import shrink_graph
from edge_cts.reports.runs import FuzzProgress


def built(sketch):
    names = {}
    exec(model_file(sketch).text, names)
    assert "OTHER_INPUTS" not in names  # so it is checked on other inputs too
    return names["build"]()


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(0, 2**32))
def test_random_graphs_and_their_smaller_forms_run_and_have_the_predicted_shapes(seed):
    sketch, again = (random_sketch(random.Random(seed), list(LAYERS)) for _ in range(2))
    assert model_file(sketch).text == model_file(again).text
    for each in (sketch, *shrink_graph(sketch, lambda smaller: not model_file(smaller).tensors)):
        module, inputs = built(each)
        assert [output.shape for output in module(*inputs)] == [each.shapes[ref.name][0] for ref in each.outputs]


def line_of(*names, shape=(2, 4, 4, 4)):
    drawing = Drawing(shape)
    for name in names:
        drawing.add_layer(name, list(drawing.shapes)[-1])
    return drawing.sketch()


def test_each_layer_is_drawn_as_what_it_computes():
    for name, layer in LAYERS.items():
        module, (x,) = built(line_of(name, shape=(2, 4, 4, 4, 4)[: max(set(layer.ranks) - {5})]))
        weights = sorted(module.state_dict().items())
        assert torch.equal(module(x)[0], layer.function(x, *(tensor for _, tensor in weights))), name


def test_a_failure_is_shrunk_and_saved_once(tmp_path):
    def examine(*names):
        with written(sketch := line_of(*names)) as address:
            return fuzzer.examine(Trials(runner, "faulty:FastGelu", "fp32"), sketch, address)

    fuzzer = Fuzzer(tmp_path, math.inf, FuzzProgress())
    with Runner(Settings(in_process=True)) as runner:
        assert examine("conv", "relu").verdict == "pass"
        record = examine("conv", "gelu", "add_row")
        assert examine("linear", "gelu") is None
        (saved,) = tmp_path.iterdir()
        again = runner.run(Address(record.id, None, str(saved)), "faulty:FastGelu", "fp32")
    assert (record.verdict, record.command) == (again.verdict, again.command) and again.verdict == "wrong-result"
    assert re.findall(r"= aten\.(\w+)", saved.read_text()) == ["gelu"]
