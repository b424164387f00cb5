"""The oracle's answers for calls whose float bounds would judge nobody, at a tenth of the cost of those bounds."""

import dataclasses

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from edge_cts.reference.judging.compare import judge
from edge_cts.reference.judging.expected import Expectation, Expected, OracleDisagrees, Results, Value
from edge_cts.reference.judging.oracle import Oracle, widened
from edge_cts.reference.judging.rules import Calls


def continued(first: Expectation, program: ExportedProgram, calls: Calls, eager: Results) -> Expectation:
    """`first` is that of the first call. In the others, eager PyTorch must keep within its largest bounds."""
    bounds = [float(np.max(each.bound, initial=0, where=np.isfinite(each.bound))) for each in first.calls[0]]
    oracle, answers = Oracle(program), []
    for inputs, results in zip(calls, eager, strict=True):
        given = tree_map_only(torch.Tensor, widened, list(inputs))
        outputs = [*oracle(given), *(given[position] for position in first.updated_inputs)]
        values = (Value(Value.of(output).array, own.dtype) for output, own in zip(outputs, results, strict=True))
        answers.append([Expected("the first call's", *each) for each in zip(values, bounds, strict=True)])
    if faults := judge(dataclasses.replace(first, calls=answers), eager).faults:
        raise OracleDisagrees(f"eager PyTorch and the float64 oracle disagree: {faults[0]}")
    return dataclasses.replace(first, calls=[*first.calls, *answers[1:]])
