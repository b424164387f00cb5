"""A user's own .pte, judged against its model in this process."""

import copy
import shutil

import pytest
import torch
from export_scripts import exported, quantized, write
from torch import nn

from edge_cts.backends.pte_delegates import DelegateReader
from edge_cts.backends.xnnpack_delegates import XnnpackDelegates
from edge_cts.conformance.case import Model
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.programs.opening import backend_of, open_program
from edge_cts.conformance.harness.programs.standing_in import ProgramCase
from edge_cts.conformance.harness.selection import parse_request
from edge_cts.conformance.models.given import Given

X = (torch.randn(2, 4, 6, 6, generator=torch.Generator().manual_seed(0)),)


class Classifier(nn.Module):
    """Its probabilities are all near a tenth, whatever its weights."""

    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.conv, self.norm = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8)
        self.up, self.head = nn.ConvTranspose2d(8, 8, 2, groups=2), nn.Linear(200, 10)
        nn.init.uniform_(self.norm.weight, 0.5, 2)
        self.eval()

    def forward(self, x):
        return self.head(self.up(self.norm(self.conv(x)).relu()).flatten(1)).softmax(-1)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def judge(path, module, inputs=X, shapes=None, weights=()):
    """Gives the outcome, the backend and precision that were read from the file, and the flow."""
    given = Given(str(path), tuple(map(str, weights)))
    (name,) = backend_of(given, [])
    backend = adapter_named(name)
    precision = open_program(given, backend).precisions[0]
    model = Model(copy.deepcopy(module), [inputs], shapes, frozenset(), other_inputs=True)
    case = ProgramCase("model", lambda _: model, tags=frozenset({"model"}), given=given)
    lowered = pipeline.lower([case], backend, precision, 0)
    outcome = pipeline.conclude(lowered, lowered.parts[0], pipeline.execute(lowered, backend))
    return outcome, (name, precision), lowered.program.flow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def in_float(folder):
    return write(folder / "float.pte", exported(Classifier(), X))


@pytest.fixture(scope="module")
def graph():
    return quantized(Classifier(), X)


@pytest.fixture(scope="module")
def in_int8(folder, graph):
    return write(folder / "int8.pte", exported(graph, X))


def nudged(by):
    """As one more step of training leaves it."""
    model = Classifier()
    model.head.weight.data += by * model.head.weight.std() * torch.randn(10, 200)
    return model


def test_a_float_program_passes_against_its_own_weights_only(in_float):
    outcome, found, _ = judge(in_float, Classifier())
    assert (outcome.verdict, found, outcome.delegated) == ("pass", ("xnnpack", "fp32"), 1)
    assert judge(in_float, nudged(1e-3))[0].verdict == "wrong-result"


def test_a_quantized_program_is_held_tightly_to_its_graph_and_by_accuracy_to_float(in_int8, graph):
    tight, found, flow = judge(in_int8, graph)
    assert (tight.verdict, found) == ("pass", ("xnnpack", "int8"))
    assert 0 < tight.metrics["bound_used"] <= 1 and "accuracy" not in flow
    loose, _, flow = judge(in_int8, Classifier())
    assert loose.verdict == "pass" and "bound_used" not in loose.metrics
    assert "only its accuracy is judged; 3 of the 3 weights" in flow


@pytest.mark.parametrize("other", [Classifier(seed=1), nudged(0.05)], ids=["another seed", "another checkpoint"])
def test_a_quantized_program_of_other_weights_is_wrong_though_it_is_above_the_floor(in_int8, other):
    outcome, _, _ = judge(in_int8, other)
    assert outcome.verdict == "wrong-result" and "made from other weights" in outcome.detail
    assert outcome.metrics["sqnr_db"] > 6


def test_outputs_tell_other_weights_where_the_delegate_cannot_be_read(in_int8, monkeypatch):
    monkeypatch.setattr(XnnpackDelegates, "quantized_weights", DelegateReader.quantized_weights)
    own, _, flow = judge(in_int8, Classifier())
    assert own.verdict == "pass" and "could not be compared" in flow
    other, _, _ = judge(in_int8, Classifier(seed=1))
    assert other.verdict == "wrong-result" and other.metrics["sqnr_db"] > 6


def test_half_precision_and_dynamic_shapes_are_read_from_the_file(folder):
    torch.manual_seed(0)
    model, x = nn.Linear(16, 8), torch.randn(4, 16)
    up_to = {most: ({0: torch.export.Dim("rows", max=most)},) for most in (6, 16)}
    path = write(folder / "half.pte", exported(copy.deepcopy(model).half(), (x.half(),), shapes=up_to[6]))
    outcome, found, _ = judge(path, model, (x,), up_to[6])
    assert (outcome.verdict, found) == ("pass", ("xnnpack", "fp16"))
    assert "other sizes too, which were not tried" in judge(path, model, (x,))[2]
    with pytest.raises(UsageError, match=r"float16 of at most \[6, 16\], and the model's is float16\[9, 16\] in call"):
        judge(path, model, (x,), up_to[16])


