"""Numbered random programs with views, in-place operators, lists and control flow.

Every tensor is 4 x 4, and every operator is continuous and grows its input little, so any mix runs and stays finite.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from edge_cts.conformance.suites.glow_fuser.programs import FuserProgram
from edge_cts.reference.glow import FuserSettings

T = TypeVar("T")

_UNARY = ("relu", "tanh", "sigmoid", "neg", "abs", "sin", "cos", "erf")
_BINARY = ("mul", "maximum", "minimum")
_IN_PLACE = ("relu_", "tanh_", "sigmoid_", "neg_", "sin_")


def random_program(number: int, operations: int | None = None, *, in_place: bool = True) -> FuserProgram:
    random = np.random.default_rng([number, 4])
    writer = _Writer(random, in_place)
    scope = ["%x", "%y"]
    writer.block(scope, operations or int(random.integers(6, 28)), depth=0)
    results = list(dict.fromkeys([scope[-1], *(writer.pick(scope) for _ in range(1 + len(scope) // 6))]))
    result = writer.emit("prim::TupleConstruct", results, f"({', '.join(['Tensor'] * len(results))})")
    header = "graph(%x : Tensor, %y : Tensor, %p : bool, %q : bool):"
    kinds = sorted(writer.kinds | {"prim::FusedConcat", "glow::fused_stack"})
    share = writer.pick([0.6, 0.8, 0.95])
    count = len(writer.lines)

    def sometimes(value: T, default: T) -> T:
        return value if random.random() < 0.2 else default

    settings = FuserSettings(
        min_fusion_group_size=sometimes(int(random.integers(2, 7)), 1),
        max_fusion_merge_size=sometimes(int(random.integers(2, 10)), 0),
        fusion_start_index=sometimes(int(random.integers(count // 2 + 1)), -1),
        fusion_end_index=sometimes(int(random.integers(count // 2, count + 1)), -1),
        op_blocklist=sometimes([writer.pick(kinds), writer.pick(kinds)], []),
        enable_remove_mutation=bool(random.random() < 0.5),
    )
    return FuserProgram(
        name=f"seed_{number}",
        ir="\n".join([header, *writer.lines, f"  return ({result})", ""]),
        inputs=[{"type": "Tensor", "shape": [4, 4], "dtype": "float32"}] * 2 + [{"type": "bool", "value": True}] * 2,
        supported=[kind for kind in kinds if random.random() < share],
        settings=settings,
    )


class _Writer:
    def __init__(self, random: np.random.Generator, in_place: bool) -> None:
        self.random, self.in_place = random, in_place
        self.lines: list[str] = []
        self.kinds: set[str] = set()
        self.indent = "  "
        self.names = 0

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.random.integers(len(options)))]

    def operand(self, scope: list[str]) -> str:
        return self.pick(scope[-3:] if self.random.random() < 0.6 else scope[-12:])

    def name(self) -> str:
        self.names += 1
        return f"%v{self.names}"

    def emit(self, kind: str, inputs: Sequence[str], result_type: str = "Tensor") -> str:
        self.kinds.add(kind.partition("[")[0])
        name = self.name()
        self.lines.append(f"{self.indent}{name} : {result_type} = {kind}({', '.join(inputs)})")
        return name

    def constant(self, value: object, result_type: str = "int") -> str:
        return self.emit(f"prim::Constant[value={value}]", [], result_type)

    def block(self, scope: list[str], operations: int, depth: int) -> None:
        forms = [self.unary] * 5 + [self.binary] * 5 + [self.view] * 3 + [self.through_list]
        forms += [self.write] * 4 if self.in_place else []
        for _ in range(operations):
            if depth < 2 and self.random.random() < 0.08:
                scope.append(self.pick([self.branch, self.loop])(scope, depth + 1))
            else:
                scope.append(self.pick(forms)(scope))

    def unary(self, scope: list[str]) -> str:
        return self.emit(f"aten::{self.pick(_UNARY)}", [self.operand(scope)])

    def binary(self, scope: list[str]) -> str:
        operands = [self.operand(scope), self.operand(scope)]
        if self.random.random() < 0.5:
            return self.emit(f"aten::{self.pick(_BINARY)}", operands)
        alpha = self.constant(round(self.random.uniform(0.1, 1), 1), "float")
        return self.emit(self.pick(["aten::add", "aten::sub"]), [*operands, alpha])

    def view(self, scope: list[str]) -> str:
        base = self.operand(scope)
        form = self.pick(["t", "detach", "reshape", "narrow"])
        if form == "reshape":
            size = self.emit("aten::size", [self.operand(scope), self.constant(0)], "int")
            return self.emit("aten::reshape", [base, self.emit("prim::ListConstruct", [size, size], "int[]")])
        if form == "narrow":
            return self.emit("aten::narrow", [base, self.constant(0), self.constant(0), self.constant(4)])
        return self.emit(f"aten::{form}", [base])

    def write(self, scope: list[str]) -> str:
        target = self.operand(scope)
        if self.random.random() < 0.6:
            return self.emit(f"aten::{self.pick(_IN_PLACE)}", [target])
        # The operand is fresh, since eager refuses one that overlaps the target.
        return self.emit("aten::mul_", [target, self.emit("aten::cos", [self.operand(scope)])])

    def through_list(self, scope: list[str]) -> str:
        form = self.pick(["cat", "stack", "split", "index"])
        if form == "split":
            parts = self.emit("aten::split", [self.operand(scope), self.constant(4), self.constant(0)], "Tensor[]")
            return self.emit("prim::ListUnpack", [parts])
        tensors = self.emit("prim::ListConstruct", [self.operand(scope), self.operand(scope)], "Tensor[]")
        if self.in_place and self.random.random() < 0.3:
            self.emit("aten::append", [tensors, self.operand(scope)], "Tensor[]")
        if form == "index":
            return self.emit("aten::__getitem__", [tensors, self.constant(-1)])
        joined = self.emit(f"aten::{form}", [tensors, self.constant(0)])
        if form == "cat":
            return self.emit("aten::narrow", [joined, self.constant(0), self.constant(-4), self.constant(4)])
        return self.emit("aten::amax", [joined, self.constant([0], "int[]"), self.constant(0, "bool")])

    def branch(self, scope: list[str], depth: int) -> str:
        result = self.emit("prim::If", [self.pick(["%p", "%q"])])
        self.body("block0():", list(scope), depth, [])
        self.body("block1():", list(scope), depth, [])
        return result

    def loop(self, scope: list[str], depth: int) -> str:
        go_on = self.constant(1, "bool")
        result = self.emit("prim::Loop", [self.constant(self.pick([0, 2, 3])), go_on, self.operand(scope)])
        carried = self.name()
        self.body(f"block0({self.name()} : int, {carried} : Tensor):", [*scope, carried], depth, [go_on])
        return result

    def body(self, header: str, scope: list[str], depth: int, first_results: list[str]) -> None:
        outer = self.indent
        self.lines.append(f"{outer}  {header}")
        self.indent = f"{outer}    "
        self.block(scope, int(self.random.integers(1, 4)), depth)
        self.lines.append(f"{self.indent}-> ({', '.join([*first_results, self.operand(scope)])})")
        self.indent = outer
