"""An edge-cts adapter for torch.compile on the CPU. It uses only the suite's public names."""

import io
import os
import shutil
from types import MappingProxyType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend, Node, Program, Runnable, Unavailable


class TorchCompileBackend(Backend):
    precisions = ("fp32", "fp16")
    default_options = MappingProxyType({"compiler": "inductor"})  # any of torch.compiler.list_backends()
    packages = ("torch", "edge-cts-torch-compile")

    def prepare(self) -> None:
        compiler = self.options["compiler"]
        if compiler not in torch.compiler.list_backends(exclude_tags=()):
            raise ValueError(f"torch.compile has no backend {compiler!r}")
        if compiler == "inductor":
            if not shutil.which(os.environ.get("CXX", "g++")):
                raise Unavailable("Inductor needs a C++ compiler", "apt-get install g++")
            # This process is forked for each case, so it must start no workers. What it imports, they inherit.
            torch._inductor.config.compile_threads = 1
            torch.compile(torch.neg)(torch.ones(1))

    def lower(self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        """torch.compile works at the first call, so the program is only the exported graph."""
        exported = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes)
        saved = io.BytesIO()
        torch.export.save(exported, saved)
        operators = [node.target for node in exported.graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
        # `fullgraph` below makes this true: the compiler takes every operator, or raises.
        nodes = [Node(str(operator), delegated=True) for operator in operators]
        return Program("pt2", {"model.pt2": saved.getvalue()}, nodes)

    def load(self, program: Program) -> Runnable:
        exported = torch.export.load(io.BytesIO(program.files["model.pt2"]))
        compiled = torch.compile(exported.module(check_guards=False), backend=self.options["compiler"], fullgraph=True)

        def run(*flat_inputs: Any) -> list[Any]:
            arguments, keywords = exported.call_spec.in_spec.unflatten(flat_inputs)
            return tree_leaves(compiled(*arguments, **keywords))

        return run
