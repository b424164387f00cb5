"""Real backends with a fault in one pass, builder or kernel: `--backend-option fault=KIND:NAME`.

pass:CLASS     turns sigmoid into tanh         raising-pass:CLASS     raises if there is a sigmoid
builder:OP     emits tanh for a unary operator raising-builder:OP, crashing-builder:OP
kernel:OP      computes tanh, though the emitted graph is right
"""

import contextlib
import ctypes
import dataclasses
from unittest.mock import patch

from executorch.exir.dialects._ops import ops
from torch.fx.passes.infra.pass_base import PassBase

from edge_cts.backends.qnn import QnnBackend
from edge_cts.backends.targets.protocol import PTE
from edge_cts.backends.xnnpack import XnnpackBackend


def subclasses(base):
    return [each for child in base.__subclasses__() for each in (child, *subclasses(child))]


class Planting:
    def lower(self, *arguments):
        kind, _, name = self.options["fault"].partition(":")
        if kind == "kernel":
            with self.faulty_builder("builder", name):
                faulty = super().lower(*arguments)
            right = super().lower(*arguments)
            return dataclasses.replace(right, files={**right.files, "faulty": faulty.files[PTE]})
        plant = self.faulty_pass if kind.endswith("pass") else self.faulty_builder
        with plant(kind, name) if kind else contextlib.nullcontext():
            return super().lower(*arguments)

    def load(self, program):
        files = {**program.files, PTE: program.files.get("faulty", program.files[PTE])}
        return super().load(dataclasses.replace(program, files=files))

    @contextlib.contextmanager
    def faulty_pass(self, kind, name):
        def spoiling(right):
            def call(self, module):
                result = right(self, module)
                for node in result.graph_module.graph.nodes:
                    if "sigmoid" in str(node.target) and type(self).__name__ == name:
                        if kind == "raising-pass":
                            raise KeyError(node.name)
                        node.target = ops.edge.aten.tanh.default
                result.graph_module.recompile()
                return type(result)(result.graph_module, True)

            return call

        with contextlib.ExitStack() as stack:
            for cls in {cls for cls in subclasses(PassBase) if cls.__name__ == name}:
                stack.enter_context(patch.object(cls, "call", spoiling(cls.call)))
            yield

    def faulty_builder(self, kind, op):
        def raising(*_):
            raise KeyError(op)

        visitors = self.visitors()
        define = {
            "builder": visitors["aten.tanh.default"].define_node,
            "raising-builder": raising,
            "crashing-builder": Crashing.define_node,
        }
        return patch.object(visitors[op], "define_node", define[kind])


class Crashing:
    def define_node(self, *_):
        ctypes.string_at(0)


class Xnnpack(Planting, XnnpackBackend):
    default_options = {"fault": ""}  # noqa: RUF012

    def visitors(self):
        from executorch.backends.xnnpack.operators.node_visitor import _node_visitor_dict

        return _node_visitor_dict


class Qnn(Planting, QnnBackend):
    default_options = {**QnnBackend.default_options, "fault": ""}  # noqa: RUF012

    def visitors(self):
        from executorch.backends.qualcomm.builders.node_visitor_manager import _node_visitor_dict

        return _node_visitor_dict
