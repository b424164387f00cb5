"""A model file's own recipe is followed, or else refused."""

import pytest
import torch
from interpreting import Interpreting
from user_models import lowered, model_file, outcome

from edge_cts.backends.base import Inexpressible
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.diagnosis.capture import NotWritable, capture
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.sources import Address
from edge_cts.reference.judging.shares import Share

IMPORTS = """
from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import get_symmetric_quantization_config as config
from executorch.backends.xnnpack.recipes.xnnpack_recipe_types import XNNPackRecipeType as Type
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig
from executorch.exir.backend.partitioner import DelegationSpec
from executorch.export import ExportRecipe, LoweringRecipe, QuantizationRecipe
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

def first_only():
    return XNNPACKQuantizer().set_module_name("first", config())

def for_another():
    partitioner = XnnpackPartitioner()
    partitioner.delegation_spec = DelegationSpec("VulkanBackend", [])
    return partitioner

def steps(graph, calibration):
    prepared = prepare_pt2e(graph, XNNPACKQuantizer().set_global(config()))
    for inputs in calibration:
        prepared(*inputs)
    return convert_pt2e(prepared)
"""
LAYERS = "self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 4)"
BODY = "return self.second(self.first(x).sigmoid())"
STATIC = "ExportRecipe.get_recipe(Type.PT2E_INT8_STATIC_PER_TENSOR)"


@pytest.fixture(autouse=True, scope="module")
def _quick_exports():
    apply_speedups()


def stating(folder, recipe, inputs="(torch.randn(8, 32),)", body=BODY, more=""):
    return model_file(
        folder, body, inputs, holds=LAYERS, more=f"{IMPORTS}\n{more}\ndef export_recipe(): return {recipe}"
    )


def judged(address, precision="fp32", backend="xnnpack", in_pieces=None):
    """The verdict and the program."""
    adapter, case = adapter_named(backend), Address(address.id, None, address.model, in_pieces=in_pieces).case()
    made = pipeline.lower([case], adapter, precision, seed=0)
    return pipeline.conclude(made, made.parts[0], pipeline.execute(made, adapter)).verdict, made.program


def quantized_graph(address, precision="int8"):
    model, backend = address.case().model(0), XnnpackBackend()
    with backend.with_settings(model.settings, model.recipe):
        return backend.quantized_graph(model.module, model.inputs[0], None, precision)


def test_its_partitioners_and_options_are_used_and_weights_in_a_ptd_are_found(tmp_path):
    address = stating(
        tmp_path,
        '{"partitioners": [XnnpackPartitioner([LinearConfig])], "strict": True,'
        ' "executorch_config": ExecutorchBackendConfig(external_constants=True)}',
        body=f"{BODY} * self.second.bias",
    )
    verdict, program = judged(address)
    assert verdict == "pass"
    assert {node.source for node in program.nodes if node.delegated} == {"aten.linear.default"}
    assert [name for name in program.files if name.endswith(".ptd")]
    assert program.flow == "the model file's recipe (strict=True, partitioners, executorch_config)"


def test_a_strict_export_is_strict(tmp_path):
    def exported(strict):
        address = stating(tmp_path, f'{{"strict": {strict}}}', body=f"torch._dynamo.graph_break()\n{BODY}")
        model, backend = address.case().model(0), XnnpackBackend()
        with backend.with_settings(model.settings, model.recipe):
            return backend.export(model.module, model.inputs[0], None, "fp32")

    exported(False)
    with pytest.raises(Exception, match="graph_break"):
        exported(True)


def test_its_edge_config_is_used(tmp_path):
    more = f'{IMPORTS}\ndef export_recipe(): return {{"edge_config": EdgeCompileConfig(_check_ir_validity=False)}}'
    address = model_file(tmp_path, "return torch.fft.rfft(x).abs()", "(torch.randn(6),)", more=more)
    assert lowered(address).program.nodes  # The verifier refuses it.


@pytest.mark.parametrize(
    "recipe",
    ['{"quantizer": first_only()}', "ExportRecipe(quantization_recipe=QuantizationRecipe([first_only()]))"],
)
def test_a_quantizer_finds_submodules_by_their_own_paths(tmp_path, recipe):
    graph = quantized_graph(stating(tmp_path, recipe, '{"x": torch.randn(8, 32)}')).graph
    layers = graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default)
    assert ["dequantize" in str(layer.args[1].target) for layer in layers] == [True, False]


