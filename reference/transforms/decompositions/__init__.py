"""The Decompose family: operators that a backend lacks, written in those that it has.

The rule
    `RULES` gives, for each family, its operators and the plain PyTorch function that takes the place of each.
    A function has the arguments of its operator. The result is converted to the operator's dtype.

When it applies
    Wherever the function does not `require` otherwise. Where it does, the operator stays as it is.

What it preserves
    Shape, dtype, NaN and infinity, and each value within the bound that the operator itself is held to.
"""

from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.decompositions import division, elementwise, movement, reductions
from edge_cts.reference.transforms.decompositions.conditions import Inapplicable, require
from edge_cts.reference.transforms.nodes import aten, first_result_only, results, traced
from edge_cts.reference.transforms.rewriting import Rewriter


def _without_autocast(device: str, dtype: Any, enabled: bool, cache: Any, body: Any, *operands: Any) -> Any:
    require(not enabled)  # Where it is on, it decides the dtypes in its body.
    return body(*operands)


RULES: Mapping[str, Mapping[Any, Callable[..., Any]]] = MappingProxyType(
    {
        "acos": {aten.acos.default: elementwise.acos},
        "addmm": {aten.addmm.default: reductions.addmm},
        "any": dict.fromkeys((aten.any.default, aten.any.dim, aten.any.dims), reductions.any_),
        "arange": dict.fromkeys((aten.arange.default, aten.arange.start, aten.arange.start_step), movement.arange),
        "arg_extremum": {aten.argmax.default: reductions.argmax, aten.argmin.default: reductions.argmin},
        "as_strided": dict.fromkeys((aten.as_strided.default, aten.as_strided_copy.default), movement.as_strided),
        "atan2": {aten.atan2.default: elementwise.atan2},
        "attention": {aten.scaled_dot_product_attention.default: reductions.attention},
        "autocast": {torch.ops.higher_order.wrap_with_autocast: _without_autocast},
        "binary_alpha": {aten.add.Tensor: elementwise.add, aten.sub.Tensor: elementwise.sub},
        "cdist": dict.fromkeys((aten.cdist.default, aten._cdist_forward.default), reductions.cdist),
        "col_im": {aten.im2col.default: movement.im2col, aten.col2im.default: movement.col2im},
        "diagonal": dict.fromkeys((aten.diagonal.default, aten.diagonal_copy.default), movement.diagonal),
        "div_mode": dict.fromkeys((aten.div.Tensor_mode, aten.div.Scalar_mode), division.div),
        "einsum": {aten.einsum.default: reductions.einsum},
        "empty": dict.fromkeys((aten.empty.memory_format, aten.empty_strided.default), movement.empty),
        "expm1": dict.fromkeys((aten.expm1.default, aten.special_expm1.default), elementwise.expm1),
        "fill": {aten.fill.Scalar: movement.fill},
        "floor_divide": dict.fromkeys((aten.floor_divide.default, aten.floor_divide.Scalar), division.floor_divide),
        "glu": {aten.glu.default: elementwise.glu},
        "hardsigmoid": {aten.hardsigmoid.default: elementwise.hardsigmoid},
        "hyperbolic": {
            aten.sinh.default: elementwise.sinh,
            aten.cosh.default: elementwise.cosh,
            aten.asinh.default: elementwise.asinh,
            aten.acosh.default: elementwise.acosh,
            aten.atanh.default: elementwise.atanh,
        },
        "logarithms": {
            aten.log2.default: elementwise.log2,
            aten.log10.default: elementwise.log10,
            aten.log1p.default: elementwise.log1p,
        },
        "max_pool3d": dict.fromkeys(
            (aten.max_pool3d.default, aten.max_pool3d_with_indices.default), reductions.max_pool3d
        ),
        "min_max_dim": {aten.max.dim: reductions.max_dim, aten.min.dim: reductions.min_dim},
        "pad": {aten.pad.default: movement.pad},
        "pdist": dict.fromkeys((aten.pdist.default, aten._pdist_forward.default), reductions.pdist),
        "reciprocal": {aten.reciprocal.default: elementwise.reciprocal},
        "remainder": dict.fromkeys(
            (aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor), division.remainder
        ),
        "roll": {aten.roll.default: movement.roll},
        "select_scatter": {aten.select_scatter.default: movement.select_scatter},
        "silu": {aten.silu.default: elementwise.silu},
        "square": {aten.square.default: elementwise.square},
        "tan": {aten.tan.default: elementwise.tan},
        "threshold": {aten.threshold.default: elementwise.threshold},
        "triu": {aten.triu.default: movement.triu},
        "trunc": {aten.trunc.default: elementwise.trunc},
        "var": {
            aten.var.correction: reductions.var,
            aten.var.dim: reductions.var_dim,
            aten.var.default: reductions.var_all,
        },
        "vector_norm": {aten.linalg_vector_norm.default: reductions.vector_norm},
    }
)


def decompose(program: ExportedProgram, families: Collection[str] = tuple(RULES)) -> ExportedProgram:
    """Apply the rules of these families, which are keys of `RULES`."""
    if unknown := sorted(set(families) - RULES.keys()):
        raise ValueError(f"there is no family '{unknown[0]}'; give a list of {', '.join(RULES)}")
    rules = {op: rule for family in families for op, rule in RULES[family].items()}
    rewriter = Rewriter(program)
    # Again, for what the body of an autocast has brought in.
    while any([_apply(rewriter, node, rules[node.target]) for node in rewriter.visit() if node.target in rules]):  # noqa: C419
        rewriter.drop_unused()
    return rewriter.finish()


def _apply(rewriter: Rewriter, node: Node, rule: Callable[..., Any]) -> bool:
    if node.target is aten.max_pool3d_with_indices.default and not first_result_only(node):
        return False
    if any(is_tensor(x) and traced(x).is_complex() for x in node.all_input_nodes):
        return False
    try:
        made = rewriter.inline(rule, *node.args, **node.kwargs)
    except Inapplicable:
        return False
    for result in results(node):
        position: Any = None if isinstance(made, Node) else result.args[1]
        new = made if position is None else made[position]
        if traced(new).dtype != traced(result).dtype:
            new = rewriter.call(aten._to_copy.default, new, dtype=traced(result).dtype)
        rewriter.replace(result, new)
        if result is not node:
            rewriter.graph.erase_node(result)
    rewriter.graph.erase_node(node)
    return True
