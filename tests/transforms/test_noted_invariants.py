"""Each invariant on quantization, handles and convolutions holds of honest notes, and objects to a planted fault."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.transforms.shared import INT8, qdq, quantized
from edge_cts.reference.invariants import encodings
from edge_cts.reference.invariants.convolutions import convolutions_are_canonical
from edge_cts.reference.invariants.distinct_handles import handles_are_distinct
from edge_cts.reference.programs.editing import copy_graph
from edge_cts.reference.programs.listing import Listing
from edge_cts.reference.programs.state import stored_tensors


def note(scale, zero_point=3):
    return dict(
        zip(("scale", "zero_point", "quant_min", "quant_max", "dtype"), (scale, zero_point, *INT8), strict=True)
    )


def model(x, integers, kernel):
    pooled = qdq(torch.avg_pool1d(qdq(x, 0.5), 2), 0.25)
    again = qdq(pooled, 2.0)
    image = torch.conv_transpose2d(x.unsqueeze(0), kernel, stride=2, output_padding=1)
    return again.neg() * quantized.dequantize_per_tensor(integers, 0.125, 3, *INT8), again.topk(1)[0], image


@pytest.fixture(scope="module")
def program():
    made = case("noted", model, X(1, 2, 4), W(2).integers(0, 9, torch.int8), W(1, 1, 2, 2)).model(0)
    return torch.export.export(made.module, made.inputs[0]).run_decompositions()


def listed(program):
    graph, copies = copy_graph(program.graph)
    held = {copies[node].name: value for node, value in stored_tensors(program).items()}
    return Listing(graph, {}, [], held, list, notes={})


def honest(program):
    listing = listed(program)
    *_, x = placeholders = listing.graph.find_nodes(op="placeholder")
    (integers,) = [node for node in placeholders if node.meta["val"].dtype == torch.int8]
    nodes = {node.name: node for node in listing.graph.nodes} | {"integers": integers, "x": x}
    nodes["output"] = listing.graph.output_node()
    for name, scale in {"integers": 0.125, "x": 0.5, "unsqueeze": 0.5, "avg_pool2d": 0.25, "squeeze": 0.25}.items():
        nodes[name].meta["encoding"] = note(scale)
    nodes["squeeze"].meta["again"] = {"neg": note(2.0), "topk": note(2.0)}
    nodes["mul"].meta |= {"encoding": note(1.0), "io": torch.int8, "spec": SimpleNamespace(dtype=torch.int8)}
    nodes["mul"].meta["val"] = torch.empty(1, dtype=torch.int8)
    nodes["output"].meta["listed"] = {nodes["mul"]: note(1.0)}
    for handle, node in enumerate(listing.graph.nodes):
        node.meta["debug_handle"] = node.args[0].meta["debug_handle"] if "getitem" in node.name else handle
    return listing, nodes


QUANTIZATION = partial(encodings.quantization_is_noted, key="encoding", conversions="again")
STORED = partial(encodings.stored_tensors_are_noted, key="encoding")
PARTS = partial(encodings.parts_are_noted, key="encoding", operators=["aten.avg_pool1d.default"])
DECLARED = partial(encodings.marked_dtypes_are_declared, dtypes="io")
BOUNDARY = partial(
    encodings.boundary_is_noted,
    key="encoding",
    chosen=lambda node: torch.int8 if node.name == "mul" else None,
    dtypes="io",
    outputs="listed",
)


@pytest.mark.parametrize(
    ("invariant", "name", "key", "value", "complaint"),
    [
        (QUANTIZATION, "squeeze", "encoding", note(0.25, 4), "lacks the encoding that it is quantized to"),
        (QUANTIZATION, "squeeze", "again", {"neg": note(2.0)}, "topk would read squeeze in another encoding"),
        (QUANTIZATION, "neg", "encoding", note(2.0), "though nothing quantizes it"),
        (QUANTIZATION, "integers", "encoding", None, "lacks the encoding by which"),
        (STORED, "integers", "encoding", note(0.25), "lacks the encoding by which"),
        (PARTS, "unsqueeze", "encoding", note(0.25), "unsqueeze has the encoding of neither"),
        (PARTS, "avg_pool2d", "encoding", note(0.5), "avg_pool2d has the encoding of neither"),
        (PARTS, "avg_pool2d", "encoding", None, "avg_pool2d has the encoding of neither"),
        (BOUNDARY, "neg", "io", torch.int8, "where None was asked for"),
        (BOUNDARY, "mul", "io", torch.uint8, "where torch.int8 was asked for"),
        (BOUNDARY, "output", "listed", {}, "mul is not listed"),
        (DECLARED, "mul", "spec", SimpleNamespace(dtype=torch.float32), "its plan declare"),
        (DECLARED, "mul", "val", torch.empty(1), "its plan declare"),
        (handles_are_distinct, "neg", "debug_handle", None, "has no debug handle"),
        (handles_are_distinct, "getitem", "debug_handle", 99, "another debug handle"),
        (convolutions_are_canonical, "convolution", "val", torch.empty(1, 1, 1), "over one axis"),
    ],
)
def test_a_wrong_note_is_caught(program, invariant, name, key, value, complaint):
    (before, _), (after, nodes) = honest(program), honest(program)
    assert list(invariant(before, after)) == []
    nodes[name].meta[key] = value
    assert complaint in next(invariant(before, after))


def test_a_shared_handle_is_caught(program):
    listing, nodes = honest(program)
    nodes["neg"].meta["debug_handle"] = nodes["mul"].meta["debug_handle"]
    assert "share the debug handle" in next(handles_are_distinct(listing, listing))


@pytest.mark.parametrize(("position", "value", "complaint"), [(3, [2, 1], "output padding"), (5, [1, 2], "dilated")])
def test_a_convolution_in_another_form_is_caught(program, position, value, complaint):
    listing, nodes = honest(program)
    nodes["convolution"].update_arg(position, value)
    assert complaint in next(convolutions_are_canonical(listing, listing))
