"""The passes that take an edge program to one that can be serialized, memory planning among them."""

from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops import scan
from torch._higher_order_ops.map import map as map_rows
from torch.nn import functional as F

from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.conformance.suites.transforms.rows import Noted, Pass, Table
from edge_cts.conformance.suites.transforms.shared import IMAGE, ROWS, SMALL, branching
from edge_cts.reference.invariants import forms, layouts, specs, updates
from edge_cts.reference.invariants.memory_plan import live_values_do_not_overlap

TOTAL, LAST = State(3, 4), IMAGE.channels_last()


@torch.library.custom_op("edge_cts::accumulate", mutates_args=["total"])
def _accumulate(total: Tensor, x: Tensor) -> None:
    total.add_(x)


def _accumulated(x: Tensor, total: Tensor) -> Tensor:
    earlier = total * 2
    _accumulate(total, x)
    return earlier + total


def _counter(x: Tensor, total: Tensor) -> Tensor:
    return total.add_(x.sin()).cos().exp().abs()


def _swapped(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    kept = first.clone()
    first.copy_(second)
    second.copy_(kept)
    return x + first - second


def _reshaped_then_updated(x: Tensor, total: Tensor) -> Tensor:
    earlier = torch.view_copy(total, [4, 3])
    total.add_(x)
    return earlier.sin()


def _chain(x: Tensor) -> Tensor:
    return x.sin().cos().exp().abs().neg()


def _residual(x: Tensor) -> Tensor:
    return _chain(y := x.tanh()) + y


def _read_through_a_view(x: Tensor) -> Tensor:
    viewed = x.tanh().view(4, 3)
    return _chain(x).view(4, 3) + viewed


def _two_conditionals(x: Tensor) -> Tensor:
    first = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
    second = torch.cond(x.sum() > 1, lambda x: x.exp(), lambda x: x.neg(), (x,))
    return first + second  # type: ignore[no-any-return]


def _mapped(x: Tensor, y: Tensor) -> Any:
    each_row: Any = map_rows
    return each_row(lambda row, y: _chain(row) + y, x.tanh(), y.exp()).abs()


def _scanned(x: Tensor, start: Tensor) -> Any:
    last, steps = scan(lambda total, row: (total.sin() + row, (total * row).cos()), start.exp(), x.tanh())
    return steps + last


def _of_every_width(x: Tensor) -> Any:
    return ((x > 0).logical_not().to(torch.int16) + 1).double().sin().long() + x.argmax()


PASSES: Table = {
    Pass("weights_to_outputs_pass", invariant=updates.trained_weights_are_returned, by_invariant_alone=True): [
        Noted(case("fires/training", lambda x, w, b: (x * w + b).sum(), SMALL, W(4), W(4)), script="for_training"),
        case("outside/inference", lambda x, w, b: (x * w + b).sum(), SMALL, W(4), W(4)),
    ],
    Pass(
        "unsafe_remove_auto_functionalized_pass", invariant=updates.custom_updates_are_in_place, by_invariant_alone=True
    ): [
        case("fires/custom_update", _accumulated, SMALL, TOTAL),
        case("outside/built_in_update", _counter, SMALL, TOTAL),
    ],
    Pass("insert_write_back_for_buffers_pass", invariant=updates.updates_are_written_back, by_invariant_alone=True): [
        case("fires/buffer", _counter, SMALL, TOTAL),
        case("fires/input", _counter, SMALL, SMALL),
        case("fires/swapped", _swapped, SMALL, TOTAL, TOTAL),
        case("fires/old_value_read_late", _reshaped_then_updated, SMALL, TOTAL),
        case("outside/buffer_only_read", torch.add, SMALL, TOTAL),
    ],
    Pass("InitializedMutableBufferPass", invariant=updates.state_keeps_its_first_value): [
        case("fires/buffer", _counter, SMALL, TOTAL),
        Noted(case("outside/buffer_only_read", torch.add, SMALL, TOTAL), script="initializing_caches"),
    ],
    Pass("LegalizePortableDimOrderPass", invariant=layouts.kernels_get_their_layouts): [
        case("fires/pool", F.avg_pool2d, LAST, 2),
        case("fires/reductions", lambda x: (x.mean(2), x.sum([1, 3])), LAST),
        case("fires/update_in_another_layout", lambda x, s: s.copy_(x).sin(), IMAGE, State(2, 4, 5, 6).channels_last()),
        case("outside/contiguous", F.avg_pool2d, IMAGE, 2),
        case("outside/elementwise", torch.sin, LAST),
    ],
    Pass("SpecPropPass", invariant=specs.tensors_have_specs): [
        case("fires/several_results", lambda x: x.max(1), SMALL),
        case("fires/dynamic", lambda x: torch.cat([x, x]).sum(0), X(ROWS, 4)),
        case("fires/channels_last", lambda x: x.sin().contiguous(), LAST),
        case("fires/branches", branching, SMALL),
        case("outside/no_operator", lambda x: x, SMALL),
    ],
    Pass("PropagateDevicePass", invariant=specs.tensors_lie_where_they_are_read): [
        Noted(case("fires/delegate", lambda x, y: (x + y, x.sin()), SMALL, SMALL), script="delegated_to_a_device"),
        Noted(case("outside/on_the_host", lambda x, y: (x + y, x.sin()), SMALL, SMALL), script="delegated"),
    ],
    Pass("EdgeToBackendOpsPass", invariant=forms.sizes_are_computed_by_operators): [
        case("fires/arithmetic", lambda x: x.reshape(x.shape[0] * 2, 2)[: x.shape[0] + 1], X(ROWS, 4)),
        case("outside/static", lambda x: x.reshape(x.shape[0] * 2, 2), SMALL),
    ],
    Pass("RemoveGraphAssertsPass", invariant=forms.nothing_is_asserted): [
        case("fires/checked", lambda x: (torch._assert_async(x.abs().sum() >= 0, "negative"), x.sin())[1], SMALL),
        case("outside/comparison", lambda x: x.abs().sum() >= 0, SMALL),
    ],
    Pass("NormalizeViewCopyBasePass", invariant=forms.no_reshape_is_of_a_reshape): [
        case("fires/three", lambda x: ((y := x.view(4, 3)).view(2, 6).view(12).sin(), y.cos()), SMALL),
        case("outside/parted", lambda x: x.view(4, 3).t().reshape(12).sin(), SMALL),
    ],
    Pass("ReplaceViewCopyWithViewPass", invariant=forms.reshapes_share_memory): [
        case("fires/between_operators", lambda x: x.sin().view(4, 3).cos(), SMALL),
        case("fires/dynamic", lambda x: x.sin().view(-1, 2).cos(), X(ROWS, 4)),
        case("outside/returned", lambda x: x.sin().view(4, 3), SMALL),
        case("outside/of_state_that_is_updated", _reshaped_then_updated, SMALL, TOTAL),
    ],
    Pass("DelegateScratchSpecPass", since="1.6", invariant=specs.delegates_have_their_scratch): [
        Noted(case("fires/asked_for", torch.sin, SMALL), script="delegated_with_scratch"),
        Noted(case("outside/not_asked_for", torch.sin, SMALL), script="delegated"),
    ],
    Pass("ConstraintBasedSymShapeEvalPass", invariant=specs.specs_hold_the_largest_sizes): [
        case("fires/sum_and_product", lambda x: torch.cat([x, x[1:]]).flatten().sin(), X(Dynamic("n", (4, 3, 6)), 4)),
        case("fires/data_dependent", lambda x: x.nonzero(), SMALL.among(0, 1)),
        case("outside/static", lambda x: torch.cat([x, x[1:]]), SMALL),
    ],
    Pass("ToOutVarPass", invariant=specs.kernels_write_to_given_memory, by_invariant_alone=True): [
        case("fires/keywords", lambda x, y: torch.add(x, y, alpha=2).sum(1, dtype=torch.float64), SMALL, SMALL),
        case("fires/several_results", lambda x: (*x.topk(2), *x.split(2, 1)), SMALL),
        case("fires/dynamic", torch.sin, X(ROWS, 4)),
        case("fires/branches", branching, SMALL),
        case("fires/update", _counter, SMALL, TOTAL),
        case("outside/no_operator", lambda x: x, SMALL),
    ],
    Pass("MemoryPlanningPass", invariant=live_values_do_not_overlap): [
        case("fires/chain", _chain, SMALL),
        case("fires/residual", _residual, SMALL),
        case("fires/view", _read_through_a_view, SMALL),
        case("fires/early_output", lambda x: (x.tanh(), _chain(x)), SMALL),
        case("fires/unread_result", lambda x: _chain(x.sin().topk(2).values), SMALL),
        case("fires/split", lambda x: _chain((parts := x.sin().split(2, 1))[0]) + parts[1], SMALL),
        case("fires/buffer", _counter, SMALL, TOTAL),
        case("fires/updated_input", _counter, SMALL, SMALL),
        case("fires/dynamic", lambda x: _residual(torch.cat([x, x]).view(-1, 2)), X(ROWS, 4)),
        case("fires/data_dependent", lambda x: _residual(x[x > 0]), X(12)),
        case("fires/every_width", _of_every_width, X(3)),
        case("fires/branches", branching, SMALL),
        case("fires/two_conditionals", _two_conditionals, SMALL),
        case("fires/map", _mapped, SMALL, X(4)),
        case("fires/scan", _scanned, SMALL, X(4)),
        Noted(case("fires/aligned_to_64", _of_every_width, X(3)), script="aligned_to_64"),
        Noted(case("fires/callers_memory", _residual, SMALL), script="callers_hold_inputs_and_outputs"),
        Noted(
            case("fires/in_place", lambda x, i: _residual(x.sin().index_put([i], x[0])), SMALL, X(2).integers(0, 3)),
            script="in_place",
        ),
        Noted(case("fires/delegate", lambda x: (x.sin(), x.cos()), SMALL), script="delegated_to_a_device"),
        Noted(case("fires/scratch", torch.sin, SMALL), script="delegated_with_scratch", since="1.6"),
        case("outside/no_operator", lambda x: x, SMALL),
    ],
}
