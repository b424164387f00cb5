"""What a model file's export_recipe() returns: a dict of the user's own steps, or an ExportRecipe of ExecuTorch."""

import functools
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch.fx import GraphModule

from edge_cts.backends.recipe import Call, Recipe
from edge_cts.conformance.case import Model
from edge_cts.conformance.models.inputs import BadInputs

# The class of each value. It is imported only where a file gives one.
KEYS = {
    "strict": "builtins:bool",
    "quantizer": "torchao.quantization.pt2e.quantizer:Quantizer",
    "quantize": "collections.abc:Callable",
    "partitioners": "executorch.exir.backend.partitioner:Partitioner",
    "edge_config": "executorch.exir:EdgeCompileConfig",
    "executorch_config": "executorch.exir:ExecutorchBackendConfig",
}


def with_recipe(model: Model, stated: Any) -> Model:
    recipe = _of_steps(model.recipe, stated) if isinstance(stated, Mapping) else _of_export_recipe(model, stated)
    if recipe.quantizes and model.origin:
        # Its quantizer would silently miss the submodules that it names.
        raise BadInputs("export_recipe() quantizes, so build() must return the module, and not an exported program")
    return replace(model, recipe=recipe)


def _of_steps(recipe: Recipe, steps: Mapping[str, Any]) -> Recipe:
    if unknown := [key for key in steps if key not in KEYS]:
        raise BadInputs(f"export_recipe() has the key {unknown[0]!r}; known are {', '.join(KEYS)}")
    steps = {key: steps[key] for key in KEYS if steps.get(key) is not None}
    for key, value in steps.items():
        kind, is_list = pkgutil.resolve_name(KEYS[key]), key == "partitioners"
        values = value if is_list else [value]
        if not (isinstance(values, list | tuple) and all(isinstance(each, kind) for each in values)):
            wanted = f"{'a list of' if is_list else 'of the type'} {kind.__name__}"
            raise BadInputs(f"in export_recipe(), {key} must be {wanted}, and is {_kind(value)}")
    words = [f"strict={value}" if key == "strict" else key for key, value in steps.items()]
    if "quantizer" in steps:
        if "quantize" in steps:
            raise BadInputs("export_recipe() has both quantizer and quantize; leave one out")
        steps["quantize"] = functools.partial(_quantized_with, steps.pop("quantizer"))
    return replace(recipe, **steps, stated=f"the model file's recipe ({', '.join(words)})" if words else "")


def _quantized_with(quantizer: Any, graph: GraphModule, calibration: Iterable[Call]) -> GraphModule:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared = prepare_pt2e(graph, quantizer)
    for inputs in calibration:
        prepared(*inputs)
    quantized: GraphModule = convert_pt2e(prepared)
    return quantized


def _of_export_recipe(model: Model, given: Any) -> Recipe:
    from executorch.export import ExportRecipe, LoweringRecipe, QuantizationRecipe, RecipeType, StageType

    if not isinstance(given, ExportRecipe):
        advice = "; pass it to ExportRecipe.get_recipe()" if isinstance(given, RecipeType) else ""
        raise BadInputs(f"export_recipe() must return a dict or an ExportRecipe, not {_kind(given)}{advice}")
    stages = given.pipeline_stages or list(StageType)
    if not {StageType.TORCH_EXPORT, StageType.TO_EXECUTORCH} <= set(stages):
        raise BadInputs("the recipe's pipeline_stages must include TORCH_EXPORT and TO_EXECUTORCH")
    steps, lowering = given.quantization_recipe or QuantizationRecipe(), given.lowering_recipe or LoweringRecipe()
    steps = steps if StageType.QUANTIZE in stages else replace(steps, quantizers=None)
    steps = steps if StageType.SOURCE_TRANSFORM in stages else replace(steps, ao_quantization_configs=None)
    recipe = replace(
        model.recipe,
        strict=given.strict,
        calibration=steps.calibration_inputs_fn,
        partitioners=lowering.partitioners or [],
        edge_config=lowering.edge_compile_config,
        executorch_config=given.executorch_backend_config,
        export_recipe=replace(given, quantization_recipe=steps),
        stated=f"ExecuTorch's export recipe {given.name or ''}".strip(),
    )
    refusals = {
        "trains the model; train and convert it in build()": steps.quantizers and steps.is_qat,
        "has partitioners for each method; give one list for all": isinstance(lowering.partitioners, Mapping),
        "would calibrate all methods on the same inputs; use calibration_inputs()": recipe.schedule
        and recipe.calibration,
        "would not quantize a GraphModule, which build() returns": recipe.quantizes
        and isinstance(model.module, GraphModule),
    }
    if refused := [why for why, holds in refusals.items() if holds]:
        raise BadInputs(f"the ExportRecipe {refused[0]}")
    return recipe


def _kind(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_kind, value[:4]))}]"
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
