"""What a graph may consist of, once each pass on the way to the runtime has run."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node

from edge_cts.reference.programs.listing import Listing, written
from edge_cts.reference.programs.purity import is_pure
from edge_cts.reference.programs.queries import arguments_of, is_getitem, is_mutating, is_tensor, name_of

_ASSERTIONS = ("_assert_async", "_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size")
_OF_METADATA = "_assert_tensor_metadata"
# They give sizes, tensors of sizes or nothing, so the edge dialect has no dtypes to check for them.
_OF_NO_DIALECT = ("sym_size", "sym_numel", "_local_scalar_dense", "scalar_tensor", *_ASSERTIONS)


def parameters_are_read(before: Listing, after: Listing) -> Iterator[str]:
    """A parameter that nothing reads is not stored. Buffers and the caller's inputs stay, read or not."""
    for node in after.graph.find_nodes(op="placeholder"):
        if after.inputs[node.name].kind is InputKind.PARAMETER and not node.users:
            yield f"nothing reads the parameter {node}"
    for name, spec in before.inputs.items():
        if spec.kind is not InputKind.PARAMETER and name not in after.inputs:
            yield f"{name} is gone, and was no parameter"


def results_are_read(before: Listing, after: Listing) -> Iterator[str]:
    """Nothing is computed in vain. What has an effect of its own stays."""
    yield from (
        f"nothing reads {node}" for node in after.calls() if not node.users and (is_pure(node) or is_getitem(node))
    )
    if (had := sum(map(is_mutating, before.calls()))) != (has := sum(map(is_mutating, after.calls()))):
        yield f"{had} updates in place became {has}"


def metadata_is_not_asserted(before: Listing, after: Listing) -> Iterator[str]:
    """Tracing has fixed each dtype and layout. Assertions about values still say something, and stay."""
    yield from (f"{node} asserts metadata" for node in after.calls() if name_of(node) == _OF_METADATA)
    had, has = (sum(name_of(node) in _ASSERTIONS for node in listing.calls()) for listing in (before, after))
    if has < had:
        yield "an assertion about values is gone"


def nothing_is_asserted(_: Listing, after: Listing) -> Iterator[str]:
    """The runtime has no kernel for an assertion."""
    yield from (f"{node} is an assertion" for node in after.calls() if name_of(node) in (*_ASSERTIONS, _OF_METADATA))


def nothing_is_a_view(_: Listing, after: Listing) -> Iterator[str]:
    """Each result has memory of its own, so that a later pass may move or drop any operator."""
    yield from (f"{node} is a view" for node in after.calls() if getattr(node.target, "is_view", False))


def matrices_are_transposed_by_copy(_: Listing, after: Listing) -> Iterator[str]:
    """The same, for `t` alone."""
    yield from (f"{node} is a view" for node in after.calls() if name_of(node) == "t")


def calls_name_their_overloads(_: Listing, after: Listing) -> Iterator[str]:
    """Only an overload has a schema."""
    for node in after.calls():
        if isinstance(node.target, torch._ops.OpOverloadPacket):
            yield f"{node} calls {node.target}, which is several operators"


def no_number_stands_for_a_tensor(_: Listing, after: Listing) -> Iterator[str]:
    """PyTorch's dispatcher wraps a number where a schema asks for a tensor. The runtime does not."""
    for node, name, value in _where_tensors_belong(after):
        if isinstance(value, int | float):
            yield f"the {name} of {node} is the number {value}"


def no_size_stands_for_a_tensor(_: Listing, after: Listing) -> Iterator[str]:
    """The same, for a number that is known only at run time."""
    for node, name, value in _where_tensors_belong(after):
        if isinstance(value, Node) and isinstance(value.meta.get("val"), torch.types.py_sym_types):
            yield f"the {name} of {node} is the number {value}"


def constants_are_inputs(_: Listing, after: Listing) -> Iterator[str]:
    """Only what the signature names is serialized, so no tensor is an attribute of the graph."""
    for node in after.graph.find_nodes(op="get_attr"):
        if isinstance(after.held[node.name], torch.Tensor):
            yield f"the tensor {node} is an attribute"


def operators_are_of_the_edge_dialect(_: Listing, after: Listing) -> Iterator[str]:
    """Partitioners and the verifier know no others."""
    for node in after.calls():
        if name_of(node) not in ("", *_OF_NO_DIALECT) and not written(node).in_edge_dialect:
            yield f"{node} calls {node.target} of ATen"


def nothing_is_empty_like(before: Listing, after: Listing) -> Iterator[str]:
    """An empty tensor is made from sizes. Its values cannot be compared, so its shape and dtype are."""

    def made(listing: Listing) -> list[str]:
        empties = [node for node in listing.calls() if name_of(node) in ("empty", "empty_like", "empty_permuted")]
        return [f"{node.meta['val'].dtype}{list(node.meta['val'].shape)}" for node in empties]

    yield from (f"{node} is an empty_like" for node in after.calls() if name_of(node) == "empty_like")
    if made(before) != made(after):
        yield f"the empty tensors {made(before)} became {made(after)}"


def sizes_are_computed_by_operators(_: Listing, after: Listing) -> Iterator[str]:
    """The runtime has kernels for arithmetic on sizes, and no Python."""
    for node in after.calls():
        of_python = getattr(node.target, "__module__", "") in (operator.add.__module__, "math", "builtins", "torch")
        if of_python and not is_getitem(node):
            yield f"{node} calls the Python function {written(node).operator}"


def no_reshape_is_of_a_reshape(_: Listing, after: Listing) -> Iterator[str]:
    """A reshape reads its elements in order, so only the last of a chain matters."""
    for node in filter(_is_reshape, after.calls()):
        if _is_reshape(node.all_input_nodes[0]):
            yield f"{node} reshapes the reshape {node.args[0]}"


def reshapes_share_memory(_: Listing, after: Listing) -> Iterator[str]:
    """A reshape is a view, unless it is returned: the caller may give each output memory of its own.

    In a graph with updates in place a copy may be needed, and the results tell whether a view was right.
    """
    updates = any(map(is_mutating, after.calls()))
    for node in after.calls():
        returned = any(user.op == "output" for user in node.users)
        if written(node).operator == "view" and returned:
            yield f"the output {node} is a view"
        elif _is_reshape(node) and not (returned or updates):
            yield f"{node} copies, where a view would do"


def _is_reshape(node: Node) -> bool:
    return node.target is torch.ops.aten.view_copy.default and is_tensor(node)


def _where_tensors_belong(listing: Listing) -> Iterator[tuple[Node, str, Any]]:
    for node in listing.calls():
        if isinstance(node.target, torch._ops.OpOverload):
            given = arguments_of(node)
            for formal in node.target._schema.arguments:
                if isinstance(formal.type, torch.TensorType):
                    yield node, formal.name, given[formal.name]
