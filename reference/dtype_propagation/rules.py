"""What an operator gives: by rule where there is one, and otherwise by probing it."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from edge_cts.reference.dtype_propagation import facts
from edge_cts.reference.dtype_propagation.facts import Alike, Fact, Items, Known, Number, OneOf, Tensor
from edge_cts.reference.dtype_propagation.probing import probe
from edge_cts.reference.torchscript import Node, Schema, api, graphs
from edge_cts.reference.torchscript.graphs import aten_kinds

# The first result has the first input's dtype if all tensor inputs have that dtype.
_KEEP_DTYPE_AND_RANK = aten_kinds(
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution",
    "batch_norm instance_norm layer_norm group_norm prelu pad constant_pad_nd pixel_shuffle pixel_unshuffle",
    "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
    "max_pool1d max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
    "max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices",
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_bicubic2d",
    "relu hardtanh hardswish dropout clone contiguous detach cpu transpose t permute flip roll narrow",
    "slice topk mm bmm",
)
_RESHAPES = aten_kinds("view reshape _unsafe_view expand broadcast_to repeat")
_KEEP_DTYPE = (
    _KEEP_DTYPE_AND_RANK | _RESHAPES | aten_kinds("linear matmul addmm flatten unflatten select unsqueeze squeeze")
)
# Their other tensors are indices, masks or examples of a shape, whose dtypes do not matter.
_SELECT = aten_kinds("index index_select gather take masked_select embedding view_as reshape_as expand_as")
_SECOND_IS_INDICES = frozenset(
    kind for kind in _KEEP_DTYPE if kind.endswith(("_with_indices", "topk")) or "adaptive_max" in kind
)
# The rank of the result depends on which sizes are 1.
_SQUEEZE_WITHIN = aten_kinds("cov corrcoef")
_SQUEEZES = aten_kinds("squeeze squeeze_ squeeze_copy")
_LIST_JOINS = aten_kinds("cat concat concatenate stack hstack vstack dstack")
# The dtypes of their statistics depend on the device, so the meta kernel says nothing of the one that will run.
_ONLY_FIRST_RESULT = aten_kinds(
    "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training _batch_norm_impl_index",
    "_native_batch_norm_legit_functional _batch_norm_with_update _batch_norm_no_update",
    "native_layer_norm native_group_norm embedding_bag _embedding_bag _embedding_bag_forward_only",
)
_QUANTIZED = (torch.quint8, torch.qint8, torch.qint32, torch.quint4x2, torch.quint2x4)
_DTYPES = {
    torch.ops.prim.dtype(torch.empty(0, dtype=dtype, device="meta")): dtype
    for dtype in (
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
    )
} | {12: torch.qint8, 13: torch.quint8, 14: torch.qint32}  # c10::ScalarType; making such a tensor prints a warning
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def results_of(node: Node, schema: Schema, arguments: Sequence[Fact]) -> list[Fact]:
    """A fact for each output of a node that has a schema."""
    kind, count = node.kind(), node.outputsSize()
    if (special := _special(kind, arguments)) is not None:
        return [special]
    if not any("Tensor" in value.type().annotation_str for value in graphs.outputs_of(node)):
        return [None] * count
    if kind in _LIST_JOINS and isinstance(first := arguments[0], Alike) and isinstance(first.item, Tensor):
        return [Tensor(first.item.dtype)]
    anonymous = tuple(map(facts.anonymous, arguments))
    results: list[Fact] = [None] * count
    if all(tensor.dtypes.isdisjoint(_QUANTIZED) for fact in arguments for tensor in facts.tensors_in(fact)):
        results = list(probe(node.schema(), anonymous) or results)
    if len(results) != count:
        return [None] * count
    if kind in _ONLY_FIRST_RESULT and not _all_have(arguments, (torch.float32, torch.int64)):
        results[1:] = [None] * (count - 1)
    first = arguments[0] if arguments else None
    if results and not isinstance(results[0], Tensor) and isinstance(first, Tensor):
        if kind in _SELECT or (kind in _KEEP_DTYPE and _all_have(arguments, (first.dtype,))):
            results[0] = _by_rule(kind, schema, first, arguments)
        if kind in _SECOND_IS_INDICES:
            results[1] = Tensor(torch.int64, first.ranks)
    if results and isinstance(result := results[0], Tensor) and result.sizes is None:
        results[0] = replace(result, ranks=_ranks_despite_sizes(kind, result, arguments))
    return results


def _by_rule(kind: str, schema: Schema, first: Tensor, arguments: Sequence[Fact]) -> Fact:
    if schema.overload_name == "dtype":  # view(x, dtype)
        return None
    if kind in _RESHAPES and isinstance(shape := arguments[1], Items):
        return Tensor(first.dtype, frozenset({len(shape.items)}))
    return Tensor(first.dtype, first.ranks if kind in _KEEP_DTYPE_AND_RANK else None)


def _ranks_despite_sizes(kind: str, result: Tensor, arguments: Sequence[Fact]) -> frozenset[int] | None:
    if kind in _SQUEEZE_WITHIN:
        return None
    if kind not in _SQUEEZES or not isinstance(first := arguments[0], Tensor):
        return result.ranks
    if first.ranks is None:
        return None
    dims = arguments[1] if len(arguments) > 1 else Alike(None)
    most = len(dims.items) if isinstance(dims, Items) else max(first.ranks) if isinstance(dims, Alike) else 1
    return frozenset(rank - dropped for rank in first.ranks for dropped in range(min(most, rank) + 1))


def _special(kind: str, arguments: Sequence[Fact]) -> Fact:
    """Questions about a tensor or list, and operators that have no meta kernel."""
    match kind, arguments:
        case "prim::dtype", [Tensor(dtype=torch.dtype() as dtype)] if dtype in _CODES:
            return facts.of_value(_CODES[dtype])
        case "prim::dtype", [Tensor(dtype=None, alternatives=dtypes)] if dtypes and dtypes <= _CODES.keys():
            return OneOf(frozenset(_CODES[dtype] for dtype in dtypes))
        case "prim::device", _:
            return facts.of_value(torch.device("meta"))  # only probes see it
        case "aten::dim", [Tensor(rank=int() as rank)]:
            return facts.of_value(rank)
        case "aten::size", [Tensor(rank=int() as rank)]:
            return Items((Number(int),) * rank)
        case "aten::len", [Items(items=items)]:
            return facts.of_value(len(items))
        case "aten::__getitem__" | "prim::TupleIndex", [Items(items=items), Known(value=int() as index)]:
            return items[index] if -len(items) <= index < len(items) else None
        case "aten::__getitem__" | "prim::TupleIndex", [Items() | Alike() as container, _]:
            return facts.element(container)
        case "aten::item", [Tensor(dtype=torch.dtype() as dtype)] if dtype not in _QUANTIZED:
            return Number(type(torch.zeros((), dtype=dtype).item()))
        case "prim::NumToTensor", [Known() | Number() as number]:
            python_type = type(number.value) if isinstance(number, Known) else number.type
            wide = {bool: torch.bool, int: torch.int64, float: torch.float64}
            return Tensor(wide.get(python_type), frozenset({0}), ())
        case "aten::sum_to_size", [Tensor() as x, _]:  # it widens integers only if the sizes leave something to sum
            return Tensor(x.dtype if x.dtype and (x.dtype.is_floating_point or x.dtype.is_complex) else None)
        case "aten::nonzero" | "aten::argwhere", [_]:
            return Tensor(torch.int64, frozenset({2}))
        case "aten::quantize_per_tensor" | "aten::quantize_per_channel", [
            Tensor() as x,
            *_,
            Known(value=int() as code),
        ]:
            return Tensor(_DTYPES.get(code), x.ranks, x.sizes)
        case "aten::dequantize", [Tensor() as x] if x.dtype in _QUANTIZED:
            return Tensor(torch.float32, x.ranks, x.sizes)
    return None


def _all_have(arguments: Sequence[Fact], dtypes: Sequence[torch.dtype | None]) -> bool:
    return None not in arguments and all(t.dtype in dtypes for fact in arguments for t in facts.tensors_in(fact))


def changes_shape(schema: Schema) -> bool:
    """It may give a tensor that it writes another shape, as `unsqueeze_` and any `out=` form may."""
    if not any(a.alias_info and a.alias_info.is_write and a.type.kind() == "TensorType" for a in schema.arguments):
        return False
    tags = getattr(api.operator_of(schema), "tags", ())
    return (
        torch.Tag.inplace_view in tags
        or schema.name in ("aten::set_", "aten::addbmm_")
        or not schema.name.endswith("_")
    )
