"""How a user's model says that it is to be lowered, where that is not the adapter's own way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch.fx import GraphModule

Call = tuple[Any, ...]
Quantize = Callable[[GraphModule, Iterable[Call]], GraphModule]  # takes the exported graph and the calibration inputs


@dataclass(frozen=True)
class MethodCall:
    method: str
    inputs: range  # positions among the module's inputs

    def among(self, inputs: Call) -> Call:
        return inputs[self.inputs.start : self.inputs.stop]


@dataclass(frozen=True)
class Recipe:
    """What is None is left to the adapter."""

    strict: bool = False  # of torch.export
    # Gives the inputs of each call, one at a time. Without it, a quantizer is calibrated on the example inputs.
    calibration: Callable[[], Iterable[Call]] | None = None
    quantize: Quantize | None = None
    partitioners: Sequence[Any] | None = None
    edge_config: Any = None  # an EdgeCompileConfig
    executorch_config: Any = None  # an ExecutorchBackendConfig
    export_recipe: Any = None  # an ExportRecipe. Those of its parts that have a field here are in that too
    # One call of the module is these calls of what its `method(name)` gives. With none, it has only forward.
    schedule: Sequence[MethodCall] = ()
    method_shapes: Mapping[str, Any] = field(default_factory=dict)  # the dynamic shapes of each
    root: str = ""  # what the suite's wrapper puts before the paths of the user's submodules
    stated: str = ""  # in words, what of this the user has stated

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(call.method for call in self.schedule))

    @property
    def flow(self) -> str:
        """For the record. It is empty if the adapter's own flow is judged."""
        methods = f"the methods {', '.join(self.methods)}" if self.schedule else ""
        return "; ".join(filter(None, (self.stated, methods)))

    @property
    def quantizes(self) -> bool:
        steps = self.export_recipe and self.export_recipe.quantization_recipe
        return bool(self.quantize or (steps and (steps.quantizers or steps.ao_quantization_configs)))

    def for_fallback(self) -> "Recipe":
        """The same flow in float and with no delegate."""
        given = self.export_recipe
        if given:
            lowering = given.lowering_recipe and replace(given.lowering_recipe, partitioners=None)
            given = replace(given, quantization_recipe=None, lowering_recipe=lowering)
        return replace(self, quantize=None, partitioners=None, export_recipe=given)

    def for_pieces(self) -> "Recipe":
        """For a graph that is cut from the model's, which this recipe has quantized already if it `quantizes`."""
        given = self.export_recipe and replace(self.export_recipe, quantization_recipe=None, strict=False)
        return Recipe(
            quantize=(lambda graph, _: graph) if self.quantizes else None,
            partitioners=self.partitioners,
            edge_config=self.edge_config,
            executorch_config=self.executorch_config,
            export_recipe=given,
            stated=self.stated,
        )
