"""Adapters with one faulty builder, or one faulty kernel. They import a backend's builders late."""

import copy
import dataclasses
from importlib import import_module

from edge_cts.backends.qnn import QnnBackend
from edge_cts.backends.qnn_capture import qualcomm
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.backends.xnnpack_capture import read_graphs
from edge_cts.conformance.harness import pipeline


def _replacing(backend, op, after):
    """The builder of `op`, under its own name, with `after` applied to what it gives."""
    builders = backend.inspector().builders
    real = builders.registry()[op]

    def define_node(self, node, *arguments):
        return after(self, node, real.define_node(self, node, *arguments), *arguments)

    return builders.replacing({op: type(real.__name__, (real,), {"define_node": define_node})})


def verdict_with_reference(case, backend, precision, builder_name):
    with backend.inspector().builders.with_reference(builder_name):
        return pipeline.run_here(case, backend, precision).verdict


class XnnpackNegates(XnnpackBackend):
    op = "aten.sigmoid.default"

    def lower(self, *arguments):
        with _replacing(self, self.op, self.spoil):
            return super().lower(*arguments)

    @staticmethod
    def spoil(visitor, node, _, graph, ids, handle):
        schema = import_module("executorch.backends.xnnpack.serialization.xnnpack_graph_schema")
        inner = copy.deepcopy(graph.xvalues[ids[node]])
        value = inner.xvalue_union
        value.id_out, value.flags, value.external_id = len(graph.xvalues), 0, 2**32 - 1
        graph.xvalues.append(inner)
        graph.xnodes[-1].xnode_union.output_id = value.id_out
        graph.xnodes.append(schema.XNode(schema.XNNNegate(value.id_out, ids[node], 0), handle))


class XnnpackNegatesVectors(XnnpackNegates):
    @staticmethod
    def spoil(visitor, node, *arguments):
        if node.meta["val"].ndim == 1:
            XnnpackNegates.spoil(visitor, node, *arguments)


class XnnpackSubtracts(XnnpackNegates):
    op = "aten.add.Tensor"

    @staticmethod
    def spoil(visitor, node, _, graph, ids, handle):
        schema = import_module("executorch.backends.xnnpack.serialization.xnnpack_graph_schema")
        graph.xnodes[-1].xnode_union = schema.XNNSubtract(**vars(graph.xnodes[-1].xnode_union))


class XnnpackRaises(XnnpackNegates):
    @staticmethod
    def spoil(*_):
        raise KeyError("planted")


class QnnNegates(QnnBackend):
    op = "aten.sigmoid.default"

    def lower(self, *arguments):
        with _replacing(self, self.op, self.spoil):
            return super().lower(*arguments)

    @staticmethod
    def spoil(visitor, node, op, wrappers):
        bindings, value = qualcomm("python.PyQnnManagerAdaptor"), visitor.get_tensor(node, node)
        encoding, fields = visitor.get_quant_encoding_conf(node, node)
        kind, dtype = bindings.QNN_TENSOR_TYPE_NATIVE, visitor.get_data_type(value, fields)
        inner = visitor.define_custom_tensor_wrapper(
            f"{node.name}_inner", kind, dtype, encoding, fields, value.size(), value, True, wrappers
        )
        op.AddOutputTensors([inner])
        negation = bindings.PyQnnOpWrapper(f"{node.name}_negated", "qti.aisw", "ElementWiseNeg")
        negation.AddInputTensors([inner])
        negation.AddOutputTensors([wrappers[node.name][0]])
        return [op, negation]


class QnnRaises(QnnNegates):
    spoil = staticmethod(XnnpackRaises.spoil)


class XnnpackNegatesOnRequest(XnnpackNegates):
    def lower(self, *arguments):
        return (XnnpackNegates if self.options.get("negate") else XnnpackBackend).lower(self, *arguments)


class XnnpackWrongTanh(XnnpackBackend):
    """What a program with a Tanh node gives is 3% too large."""

    def load(self, program):
        run = super().load(program)
        has_tanh = any(op.type == "Tanh" for graph in read_graphs(program.files["model.pte"]) for op in graph.ops)
        return (lambda *inputs: [output * 1.03 for output in run(*inputs)]) if has_tanh else run


def negating(program, op_set):
    """A vendor's lowering that takes a negation for an absolute value."""
    from edge_cts.reference.lowerings import lower

    graph = lower(program, op_set)
    ops = [dataclasses.replace(op, type="Negate") if op.type == "Abs" else op for op in graph.ops]
    return dataclasses.replace(graph, ops=tuple(ops))


def without_biases(program, op_set):
    """A vendor's lowering that leaves out the bias of a layer with integer kernels."""
    from edge_cts.reference.lowerings import lower

    graph = lower(program, op_set)
    ops = [dataclasses.replace(op, inputs=op.inputs[:2]) if op.inputs[0].encoding else op for op in graph.ops]
    return dataclasses.replace(graph, ops=tuple(ops))
