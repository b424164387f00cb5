"""The toy delegate with a fault in one pass or builder. Each lies in what only its inspector can explain."""

import ctypes

import toy_delegate
from pass_faults import nodes_of, with_fault
from toy_adapter import ToyBackend
from toy_delegate import FLOOR, FuseRelu, MakeSwish, instruction


def _raise_the_floor(module):
    for node in module.graph.nodes:
        if FLOOR in node.meta:
            node.meta[FLOOR] += 0.1


def _steepen(module):
    for node in nodes_of(module, "toy.swish"):
        node.update_arg(1, 1.1)


def _with_builder(op, build):
    class Faulty(ToyBackend):
        def lower(self, *arguments):
            with self.inspector().builders.replacing({op: build}):
                return super().lower(*arguments)

    return Faulty


def add_without_floor(node):
    return [instruction("Sum", node, node.args)]


def swish_of_the_gate(node):
    gate, product = toy_delegate.build_swish(node)
    return [gate, product | {"operands": [gate["result"]] * 2}]


def crashing(node):
    ctypes.string_at(0)


WrongFloor = type(with_fault(ToyBackend, FuseRelu, _raise_the_floor))
WrongBeta = type(with_fault(ToyBackend, MakeSwish, _steepen))
DropsTheFloor = _with_builder("aten.add.Tensor", add_without_floor)
Crashes = _with_builder("toy.swish.default", crashing)
SquaresTheGate = _with_builder("toy.swish.default", swish_of_the_gate)
