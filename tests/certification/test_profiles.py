"""A released profile never changes, and neither do the cases that it names."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from pydantic import ValidationError

from edge_cts.certification.definitions import case_digest
from edge_cts.certification.must_pass import installed_definition
from edge_cts.conformance.operands import Dynamic, State, W, X, case
from edge_cts.reports.certification.profile import Profile, load_profile, released

# Add to this. If an entry no longer holds, undo the change and release it as a new version.
RELEASED = {
    "dynamic-shapes@1": "15320df966350f5e42788fe5ab8af11a933f983cc7c6a7e92b683fff781c9b2e",
    "dynamic-shapes@2": "0bd5ce173b92cc339a256c79badb777c35d92c950c218399531176d11cf3e3d1",
    "nonfinite@1": "50b77ead863c311b1defaef6a76e74dfb9f79d4fd3aec5ca33a34a5c9b14333f",
    "passes@1": "263ed09a747f97ef43d346d160eb0b0842b8e883ce8a89d6225ac02a6770ddb0",
    "passes@2": "4e7df8cb021da8eb26c3bc17bceca2726dfa2f04348dea40adc7cbc855aab993",
    "quantized@1": "e55878721a8621f6c4441e44f289c6c1c5069cfe8aaf3f3037ef7e10b8ed4ca2",
    "quantized@2": "9e4ec215c1c283fee77964084bb85990ae02f7446f8a892bc5b38b0bf07cce7e",
    "transformer@1": "017176f79dd625cf9994d36b11a7d4c918b5748daf2141ae0d4299a37da41cdb",
    "vision@1": "aeebb0724eddb15a649cae77dfc25bf0634c1cc0510cf7f9cf59848d686de2c2",
    "vision@2": "0ab61f848f4eabf800cbb6d11338cfd4a63ed68acac28a23f2192d6c70ab9424",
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
