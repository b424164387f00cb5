"""The operators that quantize and dequantize. `integers` says what becomes of the operators between them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from edge_cts.reference.emitted.errors import Refused
from edge_cts.reference.emitted.graph import DynamicEncoding, Tensor
from edge_cts.reference.lowerings.integers import Format, Grid, IntegerOps, range_of
from edge_cts.reference.lowerings.op_set import OpSet
from edge_cts.reference.lowerings.site import Lowering, Site
from edge_cts.reference.programs.queries import (
    arguments_of,
    declared_dtype,
    is_dequantize,
    is_getitem,
    is_quantization,
    name_of,
)


def quantize(ops: OpSet, site: Site) -> Tensor:
    """With one known scale, or one that is chosen as the values come. A range narrower than the type's is a clamp."""
    integers, x = _with_integers(ops), ops.widened(site.x)
    if is_dynamic(site.node):
        _require_dynamic_kernel(integers, site)
        assert integers.dynamic_type
        return integers.convert(x, integers.dynamic_type, DynamicEncoding(1))
    wanted = _format(integers, site.arguments)
    limits = tuple(wanted[1].scale * (limit + wanted[1].offset) for limit in _range(site.arguments))
    return integers.quantize(x if limits == range_of(wanted) else ops.confine(x, *limits), wanted)


def dequantize(ops: OpSet, site: Site) -> Tensor:
    """Of an activation, with the parameters that it was quantized with. A weight's is folded, and gives a `Grid`."""
    integers, x = _with_integers(ops), site.x
    if isinstance(x.encoding, DynamicEncoding):
        same = site.node.all_input_nodes[1:] == site.node.all_input_nodes[0].all_input_nodes[1:]
    else:
        same = _format(integers, site.arguments)[1] == x.encoding
    if not same:
        raise Refused("its input was not quantized with the same parameters")
    return ops.cast(integers.convert(x, ops.types["float32"]), str(declared_dtype(site.node)).removeprefix("torch."))


def choose_parameters(ops: OpSet, site: Site) -> list[Tensor]:
    """No op: the library's own conversion chooses them, and they go with its result."""
    return []


def is_dynamic(node: Node) -> bool:
    """Whether it chooses a scale, picks one from those chosen, or quantizes or dequantizes with one."""
    if is_getitem(node):
        return name_of(node.all_input_nodes[0]).startswith("choose_qparams")
    return is_quantization(node) and ("choose" in name_of(node) or any(map(is_dynamic, node.all_input_nodes[1:])))


def format_read_from(ops: OpSet, node: Node) -> Format | None:
    """How the readers of an integer input dequantize it, if they all do so alike."""
    if not isinstance(ops, IntegerOps) or not node.users or not all(map(is_dequantize, node.users)):
        return None
    first, *others = {_format(ops, arguments_of(user)) for user in node.users}
    stored = ops.quantized_types.get(str(declared_dtype(node)).removeprefix("torch."))
    return (stored, first[1]) if stored and not others else None


def grid_of(node: Node, value_of: Callable[[Node], Any]) -> Grid:
    """For a call that dequantizes a constant."""
    given: Any = torch.fx.map_arg(arguments_of(node), value_of)
    scales = torch.as_tensor(given.get("scale", given.get("scales"))).detach().float().numpy().ravel()
    zeros = given.get("zero_point", given.get("zero_points"))
    zeros = np.broadcast_to(0 if zeros is None else torch.as_tensor(zeros).long().numpy().ravel(), scales.shape)
    block = given["block_size"][-1] if "block_size" in given else given.get("group_size")
    whole_rows = block in (1, node.meta["val"].shape[-1:].numel())
    return Grid(scales, zeros, *_range(given), None if whole_rows else block)


def _with_integers(ops: OpSet) -> IntegerOps:
    if not isinstance(ops, IntegerOps):
        raise Refused(f"the reference has no quantized types of {ops.name}")
    return ops


def _format(ops: IntegerOps, given: Mapping[str, Any]) -> Format:
    scale, zero_point = given.get("scale"), given.get("zero_point")
    if not isinstance(scale, float) or not isinstance(zero_point, int):
        raise Refused("an activation must have one known scale")
    return ops.format_for(scale, zero_point, *_range(given))


def _range(given: Mapping[str, Any]) -> tuple[int, int]:
    limits = torch.iinfo(next(each for each in given.values() if isinstance(each, torch.dtype)))
    low, high = (given.get(f"quant_{end}", given.get(f"q{end}")) for end in ("min", "max"))
    return limits.min if low is None else low, limits.max if high is None else high


def _require_dynamic_kernel(ops: IntegerOps, site: Site) -> None:
    """The libraries span zero and the values of a row with all of int8."""
    source, *parameters = site.node.all_input_nodes
    choosers = {each.all_input_nodes[0] for each in parameters if is_getitem(each)}
    if not ops.dynamic_type or len(parameters) != 2 or len(choosers) != 1:
        raise Refused(f"{ops.name} does not choose such a scale")
    chosen = arguments_of(chooser := choosers.pop())
    row = [*[1] * (len(site.x.shape) - 1), site.x.shape[-1]]
    symmetric = "_symmetric" in name_of(chooser) or chosen.get("mapping_type", "ASYMMETRIC") != "ASYMMETRIC"
    if chooser.args[0] is not source or symmetric or list(site["block_size"] or row) != row:
        raise Refused("its scale is not chosen for its own rows, with a zero point")
    if _range(site.arguments) != (-128, 127):
        raise Refused("it does not use all of int8")


RULES: dict[Lowering, str] = {
    quantize: "quantize_per_tensor quantize_per_token quantize_affine",
    dequantize: "dequantize_per_tensor dequantize_per_token dequantize_affine",
    choose_parameters: "choose_qparams choose_qparams_per_token_asymmetric choose_qparams_affine",
}
