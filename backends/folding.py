"""The passes that fold constants, behind one signature: an edge program in, an edge program out."""

import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram

from edge_cts.backends.base import Backend
from edge_cts.reference.constant_propagation import propagate_constants


def _reference(program: ExportedProgram, propagate_quant: bool = False) -> ExportedProgram:
    from edge_cts.backends.edge_graph import from_aten, to_aten

    return from_aten(propagate_constants(to_aten(program), propagate_quant=propagate_quant), like=program)


def _constant_prop_pass(program: ExportedProgram, propagate_quant: bool = False) -> ExportedProgram:
    from executorch.exir.passes.constant_prop_pass import constant_prop_pass

    from edge_cts.backends.edge_graph import operator_name

    # It has no second mode, but takes the operators to skip.
    others = {node.target for node in program.graph.nodes if "quantize_per_" not in operator_name(node)}
    result: ExportedProgram = constant_prop_pass(program, custom_skip_targets=others if propagate_quant else None)
    return result


def _const_prop_pass_class(program: ExportedProgram, propagate_quant: bool = False) -> ExportedProgram:
    from executorch.exir import EdgeCompileConfig, EdgeProgramManager
    from executorch.exir.passes.const_prop_pass import ConstPropPass

    edge = EdgeProgramManager(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    result: ExportedProgram = edge.transform([ConstPropPass(propogate_quant=propagate_quant)]).exported_program()
    return result


FOLDS: dict[str, Callable[..., ExportedProgram]] = {
    "reference": _reference,
    "constant_prop_pass": _constant_prop_pass,
    "ConstPropPass": _const_prop_pass_class,
}


def fold_first(backend: Backend, name: str) -> None:
    """Make an adapter run one of FOLDS, or a module:name, before it delegates. Raises ValueError if it cannot."""
    if name not in FOLDS and ":" not in name:
        raise ValueError(f"unknown pass '{name}': give one of {', '.join(FOLDS)}, or module:name")
    if not _runs_edge_pass(backend):
        raise ValueError("--after-pass needs an ExecuTorch backend whose to_edge() runs its edge_pass")

    def fold(program: ExportedProgram) -> ExportedProgram:
        return as_program((FOLDS.get(name) or pkgutil.resolve_name(name))(program))

    vars(backend)["edge_pass"] = fold


def as_program(result: Any) -> ExportedProgram:
    if not isinstance(result, ExportedProgram):
        raise TypeError(f"a pass must return an ExportedProgram, and this one returned {type(result).__name__}")
    return result


def _runs_edge_pass(backend: Backend) -> bool:
    """One with a flow of its own may ignore it, and the pass would then be judged without having run."""
    seen: list[ExportedProgram] = []

    def note(program: ExportedProgram) -> ExportedProgram:
        seen.append(program)
        return program

    if hasattr(backend, "edge_pass"):
        backend.edge_pass = note
        backend.lower(torch.nn.ReLU(), (torch.ones(2),), None, backend.precisions[0])
    return bool(seen)
