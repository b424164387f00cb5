"""Numbered random programs that mix dtypes and ranks across branches, loops, lists, calls and in-place changes of rank.

Every size is 1, so all shapes broadcast, and every statement is one that eager PyTorch accepts for any dtype.
"""

import itertools

import numpy as np
import torch

from edge_cts.conformance.suites.dtype_propagation.operators import DTYPES
from edge_cts.conformance.suites.dtype_propagation.trials import Trial
from edge_cts.reference.torchscript import api

_VARIABLES = ("a", "b", "c", "d")
_PATHS = 128
_HELPER = """
def helper(u, v):
    w = u * v
    return w, w.sum()
"""
# {t} and {u} are targets, and {x} and {y} operands.
_STATEMENTS = (
    "{t} = {x} + {y}",
    "{t} = {x} * {y}",
    "{t} = {x} / {y}",
    "{t} = torch.maximum({x}, {y})",
    "{t} = torch.where({x} > 0, {x}, {y})",
    "{t} = {x} * 2",
    "{t} = {x} + 0.5",
    "{t} = {x} == {y}",
    "{t} = {x}.sin()",
    "{t} = {x}.sum()",
    "{t} = {x}.unsqueeze(0)",
    "{t} = {x}.reshape([1, 1])",
    "{t} = {x}.to(torch.float16)",
    "{t} = {x}.to(torch.int32)",
    "{t} = {x}.to({y}.dtype)",
    "{t} = {x}.contiguous()",
    "{t} = {x}.flatten().sum([0], True)",
    "{t} = torch.cat([{x}.flatten(), {y}.flatten()])[0]",
    "{t}, {u} = torch.max({x}.flatten(), 0)",
    "{t}, {u} = torch.stack([{x}.sum(), {y}.sum()]).unbind(0)",
    "{t}, {u} = helper({x}, {y})",
    "{t} = [{x}, {y}][-1]",
    "{t} = {x}.fill_(1)",
    "{x}.unsqueeze_(0)",
    "{x}.resize_(torch.jit.annotate(List[int], []))",
)


def random_source(number: int) -> str:
    random = np.random.default_rng([number, 1])
    plain = number % 3 == 2  # one result a statement and no control flow, which even a modest pass accepts
    statements = [text for text in _STATEMENTS if not (plain and "{u}" in text)]

    places = itertools.count()  # each branch and loop has a choice of its own, so every path can be taken

    def block(length: int, depth: int) -> list[str]:
        lines = []
        for _ in range(length):
            draw = random.random() if depth < 2 and not plain else 1
            if draw < 0.08:
                lines += [f"if choices[{next(places)}] % 2 == 0:", *nested(depth), "else:", *nested(depth)]
            elif draw < 0.14:
                lines += [f"for _ in range(choices[{next(places)}]):", *nested(depth)]
            else:
                t, u = random.choice(_VARIABLES, 2, replace=False)
                x, y = random.choice(_VARIABLES, 2)
                lines.append(random.choice(statements).format(t=t, u=u, x=x, y=y))
        return lines

    def nested(depth: int) -> list[str]:
        return [f"    {line}" for line in block(int(random.integers(1, 3)), depth + 1)]

    body = [*block(int(random.integers(6, 16)), 0), "return a, b, c, d"]
    return _HELPER + "\n    ".join(["def forward(a, b, c, d, choices: List[int]):", *body]) + "\n"


def random_trials(number: int, seed: int) -> list[Trial]:
    """The number decides the program, and the seed its inputs' dtypes and ranks and the paths that are taken."""
    random = np.random.default_rng([number, 2, seed])
    tensors = [torch.ones([1] * random.integers(3), dtype=DTYPES[random.integers(len(DTYPES))]) for _ in _VARIABLES]
    source = random_source(number)
    paths = {tuple(random.integers(4, size=source.count("choices[")).tolist()) for _ in range(_PATHS)}
    return [Trial(api.script(source), [[*tensors, list(path)] for path in sorted(paths)])]
