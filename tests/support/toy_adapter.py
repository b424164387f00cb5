"""The adapter and inspector of toy_delegate.py, written against the public interfaces alone. A model for vendors."""

import dataclasses
import io
import json
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
import toy_delegate
from executorch import exir
from torch.utils._pytree import tree_leaves
from toy_delegate import FLOOR

from edge_cts.backends.executorch_backend import ExecuTorchBackend
from edge_cts.backends.inspection.builder_inspector import Builder
from edge_cts.backends.inspection.inspector import BuilderInspector, Inspector, PassInspector
from edge_cts.backends.inspection.spelling import follow_with
from edge_cts.reference.emitted.graph import ElementType, Graph, Op, Tensor
from edge_cts.reference.emitted.interpreter import Definition, Library


class ToyPasses(PassInspector):
    metadata = (FLOOR,)
    operators = {"toy.swish.default": lambda x, beta: x * torch.sigmoid(beta * x)}  # noqa: RUF012

    def spell_out(self, graph, constants):
        for node in list(graph.nodes):
            if FLOOR in node.meta:
                follow_with(node, "activation", torch.ops.aten.clamp.default, node.meta[FLOOR])


class ToyType(ElementType):
    FLOAT = "float32", False


def floored(compute, inputs, *optional):
    def with_floor(op, *operands):
        return [np.maximum(compute(op, *operands), op.params.get("floor", -np.inf))]

    return Definition(with_floor, inputs, optional=("floor", *optional))


def graph_of(processed):
    code = json.loads(processed)

    @cache  # a tensor is known by its identity
    def tensor(name):
        return Tensor(name, ToyType.FLOAT, ())  # the toy declares no shapes

    ops = [
        Op(
            each["kind"],
            each["result"],
            tuple(map(tensor, each["operands"])),
            (tensor(each["result"]),),
            each["params"],
        )
        for each in code["instructions"]
    ]
    return Graph(tuple(map(tensor, code["inputs"])), tuple(ops), tuple(map(tensor, code["outputs"])))


class ToyBuilders(BuilderInspector):
    op_set = "toy"
    library = Library(
        {
            "Sum": floored(lambda op, x, y: x + y, 2),
            "Product": floored(lambda op, x, y: x * y, 2),
            "Copy": floored(lambda op, x: x, 1),
            "Logistic": floored(lambda op, x: 1 / (1 + np.exp(-op.params.get("slope", 1) * x)), 1, "slope"),
        }
    )

    def registry(self):
        return toy_delegate.BUILDERS

    def watching(self, recording):
        emit = toy_delegate.emit

        def emit_and_record(program):
            observed = {
                op: recording.observed(build, Builder(self.op_set, build.__name__, op), program)
                for op, build in self.registry().items()
            }
            with self.replacing(observed):
                processed = emit(program)
            recording.finish_partition(processed, graph_of(processed))
            return processed

        return patch.object(toy_delegate, "emit", emit_and_record)

    def aten_call(self, node, args, kwargs):
        return ToyPasses.operators.get(str(node.target), node.target), args, kwargs

    def fused(self, node, result):
        return result.clamp(min=node.meta[FLOOR]) if FLOOR in node.meta else result


class ToyBackend(ExecuTorchBackend):
    def partitioners(self, precision):
        return [toy_delegate.ToyPartitioner()]

    def inspector(self):
        return Inspector(passes=ToyPasses(), builders=ToyBuilders())

    # ExecuTorch's runtime lacks this delegate, so the edge program is run in Python. A real one needs nothing below.

    def to_edge(self, *arguments):
        edge, self._saved = super().to_edge(*arguments), io.BytesIO()
        exir.save(edge.exported_program(), self._saved)
        return edge

    def lower(self, *arguments):
        program = super().lower(*arguments)
        return dataclasses.replace(program, files={**program.files, "edge.pt2": self._saved.getvalue()})

    def load(self, program):
        runtime = _Runtime(exir.load(io.BytesIO(program.files["edge.pt2"])).module(check_guards=False))
        return lambda *inputs: tree_leaves(runtime.run(*inputs, enable_io_processing=False))


class _Runtime(torch.fx.Interpreter):
    def call_function(self, target, args, kwargs):
        if target is torch.ops.higher_order.executorch_call_delegate:
            return toy_delegate.execute(args[0].processed_bytes, *args[1:])
        return target(*args, **kwargs)
