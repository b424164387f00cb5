"""Holds what each builder emitted against the node that it was given, on the values of one interpreted call.

Each node is evaluated by PyTorch in float64, from the values that the emitted graph had for its inputs. So an error
does not travel on, and the first builder that differs from its own node is the one at fault. Constants come from the
program and not from the emitted graph, since rearranging them is the builder's work.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from edge_cts.backends.edge_graph import operator_name
from edge_cts.backends.inspection.interpreted import Emission, Trace
from edge_cts.reference.arithmetic import Arithmetic, unit_roundoff
from edge_cts.reference.emitted import values
from edge_cts.reference.emitted.graph import Array, Tensor
from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation, Value, rms
from edge_cts.reference.programs.queries import attribute_of, is_getitem, is_quantize_or_dequantize
from edge_cts.reference.programs.state import state_of

# A builder may round a parameter or a folded weight, and its op rounds the result.
_ROUNDINGS, _STEPS, _QUANTIZED_SHARE = 4, 1.5, 0.005


@dataclass(frozen=True)
class BuilderFault:
    emission: Emission
    detail: str = ""


def first_fault(trace: Trace, arithmetic: Arithmetic, invalid: bool) -> BuilderFault | None:
    """`invalid` says that the interpreter stopped at a broken rule, which is then the fault of who emitted that op."""
    audit = _Audit(trace)
    for emission in trace.partition.emissions:
        if trace.misfit in [tensor for op in emission.ops for tensor in (*op.inputs, *op.outputs)]:
            return BuilderFault(emission)
        if any(tensor not in trace.stored for op in emission.ops for tensor in op.outputs):
            if trace.misfit:
                continue
            return BuilderFault(emission) if invalid and trace.stored else None
        for tensor, got, wanted in audit.results(emission):
            dtype = trace.partition.inspector.dtype_of(tensor)
            if detail := _difference(tensor, got, wanted, dtype, arithmetic):
                return BuilderFault(emission, detail)
    return None


def operands_of(trace: Trace) -> Iterator[tuple[Emission, str, Any, Any]]:
    """The operator, arguments and keywords of each node with ops, in ATen's layout. A constant is a Parameter."""
    audit = _Audit(trace)
    for emission in trace.partition.emissions:
        audit.results(emission)
        if emission.ops and (node := emission.call.node) in audit.operands:
            yield emission, operator_name(node), *audit.operands[node]


