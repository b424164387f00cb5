"""Arm's reference model, as the simulator of one TOSA graph. It can be imported once the packages are in use."""

import contextlib
import json
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import tosa_reference_model  # type: ignore[import-not-found]
from tosa.DType import DType  # type: ignore[import-not-found]
from tosa.TosaGraph import TosaGraph  # type: ignore[import-not-found]

from edge_cts.backends.simulator import Simulator, SimulatorError, Slot

_INFER_SHAPES = Path(tosa_reference_model.__file__).parents[1] / "bin" / "infer_shapes"
_DYNAMIC = -1
_STDERR = 2
# A warning on every graph of TOSA 1.0, and the place in the source that comes before a reason.
_NO_REASON = re.compile(r"is backward compatible| AT \S+:\d+|^\s*$")
# The program's types that each of TOSA's may stand for. Its integers have no sign.
_DTYPES = {
    DType.BOOL: (torch.bool,),
    DType.INT8: (torch.int8, torch.uint8),
    DType.INT16: (torch.int16,),
    DType.INT32: (torch.int32,),
    DType.INT64: (torch.int64,),
    DType.FP16: (torch.float16,),
    DType.BF16: (torch.bfloat16,),
    DType.FP32: (torch.float32,),
}
_NAMES = {code: name for name, code in vars(DType).items() if name.isupper()}


class ReferenceModel(Simulator):
    """Like Arm's own runtimes, it takes the call's tensors in order and by their bytes, whatever their ranks."""

    def __init__(self, graph: bytes) -> None:
        self._graph = graph
        block = TosaGraph.GetRootAs(graph).Regions(0).Blocks(0)
        tensors = {tensor.Name(): tensor for tensor in map(block.Tensors, range(block.TensorsLength()))}
        self.input_count, self.output_count = block.InputsLength(), block.OutputsLength()
        names = [*map(block.Inputs, range(self.input_count)), *map(block.Outputs, range(self.output_count))]
        self._borders = [tensors[name] for name in names]
        self._dynamic = any(_DYNAMIC in _shape(tensor) for tensor in tensors.values())

    def run(self, inputs: Sequence[Any], slots: Sequence[Slot | None]) -> Sequence[torch.Tensor]:
        tensors = [_fitting(slot, border) for slot, border in zip(slots, self._borders, strict=True)]
        graph = self._resolved(inputs) if self._dynamic else self._graph
        given = [each.flatten().view(torch.uint8).numpy() for each in inputs]
        outputs = _run(graph, given)
        if outputs is None:
            raise SimulatorError(f"the reference model refuses the graph: {_objection(graph, given)}")
        return [_as_output(array, slot) for array, slot in zip(outputs, tensors[self.input_count :], strict=True)]

    def _resolved(self, inputs: Sequence[torch.Tensor]) -> bytes:
        """The model takes only static shapes. Arm's tool works them out from those of the inputs."""
        shapes = {
            border.Name().decode(): list(given.shape) if _DYNAMIC in _shape(border) else _shape(border)
            for border, given in zip(self._borders, inputs, strict=False)
        }
        with tempfile.TemporaryDirectory(prefix="edge-cts-") as folder:
            graph, request = Path(folder, "graph.tosa"), Path(folder, "request.json")
            graph.write_bytes(self._graph)
            request.write_text(json.dumps({"tosa_file": str(graph), "shapes": shapes}), encoding="utf-8")
            with _without_debugger():
                done = subprocess.run([_INFER_SHAPES, request], capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise SimulatorError(f"infer_shapes cannot resolve the graph: {_reason(done.stderr)}")
            return Path(folder, f"resolved_{graph.name}").read_bytes()


def _without_debugger() -> contextlib.AbstractContextManager[Any]:
    """At each error, Arm's tools would attach gdb to their process."""
    return patch.dict(os.environ, TOSA_MODEL_NO_BACKTRACE="1")


def _run(graph: bytes, inputs: list[Any]) -> list[Any] | None:
    """None if the graph is invalid, or does on these inputs what TOSA leaves unpredictable."""
    with _without_debugger(), contextlib.suppress(ValueError):
        outputs, status = tosa_reference_model.run(graph, inputs)
        return outputs if status == tosa_reference_model.GraphStatus.TOSA_VALID else None
    return None


def _objection(graph: bytes, inputs: list[Any]) -> str:
    """The model only prints it. Only a second run is overheard, so that the last words of a crash are never lost."""
    with tempfile.TemporaryFile("w+", errors="replace") as log, os.fdopen(os.dup(_STDERR)) as usual:
        os.dup2(log.fileno(), _STDERR)
        try:
            _run(graph, inputs)
        finally:
            os.dup2(usual.fileno(), _STDERR)
        log.seek(0)
        return _reason(log.read())


def _reason(log: str) -> str:
    return next((line.strip() for line in log.splitlines() if not _NO_REASON.search(line)), "it gives no reason")


def _shape(tensor: Any) -> list[int]:
    return list(map(tensor.Shape, range(tensor.ShapeLength())))


def _fitting(slot: Slot | None, border: Any) -> Slot:
    """The model would take the bytes of one type for another's."""
    if slot is None or slot.dtype not in _DTYPES.get(border.Type(), ()):
        declared = f"the graph's {border.Name().decode()} is {_NAMES[border.Type()]}"
        raise SimulatorError(f"{declared}, where the program has {slot.dtype if slot else 'a number'}")
    return slot


def _as_output(array: Any, slot: Slot) -> torch.Tensor:
    flat = torch.from_numpy(array.reshape(-1).view("uint8")).view(slot.dtype)
    if slot.shape is not None and math.prod(slot.shape) == flat.numel():
        return flat.reshape(slot.shape)
    return flat.reshape(array.shape)