@pytest.mark.parametrize("recipe", ['{"quantize": steps}', STATIC])
def test_it_is_calibrated_on_the_files_inputs(tmp_path, recipe):
    more = "def calibration_inputs(): return [(torch.full((8, 32), 255.0),)]"
    (given,) = quantized_graph(stating(tmp_path, recipe, more=more)).graph.find_nodes(op="placeholder")
    assert next(iter(given.users)).args[1] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("recipe", "precision", "in_pieces"),
    [
        (STATIC, "int8", None),
        ("ExportRecipe.get_recipe(Type.TORCHAO_INT8_DYNAMIC_ACT_INT4_WEIGHT_PER_TENSOR)", "8da4w", Share.ALL),
    ],
)
def test_an_export_recipe_that_quantizes_passes(tmp_path, recipe, precision, in_pieces):
    verdict, program = judged(stating(tmp_path, recipe), precision, in_pieces=in_pieces)
    assert verdict == "pass"
    assert program.flow.startswith("ExecuTorch's export recipe xnnpack_")


def test_the_tight_rules_catch_a_fault_after_an_export_recipes_quantization(tmp_path):
    more = f"""
def shifted(method, program):
    next(value for name, value in program.state_dict.items() if name == "second.bias").data += 0.02
    return program
recipe = {STATIC}
recipe.aten_transform_passes = [shifted]
"""
    result = outcome(stating(tmp_path, "recipe", more=more), "xnnpack", "int8")
    assert result.verdict == "wrong-result"
    assert result.metrics["sqnr_db"] > 15  # The floor alone would pass it.


@pytest.mark.parametrize(
    ("recipe", "backend", "precision", "message"),
    [
        ('{"quantizer": first_only()}', "xnnpack", "fp32", "quantizes, and fp32 does not; give --precision int8"),
        ("ExportRecipe.get_recipe(Type.FP32)", "xnnpack", "int8", "does not quantize.*--precision fp32"),
        ('{"quantize": steps}', "xnnpack", "int8-dynamic", "static 8-bit activations.*--precision int8$"),
        ('{"partitioners": [for_another()]}', "xnnpack", "fp32", "for VulkanBackend.*is XnnpackBackend"),
        ("ExportRecipe.get_recipe(Type.FP32)", "portable", "fp32", "for XnnpackBackend"),
        ('{"strict": True}', Interpreting(), "fp32", "no ExecuTorch backend"),
    ],
)
def test_no_record_names_another_backend_or_precision(tmp_path, recipe, backend, precision, message):
    with pytest.raises(Inexpressible, match=message):
        outcome(stating(tmp_path, recipe), backend, precision)


def test_an_adapter_with_its_own_flow_refuses_what_it_would_ignore(tmp_path):
    class OwnFlow(XnnpackBackend):
        def to_edge(self, *arguments):
            return super().to_edge(*arguments)

    with pytest.raises(Inexpressible, match="its own to_edge"):
        outcome(stating(tmp_path, '{"edge_config": EdgeCompileConfig()}'), OwnFlow())


def test_the_fallback_follows_the_recipe_in_float_with_no_delegate(tmp_path):
    address = Address("model", None, stating(tmp_path, STATIC).model, on_fallback=True)
    assert outcome(address, "portable").verdict == "pass"


def test_it_is_not_reduced_by_another_flow(tmp_path):
    with pytest.raises(NotWritable, match="recipe"):
        capture(stating(tmp_path, '{"strict": False}').case(), XnnpackBackend(), "fp32", 0)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ('{"partitioner": []}', "the key 'partitioner'; known are"),
        ('{"partitioners": XnnpackPartitioner()}', "must be a list of Partitioner"),
        ('{"quantizer": XNNPACKQuantizer}', "is the class XNNPACKQuantizer"),
        ('{"strict": "no"}', "strict must be"),
        ('{"quantizer": first_only(), "quantize": steps}', "leave one out"),
        ("Type.FP32", r"ExportRecipe.get_recipe\(\)"),
        ("None", "not NoneType"),
        ("ExportRecipe(quantization_recipe=QuantizationRecipe([first_only()], is_qat=True))", "trains the model"),
    ],
)
def test_a_malformed_recipe_is_refused(tmp_path, recipe, message):
    with pytest.raises(UsageError, match=message):
        stating(tmp_path, recipe).case().model(0)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("def export_recipes(): return {}", "name it export_recipe,"),
        ("EXPORT_RECIPE = {}", "name it export_recipe,"),
        ("def calibration_input(): return []", "name it calibration_inputs,"),
        ("STRICT = True", 'return {"strict": ...}'),
    ],
)
def test_a_misspelt_name_is_refused_unless_the_file_uses_it(tmp_path, line, advice):
    with pytest.raises(UsageError) as raised:
        model_file(tmp_path, "return x", "(torch.ones(2),)", more=line).case().model(0)
    assert advice in str(raised.value)
    name = line.removeprefix("def ").replace("(", " ").split()[0]
    assert model_file(tmp_path, "return x", "(torch.ones(2),)", more=f"{line}\n{name}").case().model(0).inputs
