"""The options that switch on those passes of QNN that are off by default."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from unittest import mock

import torch

from edge_cts.backends import qnn_tags

Flow = contextlib.AbstractContextManager[Any]


def _with_options(function: str, **options: Any) -> Flow:
    from executorch.backends.qualcomm.utils import utils

    return mock.patch.object(utils, function, partial(getattr(utils, function), **options))


def _switched_on(backend: Any, name: str) -> Flow:
    from executorch.backends.qualcomm._passes import qnn_pass_manager

    job = qnn_pass_manager.get_qnn_pass_manager_cls().get_capture_program_passes()
    entry = job[getattr(qnn_pass_manager, name)]
    entry["activate"], given = True, entry["args_kwargs_defaults"]
    if "get_quant_io_dtype_fn" in given:
        given["get_quant_io_dtype_fn"] = qnn_tags.integers_at_the_boundary
    return _with_options("to_edge_transform_and_lower_to_qnn", passes_job=job)


def _with_marked_inputs(backend: Any, name: str) -> Flow:
    """For the pass that a user gives to `to_executorch`. It runs alone, since a graph with a delegate is not judged."""
    from executorch.backends.qualcomm import _passes

    def lower(module: torch.nn.Module, inputs: tuple[Any, ...], shapes: Any, *rest: Any) -> None:
        program = torch.export.export(module, inputs, dynamic_shapes=shapes)
        for node in program.graph.find_nodes(op="placeholder"):
            node.meta[qnn_tags.INTEGER_IO] = torch.uint8
        getattr(_passes, name)()(program.graph_module)

    return mock.patch.object(backend, "lower", lower)


# By the name of the flow. Each takes the adapter, and the name of the pass that is to be reached.
FLOWS: Mapping[str, Callable[[Any, str], Flow]] = {
    "switched_on": _switched_on,
    "marked_inputs": _with_marked_inputs,
    "single_heads": lambda *_: _with_options("generate_qnn_executorch_compiler_spec", use_mha2sha=True),
    "linear_as_conv2d": lambda *_: _with_options("to_edge_transform_and_lower_to_qnn", convert_linear_to_conv2d=True),
}
