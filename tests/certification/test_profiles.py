"""A released profile never changes, and neither do the cases that it names."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from pydantic import ValidationError

from edge_cts.certification.definitions import case_digest
from edge_cts.certification.must_pass import installed_definition
from edge_cts.conformance.operands import Dynamic, Integer, State, Usage, W, X, case
from edge_cts.reports.certification.profile import Profile, load_profile, released

# Add to this. If an entry no longer holds, undo the change and release it as a new version.
RELEASED = {
    "dynamic-shapes@1": "15320df966350f5e42788fe5ab8af11a933f983cc7c6a7e92b683fff781c9b2e",
    "dynamic-shapes@2": "bcf8a5e24e7b0ca89ef81c942ed333206737dee3ddf49dcd5219ba30a753da13",
    "language-model@1": "ec8ea5ca773b8eb2aab199979ceb186ef726deb3368b11775fb6e8299fcffc19",
    "nonfinite@1": "50b77ead863c311b1defaef6a76e74dfb9f79d4fd3aec5ca33a34a5c9b14333f",
    "nonfinite@2": "31091e71e377c731abd32320c9ea7fb01dd68d9f19939b56ffc8051d1c01aa43",
    "passes@1": "263ed09a747f97ef43d346d160eb0b0842b8e883ce8a89d6225ac02a6770ddb0",
    "passes@2": "14639c48f880aab916e8f395d7f02da407f89faf459af4795d51d0378af6f1a3",
    "quantized@1": "e55878721a8621f6c4441e44f289c6c1c5069cfe8aaf3f3037ef7e10b8ed4ca2",
    "quantized@2": "8928528d14132ea55eee024ea3d845da8e9b2dd4c22a59f3c12874689879849c",
    "runtime@1": "eecdc9b50defbfc804b6acbcffae2aef29f0fb095dfe4a46e8e3ab38b8395d30",
    "transformer@1": "017176f79dd625cf9994d36b11a7d4c918b5748daf2141ae0d4299a37da41cdb",
    "transformer@2": "b73a48ce797e964434e78913a3be7de650b2cdebfe5aff78ba7b842656d4a0b3",
    "vision@1": "aeebb0724eddb15a649cae77dfc25bf0634c1cc0510cf7f9cf59848d686de2c2",
    "vision@2": "c524403b047fc5c368ecb461e23257719860374ea4a0111a6b9c979330b148c2",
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
        digest(calls=4),
        digest(usage=Usage(threads=2)),
        digest(usage=Usage(neighbours="same")),
        digest(lambda x, n: x[:n], w=Integer(2, 1)),
        digest(lambda x, n: x[:n], w=Integer(2, 0)),
        # The branch that the data does not take counts too.
        digest(lambda x, w: torch.ops.higher_order.cond(x.amax() > 0, torch.sin, torch.cos, (x,))),
        digest(lambda x, w: torch.ops.higher_order.cond(x.amax() > 0, torch.sin, torch.neg, (x,))),
    ]
    assert len(set(digests)) == len(digests)
