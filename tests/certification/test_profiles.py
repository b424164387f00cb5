"""A released profile never changes, and neither do the cases that it names."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from pydantic import ValidationError

from edge_cts.conformance.certification.definitions import case_digest
from edge_cts.conformance.certification.must_pass import installed_definition
from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.reports.certification.profile import Profile, load_profile, released

# Add to this. If an entry no longer holds, undo the change and release it as a new version.
RELEASED = {
    "dynamic-shapes@1": "142cd00129680e2d87997525890df96605a5e895c1847044816183156fab2fb4",
    "nonfinite@1": "c37cd0021063781e0107233a8b56abe35187b661ce937e4b4269fd9c816b6321",
    "quantized@1": "bb8eabf32800ac711acdb23a7030878f3414dd0a0f2eda388710275998a858ea",
    "transformer@1": "57086c6117b2fb543ddf5b991f0580259301d8f9c48ad28ea3a0b899522beaa8",
    "vision@1": "2c5013cc971f744f0f1e4adc08377d8b8144d1bbb092cca839b44dcc2f03caab",
}


def test_released_profiles_are_as_they_were():
    assert {label: load_profile(label).computed_digest() for label in released()} == RELEASED


def test_an_edited_profile_does_not_load():
    with pytest.raises(ValidationError, match="no longer matches its digest"):
        Profile.model_validate(load_profile("vision@1").model_dump() | {"waiver_cap_percent": 100})


@pytest.mark.parametrize("label", RELEASED)
def test_the_installed_cases_are_those_of_the_profile(label):
    profile = load_profile(label)
    for backend in {group.backend or "any" for group in profile.groups}:
        requirements = list(profile.requirements(backend, list(profile.allowances)))
        assert len({(each.id, each.precision, each.implementation) for each in requirements}) == len(requirements)
        for id, each in {each.id: each for each in requirements}.items():
            assert installed_definition(each, backend, profile.seed) == each.definition, id
            assert not id.startswith(("opinfo/", "model/"))


def block(x, w):
    return F.leaky_relu(F.conv2d(x, w, padding=1), 0.2)[:, 1:] - x[:, :1]


def digest(function=block, x=X(2, 3, 4, 4), w=W(3, 3, 3, 3), **keywords):  # noqa: B008
    return case_digest(case("block", function, x, w, **keywords), seed=0)


def test_a_digest_outlives_a_rewrite_that_computes_the_same():
    def rewritten(image, kernel):
        assert image.dim() == len(kernel.shape)
        convolved = torch.conv2d(image, kernel, padding=1)
        return F.leaky_relu(convolved, negative_slope=0.2, inplace=False)[:, 1:] - image[:, :1]

    assert digest(rewritten, level="full", tags=["alone"]) == digest()


def test_a_digest_changes_with_the_graph_the_data_and_the_subject():
    digests = [
        digest(),
        digest(lambda x, w: F.leaky_relu(F.conv2d(x, w, padding=1), 0.3)[:, 1:] - x[:, :1]),
        digest(lambda x, w: F.leaky_relu(F.conv2d(x, w, padding=1), 0.2)[:, 2:] - x[:, :1]),
        digest(lambda x, w: F.leaky_relu(F.conv2d(x, w, padding=1), 0.2)[:, 1:] + x[:, :1]),
        digest(lambda x, w: F.leaky_relu(F.conv2d(x, w, padding=1), 0.2)[:, 1:] - w[:2, :1, :1, :1]),
        digest(lambda x, w: (block(x, w), x)),
        digest(lambda x, w: (x.__setitem__(0, 1), block(x, w))[1]),
        digest(x=X(2, 3, 4, 4).uniform(0, 1)),
        digest(x=X(2, 3, 4, 4).channels_last()),
        digest(x=X(Dynamic("batch", (2, 2, 3)), 3, 4, 4)),
        digest(w=W(3, 3, 3, 3).normal(0, 2)),
        digest(w=dataclasses.replace(W(3, 3, 3, 3), role=State().role)),
        digest(subject="conv2d"),
        digest(tags=["model"]),
    ]
    assert len(set(digests)) == len(digests)
