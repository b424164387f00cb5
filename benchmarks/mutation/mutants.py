"""Small changes to the bodies of functions, and how one is put into a process that has loaded the originals."""

import ast
import copy
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType

from mutation.sources import functions_in

_OPPOSITES = [(ast.Eq, ast.NotEq), (ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.In, ast.NotIn), (ast.Is, ast.IsNot)]
_OPPOSITES += [(ast.And, ast.Or), (ast.Add, ast.Sub)]
_SWAPS = dict(_OPPOSITES) | {second: first for first, second in _OPPOSITES}
_SWAPS |= {ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mult, ast.Mod: ast.FloorDiv}
# A change to an assertion raises at once or does nothing, and one to a message does nothing: neither tests a suite.
_SAYING = ("why", "check_or_raise", "logger.", "logging.", "warnings.", "print")


@dataclass(frozen=True)
class Mutant:
    file: str
    line: int
    column: int
    kind: str
    before: str
    after: str
    function: int  # the first line of the outermost function, as its code has it
    position: int  # of the node, in `ast.walk` of the module

    @property
    def id(self) -> str:
        return f"{self.file}:{self.line}:{self.column}:{self.kind}"


def mutants_of(file: str, text: str) -> Iterator[Mutant]:
    module = ast.parse(text)
    positions = {node: position for position, node in enumerate(ast.walk(module))}
    for function in _outermost_functions(module):
        first = min(node.lineno for node in (function, *function.decorator_list))
        for node in (node for statement in function.body for node in _behaviour(statement)):
            if change := _changed(node):
                kind, other = change
                before, after = (ast.unparse(each).partition("\n")[0] for each in (node, other))
                yield Mutant(file, node.lineno, node.col_offset, kind, before, after, first, positions[node])


def drawn(mutants: Iterable[Mutant], count: int, seed: int) -> list[Mutant]:
    """A larger draw starts with the smaller one."""
    by_id = {mutant.id: mutant for mutant in mutants}
    return [by_id[id] for id in random.Random(seed).sample(sorted(by_id), len(by_id))[:count]]


def plant(mutant: Mutant, text: str, loaded: Iterable[FunctionType]) -> None:
    """`loaded` are the functions of the mutant's file. The one that it lies in gets new code, and no file changes."""
    module = ast.parse(text)
    target = list(ast.walk(module))[mutant.position]

    class Planting(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            change = _changed(node) if node is target else None
            return ast.copy_location(change[1], node) if change else self.generic_visit(node)

    [function] = (each for each in loaded if _is_outermost_at(each, mutant.function))
    planted = ast.fix_missing_locations(Planting().visit(module))
    codes = functions_in(compile(planted, function.__code__.co_filename, "exec", dont_inherit=True))
    [function.__code__] = (code for code in codes if code.co_firstlineno == mutant.function)


def _is_outermost_at(function: FunctionType, line: int) -> bool:
    return function.__code__.co_firstlineno == line and "<" not in function.__code__.co_qualname


def _outermost_functions(scope: ast.Module | ast.ClassDef) -> Iterator[ast.FunctionDef]:
    for node in scope.body:
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from _outermost_functions(node)


def _behaviour(node: ast.AST) -> Iterator[ast.expr | ast.stmt]:
    call = node.value if isinstance(node, ast.Expr) else node
    says = isinstance(call, ast.Call) and ast.unparse(call.func).startswith(_SAYING)
    if says or isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr):
        return
    if isinstance(node, ast.expr | ast.stmt):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _behaviour(child)


def _changed(node: ast.AST) -> tuple[str, ast.AST] | None:
    """The kind of change, and the node after it."""
    other = copy.copy(node)
    match other:
        case ast.Compare(ops=[first, *rest]):
            other.ops = [_SWAPS[type(first)](), *rest]
            return "comparison", other
        case ast.BoolOp(op=op) | ast.BinOp(op=op) | ast.AugAssign(op=op) if type(op) in _SWAPS:
            other.op = _SWAPS[type(op)]()
            return "operator", other
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            return "sign", operand
        case ast.If(test=ast.Call() | ast.Name() | ast.Attribute()) | ast.IfExp(test=ast.Call() | ast.Name()):
            other.test = ast.UnaryOp(ast.Not(), other.test)
            return "condition", other
        case ast.Constant(value=bool(value)):
            return "truth", ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            return "number", ast.Constant(value + 1)
        case ast.Expr(ast.Call()) | ast.Assign([ast.Attribute() | ast.Subscript()]) | ast.Continue() | ast.Break():
            # It stays in the text, so that the function keeps its closure.
            return "statement", ast.If(ast.Constant(False), [other], [])
    return None
