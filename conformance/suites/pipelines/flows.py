"""Other ways to a pass than the adapter's own, for passes whose graphs that one never makes."""

import copy
import importlib
from functools import partial
from typing import Any

import torch
from executorch.backends.xnnpack import _passes as xnnpack_passes
from executorch.exir import EdgeCompileConfig, passes, to_edge
from executorch.exir.backend.canonical_partitioners.all_node_partitioner import AllNodePartitioner
from executorch.exir.pass_manager import ExportedProgramPassManager
from torch.export import ExportedProgram

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.observing import Finished
from edge_cts.conformance.suites.pipelines.spec import PassCase

aten = torch.ops.aten


def with_flow(backend: Backend, each: PassCase) -> Backend:
    if each.flow == "usual":
        return backend
    changed = copy.copy(backend)
    if each.flow == "whole":
        vars(changed)["to_edge"] = _whole
    elif each.pipeline == "qnn":
        vars(changed)["lower"] = partial(_qnn_pass_alone, each.name)
    else:
        alone = _edge_pass_alone if each.pipeline == "edge" else _xnnpack_pass_alone
        vars(changed)["to_edge"] = partial(alone, each.name)
    return changed


def _whole(program: ExportedProgram, *rest: Any) -> Any:
    return to_edge(program).to_backend(AllNodePartitioner("XnnpackBackend", []))


def _edge_pass_alone(name: str, program: ExportedProgram, *rest: Any) -> None:
    # As earlier exporters wrote it.
    for node in program.graph.nodes:
        node.target = aten.sym_size if node.target is aten.sym_size.int else node.target
    found = getattr(passes, name)
    (manager_pass,) = ExportedProgramPassManager([found() if isinstance(found, type) else found]).passes
    manager_pass(program.graph_module)
    raise Finished


def _xnnpack_pass_alone(name: str, program: ExportedProgram, *rest: Any) -> None:
    """On the graphs that these passes were written for: weights are attributes, and no other pass has run."""
    config = EdgeCompileConfig(_check_ir_validity=False, preserve_ops=[aten._prelu_kernel.default])
    edge = to_edge(program, compile_config=config).exported_program()
    module = edge.module(check_guards=False) if edge.state_dict else edge.graph_module
    getattr(xnnpack_passes, name)(edge)(module)
    raise Finished


def _qnn_pass_alone(name: str, module: torch.nn.Module, inputs: tuple[Any, ...], *rest: Any) -> None:
    """On a strict export of the model itself. The adapter exports twice, which loses the functions that were called."""
    edge = to_edge(torch.export.export(module, inputs, strict=True)).exported_program()
    getattr(importlib.import_module("executorch.backends.qualcomm._passes"), name)()(edge.graph_module)
