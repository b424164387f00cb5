"""Faults of a single layer of a model, of the kinds that backends have."""

import numpy as np
import torch
from interpreting import Interpreting


def _channels(op):
    return 1 if "conv" in str(op) else -1


def _weight_name(arguments):
    return "mat2" if "mat2" in arguments else "weight"


def swapped_channels(op, arguments, rng):
    result = op(**arguments)
    order = np.arange(result.shape[_channels(op)])
    pair = rng.choice(order, 2, replace=False)
    order[pair] = pair[::-1]
    return result.index_select(_channels(op), torch.from_numpy(order))


def wrong_row(op, arguments, rng):
    """One token, or one line of an image, gets the result of the one before."""
    result = op(**arguments)
    if result.shape[-2] > 1:
        row = rng.integers(result.shape[-2])
        result.select(-2, row).copy_(result.select(-2, row - 1))
    return result


def zeroed_channel(op, arguments, rng):
    result = op(**arguments)
    result.select(_channels(op), rng.integers(result.shape[_channels(op)])).zero_()
    return result


def five_percent_large(op, arguments, rng):
    return op(**arguments) * 1.05


def dropped_bias(op, arguments, rng):
    name = "self" if "mat2" in arguments else "bias"
    return op(**arguments if arguments.get(name) is None else arguments | {name: torch.zeros_like(arguments[name])})


def dropped_tail(op, arguments, rng):
    """The last sixteenth of a sum's terms is left out, as by a loop that forgets its remainder."""
    name, weight = _weight_name(arguments), arguments[_weight_name(arguments)].clone()
    if "embedding" not in str(op) and weight.dim() > 1:
        terms = weight if name == "mat2" else weight.transpose(0, 1)
        terms[-max(len(terms) // 16, 1) :] = 0
    return op(**arguments | {name: weight})


def five_bit_weights(op, arguments, rng):
    weight = arguments[_weight_name(arguments)]
    step = weight.abs().max() / 15
    return op(**arguments | {_weight_name(arguments): (weight / step).round() * step})


def shifted_zero_point(op, arguments, rng):
    """Of a quantized input."""
    x = arguments.get("input")
    return op(**arguments | {"input": x + x.step} if hasattr(x, "step") else arguments)


FAULTS = (
    *(swapped_channels, wrong_row, zeroed_channel, five_percent_large),
    *(dropped_bias, dropped_tail, five_bit_weights, shifted_zero_point),
)


class Planted(Interpreting):
    """Has the fault in one layer, counted from 0 in the order of execution. `hit` names that layer once it has run."""

    def __init__(self, fault=None, layer=-1, seed=0):
        super().__init__()
        self.fault, self.layer, self.seed, self.layers, self.hit = fault, layer, seed, 0, ""

    def load(self, program):
        run = super().load(program)

        def counting(*inputs):
            self.layers = 0
            return run(*inputs)

        return counting

    def op_dequantize_per_tensor(self, op, arguments):
        result = op(**arguments)
        result.step = float(arguments["scale"])
        return result

    def op_linear(self, op, arguments):
        self.layers += 1
        # PyTorch's own fp16 kernels are a hundred times slower.
        halves = {name: x.float() for name, x in arguments.items() if getattr(x, "dtype", None) == torch.float16}
        if self.layers - 1 == self.layer:
            self.hit = str(op)
            result = self.fault(op, arguments | halves, np.random.default_rng(self.seed))
        else:
            result = op(**arguments | halves)
        return result.half() if halves else result

    op_conv2d = op_addmm = op_embedding = op_layer_norm = op_linear
