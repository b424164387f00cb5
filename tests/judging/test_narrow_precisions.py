"""bf16 and 8da4w on the real backends, from both sides."""

import copy

import pytest
import torch
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, IntxWeightOnlyConfig, PerGroup, quantize_

from edge_cts.backends.four_bits import quantize_in_groups
from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness import pipeline
from edge_cts.reference.judging.expected import Value


def verdicts(module, backend, precision, *distortions):
    """Of the real program, and then of each distortion of its outputs."""
    apply_speedups()
    case = Case("case", lambda rng: Model(module, [(torch.from_numpy(rng.normal(size=(8, 64))).float(),)]))
    lowered = pipeline.lower([case], backend, precision, seed=0)
    results = pipeline.execute(lowered, backend)
    distorted = ([[Value(change(y.array), y.dtype), x] for y, x in results] for change in distortions)
    return [pipeline.conclude(lowered, lowered.parts[0], each).verdict for each in (results, *distorted)]


def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(64, 48)


@pytest.mark.parametrize(
    ("module", "backend"),
    [(torch.nn.Sigmoid(), PortableBackend), (torch.nn.Softmax(-1), PortableBackend), (linear(), XnnpackBackend)],
)
def test_three_percent_are_caught_at_bf16(module, backend):
    assert verdicts(module, backend(), "bf16", lambda y: y * 1.03) == ["pass", "wrong-result"]


def test_a_wrong_scale_of_all_channels_or_of_one_is_caught_at_8da4w():
    def halves_a_channel(y):
        y = y.copy()
        y[:, 5] /= 2
        return y

    found = verdicts(linear(), XnnpackBackend(), "8da4w", lambda y: y * 1.03, halves_a_channel)
    assert found == ["pass", "wrong-result", "wrong-result"]


def test_a_linear_function_is_delegated_at_bf16_and_a_softmax_is_not():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(4, 8, dtype=torch.bfloat16))

        def forward(self, x):
            return torch.nn.functional.linear(x, self.weight).softmax(-1)

    program = XnnpackBackend().lower(Net(), (torch.ones(2, 8, dtype=torch.bfloat16),), None, "bf16")
    assert [node.delegated for node in program.nodes] == [True, False]


def test_a_weight_that_the_model_updates_stays_in_float():
    class Learning(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.zeros(4, 32))

        def forward(self, x):
            self.weight[0].add_(x)
            return torch.nn.functional.linear(x, self.weight)

    graph = quantize_in_groups(torch.export.export(Learning(), (torch.ones(32),)).module())
    assert [float(graph(torch.ones(32))[0]) for _ in range(2)] == [32, 64]


def test_8da4w_gives_what_torchao_gives_and_leaves_an_odd_width_in_float():
    model = torch.nn.Sequential(torch.nn.Embedding(9, 64, padding_idx=0), linear(), torch.nn.Linear(48, 4))
    theirs, tokens = copy.deepcopy(model), torch.arange(9)[None]
    quantize_(theirs[0], IntxWeightOnlyConfig(torch.int4, PerGroup(32)), lambda module, name: True)
    quantize_(theirs[1], Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    ours = quantize_in_groups(torch.export.export(model, (tokens,)).module())
    assert torch.equal(ours(tokens), theirs(tokens))
    assert [name for name, _ in ours.named_parameters()] == ["1.bias", "2.weight", "2.bias"]
