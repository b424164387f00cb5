"""Runs a program from its graph and signature alone.

Unlike `program.module()`, this takes any dialect, and a program whose pass has dropped state that it still updates.
"""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Interpreter, Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.reference.programs.queries import updates_in_place
from edge_cts.reference.programs.state import STATE_UPDATES, state_of

# Gives the result of one call in a graph, from a way to get the values of its operands.
Evaluate = Callable[[Node, Callable[[Node], Any]], Any]


def as_declared(node: Node, value_of: Callable[[Node], Any]) -> Any:
    """The call just as the graph has it."""
    target: Any = node.target
    args: Any
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    if target is torch.ops.higher_order.cond:  # which would compile its branches
        condition, if_true, if_false, operands = args
        return (if_true if condition else if_false)(*operands)
    return target(*args, **kwargs)


def as_function(module: GraphModule, evaluate: Evaluate = as_declared) -> Callable[..., Any]:
    """A function of the graph's placeholders. The graphs that are nested in it are evaluated in the same way."""
    return lambda *args: _Interpreter(module, evaluate).run(*args, enable_io_processing=False)


def arguments(program: ExportedProgram, state: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
    """The value of each placeholder, for the user's flat inputs."""
    specs = program.graph_signature.input_specs
    if (wanted := sum(spec.kind is InputKind.USER_INPUT for spec in specs)) != len(inputs):
        raise TypeError(f"the graph takes {wanted} inputs, and the model has {len(inputs)}")
    given = {InputKind.USER_INPUT: iter(inputs), InputKind.TOKEN: itertools.repeat(torch.empty(0))}
    return [next(given[spec.kind]) if spec.kind in given else state[str(spec.target)] for spec in specs]


def node_values(program: ExportedProgram, inputs: Sequence[Any]) -> dict[Node, Any]:
    """The value of each node in a first call. Neither the inputs nor the program's state is changed."""
    values = arguments(program, state_of(program), inputs)
    if updates_in_place(program.graph_module):
        values = cloned(values)
    interpreter = _Interpreter(program.graph_module, as_declared, garbage_collect_values=False)
    with torch.no_grad(), torch.random.fork_rng(devices=()):
        interpreter.run(*values, enable_io_processing=False)
    return interpreter.env


class Instance:
    """A program with state of its own, called as a backend's is: flat inputs, updated in place, and flat outputs."""

    def __init__(self, program: ExportedProgram, evaluate: Evaluate = as_declared) -> None:
        self.program = program
        self.state = copy.deepcopy(state_of(program))
        self._function = as_function(program.graph_module, evaluate)

    @torch.no_grad()
    def __call__(self, *inputs: Any) -> list[Any]:
        signature, values = self.program.graph_signature, arguments(self.program, self.state, inputs)
        given = {spec.arg.name: value for spec, value in zip(signature.input_specs, values, strict=True)}
        results = list(zip(signature.output_specs, cloned(self._function(*values)), strict=True))
        for spec, value in results:
            if spec.kind in STATE_UPDATES:
                # Not in place: a constant that was wrongly folded from the state may share its memory.
                self.state[str(spec.target)] = value
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                given[str(spec.target)].copy_(value)
        return [value for spec, value in results if spec.kind is OutputKind.USER_OUTPUT]


def observe(
    model: Callable[..., Any], calls: Sequence[Sequence[Any]], state: Callable[[], Mapping[str, Any]] = dict
) -> list[dict[str, Any]]:
    """Copies of what each call leaves, by names such as `output 0`, `input 0` and `state 'count'`.

    `model` is an Instance, a module or a backend's program. Random operators draw the same for each of these, and
    anew on each call. The tensors of `calls` are left as they are.
    """
    observed = []
    for number, originals in enumerate(calls):
        inputs = cloned(originals)
        with torch.no_grad(), torch.random.fork_rng(devices=()):
            torch.default_generator.manual_seed(number)
            outputs = tree_leaves(model(*inputs))
        named = {f"output {position}": value for position, value in enumerate(outputs)}
        named |= {f"input {position}": value for position, value in enumerate(inputs)}
        named |= {f"state '{name}'": value for name, value in state().items()}
        observed.append(cloned(named))
    return observed


def cloned(values: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), values)


class _Interpreter(Interpreter):
    def __init__(self, module: GraphModule, evaluate: Evaluate, garbage_collect_values: bool = True) -> None:
        super().__init__(module, garbage_collect_values)
        self.extra_traceback = False
        self.evaluate = evaluate

    def run_node(self, n: Node) -> Any:
        if n.op == "call_function":
            return self.evaluate(n, self.env.__getitem__)
        value = super().run_node(n)
        return as_function(value, self.evaluate) if isinstance(value, GraphModule) else value
