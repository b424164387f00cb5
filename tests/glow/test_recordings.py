"""The reference against what Glow's C++ fuser really did."""

import re

import pytest

from edge_cts.conformance.suites.glow_fuser.programs import recorded_program, recordings
from edge_cts.reference.glow import GROUP_KIND, fuse

# Records that Glow got right, but on which the reference forms other groups. docs/lookup/glow.md gives the reasons.
EXCEPTIONS = {"exception_removed"}
IN_PLACE_EXCEPTIONS = {"random_4", "random_72", "random_154"}


def name_of(value):
    name = re.sub(r"\.\d+$", "", value.debugName())
    return None if name.isdigit() else name


def operators(graph):
    return [node for node in graph.nodes() if node.kind() != "prim::Constant"]


def describe(group):
    body = group.g("Subgraph")
    return {
        "kinds": sorted(node.kind() for node in operators(body)),
        "values": sorted(filter(None, (name_of(value) for node in operators(body) for value in node.outputs()))),
        "outputs": sorted(filter(None, map(name_of, body.outputs()))),
        "num_inputs": group.inputsSize(),
        "num_outputs": group.outputsSize(),
        "size": len(list(body.nodes())),
    }


@pytest.mark.parametrize("name", [name for name, record in recordings().items() if record["semantics"] == "same"])
def test_it_forms_the_recorded_groups(name):
    record = recordings()[name]
    program = recorded_program(name)
    graph = program.graph()
    fuse(graph, program.supported, program.settings)
    groups = [describe(group) for group in graph.findAllNodes(GROUP_KIND)]
    if name in EXCEPTIONS | IN_PLACE_EXCEPTIONS:
        assert groups != record["result"]["groups"]
        return
    assert groups == record["result"]["groups"]
    if not re.search(r"aten::\w+_\(", program.ir):
        assert [node.kind() for node in operators(graph)] == record["result"]["order"]
