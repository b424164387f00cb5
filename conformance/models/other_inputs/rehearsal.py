"""Tries a call that might be added, in eager PyTorch and in the exported program, without keeping its effects."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_cts.conformance.case import copy_of
from edge_cts.conformance.errors import InvalidCase, first_line

Call = tuple[Any, ...]
Modules = tuple[torch.nn.Module, GraphModule]
Watch = Callable[[str, Tensor], None]
_MOST_CLIPPED = 0.1  # of any tensor's norm, by the range that a quantizer would give it: 20 dB


@dataclass(frozen=True)
class Take:
    """One call, and the modules as it left them."""

    call: Call
    results: list[Tensor]  # the outputs, and the inputs that it wrote to
    state: list[Tensor]  # what it wrote to in the model
    modules: Modules

    @property
    def nonfinite(self) -> set[tuple[int, str]]:
        tests = {"nan": torch.isnan, "inf": torch.isinf}
        tensors = enumerate([*self.results, *self.state])
        return {(position, name) for position, x in tensors for name, test in tests.items() if test(x).any()}


class Rehearsal:
    """Starts after the given calls, which must be valid. If `calibrated`, others must keep to their ranges."""

    def __init__(
        self, module: torch.nn.Module, program: ExportedProgram, given: Sequence[Call], calibrated: bool, seed: int
    ) -> None:
        self._seed, self._calibrated = seed, calibrated
        self._ranges: dict[str, tuple[float, float]] = {}
        self._modules: Modules = copy_of(module), copy.deepcopy(program.module())
        self._nonfinite: set[tuple[int, str]] = set()
        for number, call in enumerate(given, 1):
            try:
                self.latest = self._run(call, self._modules, self._widen_range)
            except MemoryError:
                raise
            except Exception as error:
                raise InvalidCase(f"call {number} fails in PyTorch: {first_line(error)}") from error
            self._nonfinite |= self.latest.nonfinite
        self.stateful = bool(self.latest.state)

    def attempt(self, call: Call) -> Take | None:
        """None if the call is not valid for the model as it stands."""
        modules = copy.deepcopy(self._modules) if self.stateful else self._modules
        try:
            take = self._run(call, modules, self._check_range)
        except MemoryError:
            raise
        except Exception:
            return None
        return take if take.nonfinite <= self._nonfinite else None

    def keep(self, take: Take) -> None:
        self._modules = take.modules

    @torch.no_grad()
    def _run(self, call: Call, modules: Modules, watch: Watch) -> Take:
        eager, exported = modules
        inputs, again = (tree_map_only(Tensor, torch.clone, call) for _ in range(2))
        given = [leaf for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)]
        held = [*exported.parameters(), *exported.buffers()]
        versions = {id(tensor): tensor._version for tensor in (*given, *held)}

        def written(tensors: list[Tensor]) -> list[Tensor]:
            return [tensor for tensor in tensors if tensor._version != versions[id(tensor)]]

        # The program goes first, since it holds the guards.
        _Watched(exported, watch if self._calibrated else None).run(*again)
        torch.manual_seed(self._seed)  # so that outputs differ by their inputs alone
        outputs = [
            torch.as_tensor(x).clone() for x in tree_leaves(eager(*inputs)) if isinstance(x, Tensor | int | float)
        ]
        return Take(call, [*outputs, *written(given)], written(held), modules)

    def _widen_range(self, name: str, tensor: Tensor) -> None:
        low, high = self._ranges.get(name, (0.0, 0.0))
        self._ranges[name] = min(low, float(tensor.min())), max(high, float(tensor.max()))

    def _check_range(self, name: str, tensor: Tensor) -> None:
        if name in self._ranges and (tensor - tensor.clamp(*self._ranges[name])).norm() > _MOST_CLIPPED * tensor.norm():
            raise ValueError(f"{name} leaves the range that it is calibrated for")


class _Watched(Interpreter):
    """Shows the finite values of each float tensor that is given or computed."""

    def __init__(self, module: GraphModule, watch: Watch | None) -> None:
        super().__init__(module)
        self.extra_traceback, self.watch = False, watch

    def run_node(self, n: Node) -> Any:
        value = super().run_node(n)
        computed = n.op != "get_attr" and "empty" not in str(n.target)
        if self.watch and computed and isinstance(value, Tensor) and value.is_floating_point() and value.numel():
            self.watch(n.name, value.double().nan_to_num(0, 0, 0))
        return value
