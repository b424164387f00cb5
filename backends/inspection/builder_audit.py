"""Holds what each builder emitted against the node that it was given, on the values of one interpreted call.

Each node is evaluated by PyTorch in float64, from the values that the emitted graph had for its inputs. So an error
does not travel on, and the first builder that departs from its own node is the one at fault. Constants come from the
program and not from the emitted graph, since rearranging them is the builder's work.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from edge_cts.backends.edge_graph import operator_name
from edge_cts.backends.inspection.interpreted import Trace
from edge_cts.backends.xnnpack_partitions import Step
from edge_cts.reference.arithmetic import unit_roundoff
from edge_cts.reference.emitted import values
from edge_cts.reference.emitted.graph import Array, Tensor
from edge_cts.reference.judging.expected import rms
from edge_cts.reference.programs.queries import base_name, is_quantize_or_dequantize

__all__ = ["Fault", "first_fault", "operands_of"]

# A builder may round a parameter or a folded weight, and its op rounds the result.
_ROUNDINGS, _STEPS, _QUANTIZED_SHARE = 4, 1.5, 0.005
_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True)
class Fault:
    step: Step
    detail: str


def first_fault(trace: Trace, working: torch.dtype, invalid: bool) -> Fault | None:
    """`invalid` says that the interpreter stopped at a broken rule, which is then the fault of who emitted that op."""
    audit = _Audit(trace)
    for step in trace.partition.steps:
        tensors = [tensor for op in step.ops for tensor in (*op.inputs, *op.outputs)]
        if trace.misfit in tensors:
            return Fault(step, "")
        if any(tensor not in trace.stored for op in step.ops for tensor in op.outputs):
            if trace.misfit:
                continue
            return Fault(step, "") if invalid and trace.stored else None
        if detail := next(audit.departures(step, working), None):
            return Fault(step, detail)
    return None


def operands_of(trace: Trace) -> Iterator[tuple[Step, Any, Any]]:
    """The arguments and keywords that each node with ops had, in ATen's layout. A constant is a Parameter."""
    audit = _Audit(trace)
    for step in trace.partition.steps:
        list(audit.departures(step, torch.float32))
        if step.ops and step.node in audit.operands:
            yield step, *audit.operands[step.node]