def test_a_method_of_another_name_with_reordered_keywords_and_an_updated_input(folder):
    model, (x, y) = Function(lambda x, y: x - y.mul_(3)), torch.randn(2, 5).clone().unbind()
    program = exported(model, (), {"y": y.clone(), "x": x.clone()})
    path = write(folder / "named.pte", {"encode": program}, delegated=False)
    inputs = x.clone(), y.clone()
    outcome, found, _ = judge(path, model, inputs)
    assert (outcome.verdict, found) == ("pass", ("portable", "fp32"))
    assert judge(path, Function(lambda x, y: x - y.mul_(2) * 1.5), inputs)[0].verdict == "wrong-result"
    with pytest.raises(UsageError, match="it gives 2 outputs, and the model 1"):
        judge(path, Function(lambda x, y: x - y * 3), inputs)


@pytest.mark.parametrize(
    ("module", "inputs", "message"),
    [
        (Function(torch.add), X * 2, "its forward takes 1 input, and the model 2"),
        (nn.ReLU(), (X[0].double(),), r"is float32\[2, 4, 6, 6\], and the model's is float64"),
        (nn.ReLU(), (X[0].contiguous(memory_format=torch.channels_last),), "dim order"),
        (nn.ReLU(), X, r"its output 0 is float32\[2, 10\], and the model's is float32\[2, 4, 6, 6\]"),
    ],
)
def test_a_signature_that_does_not_fit_is_refused(in_float, module, inputs, message):
    with pytest.raises(UsageError, match=f"float.pte does not fit the model model: .*{message}"):
        judge(in_float, module, inputs)


def test_weights_are_found_beside_the_program_unless_that_is_ambiguous(tmp_path):
    model, inputs = nn.Linear(3, 2), (torch.randn(2, 3),)
    path = write(tmp_path / "apart.pte", exported(model, inputs), delegated=False, external_constants=True)
    (weights,) = tmp_path.glob("*.ptd")
    assert judge(path, model, inputs)[0].verdict == "pass"
    other = shutil.copy(weights, tmp_path / "other.ptd")
    with pytest.raises(UsageError, match=r"both hold .* --weights"):
        judge(path, model, inputs)
    content = weights.read_bytes()
    other.write_bytes(content.replace(model.bias.detach().numpy().tobytes(), bytes(8)))
    assert judge(path, model, inputs, weights=[other])[0].verdict == "wrong-result"
    other.write_bytes(content[: content.index(model.bias.detach().numpy().tobytes())])
    with pytest.raises(UsageError, match=r"other\.ptd: it is truncated"):
        judge(path, model, inputs, weights=[other])
    other.unlink()
    weights.unlink()
    with pytest.raises(UsageError, match=r"2 of its weights, .* are in no \.ptd beside it"):
        judge(path, model, inputs)


def test_a_delegate_gets_its_weights_from_a_ptd(tmp_path):
    model, inputs = nn.Linear(3, 2), (torch.randn(2, 3),)
    program = exported(model, inputs)
    for node in program.graph.find_nodes(op="placeholder"):
        node.meta["custom"] = {"delegate_constant_tag": "apart"}
    path = write(tmp_path / "model.pte", program)
    outcome, _, flow = judge(path, model, inputs)
    assert (outcome.verdict, outcome.delegated) == ("pass", 1) and "apart.ptd" in flow
    (tmp_path / "apart.ptd").unlink()
    with pytest.raises(UsageError, match="give --weights"):
        judge(path, model, inputs)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda pte: pte[: len(pte) // 2], "truncated or damaged"),
        (lambda pte: pte[:200], "truncated or damaged"),
        (lambda pte: b"", "it is empty"),
        (lambda pte: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda pte: pte.replace(b"XH00", b"XXXX"), "truncated or damaged"),
        (lambda pte: pte.replace(b"XnnpackBackend", b"UnknownBackend"), "UnknownBackend, which no installed backend"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_in_one_line(in_float, tmp_path, damage, message):
    (tmp_path / "bad.pte").write_bytes(damage(in_float.read_bytes()))
    with pytest.raises(UsageError, match=message) as refusal:
        judge(tmp_path / "bad.pte", Classifier())
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["a.py", "b.py"]}, "the one MODEL"),
        ({"models": None}, "the one MODEL"),
        ({"diagnose": True}, "--diagnose needs the suite to lower"),
        ({"program": "absent.pte"}, "no such file"),
        ({"program": None, "weights": ["w.ptd"]}, "need --program"),
    ],
)
def test_options_that_cannot_be_heeded_are_refused(in_float, options, message):
    with pytest.raises(UsageError, match=message):
        parse_request(**{"models": ["a.py"], "program": str(in_float), **options})
