"""Takes a model through one of ExecuTorch's own export recipes, stage by stage, so that each result can be seen."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from executorch.export import ExportSession, LoweringRecipe, StageType
from executorch.export.stages import PipelineArtifact, QuantizeStage, SourceTransformStage
from torch.export import ExportedProgram
from torch.fx import GraphModule

from edge_cts.backends.provenance import with_own_paths
from edge_cts.backends.recipe import Call, Recipe

_BEFORE_AND_AFTER_EDGE = (
    StageType.SOURCE_TRANSFORM,
    StageType.QUANTIZE,
    StageType.TORCH_EXPORT,
    StageType.TO_EXECUTORCH,
)


def quantized_by(
    recipe: Recipe, module: torch.nn.Module, inputs: Call, calibration: Callable[[GraphModule], Iterable[Call]]
) -> torch.nn.Module:
    """`calibration` is given the captured graph. The module's weights are left as they are."""
    steps = recipe.export_recipe.quantization_recipe
    if steps.ao_quantization_configs:
        module = copy.deepcopy(module)
        users = module.get_submodule(recipe.root.rstrip("."))
        SourceTransformStage(steps, in_place=True).run(PipelineArtifact({"forward": users}, {}))
    samples: list[Iterable[Call]] = []

    def captured(graph: GraphModule) -> GraphModule:
        samples.append(calibration(graph))
        return with_own_paths(graph, recipe.root)

    passes = [captured, *(steps.pre_prepare_passes or ())]
    stage = QuantizeStage(replace(steps, pre_prepare_passes=passes, calibration_inputs_fn=samples.pop))
    stage.run(PipelineArtifact({"forward": module}, {"example_inputs": {"forward": [inputs]}}))
    quantized: torch.nn.Module = stage.get_artifacts().data["forward"]
    return quantized


def edge_by(given: Any, programs: Mapping[str, ExportedProgram], edge_config: Any) -> Any:
    """The EdgeProgramManager that the ExportRecipe would hand to `to_executorch`."""
    for transform in given.aten_transform_passes or ():
        programs = {name: transform(name, program) for name, program in programs.items()}
    lowering = replace(given.lowering_recipe or LoweringRecipe(), edge_compile_config=edge_config)
    usual = [StageType.TO_EDGE_TRANSFORM_AND_LOWER]
    usual += [StageType.EDGE_PROGRAM_MANAGER_TRANSFORM] if lowering.edge_manager_transform_passes else []
    stages = [each for each in given.pipeline_stages or usual if each not in _BEFORE_AND_AFTER_EDGE]
    given = replace(given, lowering_recipe=lowering, pipeline_stages=stages)
    session = ExportSession(dict(programs), export_recipe=given)
    session.export()
    return session.get_stage_artifacts()[stages[-1]].data
