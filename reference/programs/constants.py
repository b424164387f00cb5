"""What a program stores: how much of it, what is never read, and in which form."""

from torch import Tensor, nn
from torch.export import ExportedProgram

from edge_cts.reference.programs.state import STATE, mutated_state, placeholders, state_of, stored_tensors


def stored_bytes(program: ExportedProgram) -> int:
    """What the constants take once serialized, so a broadcast view counts in full."""
    attributes = [value for node, value in stored_tensors(program).items() if node.op == "get_attr"]
    values = [*state_of(program).values(), *attributes]
    return sum(value.numel() * value.element_size() for value in values if isinstance(value, Tensor))


def unused_constants(program: ExportedProgram) -> set[str]:
    read = {spec.target for node, spec in placeholders(program).items() if node.users}
    return state_of(program).keys() - read - set(mutated_state(program))


def turn_constants_into_attributes(program: ExportedProgram) -> None:
    """The form in which a pass on graph modules can see the values of weights."""
    graph, mutated, specs = program.graph, mutated_state(program), []
    first_call = next(node for node in graph.nodes if node.op != "placeholder")
    for node, spec in placeholders(program).items():
        if spec.kind not in STATE or spec.target in mutated:
            specs.append(spec)
            continue
        holder = program.state_dict if spec.target in program.state_dict else program.constants
        value = holder.pop(str(spec.target))
        if node.users:
            program.graph_module.register_parameter(f"held_{node.name}", nn.Parameter(value, requires_grad=False))
            with graph.inserting_before(first_call):
                attribute = graph.get_attr(f"held_{node.name}")
            node.replace_all_uses_with(attribute, propagate_meta=True)
        graph.erase_node(node)
    program.graph_signature.input_specs = specs
    program.graph_module.recompile()
