"""The builders that no model reaches through the adapter's flow, each with the evidence."""

from edge_cts.conformance.suites.lowerings.rows import has_executorch

_VIEW = "`to_edge` replaces each view with its `_copy` operator, whose builder is called instead: see `{}`"
_AFTER_A_LAYER = (
    "A weight's is folded by the quantizer, and no partitioner config takes the operator. It is claimed only as the "
    "output of another node, whose builder raises first: see `{}`"
)

UNREACHABLE = {
    "xnnpack:aten.max.dim": "The partitioner takes it only if the indices are not read, and `RemoveGetItemPass` then "
    "makes it an `amax`: see `pooling/max_along_width`",
    "xnnpack:aten.t_copy.default": "`to_edge` decomposes `t` into a permutation: see `outside/transposed_operands`",
    "xnnpack:sym_size.int": "No partitioner config takes it, so a size reaches a delegate as an argument: see "
    "`dynamic/size_read`. It could come along with a decomposed `linear`, but the partitioner keeps those whole",
    "xnnpack:quantized_decomposed.quantize_per_channel.default": _AFTER_A_LAYER.format("outside/output_by_channel"),
    "xnnpack:quantized_decomposed.quantize_per_channel_group.default": _AFTER_A_LAYER.format("outside/output_by_group"),
    "qnn:aten.reciprocal.default": "For the HTP, `DecomposeReciprocal` makes it a division: see `elementwise/rarer`",
    "qnn:aten.select.int": _VIEW.format("movement/select"),
    "qnn:aten.split_with_sizes.default": _VIEW.format("movement/split"),
    "qnn:aten.squeeze.dims": _VIEW.format("movement/squeeze"),
    "qnn:aten.unbind.int": "`to_edge` keeps no view whole, even on request, and makes slices: see `movement/unbind`",
    "qnn:aten.upsample_bilinear2d.default": "`to_edge` keeps only the overload `vec` whole, and decomposes this one "
    "into indexing and arithmetic",
    "qnn:quantized_decomposed.dequantize_per_channel.tensor": "PyTorch has no such overload",
    "qnn:quantized_decomposed.quantize_per_channel.default": "A weight's is folded, and on an activation's "
    "`AnnotateQuantAttrs` raises first: see `outside/input_by_channel`",
}
if not has_executorch("1.6"):
    UNREACHABLE["xnnpack:aten.elu.default"] = "Before executorch 1.6, the partitioner has no config for it"
