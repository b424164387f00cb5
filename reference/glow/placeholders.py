"""The nodes that only Glow's loader understands, and what each means in plain TorchScript."""

from edge_cts.reference.glow.settings import GROUP_KIND
from edge_cts.reference.torchscript import Graph, Node, api, graphs

CONCATS = {
    "aten::cat": "prim::FusedConcat",
    "aten::stack": "glow::fused_stack",
    **{f"fb::broadcast_{name}": f"glow::fused_broadcast_{name}" for name in ("cat", "stack", "cat_rc", "stack_rc")},
}
UNPACKED = {f"quantized::{name}": f"glow::unpacked_quantized_{name}" for name in ("conv2d", "conv3d", "linear")}

STANDS_FOR = {new: old for old, new in (CONCATS | UNPACKED).items()} | {
    "glow::fused_split": "fb::equally_split",
    "glow::fused_linear": "aten::linear",
}
_LOADER_ONLY = STANDS_FOR.keys() - {"prim::FusedConcat"}  # the interpreter can run that one as it is

_BRANCHED_LINEAR = """
graph(%x : Tensor, %weight : Tensor, %bias : Tensor, %c : int, %alpha : Scalar):
  %0 : int = aten::dim(%x)
  %1 : bool = aten::eq(%0, %c)
  %2 : Tensor = prim::If(%1)
    block0():
      %3 : Tensor = aten::t(%weight)
      %4 : int = prim::Constant[value=1]()
      %5 : Tensor = aten::mm(%x, %3)
      %6 : Tensor = aten::add(%bias, %5, %4)
      -> (%6)
    block1():
      %7 : Tensor = aten::t(%weight)
      %8 : Tensor = aten::matmul(%x, %7)
      %9 : Tensor = aten::add_(%8, %bias, %alpha)
      -> (%9)
  return (%2)
"""


def register_kinds(graph: Graph) -> None:
    """Make the placeholders, and the groups that other fusers left in this graph, acceptable to torch's passes."""
    for kind in _LOADER_ONLY:
        api.register_kind(kind, pure=True)
    for kind in {node.kind() for node in graphs.all_nodes(graph) if node.hasAttribute(graphs.SUBGRAPH)}:
        if not kind.startswith("prim::"):
            api.register_kind(kind, pure=False)


def undo(graph: Graph) -> None:
    """Replace the placeholders outside groups by what they stand for."""
    for node in [node for node in graphs.all_nodes(graph) if node.kind() in _LOADER_ONLY]:
        _expand(graph, node)


def unfuse(graph: Graph, group_kind: str = GROUP_KIND) -> Graph:
    """Give a copy that the interpreter can run: groups are inlined, and placeholders get their plain meaning."""
    graph = graph.copy()
    while groups := graph.findAllNodes(group_kind):
        for group in groups:
            graphs.splice(graph, group, group.g(graphs.SUBGRAPH))
    undo(graph)
    return graph


def _expand(graph: Graph, node: Node) -> None:
    original, inputs = STANDS_FOR[node.kind()], list(node.inputs())
    tensor_list = api.list_type(api.tensor_type())
    if node.kind() == "glow::fused_linear":
        graphs.splice(graph, node, api.parse(_BRANCHED_LINEAR))
        return
    if node.kind() == "glow::fused_split":
        parts = graphs.insert_before(node, graph, original, inputs, [tensor_list])
        original, inputs = "prim::ListUnpack", [parts.output()]
    elif original in UNPACKED:
        packed_type = api.schemas_for(f"{original}_prepack")[0].returns[0].type
        packed = graphs.insert_before(node, graph, f"{original}_prepack", inputs[1:-2], [packed_type])
        inputs = [inputs[0], packed.output(), *inputs[-2:]]
    else:
        batch_indices = [inputs.pop()] if original.endswith("_rc") else []
        tensors = graphs.insert_before(node, graph, "prim::ListConstruct", inputs, [tensor_list])
        inputs = [tensors.output(), graphs.constant_before(node, graph, node.i("dim"))]
        for value in batch_indices:  # the operator is not public, so its schema decides where they go
            inputs.insert(1 if api.schemas_for(original)[0].arguments[1].type.kind() == "TensorType" else 2, value)
    graphs.substitute(graph, node, original, inputs)
