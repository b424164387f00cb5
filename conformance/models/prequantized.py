"""A user's model that arrives quantized: with quantize/dequantize operators, or with torchao's tensor subclasses."""

import importlib
import operator

import torch
from torch._functorch._aot_autograd.subclass_parametrization import unwrap_tensor_subclass_parameters
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from edge_cts.reference.programs.queries import is_quantize_or_dequantize, operators

# What registers each namespace of operators.
LIBRARIES = {"quantized_decomposed": "torch.ao.quantization.fx._decomposed", "torchao": "torchao.quantization"}


def register_quantized_operators() -> None:
    """A saved program names its operators and tensor classes, and imports neither."""
    for library in LIBRARIES.values():
        importlib.import_module(library)


def unwrap_subclasses(module: torch.nn.Module) -> None:
    """Afterwards it holds plain tensors, and exports with the operators that a subclass stood for."""
    if not any(map(is_traceable_wrapper_subclass, [*module.parameters(), *module.buffers()])):
        return
    for graph in [each for each in module.modules() if isinstance(each, GraphModule)]:
        _hold_inner_tensors(graph)
    unwrap_tensor_subclass_parameters(module)


def has_quantized_operators(program: ExportedProgram) -> bool:
    return _quantizes(program.graph_module)


def may_be_quantized(module: torch.nn.Module) -> bool:
    """What can be told without exporting it, once its subclasses are unwrapped."""
    narrow = any(tensor.dtype in (torch.int8, torch.uint8) for tensor in [*module.parameters(), *module.buffers()])
    return narrow or any(_quantizes(each) for each in module.modules() if isinstance(each, GraphModule))


def _hold_inner_tensors(module: GraphModule) -> None:
    """An exported graph reaches into a subclass with an operator that cannot be exported a second time."""
    graph = module.graph
    for access in graph.find_nodes(op="call_function", target=torch.ops.export.access_subclass_inner_tensor.default):
        whole, name = access.args
        inner = getattr(operator.attrgetter(whole.target)(module), name)
        target = f"{whole.name}_{name}"
        module.register_buffer(target, inner.detach())
        with graph.inserting_before(access):
            access.replace_all_uses_with(graph.get_attr(target))
        graph.erase_node(access)
    for unused in [node for node in graph.find_nodes(op="get_attr") if not node.users]:
        graph.erase_node(unused)
    read = {node.target for node in graph.find_nodes(op="get_attr")}
    for path, tensor in [*module.named_parameters(remove_duplicate=False), *module.named_buffers()]:
        if is_traceable_wrapper_subclass(tensor) and path not in read:
            owner, _, name = path.rpartition(".")
            delattr(module.get_submodule(owner), name)
    module.recompile()


def _quantizes(module: GraphModule) -> bool:
    return any(is_quantize_or_dequantize(op) or op.startswith("quantized_decomposed.") for op in operators(module))
