"""From an edge program to the files of a .pte."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export.graph_signature import OutputKind

from edge_cts.backends.base import ExportSetting, Inexpressible
from edge_cts.backends.pte_files import FORWARD, PTE, shares_state
from edge_cts.backends.recipe import Recipe


def write_program(
    edge: Any, names: Sequence[str], recipe: Recipe, settings: frozenset[ExportSetting], folder: Path
) -> bytes:
    """Leaves the .pte and any .ptd of these methods in the folder. Gives the file that says how to call them."""
    signatures = {name: edge.exported_program(name).graph_signature for name in names}
    described = {name: _describe_outputs(signature) for name, signature in signatures.items()}
    manager = edge.to_executorch(_executorch_config(recipe, settings, list(signatures.values())))
    manager.write_tensor_data_to_file(folder)
    with (folder / PTE).open("wb") as file:
        manager.write_to_file(file)
    steps = [{"method": each.method, "inputs": [*each.inputs], **described[each.method]} for each in recipe.schedule]
    shared = shares_state(manager.executorch_program.execution_plan)
    return json.dumps({"schedule": steps, "shared_memory": shared} if steps else described[FORWARD]).encode()


def _executorch_config(
    recipe: Recipe, settings: frozenset[ExportSetting], signatures: Sequence[Any]
) -> ExecutorchBackendConfig:
    """The recipe's, with the settings added."""
    config = copy.copy(recipe.executorch_config or ExecutorchBackendConfig())
    # ExecuTorch documents that it drops the initial value of a mutated buffer unless told to keep it.
    updated = {target for signature in signatures for target in signature.buffers_to_mutate.values()}
    mutated = [name for each in signatures for name, target in each.inputs_to_buffers.items() if target in updated]
    if mutated and ExportSetting.INITIALIZED_BUFFERS in settings:
        config.passes = [*config.passes, InitializedMutableBufferPass(mutated)]
    if ExportSetting.QUANT_FUSION in settings:
        config.do_quant_fusion_and_const_prop = True
    if ExportSetting.SHARED_BUFFERS in settings:
        if not isinstance(config.memory_planning_pass, MemoryPlanningPass):
            raise Inexpressible(f"{ExportSetting.SHARED_BUFFERS} needs one MemoryPlanningPass for all methods")
        config.memory_planning_pass = copy.deepcopy(config.memory_planning_pass)
        config.memory_planning_pass.share_mutable_buffers = True
    return config


def _describe_outputs(signature: Any) -> dict[str, Any]:
    inputs = [getattr(spec.arg, "name", "") for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    specs = signature.output_specs
    return {
        "updated_inputs": [inputs.index(spec.target) for spec in specs if spec.kind is OutputKind.USER_INPUT_MUTATION],
        "outputs": sum(spec.kind is OutputKind.USER_OUTPUT for spec in specs),
    }
