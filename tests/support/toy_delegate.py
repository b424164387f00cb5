"""A whole ExecuTorch delegate in small: a partitioner, two passes, builders and a runtime.

It knows nothing of the suite. toy_adapter.py is all that its vendor writes to have it tested and diagnosed.
"""

import json

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.canonical_partitioners.pattern_op_partitioner import generate_partitions_from_list_of_nodes
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.dialects._ops import ops
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch.fx import Node
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.fx.passes.operator_support import create_op_support

aten = ops.edge.aten
FLOOR = "toy_floor"  # in a node's metadata: its result is raised to at least this

# x * sigmoid(beta * x). It has no kernel, since it lives only between a pass and a builder.
torch.library.define("toy::swish", "(Tensor x, float beta) -> Tensor")


def is_supported(_, node):
    def is_plain(operand):
        return isinstance(operand, Node) and (x := operand.meta["val"]).dtype is torch.float32 and x.is_contiguous()

    known = node.target in (aten.add.Tensor, aten.mul.Tensor, aten.sigmoid.default, aten.relu.default)
    return known and not node.kwargs and all(map(is_plain, node.args))


class ToyPartitioner(Partitioner):
    def partition(self, program):
        tags = {}
        for part in generate_partitions_from_list_of_nodes(program.graph_module, None, create_op_support(is_supported)):
            tags[f"toy{part.id}"] = DelegationSpec(ToyDelegate.__name__, [])
            for node in part.nodes:
                node.meta["delegation_tag"] = f"toy{part.id}"
        return PartitionResult(program, tags)


class MakeSwish(PassBase):
    def call(self, module):
        for node in module.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
            x, gate = node.args
            if gate.target == aten.sigmoid.default and gate.args == (x,) and len(gate.users) == 1:
                node.target, node.args = torch.ops.toy.swish.default, (x, 1.0)
                module.graph.erase_node(gate)
        module.recompile()
        return PassResult(module, True)


class FuseRelu(PassBase):
    def call(self, module):
        for relu in module.graph.find_nodes(op="call_function", target=aten.relu.default):
            (source,) = relu.args
            if source.op == "call_function" and len(source.users) == 1:
                source.meta[FLOOR] = 0.0
                relu.replace_all_uses_with(source)
                module.graph.erase_node(relu)
        module.recompile()
        return PassResult(module, True)


def instruction(kind, result, operands, **params):
    return {"kind": kind, "result": str(result), "operands": list(map(str, operands)), "params": params}


def last_instruction(kind, node, operands):
    """The one that writes the node's result. Any instruction can take a floor."""
    return instruction(kind, node, operands, **({"floor": node.meta[FLOOR]} if FLOOR in node.meta else {}))


def build_add(node):
    return [last_instruction("Sum", node, node.args)]


def build_mul(node):
    return [last_instruction("Product", node, node.args)]


def build_sigmoid(node):
    return [last_instruction("Logistic", node, node.args)]


def build_relu(node):
    return [instruction("Copy", node, node.args, floor=max(node.meta.get(FLOOR, 0.0), 0.0))]


def build_swish(node):
    (x, beta), gate = node.args, f"{node}.gate"
    return [instruction("Logistic", gate, [x], slope=beta), last_instruction("Product", node, [x, gate])]


BUILDERS = {
    "aten.add.Tensor": build_add,
    "aten.mul.Tensor": build_mul,
    "aten.sigmoid.default": build_sigmoid,
    "aten.relu.default": build_relu,
    "toy.swish.default": build_swish,
}


def operator_of(node):
    return str(node.target._op if isinstance(node.target, EdgeOpOverload) else node.target)


def emit(program):
    nodes = [node for node in program.graph.nodes if node.op == "call_function"]
    code = {
        "inputs": [node.name for node in program.graph.find_nodes(op="placeholder")],
        "instructions": [each for node in nodes for each in BUILDERS[operator_of(node)](node)],
        "outputs": [node.name for node in program.graph.output_node().args[0]],
    }
    return json.dumps(code).encode()


class ToyDelegate(BackendDetails):
    @staticmethod
    def preprocess(program, compile_specs):
        for each in (MakeSwish(), FuseRelu()):
            each(program.graph_module)
        return PreprocessResult(emit(program))


KERNELS = {
    "Sum": torch.add,
    "Product": torch.mul,
    "Copy": torch.clone,
    "Logistic": lambda x, slope=1.0: torch.sigmoid(slope * x),
}


def execute(processed, *inputs):
    code = json.loads(processed)
    values = dict(zip(code["inputs"], inputs, strict=True))
    for each in code["instructions"]:
        floor = each["params"].pop("floor", -torch.inf)
        result = KERNELS[each["kind"]](*map(values.get, each["operands"]), **each["params"])
        values[each["result"]] = result.clamp(min=floor)
    return [values[name] for name in code["outputs"]]
