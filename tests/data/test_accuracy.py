"""A classifier is trained here, and checked on its own data."""

import dataclasses

import pytest
import torch
from interpreting import Interpreting
from user_models import address_of, model_file

import edge_cts.backends.xnnpack  # noqa: F401  (for its speedups)
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.models.given import Given
from edge_cts.reports.certification.contradictions import against_its_pass

_FILE = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(12, 3)

    def forward(self, x):
        return {returns}


def data(count, seed):
    labels = torch.arange(count) % 3
    noise = torch.randn(count, 12, generator=torch.Generator().manual_seed(seed))
    return noise + 3 * torch.eye(3).repeat(1, 4)[labels], labels


def build():
    net = Net().eval()
    net.load_state_dict(torch.load({weights!r}))
    return net, (torch.randn(4, 12) * 50,)


def calibration_inputs():
    return data(32, 1)[0].split(4)


def evaluation_data():
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data(42, 2)), 4, shuffle=True)
"""
_HONEST = "interpreting:Interpreting"  # far quicker to lower for than a delegate
_LOGITS = "self.head(x)"


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("classifier"), {}
    exec(_FILE.format(returns=_LOGITS, weights=""), names)
    torch.manual_seed(0)
    net, (x, labels) = names["Net"](), names["data"](90, 0)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), labels).backward()
        optimizer.step()
    torch.save(net.state_dict(), folder / "healthy.pt")
    # The same answers in float, but in int8 all the logits fall on one step.
    net.head.bias.data += 1e4
    torch.save(net.state_dict(), folder / "ruined.pt")

    def written(state="healthy", returns=_LOGITS, max_loss=0.15):
        (folder / "net.py").write_text(_FILE.format(returns=returns, weights=str(folder / f"{state}.pt")))
        return dataclasses.replace(address_of(folder / "net.py"), given=Given(max_loss=max_loss))

    return written


@pytest.fixture(scope="module")
def runner():
    apply_speedups()
    with Runner(Settings(in_process=True)) as runner:
        yield runner


@pytest.mark.parametrize("backend", ["xnnpack", "qnn"])
def test_a_healthy_classifier_passes_at_int8_and_a_ruined_one_fails(classifier, runner, backend):
    if missing := runner.probe([backend]):
        pytest.skip(str(missing[backend]))
    healthy, ruined = (runner.run(classifier(state), backend, "int8") for state in ("healthy", "ruined"))
    assert (healthy.verdict, healthy.evaluation.standing, healthy.evaluation.count) == ("pass", "met", 42)
    assert (ruined.verdict, ruined.blame, ruined.evaluation.standing) == ("wrong-result", "quantizer", "missed")
    assert min(healthy.evaluation.program.value, ruined.evaluation.reference.value) > 0.9
    assert backend == "qnn" or ruined.metrics["sqnr_db"] > 20  # so the floor would have let it through
    assert ruined.evaluation.program.value < 0.5 and "at most 15% is accepted" in ruined.headline


def test_too_few_samples_for_the_limit_are_no_pass(classifier, runner):
    record = runner.run(classifier(max_loss=0.01), _HONEST, "int8")
    assert record.verdict == "invalid" and "it takes 381 samples" in record.headline


def test_only_a_requirement_that_is_met_replaces_the_floor(classifier, runner):
    noisy = f"{_LOGITS}, (x + 1e4) + x.new_full((1,), -1e4)"
    met, unstated = (runner.run(classifier(returns=noisy, max_loss=x), _HONEST, "int8") for x in (0.15, None))
    assert met.verdict == "pass" and met.metrics["sqnr_db"] < 6 and against_its_pass(met) is None
    assert (unstated.verdict, unstated.failure.kind) == ("wrong-result", "noise")
    assert "the floor is 6" in against_its_pass(met.model_copy(update={"evaluation": unstated.evaluation}))
    stricter = met.evaluation.model_copy(update={"max_loss": 0.001})
    assert "is called met" in against_its_pass(met.model_copy(update={"evaluation": stricter}))


class Halving(Interpreting):
    """Every answer stays the same."""

    def load(self, program):
        run = super().load(program)
        return lambda x: [run(x)[0] / 2]


class FailingLate(Interpreting):
    def op_relu(self, op, arguments):
        assert arguments["self"].max() < 100
        return op(**arguments)


def test_a_requirement_excuses_no_program_that_leaves_its_graph(classifier, runner):
    record = runner.run(classifier(), f"{__name__}:Halving", "int8")
    assert (record.verdict, record.blame, record.failure.kind) == ("wrong-result", "backend", "values")


def test_a_failure_on_a_late_sample_is_the_verdict(tmp_path, runner):
    more = "def evaluation_data(): return [torch.rand(1, 4) + 1000 * (n == 5) for n in range(6)]"
    record = runner.run(
        model_file(tmp_path, "return x.relu()", "(torch.rand(1, 4),)", more=more), f"{__name__}:FailingLate", "fp32"
    )
    assert (record.verdict, record.blame) == ("run-error", "backend") and "of evaluation_data()" in record.headline


@pytest.mark.parametrize("target", ["host", "native"])
def test_each_sequence_starts_from_fresh_state(tmp_path, runner, target):
    more = (
        "from edge_cts.conformance.task import Sample\nHIGHER_IS_BETTER = True\n"
        "def evaluation_data(): return [Sample([torch.full((1, 4), 1.0 + n)] * 2, 2 + 2 * n) for n in range(4)]\n"
        "def metric(outputs, label): return outputs[-1].mean() / label"
    )
    holds = "self.register_buffer('total', torch.zeros(1, 4))"
    address = model_file(tmp_path, "return self.total.add_(x) * 1", "(torch.rand(1, 4),)", holds=holds, more=more)
    found = runner.run(address, "portable", "fp16", target).evaluation
    assert (found.program.value, found.reference.value, found.count) == (1, 1, 4)


def test_a_model_that_is_built_differently_each_time_is_refused(tmp_path, runner):
    holds = "import numpy; self.scale = 1 + numpy.random.default_rng().random()"
    more = "def evaluation_data(): return [torch.rand(1, 4)]"
    address = model_file(tmp_path, "return x * self.scale", "(torch.rand(1, 4),)", holds=holds, more=more)
    with pytest.raises(UsageError, match="another model each time"):
        runner.run(address, _HONEST, "fp32")
