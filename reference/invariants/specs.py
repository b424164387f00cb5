"""What the runtime is told of each tensor, and of the memory that each kernel writes to."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from edge_cts.reference.programs.listing import DELEGATE, SCRATCH, Listing, Spec, written
from edge_cts.reference.programs.queries import arguments_of, is_getitem, is_mutating, name_of

_TO_DEVICE, _TO_HOST = "et_copy._h2d_copy.default", "et_copy._d2h_copy.default"


def tensors_have_specs(_: Listing, after: Listing) -> Iterator[str]:
    """Each has its dtype, sizes and order of axes, and is called static only if no size can vary."""
    for node, value, spec in _tensors(after):
        if spec is None:
            yield f"{node} has no spec"
        elif (spec.dtype, str(list(spec.shape))) != (value.dtype, str(list(value.shape))):
            yield f"{node} is {value.dtype}{list(value.shape)}, and its spec says {spec.dtype}{list(spec.shape)}"
        elif spec.is_static != all(isinstance(size, int) for size in value.shape):
            yield f"the spec of {node} is wrong about whether its sizes vary"
        elif _long_axes(spec.dim_order, value) != _long_axes(value.dim_order(), value):
            yield f"{node} has its axes in the order {value.dim_order()}, and its spec says {spec.dim_order}"


def specs_hold_the_largest_sizes(_: Listing, after: Listing) -> Iterator[str]:
    """Memory is planned once, so each size is a number: the largest that the ranges of the inputs allow."""
    for node, value, spec in _tensors(after):
        if spec and not all(isinstance(size, int) for size in spec.shape):
            yield f"the spec of {node} has the sizes {list(spec.shape)}"
        elif spec and list(spec.shape) != (largest := largest_shape(value)):
            yield f"{node} can be as large as {largest}, and its spec says {list(spec.shape)}"


def kernels_write_to_given_memory(before: Listing, after: Listing) -> Iterator[str]:
    """No kernel allocates. Each is its operator's out variant, on the same operands, with room for each result."""
    earlier = [node for node in before.calls() if _is_kernel(node)]
    later = [node for node in after.calls() if _is_kernel(node)]
    if len(earlier) != len(later):
        yield f"{len(earlier)} kernels became {len(later)}"
    for old, new in zip(earlier, later, strict=False):
        if is_mutating(old):
            continue
        if not (rooms := destinations(new)):
            yield f"{new} has nowhere to write to"
            continue
        if written(old).operator.rpartition(".")[0] != written(new).operator.rpartition(".")[0]:
            yield f"{new} calls {new.target} in the place of {written(old).operator}"
        had, has = arguments_of(old), arguments_of(new)
        for name in had.keys() & has.keys():
            if str(had[name]) != str(has[name]):
                yield f"the {name} of {new} was {had[name]}, and is {has[name]}"
        needed = [(largest_shape(value), value.dtype) for value in _values(old)]
        if [each for room in rooms for each in _allocated(room)] != needed:
            yield f"{new} is not given {needed} to write to"
        if any(room in destinations(other) for room in rooms for other in room.users if other is not new):
            yield f"{new} writes to the memory of another kernel"


def tensors_lie_where_they_are_read(_: Listing, after: Listing) -> Iterator[str]:
    """A delegate reads and writes on the device that it was compiled for, and all else on the host.

    Only a copy goes from one to the other.
    """
    for node in after.graph.nodes:
        if is_getitem(node) or node.op == "get_attr":
            continue
        operator = written(node).operator if node.op == "call_function" else ""
        reads = writes = _target_device(after, node) if operator == DELEGATE else "cpu"
        if operator != _TO_HOST:
            for source in node.all_input_nodes:
                yield from (f"{node} reads {source} on {at}" for at in _devices(source) - {reads})
        if operator != _TO_DEVICE and node.op != "output":
            yield from (f"{node} writes on {at}" for at in _devices(node) - {writes})


def delegates_have_their_scratch(_: Listing, after: Listing) -> Iterator[str]:
    """Each call of a delegate has as many bytes to work in as the delegate has asked for."""
    for node in after.calls():
        if written(node).operator == DELEGATE:
            asked = [each.nbytes for each in after.held_by(node.all_input_nodes[0]).scratch_specs or ()]
            given = [spec.shape[0] * spec.dtype.itemsize for spec in node.meta.get(SCRATCH, ())]
            if given != asked:
                yield f"{node} asked for {asked} bytes, and has {given}"


def largest_shape(value: torch.Tensor) -> list[int]:
    sizes: list[Any] = list(value.shape)
    return [n if isinstance(n, int) else int(n.node.shape_env.bound_sympy(n.node.expr).upper) for n in sizes]


def destinations(node: Node) -> list[Node]:
    """What an out variant writes its results to."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    given = arguments_of(node)
    return list(tree_leaves([given[formal.name] for formal in node.target._schema.arguments if formal.is_out]))


def _allocated(room: Node) -> list[tuple[list[int], torch.dtype]]:
    """The shape and dtype of each tensor that a node allocates."""
    asked: Any = room.args[0] if room.op == "call_function" and written(room).operator == "alloc" else []
    return [(list(shape), dtype) for shape, dtype in (asked if isinstance(asked, list) else [asked])]


def _is_kernel(node: Node) -> bool:
    return bool(name_of(node) and _values(node))


def _values(node: Node) -> list[torch.Tensor]:
    return [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def _specs(node: Node) -> list[Spec]:
    return [spec for spec in tree_leaves(node.meta.get("spec")) if isinstance(spec, Spec)]


def _tensors(listing: Listing) -> Iterator[tuple[Node, torch.Tensor, Spec | None]]:
    for graph in listing.graphs():
        for node in graph.nodes:
            if node.op in ("placeholder", "call_function"):
                specs = iter(_specs(node))
                yield from ((node, value, next(specs, None)) for value in _values(node))


def _long_axes(order: Any, value: torch.Tensor) -> list[int]:
    return [axis for axis in order if largest_shape(value)[axis] != 1] if value.dim() > 1 else []


def _devices(node: Node) -> set[str]:
    return {spec.device for spec in _specs(node)}


def _target_device(listing: Listing, call: Node) -> str:
    options = {each.key: each.value for each in listing.held_by(call.all_input_nodes[0]).compile_specs}
    kind, _, index = bytes(options.get("target_device", b"cpu")).decode().lower().partition(":")
    return kind if kind == "cpu" else f"{kind}:{index or 0}"
