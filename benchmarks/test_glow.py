"""The fuser's time grows about in step with the graph: pytest benchmarks/test_glow.py"""

import gc
import time
import timeit

import pytest

from edge_cts.conformance.suites.glow_fuser.generate import random_program
from edge_cts.reference.glow import FuserSettings, fuse
from edge_cts.reference.torchscript import api

SUPPORTED = {"aten::tanh", "aten::add", "aten::mul", "aten::neg", "aten::relu_", "aten::relu"}


def repeated(step):
    """`step(i)` gives lines that compute %v{i+1} from %v{i}. Values named %out* are returned too."""

    def build(nodes):
        lines, steps = ["%one : int = prim::Constant[value=1]()"], 0
        while len(lines) < nodes - 1:
            lines += step(steps)
            steps += 1
        results = [f"%v{steps}", *(line.split()[0] for line in lines if line.startswith("%out"))]
        lines.append(f"%all : Tensor[] = prim::ListConstruct({', '.join(results)})")
        text = "\n  ".join(["graph(%v0 : Tensor):", *lines, "return (%all)"])
        return api.parse(text), SUPPORTED, FuserSettings()

    return build


def at_random(nodes):
    program = random_program(0, nodes * 10 // 29)  # an operation is about 2.9 nodes, with constants and blocks
    return program.graph(), program.supported, FuserSettings()


SHAPES = {
    "one_chain": repeated(lambda i: [f"%v{i + 1} : Tensor = aten::add(%v{i}, %v0, %one)"]),
    "cut_chain": repeated(lambda i: [f"%v{i + 1} : Tensor = aten::{'tanh' if i % 5 else 'erf'}(%v{i})"]),
    "diamonds": repeated(
        lambda i: [
            f"%a{i} : Tensor = aten::tanh(%v{i})",
            f"%b{i} : Tensor = aten::erf(%a{i})",
            f"%v{i + 1} : Tensor = aten::add(%a{i}, %b{i}, %one)",
        ]
    ),
    "side_inputs": repeated(
        lambda i: [
            f"%s{i} : Tensor = aten::erf({f'%s{i - 1}' if i else '%v0'})",
            f"%v{i + 1} : Tensor = aten::mul(%v{i}, %s{i})",
        ]
    ),
    "side_outputs": repeated(
        lambda i: [f"%out{i} : Tensor = aten::neg(%v{i})", f"%v{i + 1} : Tensor = aten::add(%v{i}, %v0, %one)"]
    ),
    "in_place": repeated(lambda i: [f"%a{i} : Tensor = aten::tanh(%v{i})", f"%v{i + 1} : Tensor = aten::relu_(%a{i})"]),
    "random": at_random,
}


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_nodes_take_at_most_twenty_times_as_long(benchmark, shape):
    small, large = SHAPES[shape](500), SHAPES[shape](5000)

    def run(graph, supported, settings):
        fuse(graph.copy(), supported, settings)

    small_seconds = min(
        timeit.repeat(lambda: run(*small), "gc.enable()", time.process_time, number=1, repeat=5, globals={"gc": gc})
    )
    benchmark.pedantic(run, large, rounds=2)
    ratio = benchmark.stats["min"] / small_seconds
    benchmark.extra_info.update(seconds_at_500=small_seconds, ratio=ratio)
    print(f"{shape}: {small_seconds * 1000:.0f} ms, {benchmark.stats['min'] * 1000:.0f} ms, ratio {ratio:.1f}")
    assert ratio <= 20
