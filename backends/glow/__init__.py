"""Glow's way of partitioning a model. Glow itself can no longer be installed, so the kernels are PyTorch's."""

import io
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch

from edge_cts.backends.base import Backend, Inexpressible, Node, Program, Runnable, Unavailable
from edge_cts.backends.glow.runtime import EXECUTORS, runner
from edge_cts.backends.glow.script import write_script
from edge_cts.reference.glow import GROUP_KIND, SUPPORTED_KINDS, fuse
from edge_cts.reference.torchscript import Graph, api, graphs

_SOURCE, _DTYPES, _STATE = "forward.py", "dtypes.json", "state.pt"
_PLUMBING = frozenset({graphs.CONSTANT, "prim::ListConstruct", "prim::TupleConstruct"})


class GlowBackend(Backend):
    """A program is TorchScript and its state. As with Glow, it is fused when it is loaded."""

    default_options: ClassVar[Mapping[str, str]] = {"executor": "interpreter"}
    packages = ("torch",)
    emulated = True
    native_kernels = True
    cacheable = True
    emulation_note = (
        "The fusion is Glow's algorithm, with Glow's list of supported operators. The kernels are not Glow's: "
        "groups run on the TorchScript interpreter, or compiled by Inductor."
    )

    @property
    def benchmark_options(self) -> Mapping[str, str]:
        return {"executor": "inductor"} if _has_compiler() else {}

    def prepare(self) -> None:
        executor = self.options["executor"]
        if executor not in EXECUTORS:
            raise ValueError(f"executor must be {' or '.join(EXECUTORS)}, not {executor!r}")
        if executor == "inductor" and not _has_compiler():
            raise Unavailable("executor=inductor needs a C++ compiler", "apt-get install g++")

    def lower(self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        script = write_script(module, inputs, dynamic_shapes)
        graph = _fused(script.source, script.dtypes)
        state = io.BytesIO()
        torch.save(script.state, state)
        files = {_SOURCE: script.source.encode(), _DTYPES: json.dumps(script.dtypes).encode(), _STATE: state.getvalue()}
        return Program("torchscript", files, list(_nodes(graph, script.operators, in_group=False)))

    def load(self, program: Program) -> Runnable:
        state = torch.load(io.BytesIO(program.files[_STATE]), weights_only=True)
        graph = _fused(program.files[_SOURCE].decode(), json.loads(program.files[_DTYPES]))
        run = runner(graph, EXECUTORS[self.options["executor"]])

        @torch.no_grad()
        def call(*inputs: Any) -> Sequence[Any]:
            return run(*inputs, *state)

        return call


def _has_compiler() -> bool:
    return any(shutil.which(name) for name in ([os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++"]))


def _fused(source: str, dtypes: Mapping[str, str]) -> Graph:
    try:
        graph = api.script(source)
    except RuntimeError as error:
        raise Inexpressible(f"TorchScript rejects the exported graph: {str(error).strip()}") from error
    for value in graphs.all_values(graph):  # mutation removal must see where a write narrows its result
        if graphs.is_tensor(value) and (dtype := dtypes.get(value.debugName().partition(".")[0])):
            value.setType(api.tensor_type(getattr(torch, dtype)))
    fuse(graph, SUPPORTED_KINDS)
    return graph


def _nodes(graph: Graph, operators: Mapping[int, str], *, in_group: bool) -> Iterator[Node]:
    """The nodes that stand for an exported operator, which is known by the line that they came from."""
    for node in graphs.all_nodes(graph):
        if node.kind() == GROUP_KIND:
            yield from _nodes(node.g(graphs.SUBGRAPH), operators, in_group=True)
        elif node.kind() not in _PLUMBING:
            line = re.search(r", line (\d+)", node.sourceRange())
            if line and int(line[1]) in operators:
                yield Node(node.kind().replace("::", "."), in_group, operators[int(line[1])])
