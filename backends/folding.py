"""The passes under test, behind one signature: an edge program in, an edge program out."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import partial

from torch.export import ExportedProgram

from edge_cts.reference.constant_propagation import propagate_constants

Pass = Callable[[ExportedProgram], ExportedProgram]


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


BUILT_IN = {
    "reference": _reference,
    "constant_prop_pass": _constant_prop_pass,
    "ConstPropPass": _const_prop_pass_class,
}


def load_pass(name: str, propagate_quant: bool = False) -> Pass | None:
    """None if the quantization mode is asked of a pass that has none."""
    if name in BUILT_IN:
        function: Callable[..., ExportedProgram] = BUILT_IN[name]
    elif ":" in name:
        function = pkgutil.resolve_name(name)
    else:
        raise ValueError(f"unknown pass '{name}': give one of {', '.join(BUILT_IN)}, or module:name")
    if not propagate_quant:
        return function
    try:
        inspect.signature(function).bind(None, propagate_quant=True)
    except TypeError:
        return None
    return partial(function, propagate_quant=True)


def run_pass(function: Pass, program: ExportedProgram) -> ExportedProgram:
    result = function(program)
    if not isinstance(result, ExportedProgram):
        raise TypeError(f"a pass must return an ExportedProgram, and this one returned {type(result).__name__}")
    return result


def apply_pass(name: str, program: ExportedProgram) -> ExportedProgram:
    """Run a built-in pass, or `module:name`, on an edge program. The pass may change `program`."""
    function = load_pass(name)
    assert function is not None
    return run_pass(function, program)
