"""Branches and loops: alone, nested, in sequence, with layers inside, and over dynamic sizes.

The operators are called as export writes them, with every operand given. torch.cond and its like would first compile
each body to find those, which costs more than the rest of a case.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edge_cts.conformance.case import Case
from edge_cts.conformance.operands import Dynamic, State, W, X, case

Body = Callable[..., Any]
_OPERATORS = torch.ops.higher_order
_ROWS = Dynamic("rows", (4, 7, 2, 5))


def _cond(condition: Any, if_true: Body, if_false: Body, *operands: Any) -> Any:
    return _unpacked(_OPERATORS.cond(condition, _packing(if_true), _packing(if_false), operands))


def _map(body: Body, rows: Tensor, *fixed: Tensor) -> Any:
    return _unpacked(_OPERATORS.map_impl(_packing(body), [rows], list(fixed)))


def _scan(body: Body, carried: Sequence[Tensor], scanned: Sequence[Tensor], *fixed: Tensor) -> Any:
    """The body gives what is carried on, and then what is stacked."""
    return tuple(_OPERATORS.scan(lambda *given: list(body(*given)), list(carried), list(scanned), fixed))


def _while(test: Body, body: Body, carried: Sequence[Tensor], *fixed: Tensor) -> Any:
    return _OPERATORS.while_loop(test, body, tuple(carried), fixed)


def _packing(body: Body) -> Body:
    return lambda *operands: (result,) if isinstance(result := body(*operands), Tensor) else result


def _unpacked(results: Sequence[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _two_in_a_row(x: Tensor, way: Tensor) -> Any:
    first = _cond(way % 2 == 0, torch.sigmoid, torch.abs, x)
    return first - _cond(way < 2, torch.neg, torch.relu, x)


def _three_chained(x: Tensor, way: Tensor, w: Tensor) -> Any:
    first = _cond(way % 2 == 0, lambda t, w: F.linear(t, w), lambda t, w: t.sigmoid(), x, w)
    second = _cond(way < 2, lambda t: t.relu() + t, torch.abs, first)
    return _cond(way % 3 == 0, torch.mul, torch.sub, first, second) + first


def _nested(x: Tensor, way: Tensor) -> Any:
    def inner(t: Tensor, way: Tensor) -> Any:
        return _cond(way == 1, torch.sqrt, torch.neg, kept := t.abs()) + 2 * kept

    return _cond(way < 2, inner, lambda t, way: t.relu(), x, way).sigmoid()


def _between_layers(x: Tensor, way: Tensor, before: Tensor, left: Tensor, right: Tensor) -> Tensor:
    hidden = F.linear(x, before)
    chosen = _cond(
        way % 2 == 0, lambda t, a, b: F.linear(t, a).relu(), lambda t, a, b: F.linear(t, b), hidden, left, right
    )
    return F.linear(chosen + hidden, before)


def _convolutions(x: Tensor, way: Tensor, wide: Tensor, narrow: Tensor) -> Any:
    def deep(t: Tensor, wide: Tensor, narrow: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(t, wide, padding=1).relu(), narrow)

    return _cond(way % 2 == 0, deep, lambda t, wide, narrow: F.conv2d(t, narrow), x, wide, narrow) + x


def _two_results(x: Tensor, y: Tensor, way: Tensor) -> Any:
    first, second = _cond(way % 2 == 0, lambda a, b: (a + b, a * b), lambda a, b: (b.clone(), a.clone()), x, y)
    return second, first - x


def _updating(x: Tensor, way: Tensor, total: Tensor) -> Tensor:
    return total.copy_(_cond(way % 2 == 0, torch.add, torch.mul, x, total)).sigmoid()


def _two_maps(x: Tensor) -> Any:
    return _map(torch.sigmoid, x) - _map(lambda row: row.abs() * row, x)


def _cond_then_map(x: Tensor, way: Tensor) -> Any:
    return _cond(way % 2 == 0, torch.sigmoid, torch.abs, x) - _map(lambda row: row.relu() * row, x)


def _cond_in_map(x: Tensor, w: Tensor) -> Any:
    return _map(lambda row, w: _cond(row[0, 0] > 0, F.linear, lambda t, w: t.sigmoid(), row, w), x, w)


def _recurrent(x: Tensor, start: Tensor, into: Tensor, around: Tensor) -> Any:
    def step(state: Tensor, row: Tensor, into: Tensor, around: Tensor) -> Any:
        state = (F.linear(row, into) + F.linear(state, around)).sigmoid()
        return state, state * row

    return _scan(step, [start], [x], into, around)


def _swapping(x: Tensor, y: Tensor, first: Tensor, second: Tensor) -> Any:
    """Each result needs what was carried in, so none may be written over that too early."""
    return _scan(lambda a, b, p, q: (b + p, a * q, a - b), [first, second], [x, y])


def _two_scans(x: Tensor, start: Tensor) -> Any:
    total, totals = _scan(lambda total, row: (total + row, total * row), [start], [x])
    peak, peaks = _scan(lambda peak, row: (torch.maximum(peak, row), peak + row), [start], [totals.flip(0)])
    return total + peak, totals + peaks


def _scan_in_map(x: Tensor, start: Tensor) -> Any:
    return _map(lambda rows, start: _scan(lambda t, row: (t + row, t * row), [start], [rows])[1], x, start)


def _counted(x: Tensor, count: Tensor, w: Tensor) -> Any:
    return _while(lambda n, t, w: n > 0, lambda n, t, w: (n - 1, F.linear(t, w).sigmoid()), [count, x], w)


def _until_large(x: Tensor) -> Any:
    def step(t: Tensor) -> Any:
        return (_cond(t[0, 0] > 0, torch.neg, torch.clone, t) * 2,)

    return _while(lambda t: t.amax() < 40, step, [x])


def cases() -> Iterator[Case]:
    # Over four calls, every pair of branches is taken, and a loop runs often, never and once.
    way, count = X().in_turn(0, 3, 1, 2), X().in_turn(3, 0, 5, 1)
    rows, some_rows, matrix, stack, some = X(3, 8), X(_ROWS, 8), W(8, 8), X(4, 3, 8), X(_ROWS, 3, 8)
    graphs: dict[str, tuple[Any, ...]] = {
        "cond-two_in_a_row": ("sub", _two_in_a_row, rows, way),
        "cond-three_chained": ("linear", _three_chained, rows, way, matrix),
        "cond-nested": ("sigmoid", _nested, rows, way),
        "cond-between_layers": ("linear", _between_layers, rows, way, matrix, matrix, matrix),
        "cond-between_layers-dynamic": ("linear", _between_layers, some_rows, way, matrix, matrix, matrix),
        "cond-convolutions": ("conv2d", _convolutions, X(1, 4, 5, 6), way, W(4, 4, 3, 3), W(4, 4, 1, 1)),
        "cond-two_results": ("add mul", _two_results, rows, rows, way),
        "cond-state": ("add mul", _updating, rows, way, State(3, 8)),
        "cond-on_a_size": ("sigmoid", lambda x: _cond(x.shape[0] > 4, torch.sigmoid, torch.abs, x), some_rows),
        "cond-then_map": ("sub", _cond_then_map, stack, way),
        "map-linear": ("linear", lambda x, w: _map(lambda t, w: F.linear(t, w).relu(), x, w) + x, stack, matrix),
        "map-dynamic": ("sigmoid", lambda x: _map(torch.neg, x).sigmoid(), some),
        "map-two_in_a_row": ("sigmoid", _two_maps, stack),
        "map-nested": ("sigmoid", lambda x: _map(lambda t: _map(torch.sigmoid, t) * t, x), stack),
        "map-of_cond": ("linear", _cond_in_map, stack, matrix),
        "map-of_scan": ("add mul", _scan_in_map, stack, X(8)),
        "map-300_rows": ("neg", lambda x: _map(torch.neg, x), X(300, 4)),
        "scan-recurrent": ("linear", _recurrent, stack, rows, matrix, matrix),
        "scan-dynamic": ("linear", _recurrent, some, rows, matrix, matrix),
        "scan-two_carried": ("add mul", _swapping, X(4, 8), X(4, 8), X(8), X(8)),
        "scan-two_in_a_row": ("add mul", _two_scans, X(4, 8), X(8)),
        "while_loop-counted": ("linear", _counted, rows, count, matrix),
        "while_loop-of_cond": ("mul", _until_large, some_rows),
    }
    for name, (subject, function, *operands) in graphs.items():
        calls = 2 if name == "map-300_rows" else 4
        made = case(f"control/{name}", function, *operands, subject=subject, tags=["alone", "unquantized"], calls=calls)
        yield dataclasses.replace(made, core=name in ("cond-between_layers", "map-linear", "scan-recurrent"))
