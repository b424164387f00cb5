"""A model that is called through several methods. To the judge, their calls in order are one call of one module."""

import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from edge_cts.backends.recipe import Call, MethodCall, Recipe
from edge_cts.conformance.case import Model
from edge_cts.conformance.models.inputs import WRAPPED, BadInputs
from edge_cts.conformance.operands import with_arity

_INPUT = torch.Tensor | bool | int | float


def names_methods(inputs: Any) -> bool:
    """Whether it is meant as a list of (method's name, inputs)."""
    pairs = isinstance(inputs, list | tuple) and all(isinstance(each, tuple | list) and each for each in inputs)
    return pairs and bool(inputs) and all(isinstance(each[0], str) for each in inputs)


def from_methods(module: torch.nn.Module, example: Sequence[Any], later: Any, dynamic_shapes: Any) -> Model:
    for call in example:
        _refuse_unless_callable(module, call)
    ends = itertools.pairwise(itertools.accumulate((len(inputs) for _, inputs in example), initial=0))
    schedule = [MethodCall(name, range(*span)) for (name, _), span in zip(example, ends, strict=True)]
    if not isinstance(later, list | tuple):
        raise BadInputs("later_inputs() must return a list")
    calls = [scheduled_call(schedule, each) for each in (example, *later)]
    shapes = _method_shapes(module, schedule, dynamic_shapes)
    _refuse_other_shapes([call for each in (example, *later) for call in each], shapes)
    # Two calls of a method need not have the same sizes.
    each_own = [tree_map(_untied, shapes.get(call.method) or (None,) * len(call.inputs)) for call in schedule]
    whole = with_arity(_InTurn, len(calls[0]))(module, schedule)
    recipe = Recipe(schedule=schedule, method_shapes=shapes, root=WRAPPED)
    return Model(whole, calls, tuple(itertools.chain(*each_own)) if shapes else None, recipe=recipe)


def scheduled_call(schedule: Sequence[MethodCall], calls: Any) -> Call:
    """The inputs of all the calls, which must be those of the schedule."""
    wanted = [(call.method, len(call.inputs)) for call in schedule]
    if not (names_methods(calls) and all(map(_is_call, calls)) and [(n, len(i)) for n, i in calls] == wanted):
        order = ", ".join(name for name, _ in wanted)
        raise BadInputs(f"each of later_inputs() must be a list of calls like build()'s, of {order}")
    return tuple(value for _, inputs in calls for value in inputs)


class _InTurn(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, schedule: Sequence[MethodCall]) -> None:
        super().__init__()
        self.model, self.training = model, False
        self.schedule = [(call.method, call.inputs.start, call.inputs.stop) for call in schedule]

    def forward(self, *inputs: Any) -> list[Any]:
        outputs = []
        for name, start, stop in self.schedule:
            # An output may be the state itself, which a later call changes.
            outputs += tree_map_only(torch.Tensor, torch.clone, _call(self.model, name, inputs[start:stop]))
        return outputs

    def method(self, name: str) -> torch.nn.Module:
        """It shares the model's tensors, under the same names."""
        arity = next(stop - start for method, start, stop in self.schedule if method == name)
        method: torch.nn.Module = with_arity(_Method, arity)(self.model, name)
        return method


class _Method(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, name: str) -> None:
        super().__init__()
        self.model, self.name, self.training = model, name, False

    def forward(self, *inputs: Any) -> list[Any]:
        return _call(self.model, self.name, inputs)


def _call(model: torch.nn.Module, name: str, inputs: Call) -> list[Any]:
    returned = (model if name == "forward" else getattr(model, name))(*inputs)
    return tree_leaves(returned)


def _is_call(call: Sequence[Any]) -> bool:
    return len(call) == 2 and isinstance(call[1], tuple | list) and all(isinstance(each, _INPUT) for each in call[1])


def _signature(module: torch.nn.Module, name: str) -> inspect.Signature:
    method = getattr(module, name)
    return inspect.signature(method.forward if isinstance(method, torch.nn.Module) else method)


def _refuse_unless_callable(module: torch.nn.Module, call: Sequence[Any]) -> None:
    name = call[0]
    if not _is_call(call):
        raise BadInputs(f"the call of {name!r} must be a pair of that name and a tuple of tensors or numbers")
    if not callable(getattr(module, name, None)):
        raise BadInputs(f"build() calls {name!r}, but {type(module).__name__} has no such method")
    try:
        _signature(module, name).bind(*call[1])
    except TypeError as error:
        raise BadInputs(f"{name}() does not take what build() gives it: {error}") from error


def _method_shapes(module: torch.nn.Module, schedule: Sequence[MethodCall], stated: Any) -> dict[str, Any]:
    """For each method that has dynamic dimensions, a tuple with those of each input."""
    arities, found = {call.method: len(call.inputs) for call in schedule}, {}
    if not isinstance(stated or {}, Mapping) or not set(stated or {}) <= set(arities):
        raise BadInputs(f"dynamic_shapes() must return a dict whose keys are among {', '.join(arities)}")
    for method, shapes in (stated or {}).items():
        names = list(_signature(module, method).parameters)[: arities[method]]
        if isinstance(shapes, Mapping) and set(shapes) <= set(names):
            shapes = [shapes.get(name) for name in names]
        if isinstance(shapes, list | tuple) and len(shapes) == arities[method]:
            found[method] = tuple(shapes)
        elif shapes is not None:
            raise BadInputs(f"dynamic_shapes() must give {method} one entry for each of its inputs: {', '.join(names)}")
    return found


def _refuse_other_shapes(calls: Sequence[Any], shapes: Mapping[str, Any]) -> None:
    """A method is exported once, for its first call."""
    first: dict[str, list[Any]] = {}
    for name, inputs in calls:
        sizes = [None if name in shapes else getattr(value, "shape", None) for value in inputs]
        if first.setdefault(name, sizes) != sizes:
            raise BadInputs(f"{name}() is called with inputs of different shapes; declare them in dynamic_shapes()")


def _untied(dim: Any) -> Any:
    if not isinstance(dim, torch.export.Dim):
        return dim
    return torch.export.Dim.AUTO(min=dim.min, max=dim.max if isinstance(dim.max, int) else None)
