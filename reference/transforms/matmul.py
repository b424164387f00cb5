"""Recognition of matmul.

The rule
    `bmm` is a matmul of tensors with one batch axis. PyTorch writes any other as a bmm by broadcasting both operands to
    one batch shape, merging its axes, and parting them again in the product. That is one `matmul` of the operands.

When it applies
    To every bmm. The reshapes go if both merge the very batch axes that the last one restores, and touch no other axis.

What it preserves
    Every result, up to the order in which the products are summed.
"""

from torch.fx import Node

from edge_cts.reference.transforms.nodes import arguments, aten, calls, operand, rank, same_sizes, traced
from edge_cts.reference.transforms.reshapes import is_reshape
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def recognize_matmul(rewriter: Rewriter) -> None:
    for parted in filter(is_reshape, rewriter.visit()):
        bmm, shape = operand(parted), traced(parted).shape
        if not _is_bmm(bmm) or not same_sizes(shape[-2:], traced(bmm).shape[-2:]):
            continue
        left, right = (_before_merging(x, shape[:-2]) for x in arguments(bmm).values())
        if left and right:
            product = rewriter.call(aten.matmul.default, _before_broadcasting(left), _before_broadcasting(right))
            if not same_sizes(traced(product).shape, shape):  # both were broadcast along one axis
                product = rewriter.call(aten.matmul.default, left, right)
            rewriter.replace(parted, product)
    rewriter.drop_unused()
    for bmm in filter(_is_bmm, rewriter.visit()):
        rewriter.replace(bmm, rewriter.call(aten.matmul.default, *bmm.args))


def _is_bmm(node: Node) -> bool:
    return calls(node, "bmm") and "out_dtype" not in arguments(node)


def _before_merging(node: Node, batch: tuple[int, ...]) -> Node | None:
    merges = is_reshape(node) and same_sizes(traced(operand(node)).shape, [*batch, *traced(node).shape[-2:]])
    return operand(node) if merges else None


def _before_broadcasting(node: Node) -> Node:
    if not calls(node, "clone expand expand_copy") or rank(source := operand(node)) < 2:
        return node
    return _before_broadcasting(source) if same_sizes(traced(source).shape[-2:], traced(node).shape[-2:]) else node
