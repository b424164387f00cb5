"""Whose fault an exception is, when nothing that is under test has control: the case's, or the suite's own."""

import traceback
from types import FrameType

from edge_cts.backends.base import Inexpressible
from edge_cts.conformance.case import Case
from edge_cts.conformance.errors import InvalidCase, root_cause
from edge_cts.conformance.harness.stages import Stage
from edge_cts.reference.judging.expected import OracleDisagrees

_REFERENCE, _ADAPTERS = "edge_cts.reference.", "edge_cts.backends."
_HARNESS = tuple(
    f"edge_cts.conformance.{name}"
    for name in ("harness", "diagnosis", "models.files", "models.inputs", "models.other_inputs", "models.prequantized")
)
# A check of one pass quantizes and lowers its case on the way to that pass.
_FRONT_ENDS = ("executorch.", "torchao.quantization.pt2e.")


def makes_case_invalid(error: Exception, stage: Stage) -> bool:
    """It says so by its type, or it came out of building, exporting or calling the model."""
    cause = root_cause(error)
    if isinstance(cause, InvalidCase | Inexpressible | OracleDisagrees):
        return True
    if stage is Stage.JUDGE or isinstance(cause, MemoryError):
        return False
    frames = [frame for each in dict.fromkeys((error, cause)) for frame, _ in traceback.walk_tb(each.__traceback__)]
    modules = list(map(_module, frames))
    handed_over = [at for at, frame in enumerate(frames) if _works_on_the_case(frame)]
    if not handed_over or any(module.startswith(_REFERENCE) for module in modules):
        return False
    # The adapters' patches and hooks stand between torch's own frames, so they count only if they raised.
    called_back = any(module.startswith(_HARNESS) for module in modules[handed_over[-1] + 1 :])
    return not called_back and not modules[-1].startswith(_ADAPTERS)


def _works_on_the_case(frame: FrameType) -> bool:
    calls_a_module = frame.f_code.co_name in ("_call_impl", "forward")
    exports = _module(frame) == "torch.export" or _module(frame).startswith(_FRONT_ENDS)
    return calls_a_module or exports or frame.f_code is Case.model.__code__


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
