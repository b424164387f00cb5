"""A simulator in Python stands behind a delegate of any name, inside ExecuTorch's real runtime."""

import gc
import re
import weakref
from unittest import mock

import pytest
import torch
import toy_delegate
from executorch.exir._serialize._named_data_store import NamedDataStore
from executorch.exir.backend.backend_details import PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec
from toy_simulator import Toy, ToySimulator

from edge_cts.backends import simulator_bridge
from edge_cts.backends.base import Platform, Unavailable
from edge_cts.backends.pte_runtime import LoadedProgram
from edge_cts.backends.simulator import SimulatorError, Slot
from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from edge_cts.conformance.harness.sources import Address
from edge_cts.conformance.operands import Dynamic, State, Usage, W, X, case
from edge_cts.reports.records import Verdict
from tools import require


@pytest.fixture(autouse=True, scope="module")
def compiler():
    require("g++")


def lowered(model):
    return pipeline.lower([model], Toy(), "fp32", 0)


def verdict(lowering, backend):
    return pipeline.conclude(lowering, lowering.parts[0], pipeline.execute(lowering, backend)).verdict


@pytest.fixture(scope="module")
def static():
    return lowered(case("static", lambda x, y: (x + y).relu(), X(3, 4), X(3, 4)))


@pytest.fixture(scope="module")
def dynamic():
    return lowered(case("dynamic", torch.sigmoid, X(Dynamic("rows", (3, 5, 2)), 4)))


def test_an_honest_simulator_passes_and_a_slightly_wrong_one_fails(static):
    assert verdict(static, Toy()) is Verdict.PASS
    assert verdict(static, Toy(spoil=lambda outputs: [outputs[0] * 1.001])) is Verdict.WRONG_RESULT


def test_outputs_grow_and_shrink(dynamic):
    assert verdict(dynamic, Toy()) is Verdict.PASS


def test_the_runtime_keeps_the_state_and_runs_what_lies_between_delegates_beside_another_program():
    def model(x, weight, total):
        return total.add_((x * weight).cos().sigmoid().tanh()) * x

    backend = Toy()
    lowering = lowered(
        case("split", model, X(4), W(4), State(4), subject="sigmoid", calls=5, usage=Usage(neighbours="other"))
    )
    assert verdict(lowering, backend) is Verdict.PASS
    assert len({each.blob for each in backend.made}) == 3
    assert verdict(lowering, Toy(spoil=lambda outputs: [each * 2 for each in outputs])) is Verdict.WRONG_RESULT


def test_two_programs_keep_their_own_simulators_until_they_are_dropped(static):
    x, honest, negating = torch.ones(3, 4), Toy(), Toy(spoil=lambda outputs: [-outputs[0]])
    first, second = honest.load(static.program), negating.load(static.program)
    assert [each(x, x)[0][0, 0].item() for each in (first, second, first)] == [2, -2, 2]
    simulator = weakref.ref(honest.made.pop())
    del first
    gc.collect()
    assert simulator() is None
    assert second(x, x)[0][0, 0] == -2


def test_tensors_have_their_axes_in_the_order_of_memory():
    with mock.patch.object(toy_delegate, "is_supported", lambda _, node: node.op == "call_function"):
        lowering = lowered(case("laid", torch.sigmoid, X(2, 3, Dynamic("height", (4, 6, 2)), 5).channels_last()))
    backend = Toy()
    assert verdict(lowering, backend) is Verdict.PASS
    (given,), slots = backend.made[0].seen
    assert given.is_contiguous() and torch.equal(given, lowering.calls[-1][0].permute(0, 2, 3, 1))
    assert slots == (Slot(torch.float32, (0, 2, 3, 1), None),) * 2


def test_an_output_need_not_be_contiguous(static):
    assert verdict(static, Toy(spoil=lambda outputs: [outputs[0].t().contiguous().t()])) is Verdict.PASS


