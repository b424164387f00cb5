"""Export scripts as users write them, with a remedy's lines put in, and nothing else of the suite."""

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves


def with_partitioners(lines, module, inputs, **names):
    exec(lines, names)
    with torch.no_grad():
        program = torch.export.export(module, inputs)
        return to_edge_transform_and_lower(program, partitioner=names["partitioners"]).to_executorch().buffer


def on_qnn(lines, module, inputs, compiler_specs):
    """By the function that the lines' comment names."""
    from executorch.backends.qualcomm.utils.utils import to_edge_transform_and_lower_to_qnn

    if "to_edge_transform_and_lower(" in lines:
        return with_partitioners(lines, module, inputs, compiler_specs=compiler_specs)
    exec(lines, names := {})
    skips = {name: value for name, value in names.items() if name.startswith("skip_")}
    return to_edge_transform_and_lower_to_qnn(module, inputs, compiler_specs, **skips).to_executorch().buffer


def error_of(pte, module, inputs):
    got = Runtime.get().load_program(pte).load_method("forward").execute(inputs)
    with torch.no_grad():
        return max(float((a - b).abs().max()) for a, b in zip(got, tree_leaves(module(*inputs)), strict=True))
