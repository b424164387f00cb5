"""Brings a user's inputs, however they are passed, into the one form that adapters take: a tuple for each call."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_structure, tree_unflatten

from edge_cts.backends.recipe import Recipe
from edge_cts.conformance.case import Model
from edge_cts.conformance.models.other_inputs.sizes import input_nodes
from edge_cts.conformance.operands import with_arity

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
WRAPPED = "model."  # before the paths of a model's submodules, in a wrapper of the suite's


class BadInputs(Exception):
    """Says what is wrong with a model file's inputs, without naming the file."""


def arguments_of(module: torch.nn.Module, inputs: Sequence[Any] | Mapping[str, Any]) -> Arguments:
    """A sequence and a dict are two inputs, unless forward() makes sense of them only as (args, kwargs)."""
    match inputs:
        case Mapping():
            return (), dict(inputs)
        case (tuple() | list() as args, Mapping() as kwargs) if _binds(module, args, kwargs):
            names_parameters = bool(kwargs) and set(kwargs) <= set(inspect.signature(module.forward).parameters)
            if names_parameters or not _binds(module, inputs, {}):
                return tuple(args), dict(kwargs)
    return tuple(inputs), {}


def from_module(module: torch.nn.Module, example: Arguments, later: Any, dynamic_shapes: Any) -> Model:
    args, kwargs = example
    calls = [(*args, *kwargs.values()) for args, kwargs in _calls(example, later)]
    if not kwargs:
        return Model(module, calls, dynamic_shapes)
    if not _binds(module, args, kwargs):
        given = ", ".join([*("an input by position" for _ in args), *map(str, kwargs)])
        raise BadInputs(f"forward() does not take what build() gives it: {given}")
    positional = list(inspect.signature(module.forward).parameters)[: len(args)]
    names = (*positional, *positional[-1:] * (len(args) - len(positional)), *kwargs)
    if isinstance(dynamic_shapes, Mapping):
        if unknown := [name for name in dynamic_shapes if name not in names]:
            raise BadInputs(f"dynamic_shapes() names {unknown[0]!r}, but the inputs are {', '.join(names)}")
        dynamic_shapes = tuple(dynamic_shapes.get(name) for name in names)
    structure = tree_structure(((0,) * len(args), dict.fromkeys(kwargs, 0)))
    positional_module = with_arity(_Positional, len(names), names)(module, structure)
    return Model(positional_module, calls, dynamic_shapes, recipe=Recipe(root=WRAPPED))


def from_program(program: ExportedProgram, later: Any = ()) -> Model:
    if program.example_inputs is None:
        raise BadInputs("it holds no example inputs; set program.example_inputs before saving it")
    inputs, structure = tree_flatten(program.example_inputs)
    names = tuple(node.name for node in input_nodes(program))
    module = with_arity(_Positional, len(inputs), names)(program.module(check_guards=False), structure)
    calls = [tuple(tree_leaves(call)) for call in _calls(program.example_inputs, later)]
    return Model(module, calls, _dynamic_shapes(program), origin=program)


def call_like(example: Arguments, item: Any) -> tuple[Any, ...]:
    """An item like those of later_inputs(), with its keywords after the rest and in the example's order."""
    args, kwargs = _calls(example, [item])[1]
    return (*args, *kwargs.values())


def _calls(example: Arguments, later: Any) -> list[Arguments]:
    """The example and the later calls, each with its keywords in the example's order."""
    count, names = len(example[0]), list(example[1])
    form = f"tuples of {count} inputs each"
    if names:
        form = f"dicts with the keys {', '.join(map(str, names))}"
        form = f"pairs: tuples of {count} inputs, and {form}" if count else form
    misfit = BadInputs(f"later_inputs() must return a list of {form}")

    def arguments(call: Any) -> Arguments:
        args: Sequence[Any]
        match call:
            case Mapping():
                args, kwargs = (), call
            case tuple() | list() if not names:
                args, kwargs = call, {}
            case (tuple() | list() as args, Mapping() as kwargs):
                pass
            case _:
                raise misfit
        if len(args) != count or set(kwargs) != set(names):
            raise misfit
        return tuple(args), {name: kwargs[name] for name in names}

    if not isinstance(later, list | tuple):
        raise misfit
    return [example, *map(arguments, later)]


def _binds(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class _Positional(torch.nn.Module):
    """Takes flat inputs in place of a model's positional and keyword ones."""

    def __init__(self, model: torch.nn.Module, structure: TreeSpec) -> None:
        super().__init__()
        self.model, self.training = model, False
        self.unflatten = functools.partial(tree_unflatten, treespec=structure)

    def forward(self, *inputs: Any) -> Any:
        args, kwargs = self.unflatten(inputs)
        return tree_leaves(self.model(*args, **kwargs))


def _dynamic_shapes(program: ExportedProgram) -> Any:
    """The dimensions that were dynamic when it was exported, with their ranges."""

    def dim(size: torch.SymInt) -> Any:
        limits = program.range_constraints.get(size.node.expr)
        if limits is None:
            return torch.export.Dim.AUTO
        return torch.export.Dim.AUTO(min=int(limits.lower), max=int(limits.upper) if limits.upper.is_Integer else None)

    values = [node.meta.get("val") for node in input_nodes(program)]
    shapes = [
        {axis: dim(size) for axis, size in enumerate(getattr(value, "shape", ())) if isinstance(size, torch.SymInt)}
        for value in values
    ]
    return tuple(shape or None for shape in shapes) if any(shapes) else None
