"""An honest backend that interprets the exported graph, for planting faults in. It needs no ExecuTorch."""

import io

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from edge_cts.backends.base import Backend, Node, Program
from edge_cts.reference.programs.queries import base_name, is_bookkeeping, is_quantize_or_dequantize, named_arguments


class Interpreting(Backend):
    """A method named after an operator, such as `op_relu(self, op, arguments)`, replaces that operator."""

    precisions = ("fp32", "fp16", "int8")

    def lower(self, module, inputs, dynamic_shapes, precision):
        quantized = None
        if precision.startswith("int8"):
            from edge_cts.backends.xnnpack import XnnpackBackend

            program, quantized = XnnpackBackend().export(module, inputs, dynamic_shapes, precision)
        else:
            program = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes)
        ops = [str(node.target) for node in program.graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
        nodes = [
            Node(op, self.takes(op), op) for op in ops if not (is_bookkeeping(op) or is_quantize_or_dequantize(op))
        ]
        saved = io.BytesIO()
        torch.export.save(program, saved)
        return Program("pt2", {"model.pt2": saved.getvalue()}, nodes, quantized)

    def takes(self, op):
        return True

    def load(self, program):
        module = torch.export.load(io.BytesIO(program.files["model.pt2"])).module(check_guards=False)
        interpreter = _Interpreter(module, self)
        return lambda *inputs: tree_leaves(interpreter.run(*inputs, enable_io_processing=False))


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module, backend):
        super().__init__(module)
        self.backend, self.extra_traceback = backend, False

    def call_function(self, target, args, kwargs):
        if isinstance(target, torch._ops.OpOverload) and (
            kernel := getattr(self.backend, f"op_{base_name(str(target))}", None)
        ):
            return kernel(target, named_arguments(target, args, kwargs))
        return target(*args, **kwargs)


def _from_numpy(function):
    def kernel(self, op, arguments):
        x = arguments["self"]
        if x.dtype != torch.float32 or op._schema.is_mutable:
            return op(**arguments)
        with np.errstate(all="ignore"):
            return torch.empty_like(x).copy_(torch.as_tensor(function(x.numpy())))

    return kernel


def _one_term_at_a_time(left, right):
    """left @ right, summed backwards in the operands' own format."""
    total = torch.matmul(left[..., :0], right[..., :0, :])
    for k in reversed(range(left.shape[-1])):
        total += left[..., k : k + 1] * right[..., k : k + 1, :]
    return total


class Honest(Interpreting):
    """Another good libm, and sums in another order."""

    precisions = ("fp32",)
    op_exp, op_log, op_sin, op_cos, op_tan = map(_from_numpy, (np.exp, np.log, np.sin, np.cos, np.tan))
    op_tanh, op_sinh, op_cosh, op_atan, op_asin = map(_from_numpy, (np.tanh, np.sinh, np.cosh, np.arctan, np.arcsin))
    op_sigmoid = _from_numpy(lambda x: 1 / (1 + np.exp(-x)))
    op_rsqrt = _from_numpy(lambda x: 1 / np.sqrt(x))

    def op_linear(self, op, arguments):
        x, weight, bias = arguments["input"], arguments["weight"], arguments["bias"]
        if min(x.dim(), weight.dim()) < 2:
            return op(**arguments)
        product = _one_term_at_a_time(x, weight.t())
        return product if bias is None else product + bias

    def op_matmul(self, op, arguments):
        left, right = arguments.values()
        return op(**arguments) if min(left.dim(), right.dim()) < 2 else _one_term_at_a_time(left, right)

    op_mm = op_bmm = op_matmul

    def op_conv2d(self, op, arguments):
        """One input channel at a time, the last first, and then the bias."""
        x, weight, bias = arguments["input"], arguments["weight"], arguments["bias"]
        if arguments["groups"] != 1:
            return op(**arguments)
        total = sum(
            op(**arguments | {"input": x.narrow(-3, c, 1), "weight": weight.narrow(1, c, 1), "bias": None})
            for c in reversed(range(x.shape[-3]))
        )
        return total if bias is None else total + bias[:, None, None]

    def op_sum(self, op, arguments):
        x = arguments["self"]
        dims = arguments.get("dim") or list(range(x.dim()))
        return op(**arguments | {"self": x.flip(dims)})

    op_mean = op_sum
