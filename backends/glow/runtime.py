"""Runs a fused graph: each group as a function of its own, and the nodes between groups on the interpreter."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch

from edge_cts.reference.glow import GROUP_KIND, unfuse
from edge_cts.reference.torchscript import Graph, Value, api, graphs

Function = Callable[..., Sequence[Any]]


def inductor(body: Graph) -> Function:
    """Compile a group on its first call, and again for other shapes or numbers, as Glow does."""
    from torch._inductor import compile as compile_fx
    from torch.fx.experimental.proxy_tensor import make_fx

    interpreted = api.as_function(body)
    compiled: dict[Any, Function] = {}

    def build(arguments: Sequence[Any]) -> Function:
        def with_tensors(*tensors: torch.Tensor) -> Sequence[Any]:
            supply = iter(tensors)
            return interpreted(*torch.utils._pytree.tree_map_only(torch.Tensor, lambda _: next(supply), arguments))

        tensors = _tensors(arguments)
        traced = make_fx(with_tensors)(*(tensor.clone() for tensor in tensors))  # tracing runs the group's writes
        function: Function = compile_fx(traced, [*tensors], options={"compile_threads": 1})
        return function

    def call(*arguments: Any) -> Sequence[Any]:
        key = _signature(arguments)
        if key not in compiled:
            compiled[key] = build(arguments)
        return compiled[key](*_tensors(arguments))

    return call


def _tensors(argument: Any) -> list[torch.Tensor]:
    if isinstance(argument, list | tuple):
        return [tensor for item in argument for tensor in _tensors(item)]
    return [argument] if isinstance(argument, torch.Tensor) else []


def _signature(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return tuple(map(_signature, argument))
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.shape, argument.stride()
    return repr(argument)


EXECUTORS: dict[str, Callable[[Graph], Function]] = {"interpreter": api.as_function, "inductor": inductor}


def runner(graph: Graph, executor: Callable[[Graph], Function]) -> Function:
    """The graph, which returns one tuple, as a function."""
    steps: list[tuple[Function, list[Value], list[Value]]] = []
    (result,) = graph.outputs()
    nodes = [node for node in graph.nodes() if node.kind() != graphs.CONSTANT or node is result.node()]
    for is_group, run in groupby(nodes, lambda node: node.kind() == GROUP_KIND):
        if is_group:
            steps += [(executor(unfuse(n.g(graphs.SUBGRAPH))), list(n.inputs()), list(n.outputs())) for n in run]
        else:
            body, inputs, outputs = graphs.extract(list(run))
            steps.append((api.as_function(body), inputs, outputs))
    parameters = list(graph.inputs())
    last_use = {value: index for index, (_, inputs, _) in enumerate(steps) for value in inputs}

    def call(*arguments: Any, _owner: Graph = graph) -> Sequence[Any]:  # values are valid while their graph lives
        values = dict(zip(parameters, arguments, strict=True))
        for index, (function, inputs, outputs) in enumerate(steps):
            taken = [values.pop(value) if last_use[value] == index else values[value] for value in inputs]
            values.update(zip(outputs, function(*taken), strict=True))
        return list(values[result])

    return call
