"""Names the kernel at fault in a model whose lowering is right, by running each emitted operator alone, for real."""

import pkgutil
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from edge_cts.backends.base import Backend
from edge_cts.backends.inspection.interpreted import Trace
from edge_cts.conformance.case import Case
from edge_cts.conformance.diagnosis.lowerings import Agreement, capture, interpret_delegates, kernels_among
from edge_cts.conformance.harness import pipeline, stages
from edge_cts.conformance.harness.calling import call_program
from edge_cts.conformance.operands import Operand, W, X, case


def name_kernel(model: Case, backend: Backend, precision: str, seed: int) -> str | None:
    """The type of the first op that fails alone, on the values that it has in the model, though it is lowered right.

    None if each is right alone. It belongs in a child process, and costs a lowering for each operator. If that child
    dies while running, the fact `kernel` names the op that was being tried.
    """
    from edge_cts.backends.inspection.builder_audit import operands_of  # It imports executorch.

    captured, traces = capture(model, backend, precision, seed), list[Trace]()
    call_program(captured.program(watch=traces.append), captured.lowered.calls[:1])
    first: dict[str, tuple[str, Case]] = {}
    repeats = []
    for emission, op, args, kwargs in (each for trace in traces for each in operands_of(trace)):
        kernel = " or ".join(kernels_among([op.type for op in emission.ops], captured.inspector))
        args, kwargs = tree_map_only(torch.Tensor, _operand, (args, kwargs))
        alone = kernel, case(emission.call.node.name, _first_result, op, *args, **kwargs)
        if first.setdefault(kernel, alone) is not alone:
            repeats.append(alone)
    # One of each type first, since most faults show in any use of a kernel.
    for kernel, single in [*first.values(), *repeats]:
        stages.note(kernel=kernel)
        if _fails(single, backend, precision, seed):
            finding = interpret_delegates(single, backend, precision, seed)
            if finding.status is Agreement.AGREES:
                return kernel
    return None


def _first_result(op: str, *args: Any, **kwargs: Any) -> Any:
    result = pkgutil.resolve_name(f"torch:ops.{op}")(*args, **kwargs)
    return result[0] if isinstance(result, tuple) else result


def _operand(tensor: torch.Tensor) -> Operand:
    operand = (W if isinstance(tensor, torch.nn.Parameter) else X)(*tensor.shape).exactly(tensor.numpy())
    return operand if tensor.is_floating_point() else operand.of(tensor.dtype)


def _fails(single: Case, backend: Backend, precision: str, seed: int) -> bool:
    try:
        lowered = pipeline.lower([single], backend, precision, seed)
    except Exception:  # Out of its model, it may be no program at all.
        return False
    (part,) = lowered.parts
    if part.declined or part.quantizer_fault:
        return False
    try:
        results = pipeline.execute(lowered, backend)
    except Exception:
        return True
    return pipeline.conclude(lowered, part, results).verdict.failed
