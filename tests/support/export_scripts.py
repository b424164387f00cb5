"""Programs as users make them, by ExecuTorch's documented flow and with nothing of the suite."""

import copy

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def exported(module, inputs, kwargs=None, shapes=None):
    return torch.export.export(copy.deepcopy(module), inputs, kwargs, dynamic_shapes=shapes)


def quantized(module, inputs, **settings):
    config = get_symmetric_quantization_config(**{"is_per_channel": True, **settings})
    prepared = prepare_pt2e(exported(module, inputs).module(), XNNPACKQuantizer().set_global(config))
    prepared(*inputs)
    return convert_pt2e(prepared)


def write(path, programs, delegated=True, **config):
    """Its .ptd files go beside it."""
    edge = to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()] if delegated else [])
    program = edge.to_executorch(ExecutorchBackendConfig(**config))
    path.write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(path.parent))
    return path


class Tally(nn.Module):
    """Two methods with one state. `add` also updates its input."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.gain, self.offset = nn.Parameter(torch.arange(1.0, 5)), nn.Parameter(torch.arange(4.0))

    def add(self, x):
        self.total.add_(x * self.gain)
        return x.mul_(2) + 1

    def read(self, y, x):
        return self.total + self.offset + y * x


def write_tally(path):
    """Each parameter gets a .ptd of its own."""
    adding, reading = (type("Tally", (Tally,), {"forward": method})() for method in (Tally.add, Tally.read))
    with torch.no_grad():
        methods = {"add": exported(adding, (torch.ones(4),)), "read": exported(reading, (torch.ones(4), torch.ones(4)))}
        return write(
            path,
            methods,
            delegated=False,
            memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True),
            external_constants=lambda node: node.name if node.name.startswith("p_") else None,
        )
