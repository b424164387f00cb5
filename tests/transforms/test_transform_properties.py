"""Generated networks through generated sequences of transformations, and each rule on generated arguments."""

import math
import pkgutil

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from transforming import assert_like_eager, export

from edge_cts.conformance.catalogue.chains import chain
from edge_cts.conformance.catalogue.layers import LAYERS, shape_after
from edge_cts.conformance.suites.transforms import REFERENCES
from edge_cts.reference.transforms.decompositions import division, elementwise, movement, reductions

TRANSFORMATIONS = sorted(set(REFERENCES.values()))


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def drawn(*shape):
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape))


@st.composite
def networks(draw):
    start = shape = draw(st.sampled_from([(2, 4, 5, 6), (1, 4, 4, 4), (2, 4, 7), (5, 4)]))
    layers, batch_is_free = [], start[0] > 1
    for _ in range(draw(st.integers(3, 7))):
        favoured = draw(st.sampled_from([LAYERS, ["conv", "conv1d", "linear", "batch_norm", "relu", "hardtanh"]]))
        layers.append(draw(st.sampled_from([name for name in favoured if shape_after(name, shape)])))
        batch_is_free &= len(shape) > 2  # A matrix's weights may depend on its rows.
        shape = shape_after(layers[-1], shape)
    forms = ["contiguous", *["dynamic1"] * batch_is_free, *["channels_last"] * (len(start) == 4)]
    return layers, start, draw(st.sampled_from(forms))


@settings(seeded(25), phases=[Phase.generate])  # Shrinking would take minutes.
@given(networks(), st.permutations(TRANSFORMATIONS), st.booleans())
def test_any_sequence_of_transformations_keeps_a_networks_results(network, sequence, decomposed):
    (case,) = chain(*network)
    model = case.model(0)
    program = export(model)
    program = program.run_decompositions() if decomposed else program
    for name in sequence:
        program = pkgutil.resolve_name(name)(program)
    assert_like_eager(program, model)


def floats_of_every_magnitude():
    magnitudes = np.exp(np.random.default_rng(1).uniform(-60, 88, 2000))
    near_one = 1 + np.exp(np.linspace(-16, 0, 200)) * [[1], [-1]]
    values = [*magnitudes, *near_one.ravel(), *np.linspace(0, 90, 500), 0, 1, 89, math.inf, math.nan]
    return torch.tensor([*values, *(-value for value in values)], dtype=torch.float32)


@pytest.mark.parametrize(
    "name",
    "acos acosh asinh atanh cosh expm1 log10 log1p log2 reciprocal sinh tan trunc".split(),  # noqa: SIM905
)
def test_a_function_is_within_a_few_ulps_everywhere(name):
    x = floats_of_every_magnitude()
    wanted = getattr(torch, name)(x.double()).float()
    torch.testing.assert_close(getattr(elementwise, name)(x), wanted, rtol=8 * 2**-23, atol=1e-38, equal_nan=True)


def test_atan2_and_division_on_every_pair_of_special_values():
    special = torch.tensor([0.0, -0.0, 1, -1, 0.1, -2.5, math.inf, -math.inf, math.nan])
    a, b = torch.cartesian_prod(special, special).unbind(1)
    for rule, op in [
        (elementwise.atan2, torch.atan2),
        (division.remainder, torch.remainder),
        (division.floor_divide, torch.floor_divide),
    ]:
        torch.testing.assert_close(rule(a, b), op(a, b), equal_nan=True)


def test_float_division_is_exact_where_the_quotient_is_nearly_whole():
    rng = np.random.default_rng(2)
    b = torch.from_numpy(rng.standard_normal(20000)).float()
    a = b * torch.from_numpy(rng.integers(-5000, 5000, 20000))
    assert torch.equal(division.remainder(a, b), torch.remainder(a.double(), b.double()).float())
    assert torch.equal(division.floor_divide(a, b), torch.floor_divide(a.double(), b.double()).float())


