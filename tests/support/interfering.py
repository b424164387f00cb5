"""Adapters whose faults depend on what else is in the program, or on whether a delegate is."""

import dataclasses
import os

import torch
from interpreting import Interpreting

from edge_cts.backends.base import Node
from edge_cts.reference.programs.queries import base_name, module_path


class Packing(Interpreting):
    packs = True

    def lower(self, module, inputs, dynamic_shapes, precision):
        graph = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes).graph
        calls = [(str(node.target), module_path(node)) for node in graph.nodes if node.op == "call_function"]
        program = super().lower(module, inputs, dynamic_shapes, precision)
        return dataclasses.replace(program, nodes=[Node(op, self.takes(op), op, path) for op, path in calls])


class Interfering(Packing):
    """Alone, sqrt is wrong, log raises and neg is declined. The rest fail only in certain company."""

    def lower(self, module, inputs, dynamic_shapes, precision):
        program = super().lower(module, inputs, dynamic_shapes, precision)
        if {"floor", "ceil"} <= _names(program):
            raise KeyError("two roundings")
        return program

    def load(self, program):
        self.company = _names(program)
        if {"sin", "cos", "abs"} <= self.company:
            os.abort()
        if {"sigmoid", "exp"} <= self.company:
            raise MemoryError
        return super().load(program)

    def takes(self, op):
        return "neg" not in op

    def op_neg(self, op, arguments):
        raise NotImplementedError("no kernel for neg")

    def op_log(self, op, arguments):
        raise ValueError("no such kernel")

    def op_sqrt(self, op, arguments):
        return op(**arguments) * 1.03

    def op_relu(self, op, arguments):
        return op(**arguments) * (1.03 if self.company & {"tanh", "sqrt"} else 1)


def _names(program):
    return {base_name(node.op) for node in program.nodes}


class Runtime(Interpreting):
    """A fallback whose own sqrt is wrong."""

    delegates = False

    def op_sqrt(self, op, arguments):
        return op(**arguments) * 1.03


class Innocent(Runtime):
    """It leaves sqrt to the fallback, and rounds otherwise."""

    delegates, fallback = True, "interfering:Runtime"

    def takes(self, op):
        return "sqrt" not in op

    def op_sqrt(self, op, arguments):
        result = super().op_sqrt(op, arguments)
        return result.nextafter(result + 1)


class Guilty(Innocent):
    def op_abs(self, op, arguments):
        return op(**arguments) * 4
