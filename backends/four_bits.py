"""The graph of torchao's 8da4w: dynamic 8-bit activations for each token, and 4-bit weights in groups.

torchao's `quantize_` finds only `nn.Linear` and `nn.Embedding`, which an exported program no longer has. This gives the
same operators and integers for any graph. Reduced models carry a copy of this file, so it imports nothing of the suite.
"""

import operator

import torch
from torch.fx import GraphModule, Node

GROUP = 32


def quantize_in_groups(module: GraphModule) -> GraphModule:
    """In place. A layer stays in float if its weight is computed or updated, or is no whole number of groups wide."""
    aten, graph = torch.ops.aten, module.graph
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target is aten.embedding.default and _fits(module, node.args[0], axis=1):
                # The other arguments are for training, and would hide it from ExecuTorch's fusion.
                node.args, node.kwargs = (_weight(module, node.args[0], "table"), node.args[1]), {}
            elif node.target is aten.linear.default and _fits(module, node.args[1], axis=1):
                node.args = _activation(node.args[0]), _weight(module, node.args[1], "rows"), *node.args[2:]
            elif node.target is aten.addmm.default and _is_linear(node) and _fits(module, node.args[2], axis=0):
                bias, x, weight = node.args
                node.target, node.args = aten.linear.default, (_activation(x), _weight(module, weight, "columns"), bias)
    attributes = graph.find_nodes(op="get_attr")
    for target in {node.target for node in attributes} - {node.target for node in attributes if node.users}:
        owner, _, name = target.rpartition(".")
        delattr(module.get_submodule(owner), name)
    for node in attributes:
        if not node.users:
            graph.erase_node(node)
    module.recompile()
    return module


def _is_linear(addmm: Node) -> bool:
    """As in GPT-2, whose weights are stored transposed."""
    bias, _, weight = (each.meta["val"] for each in addmm.args if isinstance(each, Node))
    return not addmm.kwargs and bias.shape == weight.shape[1:]


def _fits(module: GraphModule, weight: Node, axis: int) -> bool:
    if weight.op != "get_attr" or _is_updated(weight):
        return False
    held: torch.Tensor = operator.attrgetter(str(weight.target))(module)
    return held.dtype == torch.float32 and held.dim() == 2 and held.numel() > 0 and held.shape[axis] % GROUP == 0


def _is_updated(node: Node) -> bool:
    """Directly, or through a view."""
    for user in node.users:
        schema = getattr(user.target, "_schema", None)
        aliases = user.target is operator.getitem or (schema and any(result.alias_info for result in schema.returns))
        if (schema and schema.is_mutable and user.args[0] is node) or (aliases and _is_updated(user)):
            return True
    return False


def _weight(module: GraphModule, source: Node, role: str) -> Node:
    from torchao.quantization import IntxUnpackedToInt8Tensor

    names = [f"{source.name}_{role}_{part}" for part in ("integers", "scale", "zero_point")]
    if not hasattr(module, names[0]):
        held = operator.attrgetter(str(source.target))(module).detach()
        rows = (held.T if role == "columns" else held).contiguous()
        quantized = IntxUnpackedToInt8Tensor.from_hp(rows, (1, GROUP), torch.int4)  # type: ignore[attr-defined]
        for name, tensor in zip(names, (quantized.qdata, quantized.scale, quantized.zero_point), strict=True):
            module.register_buffer(name, tensor)
    integers, scale, zero_point = map(module.graph.get_attr, names)
    arguments = integers, [1, GROUP], scale, zero_point, torch.int8, -8, 7
    return module.graph.call_function(torch.ops.torchao.dequantize_affine.default, arguments)


def _activation(x: Node) -> Node:
    call, torchao, shape = x.graph.call_function, torch.ops.torchao, x.meta["val"].shape
    token, integers = [*[1] * (len(shape) - 1), int(shape[-1])], (torch.int8, -128, 127)
    chosen = call(torchao.choose_qparams_affine.default, (x, "ASYMMETRIC", token, *integers, None, None, torch.int8))
    parameters = token, call(operator.getitem, (chosen, 0)), call(operator.getitem, (chosen, 1)), *integers
    quantized = call(torchao.quantize_affine.default, (x, *parameters))
    return call(torchao.dequantize_affine.default, (quantized, *parameters))
