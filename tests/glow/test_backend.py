import pickle

import pytest
import torch
from torch import nn

from edge_cts.backends.base import Inexpressible, Unavailable
from edge_cts.backends.glow import GlowBackend


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3, 4))

    def forward(self, x, y):
        self.total.add_(x.tanh())
        y.mul_(2)
        return self.total * y


def data(seed, rows=3):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randn(rows, 4, generator=generator) for _ in range(2))


def lower_and_load(module, inputs, dynamic_shapes=None, **options):
    backend = GlowBackend(options)
    backend.prepare()
    program = pickle.loads(pickle.dumps(backend.lower(module, inputs, dynamic_shapes, "fp32")))
    return program, backend.load(program)


FUNCTIONS = {
    "literals": lambda x, y: (x.clamp(max=float("inf")).to(torch.float64) + torch.arange(4), y[:, 1:].sum([])),
    "lists": lambda x, y: torch.stack(torch.cat([x, y], 1).split(4, 1))[:, torch.tensor([2, 0])],
    "several_outputs": lambda x, y: tuple((x + y).topk(2)),
    "value_read_into_python": lambda x, y: y * x.argmax().item(),
    "branch_on_data": lambda x, y: torch.cond(x[0, 0] > 0, lambda v: v.sin(), lambda v: v.cos(), (y,)),
    "loop_on_data": lambda x, y: torch.while_loop(lambda v: v.sum() < 99, lambda v: (v * 2,), (x.abs(),))[0],
    "write_narrows": lambda x, y: x.half().add_(y).clone(),
    "write_of_a_comparison": lambda x, y: x.tanh().gt_(y),
    "identity": lambda x, y: x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_follows_eager_on_data_that_it_was_not_lowered_with(name):
    _, run = lower_and_load(Wrapped(FUNCTIONS[name]), data(0))
    for seed in range(1, 5):
        expected = FUNCTIONS[name](*data(seed))
        torch.testing.assert_close(run(*data(seed)), list(expected) if isinstance(expected, tuple) else [expected])


def test_sizes_are_not_baked_in():
    def function(x, y):
        return (x + y).reshape(len(x.shape) * x.shape[0], -1) / x.shape[0]

    rows = {0: torch.export.Dim.DYNAMIC}
    _, run = lower_and_load(Wrapped(function), data(0), (rows, rows))
    torch.testing.assert_close(run(*data(1, rows=7)), [function(*data(1, rows=7))])


def test_state_starts_fresh_and_is_kept_and_inputs_are_updated():
    module, eager = Counter(), Counter()
    _, run = lower_and_load(module, data(0))
    assert torch.equal(module.total, eager.total)
    for seed in (1, 2):
        ours, theirs = data(seed), data(seed)
        torch.testing.assert_close((run(*ours), ours), ([eager(*theirs)], theirs))


def test_nodes_name_the_exported_operator_and_whether_it_was_fused():
    module = Wrapped(lambda x, y: torch.concat([x.clip(0, 1).relu_(), y]).tanh().sinh())
    program, _ = lower_and_load(module, data(0))
    assert [(node.source, node.delegated) for node in program.nodes] == [
        ("aten.clip.default", True),
        ("aten.relu_.default", True),
        ("aten.concat.default", True),
        ("aten.tanh.default", True),
        ("aten.sinh.default", False),
    ]


def test_what_torchscript_lacks_is_inexpressible():
    def function(x, y):
        with torch.autocast("cpu"):
            return x @ y.T

    with pytest.raises(Inexpressible, match="autocast"):
        lower_and_load(Wrapped(function), data(0))


def test_a_view_as_another_dtype_is_refused_and_not_read_as_a_shape():
    with pytest.raises(Inexpressible, match="view"):
        lower_and_load(Wrapped(lambda x, y: x.view(torch.int32)), data(0))


def test_an_unknown_executor_is_refused():
    with pytest.raises(ValueError, match="interpreter or inductor"):
        GlowBackend({"executor": "nnc"}).prepare()


def test_without_a_compiler_benchmarks_use_the_interpreter(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert GlowBackend().benchmark_options == {}
    with pytest.raises(Unavailable, match="compiler"):
        GlowBackend({"executor": "inductor"}).prepare()


@pytest.mark.skipif(not GlowBackend().benchmark_options, reason="no C++ compiler")
def test_inductor_runs_the_groups_and_writes_once_a_call():
    program, run = lower_and_load(Counter(), data(0), executor="inductor")
    eager = Counter()
    assert program.delegated > 0
    for seed in (1, 2):
        ours, theirs = data(seed), data(seed)
        with torch.profiler.profile() as profile:
            outputs = run(*ours)
        torch.testing.assert_close((outputs, ours), ([eager(*theirs)], theirs))
    assert any("CompiledFxGraph" in event.name for event in profile.events())
