"""A user's model that arrives quantized: with quantize/dequantize operators, or with torchao's tensor subclasses."""

import importlib

import torch
from torch._functorch._aot_autograd.subclass_parametrization import unwrap_tensor_subclass_parameters
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from edge_cts.reference.graphs import is_quantize_or_dequantize, operators

# What registers each namespace of operators.
LIBRARIES = {"quantized_decomposed": "torch.ao.quantization.fx._decomposed", "torchao": "torchao.quantization"}


def register_quantized_operators() -> None:
    """A saved program names its operators and tensor classes, and imports neither."""
    for library in LIBRARIES.values():
        importlib.import_module(library)


def unwrap_subclasses(module: torch.nn.Module) -> None:
    """Afterwards it holds plain tensors, and exports with the operators that a subclass stood for."""
    if any(map(is_traceable_wrapper_subclass, [*module.parameters(), *module.buffers()])):
        unwrap_tensor_subclass_parameters(module)


def has_quantized_operators(program: ExportedProgram) -> bool:
    return _quantizes(program.graph_module)


def may_be_quantized(module: torch.nn.Module) -> bool:
    """What can be told without exporting it, once its subclasses are unwrapped."""
    narrow = any(tensor.dtype in (torch.int8, torch.uint8) for tensor in [*module.parameters(), *module.buffers()])
    return narrow or any(_quantizes(each) for each in module.modules() if isinstance(each, GraphModule))


def _quantizes(module: GraphModule) -> bool:
    return any(is_quantize_or_dequantize(op) or op.startswith("quantized_decomposed.") for op in operators(module))