class _Audit:
    def __init__(self, trace: Trace) -> None:
        self.stored, self.inspector = trace.stored, trace.partition.inspector
        self.known: dict[Node, Any] = {}  # with axes as the emitted graph has them, but for constants
        self.constants: set[Node] = set()
        self.operands: dict[Node, tuple[Any, Any]] = {}
        self.emitting = {emission.call.node for emission in trace.partition.emissions if emission.ops}
        if not trace.partition.emissions:
            return
        first = trace.partition.emissions[0].call
        held = state_of(first.program)
        targets = {spec.arg.name: spec.target for spec in first.program.graph_signature.input_specs}
        graph, arguments = first.node.graph, iter(trace.arguments)
        for node in graph.nodes:
            if node.op == "get_attr":
                self._hold(node, attribute_of(node))
            elif node.op == "placeholder" and targets.get(node.name) in held:
                self._hold(node, held[str(targets[node.name])])
            elif node.op == "placeholder":
                value = next(arguments, None)
                as_declared = self.inspector.library.declared_shapes and isinstance(value, torch.Tensor)
                self.known[node] = value.reshape(node.meta["val"].shape) if as_declared else value  # type: ignore[union-attr]

    def _hold(self, node: Node, value: Any) -> None:
        self.constants.add(node)
        self.known[node] = self.inspector.constant(node, value)

    def results(self, emission: Emission) -> list[tuple[Tensor, Array, Array]]:
        """Move on by one node. If it can be judged: its tensor, the values that it has, and those that it should."""
        node = emission.call.node
        try:
            expected = self._evaluate(node)
        except Exception:  # PyTorch cannot run every graph that passes leave behind. Such a node accuses nobody.
            expected = None
        if not emission.ops:
            self.known[node] = expected
            if self.constants.issuperset(node.all_input_nodes):
                self.constants.add(node)
            return []
        got = [None if t not in self.stored else values.decode(t, self.stored[t]) for t in emission.results]
        seen = [None if array is None else torch.tensor(array.copy()) for array in got]
        self.known[node] = seen if any(map(is_getitem, node.users)) else next(iter(seen), None)
        # Only the first of several results is judged: among equal values, any index is right.
        first = expected[:1] if isinstance(expected, tuple | list) else [expected]
        return [
            (tensor, array, wanted.detach().numpy())
            for tensor, array, wanted in zip(emission.results, got, first, strict=False)
            if tensor and array is not None and isinstance(wanted, torch.Tensor)
        ]

    def _evaluate(self, node: Node) -> Any:
        """What the node means, given what passes have left in its metadata."""
        first = node.args[0] if node.args else None
        source = self.known[first] if isinstance(first, Node) else None
        if is_getitem(node):
            return source[node.args[1]]  # type: ignore[index]
        if is_quantize_or_dequantize(operator_name(node)) and isinstance(source, torch.Tensor):
            # Values are real here, so only a tensor that comes in as integers is changed.
            if source.is_floating_point():
                return source
            return node.target(*torch.fx.map_arg(node.args, self.known.__getitem__), **node.kwargs)  # type: ignore[operator]
        order = self.inspector.axis_order(node)

        def operand(source: Node) -> Any:
            value = self.known[source]
            if value is None:
                raise ValueError(f"{source} has no value")
            if not isinstance(value, torch.Tensor):
                return value
            if source not in self.constants and value.ndim == len(order):
                value = value.permute(np.argsort(order).tolist())
            value = _widened(value.reshape(()) if getattr(source.meta.get("val"), "ndim", 1) == 0 else value)
            return torch.nn.Parameter(value, requires_grad=False) if source in self.constants else value

        op, args, kwargs = self.inspector.aten_call(node, *torch.fx.map_arg((node.args, node.kwargs), operand))
        result = self.inspector.fused(node, op(*args, **kwargs))
        if op is node.target:  # A node that stands for another operator cannot be lowered alone.
            self.operands[node] = args, kwargs
        if self.constants.issuperset(node.all_input_nodes) and node not in self.emitting:
            return result
        return tree_map_only(torch.Tensor, lambda x: x.permute(tuple(order)) if x.ndim == len(order) else x, result)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor if tensor.dtype is torch.bool else tensor.long()


@np.errstate(all="ignore")
def _difference(tensor: Tensor, got: Array, wanted: Array, dtype: torch.dtype, arithmetic: Arithmetic) -> str:
    if np.atleast_1d(got).shape != np.atleast_1d(wanted).shape:
        return f"{tensor.name} has shape {list(got.shape)}, and the node gives {list(wanted.shape)}"
    wanted = values.decode(tensor, values.encode(tensor, wanted.reshape(got.shape))).astype(np.float64)
    finite, bound = np.isfinite(wanted), np.zeros(())
    if tensor.encoding:
        bound = _STEPS * values.step(tensor, wanted) + _QUANTIZED_SHARE * np.abs(wanted)
    elif dtype.is_floating_point:
        bound = _ROUNDINGS * unit_roundoff(arithmetic.storage(dtype)) * (np.abs(wanted) + rms(wanted[finite]))
    # An infinite bound would let anything stand for an infinity.
    expectation = Expectation.within([[Value(wanted, "real")]], np.where(finite, bound, 0.0))
    if not (faults := judge(expectation, [[Value(got, "real")]]).faults):
        return ""
    outside = faults[0].outside
    at = tuple(np.argwhere(outside)[0].tolist())
    return f"{outside.sum()} of {outside.size} elements differ: {list(at)} is {got[at]:.7g}, not {wanted[at]:.7g}"
