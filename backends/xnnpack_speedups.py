"""Patches that make lowering to XNNPACK cheaper, on the terms of `torch_speedups`."""

import copy
import functools
import typing
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer_utils
from executorch.exir._serialize import _dataclass


def spare_partitioner_the_source_lines() -> None:
    """To choose a deprecation warning, the partitioner looks up the source of every frame on the stack."""
    XnnpackPartitioner._check_if_called_from_to_backend = lambda self: False


def remember_quantizer_patterns() -> None:
    """The quantizer exports twelve fixed conv and batch-norm patterns for every model, which takes seconds."""
    export, remembered = xnnpack_quantizer_utils._get_aten_graph_module_for_pattern, {}

    def pattern_graph(pattern: Any, inputs: tuple[torch.Tensor, ...], is_cuda: bool) -> Any:
        closure = tuple(cell.cell_contents for cell in pattern.fn.__closure__)
        key = pattern.fn.__code__, closure, tuple(tensor.shape for tensor in inputs), is_cuda
        if key not in remembered:
            remembered[key] = export(pattern, inputs, is_cuda)
        return copy.deepcopy(remembered[key])

    xnnpack_quantizer_utils._get_aten_graph_module_for_pattern = pattern_graph


def remember_type_hints() -> None:
    """To write one field of a delegate's graph, the serializer evaluates the annotations of its whole class."""
    _dataclass.get_type_hints = functools.cache(typing.get_type_hints)
