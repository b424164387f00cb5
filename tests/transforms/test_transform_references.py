"""Each reference, on the suite's cases and on the models that the real pass gets wrong."""

import dataclasses
import functools
import io
import math
import pkgutil

import pytest
import torch
from checks import checks, outcome
from torch import nn
from torch.nn import functional as F
from transforming import assert_like_eager, export, names

from edge_cts.backends.portable import PortableBackend
from edge_cts.conformance.case import Model
from edge_cts.conformance.catalogue import chains, convolutions, matrices, movement, pooling, sharing
from edge_cts.conformance.operands import W, X, case
from edge_cts.conformance.suites.transforms import CASES, REFERENCES
from edge_cts.reference import transforms
from edge_cts.reference.transforms.decompositions import RULES
from edge_cts.reference.transforms.nodes import calls, name_of


def fingerprint(program):
    state = {**program.state_dict, **program.constants}
    return str(program.graph), {name: (value.shape, value.tolist()) for name, value in state.items()}


@pytest.mark.parametrize(
    "check",
    [each for each in checks("transforms") if each.implementation == "reference" == each.row.case.expects],
    ids=lambda each: each.row.id,
)
def test_the_reference_transforms_exactly_what_the_case_says_and_only_once(check):
    real = check.row.case.real
    reference = real.reference.function

    def checked(program):
        before = fingerprint(program)
        result = reference(program)
        assert fingerprint(program) == before
        assert [n.target for n in reference(result).graph.nodes] == [n.target for n in result.graph.nodes]
        return result

    rule = dataclasses.replace(check.rule, implementations={"reference": {real.name: checked}})
    found = outcome(dataclasses.replace(check, rule=rule), PortableBackend())
    assert (found.verdict, found.metrics) == ("pass", {"sites": check.row.case.sites}), found.detail


@functools.cache
def catalogue():
    modules = (chains, convolutions, matrices, movement, pooling, sharing)
    return {each.id: each for module in modules for each in module.cases()}


@pytest.mark.parametrize(
    ("cause", "id", "reference", "gone"),
    [
        ("addmm_scalars", "addmm/alpha_2", "recognize_linear", None),
        ("batch_norm_axis", "chain/square_linear+batch_norm-rank3", "fold_batch_norms", None),
        ("batch_norm_twice", "chain/batch_norm+batch_norm", "decompose_batch_norms", "batch_norm"),
        ("batch_norm_names", "twins/plain_batch_norm", "decompose_batch_norms", "batch_norm"),
        ("batch_norm_without_affine", "chain/linear+plain_batch_norm-rank2", "fold_batch_norms", "batch_norm"),
        ("broadcast_bias", "addmm/bias_column", "recognize_linear", None),
        ("channels_last_weight", "conv2d/weight_channels_last", "propagate_channels_last", None),
        ("conv1d_shared_weight", "shared/conv1d_and_addend", "conv1d_as_conv2d", "conv1d"),
        ("grouped_deconv_batch_norm", "chain/grouped_deconv+batch_norm", "fold_batch_norms", "batch_norm"),
        ("mutable_weight", "state/batch_norm_mean_incremented", "decompose_batch_norms", None),
        ("mutable_weight", "state/prelu_weight_incremented", "reshape_prelu", None),
        ("pass_through", "users/relu-two_clones", "remove_clones", None),
        ("shared_weight_batch_norm", "shared/conv_two_batch_norms", "fold_batch_norms", "batch_norm"),
        ("softmax_layout", "chain/conv+softmax", "propagate_channels_last", None),
        ("stacked_activations", "chain/conv+hardtanh+relu", "fuse_activations", "hardtanh"),
        ("two_dynamic_dims", "conv1d/form_dynamic2", "conv1d_as_conv2d", "conv1d"),
        ("weight_in_two_roles", "shared/conv_and_deconv", "propagate_channels_last", None),
        ("constant_in_two_layouts", "shared/constant_in_two_layouts", "transform_layout", None),
        ("fold_stride", "fold/plain", "decompose", "col2im"),
        ("layout_rank", "chain/conv+maximum", "transform_layout", None),
        ("lost_dimension", "max_pool3d/plain", "decompose", "max_pool3d"),
        ("max_dim_values", "chain/conv+channel_max", "decompose", "max"),
        ("prelu_axis", "shared/prelu_and_scale", "reshape_prelu", "prelu"),
    ],
)
def test_the_reference_is_right_on_the_model_that_shows_a_known_defect(cause, id, reference, gone):
    model = catalogue()[id].model(0)
    program = export(model)
    result = getattr(transforms, reference)(program)
    assert_like_eager(result, model)
    assert gone is None or gone in names(program) - names(result)


