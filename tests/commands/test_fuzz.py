"""Random graphs are valid, and one fault gives one small file."""

import random
import runpy

from hypothesis import given, settings
from hypothesis import strategies as st

from edge_cts.conformance.catalogue.layers import LAYERS
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.fuzzing.graphs import Graph, Step, random_graph
from edge_cts.fuzzing.search import Fuzzer


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(0, 2**32))
def test_random_graphs_and_their_smaller_forms_run_and_have_the_predicted_shapes(seed):
    graph = random_graph(random.Random(seed), list(LAYERS))
    assert graph == random_graph(random.Random(seed), list(LAYERS))
    for each in (graph, *graph.smaller()):
        names = {}
        exec(each.source("A test."), names)
        module, inputs = names["build"]()
        outputs = module(*inputs)
        assert (outputs[-1] if isinstance(outputs, tuple) else outputs).shape == each.shapes()[-1]


def line_of(*names):
    return Graph((2, 3, 4, 4), tuple(Step(name, (at,)) for at, name in enumerate(names)))


def test_a_failure_is_shrunk_and_saved_once(tmp_path):
    (tmp_path / "saved").mkdir()
    with Runner(Settings()) as runner:
        fuzzer = Fuzzer(runner, "faulty:FastGelu", "fp32", tmp_path, tmp_path / "saved")
        assert fuzzer.examine(line_of("conv", "relu")).verdict == "pass"
        assert fuzzer.examine(line_of("conv", "gelu", "add_row")).verdict == "wrong-result"
        assert fuzzer.examine(line_of("linear", "gelu")) is None
    (saved,) = (tmp_path / "saved").iterdir()
    assert "v1 = F.gelu(v0)\n        return v1" in saved.read_text()
    assert callable(runpy.run_path(saved)["build"])
