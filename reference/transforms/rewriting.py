"""Edits a copy of a program, and keeps its shapes, strides, constants and signature in step."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.export import ExportedProgram
from torch.fx import Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import free_symbols, optimization_hint

from edge_cts.reference.programs.editing import Draft
from edge_cts.reference.programs.fitness import require_aten
from edge_cts.reference.programs.purity import is_pure, pinned_nodes, views_behind
from edge_cts.reference.programs.queries import attribute_of, is_getitem, is_mutating, is_quantization, is_tensor
from edge_cts.reference.programs.running import as_declared
from edge_cts.reference.programs.state import stored_tensors
from edge_cts.reference.transforms.nodes import aten, calls, inverse, operand, same_layout, same_sizes, traced

_PROVENANCE = ("stack_trace", "nn_module_stack")


class Rewriter:
    """New nodes go before the node that `visit` gave last. Stored tensors are never changed: others may read them."""

    def __init__(self, program: ExportedProgram) -> None:
        program = _functional(program)
        self._draft = Draft(program)
        self.graph, copies = self._draft.graph, self._draft.copies
        for node in self.graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
            self.graph.erase_node(node)  # It restates what tracing has fixed.
        stored = stored_tensors(program)
        pinned = pinned_nodes(program, stored)
        # as_strided reads memory by its address. It may itself be rewritten, unless another reads through it.
        readers = {node for node in pinned if calls(node, "as_strided as_strided_copy")}
        readers -= {viewed for node in readers for viewed in views_behind(operand(node))}
        self._pinned = {copies[node] for node in pinned - readers}
        self._values: dict[Node, Any] = {copies[node]: stored[node].detach() for node in stored.keys() - pinned}
        self._attributes = {copies[node]: attribute_of(node) for node in program.graph.find_nodes(op="get_attr")}
        self._here = self.graph.output_node()

    def visit(self, names: str | None = None, backwards: bool = False) -> Iterator[Node]:
        """The calls of these operators, or all calls, but for those whose memory is read by its address."""
        for node in list(reversed(self.graph.nodes) if backwards else self.graph.nodes):
            wanted = node.op == "call_function" and (names is None or calls(node, names))
            if wanted and node.users and node not in self._pinned:
                self._here = node
                yield node

    def go_after(self, node: Node) -> None:
        self._here = node.next
        while self._here.op == "placeholder":
            self._here = self._here.next

    def value(self, node: Any) -> Any:
        """The tensor, if it is the same on every call. None if it is not, or is quantized and so must stay."""
        if not isinstance(node, Node):
            return None
        if node not in self._values:
            self._values[node] = None
            if self._follows_from_operands(node) and all(self.value(x) is not None for x in node.all_input_nodes):
                self._values[node] = as_declared(node, self._values.__getitem__)
        return self._values[node]

    def constant(self, value: torch.Tensor, name: str = "constant") -> Node:
        value = value.detach().clone(memory_format=torch.contiguous_format)
        node = self._draft.lift(value, f"c_{name.removeprefix('c_')}")
        self._values[node] = value
        return node

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Node:
        with self.graph.inserting_before(self._here):
            node = self.graph.call_function(op, args, kwargs)
        node.meta = {key: self._here.meta[key] for key in _PROVENANCE if key in self._here.meta}
        fake_args, fake_kwargs = map_arg((args, kwargs), traced)
        with self._draft.fake_mode, enable_python_dispatcher(), torch.no_grad():
            node.meta["val"] = op(*fake_args, **fake_kwargs)
        return node

    def call_like(self, node: Node, op: Any = None, /, **changes: Any) -> Node:
        """The node's call again, or `op` with its arguments, with some of them changed by name."""
        original: Any = node.target
        args, kwargs = [], dict(node.kwargs)
        schema = original._schema.arguments
        reach = max(
            [len(node.args), *(at + 1 for at, a in enumerate(schema) if a.name in changes and not a.kwarg_only)]
        )
        for position, argument in enumerate(schema[:reach]):
            given = node.args[position] if position < len(node.args) else argument.default_value
            args.append(changes.pop(argument.name, kwargs.pop(argument.name, given)))
        return self.call(op or original, *args, **kwargs | changes)

    def inline(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Add the operators that a plain PyTorch function calls. Nodes among the arguments stand for their results."""
        operands: dict[Node, None] = {}
        map_arg((args, kwargs), lambda node: operands.setdefault(node) if "val" in node.meta else None)

        def on_values(*values: Any) -> Any:
            given = dict(zip(operands, values, strict=True))
            bound = map_arg((args, kwargs), lambda node: given[node] if node in given else self._attributes[node])
            return function(*bound[0], **bound[1])

        with self._draft.fake_mode, enable_python_dispatcher(), torch.no_grad():
            module = make_fx(on_values)(*(traced(x).detach() if is_tensor(x) else traced(x) for x in operands))
        made = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in module.graph.nodes:
            inner_args, inner_kwargs = map_arg((node.args, node.kwargs), made.__getitem__)
            if node.op == "get_attr":
                made[node] = self.constant(getattr(module, node.target))
            elif node.target is aten.lift_fresh_copy.default:
                made[node] = inner_args[0]
            elif node.op == "call_function":
                made[node] = self.call(node.target, *inner_args, **inner_kwargs)
        return inner_args[0]

    def size(self, node: Node, axis: int) -> Any:
        size = traced(node).shape[axis]
        return size if isinstance(size, int) else self.call(aten.sym_size.int, node, axis % traced(node).dim())

    def replace(self, old: Node, new: Node) -> Node:
        """Give the users of `old` the same values from `new`, in the order in memory that their views rely on."""
        wanted, given = traced(old), traced(new)
        assert wanted.dtype == given.dtype and wanted.dim() == given.dim(), f"{new} cannot stand for {old}"
        if same_sizes(wanted.shape, given.shape) and not same_layout(wanted, given):
            new = self._laid_out_like(wanted, new)
        old.replace_all_uses_with(new)
        return new

    def drop_unused(self) -> None:
        for node in reversed(self.graph.nodes):
            if not node.users and (is_pure(node) or is_getitem(node) or node.op == "get_attr"):
                self.graph.erase_node(node)

    def finish(self) -> ExportedProgram:
        self.drop_unused()
        for node in self.graph.find_nodes(op="placeholder"):
            if not node.users and self._values.get(node) is not None:
                self.graph.erase_node(node)
        return self._draft.finish()

    def _follows_from_operands(self, node: Node) -> bool:
        plain = is_getitem(node) or (is_pure(node) and not is_quantization(node))
        return plain and node not in self._pinned and not free_symbols(node.meta.get("val"))

    def _laid_out_like(self, wanted: torch.Tensor, node: Node) -> Node:
        order = sorted(range(wanted.dim()), key=lambda axis: -optimization_hint(wanted.stride()[axis]))
        if order == sorted(order):
            return self.call(aten.contiguous.default, node)
        in_order = self.call(aten.contiguous.default, self.call(aten.permute.default, node, order))
        return self.call(aten.permute.default, in_order, inverse(order))


def transformation(rewrite: Callable[[Rewriter], None]) -> Callable[[ExportedProgram], ExportedProgram]:
    """Turns a function that edits into one from program to program."""

    def run(program: ExportedProgram) -> ExportedProgram:
        rewriter = Rewriter(program)
        rewrite(rewriter)
        return rewriter.finish()

    # Not functools.wraps, which would make help() show the signature of `rewrite`.
    run.__module__, run.__name__, run.__qualname__ = rewrite.__module__, rewrite.__name__, rewrite.__qualname__
    return run


def _functional(program: ExportedProgram) -> ExportedProgram:
    """Without updates in place, a node stands for one value wherever it is read."""
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"a transformation takes what torch.export.export gives, not a {type(program).__name__}")
    require_aten(program.graph)
    return program.run_decompositions({}) if any(map(is_mutating, program.graph.nodes)) else program