@pytest.mark.parametrize(
    ("model", "spoil", "message"),
    [
        ("static", lambda y: [], "gave 0 outputs, not 1"),
        ("static", lambda y: [y, y], "gave 2 outputs, not 1"),
        ("static", lambda y: y, "must give a list of tensors, not Tensor"),
        ("static", lambda y: [y.numpy()], "must be a tensor, not ndarray"),
        ("static", lambda y: [y.double()], "has dtype torch.float64, not torch.float32"),
        ("static", lambda y: [y.int()], "has dtype torch.int32, not torch.float32"),
        ("static", lambda y: [y.t()], "has shape [4, 3], not [3, 4]"),
        ("static", lambda y: [y.repeat(1000, 1000)], "has shape [3000, 4000], not [3, 4]"),
        ("dynamic", lambda y: [y.flatten()], "has rank 1, not 2"),
        ("dynamic", lambda y: [y.repeat(1000, 1000)], "has shape [3000, 4000], for which there is no room"),
        ("dynamic", lambda y: [y.new_empty(2**32 + 3, 0)], "for which there is no room"),
    ],
)
def test_outputs_that_do_not_fit_are_an_error(request, model, spoil, message):
    with pytest.raises(SimulatorError, match=re.escape(message)):
        verdict(request.getfixturevalue(model), Toy(spoil=lambda outputs: spoil(*outputs)))


def test_a_simulator_that_miscounts_its_arguments_writes_to_none(static):
    run = (backend := Toy()).load(static.program)
    backend.made[0].output_count = 2
    with pytest.raises(SimulatorError, match="passes its delegate 3 inputs and outputs, but ToySimulator has 2 and 2"):
        run(*static.calls[0])


def out_of_registers(*arguments):
    raise OverflowError("the toy has run out of registers")


@pytest.mark.parametrize(("owner", "method", "expected"), [(Toy, "simulator", "load"), (ToySimulator, "run", "run")])
def test_an_exception_reaches_the_verdict(owner, method, expected):
    with (
        mock.patch.object(owner, method, out_of_registers),
        Runner(Settings(in_process=True)) as runner,
    ):
        record = runner.run(Address("silu/plain"), "toy_simulator:Toy", "fp32")
    assert (record.verdict, record.emulated) == (f"{expected}-error", True), record.detail
    assert record.headline == "OverflowError: the toy has run out of registers"
    assert "out_of_registers" in record.detail


def test_it_gets_the_compile_specs_and_the_named_data():
    def preprocess(program, compile_specs):
        store = NamedDataStore()
        store.add_named_data("code", toy_delegate.emit(program))
        return PreprocessResult(b"code", data_store_output=store.get_named_data_store_output())

    class Stored(Toy):
        def simulator(self, delegate, named_data):
            self.specs, self.named_data = delegate.compile_specs, named_data
            with pytest.raises(KeyError, match="no named data 'other'"):
                named_data("other")
            return ToySimulator(named_data(delegate.blob.decode()), list)

    with (
        mock.patch.object(toy_delegate.ToyDelegate, "preprocess", staticmethod(preprocess)),
        mock.patch.object(toy_delegate, "DelegationSpec", lambda id, _: DelegationSpec(id, [CompileSpec("a", b"\0b")])),
    ):
        lowering = lowered(case("stored", torch.sigmoid, X(4)))
    backend = Stored()
    assert (verdict(lowering, backend), backend.specs) == (Verdict.PASS, {"a": b"\0b"})
    with pytest.raises(KeyError, match="no longer being loaded"):
        backend.named_data("code")


def test_without_its_adapter_the_program_does_not_load(static):
    Toy().prepare()
    with pytest.raises(RuntimeError):
        LoadedProgram(static.program)


@pytest.mark.parametrize(
    ("ids", "message"),
    [(("XnnpackBackend",), "has a delegate XnnpackBackend of its own"), ((), "tuple"), ("Toy", "tuple")],
)
def test_names_that_cannot_be_simulated_are_refused(ids, message):
    with mock.patch.object(Toy, "delegate_ids", ids), pytest.raises(ValueError, match=message):
        Toy().prepare()


def test_without_a_compiler_it_is_unavailable(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(simulator_bridge, "_library", simulator_bridge._library.__wrapped__)
    monkeypatch.setattr(Toy, "delegate_ids", ("Unbuilt",))
    with pytest.raises(Unavailable, match=r"no C\+\+ compiler.*apt-get install g\+\+"):
        Toy().prepare()


def test_it_runs_on_no_other_target():
    assert Toy().target_needs(Platform("linux", "x86_64")) is None