def test_a_linear_layer_is_recognized_after_its_transposition_was_folded():
    from edge_cts.reference.constant_propagation import propagate_constants

    model = case("square", F.linear, X(5, 4), W(4, 4), W(4)).model(0)
    result = transforms.recognize_linear(propagate_constants(export(model).run_decompositions()))
    assert names(result) == {"linear"}
    assert_like_eager(result, model)


@pytest.mark.parametrize(("scale", "corners"), [(2, False), (1.7, False), (0.6, False), (3, True)])
def test_pytorchs_own_decomposition_of_bilinear_upsampling_is_recognized(scale, corners):
    aten = torch.ops.aten
    made = case("up", F.interpolate, X(1, 2, 5, 7), scale_factor=scale, mode="bilinear", align_corners=corners)
    model = made.model(0)
    table = torch._decomp.get_decompositions([aten.upsample_bilinear2d])
    program = export(model).run_decompositions(table)
    result = transforms.recognize_bilinear(program)
    assert ("upsample_bilinear2d" in names(program), names(result)) == (False, {"upsample_bilinear2d"})
    assert_like_eager(result, model)


def test_reshapes_around_a_linear_layer_go_and_an_added_vector_becomes_its_bias():
    model = CASES["passes/transforms/linear/rank3"].case.model(0)
    assert names(transforms.recognize_linear(export(model).run_decompositions())) == {"linear"}


@pytest.mark.parametrize("id", ["conv1d/quantized", "linear_as_conv2d/quantized", "channels_last/quantized"])
def test_a_quantized_operator_stays_between_dequantize_and_quantize(id):
    each = CASES[f"passes/transforms/{id}"]
    result = each.real.reference.function(export(each.case.model(0)))
    (conv,) = [node for node in result.graph.nodes if calls(node, "conv2d")]

    def past_layout(node, onwards):
        return past_layout(onwards(node), onwards) if transforms.is_folded(node) else node

    sources = [past_layout(x, lambda node: node.args[0]) for x in conv.all_input_nodes]
    users = [past_layout(x, lambda node: next(iter(node.users))) for x in conv.users]
    assert list(map(name_of, sources)) == ["dequantize_per_tensor", "dequantize_per_channel"]
    assert list(map(name_of, users)) == ["quantize_per_tensor"]


def test_a_clone_that_is_updated_in_place_still_protects_its_source():
    model = case("update", lambda x: ((y := x.abs()).clone().add_(1), y * 2), X(3)).model(0)
    assert_like_eager(transforms.remove_clones(export(model)), model)


def test_memory_that_as_strided_reads_is_left_alone():
    model = case("strided", lambda x: x[1:].clone().as_strided((2,), (1,), 0) * 2, X(5)).model(0)
    assert_like_eager(transforms.decompose(transforms.remove_clones(export(model))), model)


def test_a_constant_beyond_int32_is_not_narrowed():
    model = case("large", lambda x, c: x.argmax(1) + c, X(2, 3), W(2).exactly([1, 2**40]).of(torch.int64)).model(0)
    assert_like_eager(transforms.narrow_int64(export(model)), model)


def test_autocast_that_is_on_stays():
    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x

    model = case("autocast", function, X(3, 3)).model(0)
    assert_like_eager(transforms.decompose(export(model)), model)


def test_a_transformed_program_can_be_saved_with_its_marks():
    block = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU(inplace=True)).eval()
    model = Model(block, [(torch.linspace(-2, 2, 18).reshape(1, 2, 3, 3),)])
    file = io.BytesIO()
    torch.export.save(transforms.fuse_activations(transforms.fold_batch_norms(export(model))), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    calls_made = [node for node in loaded.graph.nodes if node.op == "call_function"]
    assert [(name_of(node), transforms.is_folded(node)) for node in calls_made] == [("conv2d", False), ("clamp", True)]
    assert calls_made[1].args[1:] == (0, math.inf)
    assert_like_eager(loaded, model)


def test_every_transformation_has_a_reference_and_a_case_that_it_applies_to():
    assert all(callable(pkgutil.resolve_name(name)) for name in REFERENCES.values())
    applying = [each for each in CASES.values() if each.real.reference and each.sites and each.expects != "outside"]
    assert {each.real.name for each in applying} == REFERENCES.keys()
    labels = {each.real.reference.label for each in applying if each.real.reference.as_operator}
    assert labels == {f"decompose_{family}" for family in RULES}


def test_bad_arguments_get_clear_errors():
    with pytest.raises(TypeError, match=r"torch\.export\.export gives, not a ReLU"):
        transforms.remove_clones(nn.ReLU())
    with pytest.raises(ValueError, match="no family 'sine'; give a list of acos, addmm"):
        transforms.decompose(export(case("tan", torch.tan, X(2)).model(0)), ["sine"])