@seeded(150)
@given(st.sampled_from([torch.int8, torch.uint8, torch.int32, torch.int64]), st.data())
def test_integer_division_is_exact(dtype, data):
    info = torch.iinfo(dtype)
    numbers = st.integers(info.min, info.max) | st.sampled_from([info.min, info.max, 1, 3])
    a, b = data.draw(numbers), data.draw(numbers.filter(bool))
    assume((a, b) != (info.min, -1))  # The quotient does not fit.
    x, y = torch.tensor([a], dtype=dtype), torch.tensor([b], dtype=dtype)
    assert (division.floor_divide(x, y).item(), division.remainder(x, y).item()) == divmod(a, b)
    assert division.div(x, y, rounding_mode="trunc").item() == torch.div(x, y, rounding_mode="trunc").item()


def sizes(count, low, high):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


@seeded(60)
@given(sizes(2, 1, 3), sizes(2, 1, 2), sizes(2, 0, 2), sizes(2, 1, 3), st.sampled_from([(2,), (1, 2)]))
def test_unfold_and_fold_with_any_geometry(kernel, dilation, padding, stride, leading):
    geometry = kernel, dilation, padding, stride
    columns = F.unfold(image := drawn(*leading, 5, 7), *geometry)
    assert torch.equal(movement.im2col(image, *geometry), columns)
    torch.testing.assert_close(movement.col2im(columns, (5, 7), *geometry), F.fold(columns, (5, 7), *geometry))


@seeded(60)
@given(sizes(3, 2, 3), sizes(3, 1, 3), sizes(3, 0, 1), sizes(3, 1, 2), st.booleans(), st.sampled_from([(2,), (1, 2)]))
def test_max_pool3d_with_any_geometry(kernel, stride, padding, dilation, ceil_mode, leading):
    arguments = drawn(*leading, 5, 6, 7), kernel, stride, padding, dilation, ceil_mode
    assert torch.equal(reductions.max_pool3d(*arguments), F.max_pool3d(*arguments))


@seeded(100)
@given(st.lists(st.text("ijkA", max_size=3), min_size=1, max_size=3), st.booleans(), st.booleans(), st.data())
def test_einsum_with_any_equation(terms, ellipsis, explicit, data):
    lengths, prefix = {"i": 2, "j": 3, "k": 4, "A": 2}, "..." * ellipsis
    tensors = [drawn(*[2, 1][: ellipsis * at], *map(lengths.get, term)) for at, term in enumerate(terms)]
    kept = data.draw(st.permutations(sorted(set("".join(terms)))))[:2]
    equation = ",".join(prefix + term for term in terms) + f"->{''.join(kept)}{prefix}" * explicit
    torch.testing.assert_close(reductions.einsum(equation, tensors), torch.einsum(equation, tensors))


@seeded(60)
@given(st.permutations([0, 1, -1]), st.integers(-6, 6), st.booleans(), st.sampled_from([0, 1, 2, 3, -1, math.inf]))
def test_rules_that_take_axes(axes, number, keepdim, order):
    x, two = drawn(3, 4, 5), axes[:2]
    assert torch.equal(movement.diagonal(x, number, *two), x.diagonal(number, *two))
    assert torch.equal(movement.roll(x, [number, 1], two), x.roll([number, 1], two))
    assert torch.equal(movement.triu(x, number), x.triu(number))
    assert torch.equal(reductions.any_(x > 1, two[: number % 3], keepdim), torch.any(x > 1, two[: number % 3], keepdim))
    torch.testing.assert_close(
        reductions.var(x, two, correction=abs(number), keepdim=keepdim),
        x.var(two, correction=abs(number), keepdim=keepdim),
    )
    torch.testing.assert_close(
        reductions.vector_norm(x, order, two, keepdim), torch.linalg.vector_norm(x, order, two, keepdim)
    )
    for mode in ("reflect", "replicate", "circular"):
        amounts = [number % 3, 1, 0, 3]
        assert torch.equal(movement.pad(x, amounts, mode), F.pad(x, amounts, mode))
