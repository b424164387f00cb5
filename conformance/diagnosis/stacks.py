"""Who had control when a lowering raised or died, read from its Python stack."""

import ast
import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend
from edge_cts.conformance.case import Case
from edge_cts.conformance.harness import pipeline

_FAULTHANDLER_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (\S+)$', re.MULTILINE)
_COMPILING = ("preprocess", "preprocess_multimethod")


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Stack:
    frames: Sequence[Frame] = ()  # the outermost first
    delegate_without_inputs: bool = False

    @classmethod
    def of_crash(cls, log: str) -> "Stack":
        return cls([Frame(file, int(line), name) for file, line, name in _FAULTHANDLER_FRAME.findall(log)][::-1])

    def within(self, *functions: str) -> Frame | None:
        return next((frame for frame in self.frames if frame.function in functions), None)

    @property
    def builder(self) -> str | None:
        """The class whose define_node was running."""
        frame = self.within("define_node")
        if frame is None or not Path(frame.file).is_file():
            return None
        classes = [
            node for node in ast.walk(ast.parse(Path(frame.file).read_bytes())) if isinstance(node, ast.ClassDef)
        ]
        return next((c.name for c in reversed(classes) if c.lineno <= frame.line <= (c.end_lineno or 0)), None)

    @property
    def compiling(self) -> bool:
        """Whether the passes and builders were done, and the backend's library had the graph."""
        return bool(self.frames) and self.frames[-1].function in _COMPILING


def stack_of_lowering(case: Case, backend: Backend, precision: str, seed: int) -> Stack:
    """Call it in a child process. It is empty if the lowering does not raise."""
    try:
        pipeline.lower([case], backend, precision, seed)
    except Exception as error:
        walked = list(traceback.walk_tb(error.__traceback__))
        handed = [list(frame.f_locals.values()) for frame, _ in walked if frame.f_code.co_name in _COMPILING]
        programs = [each for each in tree_leaves(handed) if isinstance(each, ExportedProgram)]
        frames = [Frame(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in walked]
        return Stack(frames, any(not program.graph_signature.user_inputs for program in programs))
    return Stack()
