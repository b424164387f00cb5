"""The cases of constant propagation. Each has something that must fold, so a pass that does nothing earns no `pass`.

Their data are small multiples of 1/4 and their arithmetic is exact, so results are compared for equality.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # Registers quantized_decomposed.
from torch import Tensor, nn
from torch.nn import functional as F

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.harness.checks.rules import Row

Shapes = Mapping[str, tuple[int, ...]]  # of x and the state; (4, 4) where not given
_QUANTIZED = torch.ops.quantized_decomposed
_INT8 = (-128, 127, torch.int8)


@dataclass(frozen=True)
class Folding:
    case: Case
    remains: Counter[str]  # the edge operators that are left, clones and getitems aside
    as_attributes: bool = False  # weights are attributes of the graph, and not its inputs

    @property
    def propagate_quant(self) -> bool:
        return self.case.id.startswith("quant/")


def folding(
    id: str, forward: Callable[[Any, Tensor], Any], remains: str, shapes: Shapes | None = None, dynamic: bool = False
) -> Folding:
    """`forward(m, x)` may read each kind of constant that a module can hold. With `dynamic`, x's rows are symbolic.

    m.w and m.v are parameters, m.b is a buffer, m.n a non-persistent one, m.c a plain tensor, and m.linear a layer.
    """
    return Folding(Case(id, partial(_build, forward, shapes or {}, dynamic)), Counter(remains.split()))


def _build(forward: Callable[[Any, Tensor], Any], shapes: Shapes, dynamic: bool, rng: np.random.Generator) -> Model:
    def draw(*shape: int) -> Tensor:
        return torch.tensor(rng.integers(-8, 9, shape) / 4, dtype=torch.float32)

    module = _Model(forward, lambda name: draw(*shapes.get(name, (4, 4))))
    rows, *rest = shapes.get("x", (4, 4))
    calls = [(draw(rows + call * dynamic, *rest),) for call in range(3)]
    return Model(module.eval(), calls, ({0: torch.export.Dim("rows", min=2, max=16)},) if dynamic else None)


class _Model(nn.Module):
    def __init__(self, forward: Callable[[Any, Tensor], Any], draw: Callable[[str], Tensor]) -> None:
        super().__init__()
        self._forward = forward
        self.w = nn.Parameter(draw("w"), requires_grad=False)
        self.v = nn.Parameter(draw("v"))
        self.b = nn.Buffer(draw("b"))
        self.n = nn.Buffer(draw("n"), persistent=False)
        self.c = draw("c")
        self.scales, self.zeros = nn.Buffer(torch.tensor([0.25, 0.5, 1, 2])), nn.Buffer(torch.tensor([0, 1, -1, 2]))
        weight = draw("linear")
        self.linear = nn.Linear(weight.shape[1], weight.shape[0])
        self.linear.weight, self.linear.bias = nn.Parameter(weight), nn.Parameter(draw("linear")[:, 0].clone())

    def forward(self, x: Tensor) -> Any:
        return self._forward(self, x)


def _ramp() -> Tensor:
    """A fold from literals alone, which every pass can do. It stands beside what must be left alone."""
    return -torch.arange(4.0)


def _quantize(x: Tensor) -> Any:
    return _QUANTIZED.quantize_per_tensor(x, 0.5, 3, *_INT8)


def _per_tensor(x: Tensor) -> Any:
    return _QUANTIZED.dequantize_per_tensor(_quantize(x), 0.5, 3, *_INT8)


def _per_channel(m: Any, x: Tensor) -> Any:
    quantized = _QUANTIZED.quantize_per_channel(x, m.scales, m.zeros, 0, *_INT8)
    return _QUANTIZED.dequantize_per_channel(quantized, m.scales, m.zeros, 0, *_INT8)


def _counter(state: str) -> Callable[[Any, Tensor], Tensor]:
    def forward(m: Any, x: Tensor) -> Tensor:
        getattr(m, state).add_(_ramp())
        result: Tensor = x - getattr(m, state).abs()
        return result

    return forward


def _read_then_written(m: Any, x: Tensor) -> Tensor:
    before: Tensor = m.b.abs()
    m.b.add_(x)
    return before * _ramp()


def _written_through_a_view(m: Any, x: Tensor) -> Any:
    m.b[:2].add_(x[:2])
    return m.b.abs() * _ramp()


def _overwritten_with_a_constant(m: Any, x: Tensor) -> Any:
    result = x + m.b.abs()
    m.b.copy_(_ramp())
    return result


def _prints(m: Any, x: Tensor) -> Tensor:
    torch.ops.aten._print("a side effect")
    return x + _ramp()


def _branches(m: Any, x: Tensor) -> Any:
    return torch.cond(x[0, 0] > 0, lambda a, b: a + b, lambda a, b: a - b, (x, _ramp()))


_PAIR = "quantize_per_tensor dequantize_per_tensor"
_CHANNEL_PAIR = "quantize_per_channel dequantize_per_channel"
_WIDE = {"w": (1, 512), "x": (512, 512)}

CASES = [
    folding("float/source/literals", lambda m, x: x + _ramp(), "add"),
    folding("float/source/full", lambda m, x: x + torch.full((4,), 1.5), "add"),
    folding("float/source/parameter", lambda m, x: x + m.w.abs(), "add"),
    folding("float/source/trainable_parameter", lambda m, x: x + m.v.abs(), "add"),
    folding("float/source/buffer", lambda m, x: x + m.b.abs(), "add"),
    folding("float/source/non_persistent_buffer", lambda m, x: x + m.n.abs(), "add"),
    folding("float/source/lifted_constant", lambda m, x: x + m.c.abs(), "add"),
    folding("float/arguments/chain", lambda m, x: x @ ((m.w + m.b) @ m.c.t()).relu(), "mm"),
    folding("float/arguments/scalar", lambda m, x: x + m.w * 2, "add"),
    folding("float/arguments/list", lambda m, x: x + torch.cat([m.w[:1], m.b[1:]]), "add"),
    folding("float/arguments/list_with_none", lambda m, x: x + m.w[:, torch.tensor([3, 1, 1, 0])], "add"),
    folding("float/arguments/list_with_input", lambda m, x: torch.cat([m.w.abs(), x]), "cat"),
    folding("float/arguments/keyword", lambda m, x: x * torch.add(m.w, m.b, alpha=3), "mul"),
    folding("float/arguments/none", lambda m, x: x + m.w.clamp(None, 0.5), "add"),
    folding("float/arguments/dtype", lambda m, x: x.int() + m.w.int(), "_to_copy add"),
    folding(
        "float/arguments/memory_format",
        lambda m, x: x + m.w.view(1, 2, 2, 4).contiguous(memory_format=torch.channels_last),
        "add",
        {"x": (1, 2, 2, 4)},
    ),
    folding("float/signature/still_read", lambda m, x: x * m.w + m.w.abs(), "mul add"),
    folding("float/signature/read_twice", lambda m, x: (x + (y := m.w.abs())) * y, "add mul"),
    folding("float/output/constant", lambda m, x: (x.neg(), m.w.abs()), "neg"),
    folding("float/output/literal", lambda m, x: (x.neg(), _ramp()), "neg"),
    folding("float/output/only_constant", lambda m, x: m.w.abs(), ""),
    folding("float/output/constant_twice", lambda m, x: (y := m.w.abs(), x + y, y), "add"),
    folding(
        "float/multi_output/all_used", lambda m, x: (x + (top := m.w.sort(0))[0], x.gather(0, top[1])), "add gather"
    ),
    folding("float/multi_output/one_used", lambda m, x: x + m.w.max(1).values, "add"),
    folding("float/multi_output/list", lambda m, x: (x + (rows := m.w.split(1))[0]) * rows[3], "add mul"),
    folding("float/symbolic/beside", lambda m, x: x + _ramp(), "add", dynamic=True),
    folding(
        "float/symbolic/size_as_argument",
        lambda m, x: _ramp().expand(x.shape[0], 4) + x,
        "sym_size expand_copy add",
        dynamic=True,
    ),
    folding(
        "float/symbolic/factory",
        lambda m, x: torch.arange(x.shape[0])[:, None] * _ramp(),
        "sym_size arange unsqueeze_copy _to_copy mul",
        dynamic=True,
    ),
    folding("float/random/rand", lambda m, x: x * _ramp() + torch.rand(4), "mul rand add"),
    folding("float/random/randn", lambda m, x: x * _ramp() + torch.randn(4).abs(), "mul randn abs add"),
    folding("float/random/randint", lambda m, x: (x * _ramp(), torch.randint(1000, (8,))), "mul randint"),
    folding("float/random/of_a_constant", lambda m, x: x * _ramp() + torch.rand_like(m.w), "mul rand_like add"),
    folding("float/effect/print", _prints, "with_effects add"),
    folding("float/effect/cond", _branches, "select_copy select_copy gt cond"),
    folding("float/mutated/buffer", _counter("b"), "add abs sub"),
    folding("float/mutated/non_persistent_buffer", _counter("n"), "add abs sub"),
    folding("float/mutated/parameter", _counter("w"), "add abs sub"),
    folding("float/mutated/after_the_read", _read_then_written, "abs add mul"),
    folding("float/mutated/through_a_view", _written_through_a_view, "slice_copy slice_copy add slice_scatter abs mul"),
    folding("float/mutated/with_a_constant", _overwritten_with_a_constant, "abs add", {"b": (4,)}),
    folding("float/mutated/input", lambda m, x: x.add_(_ramp()).abs(), "add abs"),
    folding("float/growth/small_expand", lambda m, x: x + m.w.expand(4, 4), "add", {"w": (1, 4)}),
    folding("float/growth/large_expand", lambda m, x: x + m.w.abs().expand(512, 512), "expand_copy add", _WIDE),
    folding("float/growth/large_outer_product", lambda m, x: x + m.w.t() * m.w, "mul add", _WIDE),
    folding("float/growth/large_then_small", lambda m, x: x + m.w.expand(512, 512).sum(0), "add", _WIDE),
    folding("float/growth/large_in_place", lambda m, x: x + m.w.t(), "add", {"w": (512, 512), "x": (512, 512)}),
    folding("float/quantized/per_tensor", lambda m, x: x * _ramp() + _per_tensor(m.w), f"mul {_PAIR} add"),
    folding("float/quantized/per_channel", lambda m, x: x * _ramp() + _per_channel(m, m.w), f"mul {_CHANNEL_PAIR} add"),
    folding("float/quantized/around", lambda m, x: x + _per_tensor(_ramp()).abs(), f"{_PAIR} abs add"),
    folding("quant/quantize", lambda m, x: _quantize(x) + _quantize(m.w), "quantize_per_tensor add"),
    folding("quant/per_tensor", lambda m, x: x + _per_tensor(m.w), "add"),
    folding("quant/per_channel", lambda m, x: x + _per_channel(m, m.w), "add"),
    folding("quant/activation", lambda m, x: _per_channel(m, x) + _per_channel(m, m.w), f"{_CHANNEL_PAIR} add"),
    folding("quant/floats_stay", lambda m, x: x * _ramp() + _per_tensor(m.w).abs(), "arange neg mul abs add"),
    folding("quant/mutated_buffer", lambda m, x: _per_tensor(m.b.add_(x)) * _per_tensor(m.w), f"add {_PAIR} mul"),
]

# Folded, then lowered to XNNPACK and run. The three forms of one sum tell a fault of the fold from one of the delegate.
_NARROW = {"linear": (3, 4)}
DELEGATED_CASES = [
    folding("then_xnnpack/add", lambda m, x: x + m.w.abs() * _ramp(), "add"),
    folding("then_xnnpack/literals", lambda m, x: x + _ramp(), "add"),
    folding("then_xnnpack/linear_module.square", lambda m, x: m.linear(x), "addmm"),
    folding("then_xnnpack/linear_module.narrow", lambda m, x: m.linear(x), "addmm", _NARROW),
    folding("then_xnnpack/linear_function.square", lambda m, x: F.linear(x, m.linear.weight, m.linear.bias), "addmm"),
    folding(
        "then_xnnpack/linear_function.narrow",
        lambda m, x: F.linear(x, m.linear.weight, m.linear.bias),
        "addmm",
        _NARROW,
    ),
    folding("then_xnnpack/addmm.square", lambda m, x: torch.addmm(m.linear.bias, x, m.linear.weight.t()), "addmm"),
]

ROWS = [
    Row(
        f"passes/const_prop/{each.case.id}.{form}",
        "portable",
        replace(each, as_attributes=form == "attributes"),
        "smoke" if (each.case.id, form) == ("float/random/rand", "lifted") else "standard",
    )
    for each in CASES
    for form in ("lifted", "attributes")
]
DELEGATED_ROWS = [
    Row(f"passes/const_prop/{each.case.id}", "xnnpack", each, precision="fp32", target="host")
    for each in DELEGATED_CASES
]