class _Audit:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.known: dict[Node, Any] = {}  # with axes as the emitted graph has them, but for constants
        self.constants: set[Node] = set()
        self.operands: dict[Node, tuple[Any, Any]] = {}
        self.emitting = {step.node for step in trace.partition.steps if step.ops}
        if (program := trace.partition.source) is None:
            return
        held = {**program.state_dict, **program.constants}
        targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
        graph, arguments = trace.partition.steps[0].node.graph, iter(trace.arguments)
        for node in graph.nodes:
            if node.op == "get_attr":
                self._hold(node, attrgetter(node.target)(graph.owning_module))
            elif node.op == "placeholder" and targets.get(node.name) in held:
                self._hold(node, held[str(targets[node.name])])
            elif node.op == "placeholder":
                self.known[node] = self._as_passed(node, next(arguments, None))

    def _hold(self, node: Node, value: Any) -> None:
        self.constants.add(node)
        attributes = node.meta.get("quant_attrs")  # where QNN's passes leave a folded dequantize
        if attributes and not value.is_floating_point():
            along = (-1, *[1] * (value.ndim - attributes.get("axis", value.ndim) - 1)) if "scales" in attributes else ()
            scale, zero = (
                torch.as_tensor(attributes.get(f"{key}s", attributes.get(key))) for key in ("scale", "zero_point")
            )
            value = (value.double() - zero.reshape(along)) * scale.reshape(along) if along or not scale.ndim else None
        self.known[node] = value

    def _as_passed(self, node: Node, value: Any) -> Any:
        is_qnn = self.trace.partition.op_set == "qnn"
        return value.reshape(node.meta["val"].shape) if is_qnn and isinstance(value, torch.Tensor) else value

    def departures(self, step: Step, working: torch.dtype) -> Iterator[str]:
        node = step.node
        try:
            expected = self._evaluate(node)
        except Exception:  # PyTorch cannot run every graph that passes leave behind. Such a node accuses nobody.
            expected = None
        if not step.ops:
            self.known[node] = expected
            if self.constants.issuperset(node.all_input_nodes):
                self.constants.add(node)
            return
        several = isinstance(expected, tuple | list)
        got = [None if t not in self.trace.stored else values.decode(t, self.trace.stored[t]) for t in step.results]
        seen = [None if array is None else torch.tensor(array.copy()) for array in got]
        has_users_by_index = any(operator_name(user) == "getitem" for user in node.users)
        self.known[node] = seen if has_users_by_index else next(iter(seen), None)
        for tensor, array, wanted in zip(step.results, got, expected if several else [expected], strict=False):
            # Among equal values, any index is right.
            is_index = several and tensor is not step.results[0]
            if tensor and array is not None and isinstance(wanted, torch.Tensor) and not is_index:
                yield from _compare(tensor, array, wanted.detach().numpy(), working)

    def _evaluate(self, node: Node) -> Any:
        """What the node means, given the layout and the activation that passes have left in its metadata."""
        op, first = operator_name(node), node.args[0] if node.args else None
        source = self.known[first] if isinstance(first, Node) else None
        if op == "getitem":
            return source[node.args[1]]  # type: ignore[index]
        if is_quantize_or_dequantize(op) and isinstance(source, torch.Tensor):
            # Values are real here, so only a tensor that comes in as integers is changed.
            if source.is_floating_point():
                return source
            return node.target(*torch.fx.map_arg(node.args, self.known.__getitem__), **node.kwargs)  # type: ignore[operator]
        is_xnnpack = self.trace.partition.op_set == "xnnpack"
        if is_xnnpack and op == "aten._to_copy.default" and isinstance(source, torch.Tensor):
            return source.permute(_TO_NHWC if node.kwargs.get("memory_format") is torch.channels_last else _TO_NCHW)
        order: Sequence[int] = _TO_NHWC if node.meta.get("XNN_NHWC_NODE") else node.meta.get("axis_order", ())
        if not is_xnnpack and base_name(op) == "permute_copy":
            order = ()  # QNN's passes write out the permutation of the stored axes.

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

        operands: tuple[Any, Any] = torch.fx.map_arg((node.args, node.kwargs), operand)
        args, kwargs = operands
        if is_xnnpack and base_name(op) == "prelu":
            args = (args[0], torch.nn.Parameter(args[1].flatten(), requires_grad=False))
        result = node.target(*args, **kwargs)  # type: ignore[operator]
        self.operands[node] = args, kwargs
        if limits := node.meta.get("XNN_FUSED_ACTIVATION"):
            result = result.clamp(float(limits.output_min), float(limits.output_max))
        if self.constants.issuperset(node.all_input_nodes) and node not in self.emitting:
            return result
        return tree_map_only(torch.Tensor, lambda x: x.permute(tuple(order)) if x.ndim == len(order) else x, result)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor if tensor.dtype is torch.bool else tensor.long()


def _compare(tensor: Tensor, got: Array, wanted: Array, working: torch.dtype) -> Iterator[str]:
    if np.atleast_1d(got).shape != np.atleast_1d(wanted).shape:
        yield f"{tensor.name} has shape {list(got.shape)}, and the node gives {list(wanted.shape)}"
        return
    with np.errstate(all="ignore"):
        wanted = values.decode(tensor, values.encode(tensor, wanted.reshape(got.shape))).astype(np.float64)
        size = np.abs(wanted) + rms(wanted[np.isfinite(wanted)])
        if tensor.encoding:
            bound = _STEPS * values.step(tensor, wanted) + _QUANTIZED_SHARE * np.abs(wanted)
        elif got.dtype.kind == "f":
            held_as = {"bf16": torch.bfloat16, "fp16": torch.float16, "FLOAT_16": torch.float16}.get(tensor.dtype.name)
            bound = _ROUNDINGS * unit_roundoff(held_as or working) * size
        else:
            bound = np.zeros(())
        close = np.isfinite(wanted) & (np.abs(got - wanted) <= bound)
        wrong = ~(close | (got == wanted) | (np.isnan(wanted) & (got != got)))
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        yield f"{wrong.sum()} of {wrong.size} elements differ: {list(at)} is {got[at]:.7g}, not {wanted[at]:.7g}"
