"""Operands get the ranks that a backend's operators take.

`equalize_ranks`
    Broadcasting lines shapes up from the right, which a change of layout would upset. So an operand of a lower rank
    gets leading axes of length 1. Its other readers still see it as it was.

`keep_selected_axis`
    One element of a vector has no axes. A reader that broadcasts it can read a slice of length 1 instead. Where it is
    returned, or where the reader's result has no axes either, it stays as it is.

`flatten_linear_inputs`
    A linear layer treats each row alike, so the leading axes of its input are merged into one, and parted again after
    it. That needs a weight that is a matrix, and a bias that is the same for each row.

When they apply
    A tensor without axes yields its dtype to one that has some. So the first two leave it alone if the dtypes differ.

What they preserve
    Every result exactly, with its shape and dtype. Encodings carry over to the new tensors.
"""

from torch.fx import Node

from edge_cts.reference.programs.queries import is_tensor
from edge_cts.reference.transforms.encodings import encoded, quantized_by_all_users
from edge_cts.reference.transforms.nodes import arguments, aten, calls, operand, rank, same_sizes, traced
from edge_cts.reference.transforms.reshapes import reshaped, sizes
from edge_cts.reference.transforms.rewriting import Rewriter, transformation
from edge_cts.reference.transforms.scalars import ARITHMETIC, COMPARISONS

BROADCASTING = f"{ARITHMETIC} {COMPARISONS} where expand expand_copy"


def broadcast_operands(node: Node) -> list[Node]:
    """Those of a lower rank than the result."""
    if not calls(node, BROADCASTING) or not is_tensor(node):
        return []
    return [x for x in node.all_input_nodes if is_tensor(x) and rank(x) < rank(node)]


@transformation
def equalize_ranks(rewriter: Rewriter) -> None:
    made: dict[tuple[Node, int], Node] = {}
    for node in rewriter.visit(BROADCASTING):
        for x in broadcast_operands(node):
            if _may_gain_axes(x, node):
                key = x, rank(node)
                if key not in made:
                    made[key] = reshaped(rewriter, x, [1] * (rank(node) - rank(x)) + sizes(rewriter, x))
                node.replace_input_with(x, made[key])


@transformation
def keep_selected_axis(rewriter: Rewriter) -> None:
    for select in rewriter.visit("select select_copy"):
        readers = [user for user in select.users if select in broadcast_operands(user) and _may_gain_axes(select, user)]
        vector, index = operand(select), arguments(select)["index"]
        if rank(select) or not readers or isinstance(index, Node):
            continue
        if not same_sizes(traced(vector).shape, [1]):
            vector = rewriter.call(aten.slice.Tensor, vector, 0, index, None if index == -1 else index + 1)
        for reader in readers:
            reader.replace_input_with(select, vector)


@transformation
def flatten_linear_inputs(rewriter: Rewriter) -> None:
    for linear in rewriter.visit("linear"):
        x, weight, bias = arguments(linear).values()
        if rank(x) < 3 or rank(weight) != 2 or (bias is not None and rank(bias) > 1):
            continue
        if same_sizes(traced(x).shape[-1:], [0]):  # the number of rows could not be inferred
            continue
        *leading, features = sizes(rewriter, x)
        rows = rewriter.call_like(linear, input=reshaped(rewriter, x, [-1, features]))
        rows = encoded(rewriter, rows, quantized_by_all_users(linear))
        rewriter.replace(linear, rewriter.call(aten.reshape.default, rows, [*leading, rewriter.size(weight, 0)]))


def _may_gain_axes(x: Node, reader: Node) -> bool:
    promoted = [each for name, each in arguments(reader).items() if is_tensor(each) and name != "condition"]
    return rank(x) > 0 or x not in promoted or len({traced(each).dtype for each in promoted}) == 1
