"""What any way of quantizing needs: its calibration inputs, and a model that is left in its initial state."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from edge_cts.backends.base import GraphCannotRun
from edge_cts.backends.methods import state_written
from edge_cts.backends.recipe import Call, Recipe

Module = TypeVar("Module", bound=torch.nn.Module)


def samples_of(recipe: Recipe, inputs: Call) -> Iterator[Call]:
    """Copies, which a call may update."""
    for sample in recipe.calibration() if recipe.calibration else [inputs]:
        yield tree_map_only(torch.Tensor, torch.clone, sample)


@contextlib.contextmanager
def blaming_the_quantizer() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise GraphCannotRun from error


class InitialState:
    """Calibration advances a model's state. So does conversion, which folds each update that reads no input."""

    def __init__(self) -> None:
        self._values: dict[str, torch.Tensor] = {}

    def note(self, graph: GraphModule) -> None:
        names = state_written([graph])
        self._values = {name: tensor.detach().clone() for name, tensor in _held(graph) if name in names}

    def restore(self, module: Module) -> Module:
        for name, tensor in _held(module):
            if name in self._values:
                tensor.detach().copy_(self._values[name])
        return module

    def restored_after(self, samples: Iterable[Call], module: torch.nn.Module) -> Iterator[Call]:
        yield from samples
        self.restore(module)


def _held(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
