import pickle

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.xnnpack import _passes as xnnpack
from executorch.exir import EdgeCompileConfig, passes, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from pass_faults import CLIP, CONV, culprit, drop_the_last, lower_the_bound, nodes_of, with_fault

from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.diagnosis.passes import trace_passes
from edge_cts.conformance.harness import isolation
from edge_cts.conformance.operands import Dynamic, State, W, X, case

EDGE = [passes.ScalarToTensorPass, passes.RemoveNoopPass, passes.OpReplacePass, passes.DebugHandleGeneratorPass]


@pytest.fixture(autouse=True, scope="module")
def _quick_exports():
    apply_speedups()


def adding(*added):
    class Vendor(PortableBackend):
        def to_edge(self, program, *rest):
            config = EdgeCompileConfig(_check_ir_validity=False)
            return to_edge_transform_and_lower(program, transform_passes=added, compile_config=config)

    return Vendor()


@pytest.mark.parametrize("real", xnnpack.XNNPACKPassManager(None).passes, ids=lambda real: real.__name__)
def test_a_fault_in_any_xnnpack_pass_is_attributed_to_it(real):
    assert culprit(CLIP, with_fault(XnnpackBackend, real, lower_the_bound), "fp32") == [real.__name__, "changed"]


@pytest.mark.parametrize("real", EDGE, ids=lambda real: real.__name__)
def test_a_fault_in_an_edge_pass_is_attributed_to_it(real):
    assert culprit(CLIP, with_fault(PortableBackend, real, lower_the_bound), "fp32") == [real.__name__, "changed"]


def move_the_fused_bound(module):
    nodes_of(module, "convolution")[0].meta["XNN_FUSED_ACTIVATION"].output_min = 0.01


@pytest.mark.parametrize(
    ("real", "spoil"),
    [
        (xnnpack.ConvertToSDPAPass, drop_the_last("relu")),
        (xnnpack.DecomposeConcatenate, move_the_fused_bound),
        (xnnpack.RemoveRedundantCopyPass, drop_the_last("_to_copy")),
    ],
    ids=["operator", "metadata_changed_in_place", "layout"],
)
def test_a_fault_is_found_wherever_the_meaning_is_kept(real, spoil):
    assert culprit(CONV, with_fault(XnnpackBackend, real, spoil), "fp32") == [real.__name__, "changed"]


def test_a_weight_that_is_changed_in_place_is_seen():
    def decay(program):
        for weight in program.state_dict.values():
            weight.data.mul_(0.999)
        return program

    backend = PortableBackend()
    backend.edge_pass = decay
    assert culprit(CONV, backend, "fp32") == ["decay", "changed"]


def two_delegates(x, w, mean, variance, total):
    total.add_(1)
    y = F.batch_norm(F.conv2d(x, w), mean, variance, variance, mean).relu()
    return torch.log(y.cumsum(1) + total.abs()) * 0.1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_no_healthy_pass_is_accused(precision):
    image = X(Dynamic("batch", (2, 3, 4)), 3, 5, 6)
    healthy = case("healthy", two_delegates, image, W(4, 3, 2, 2), W(4).normal(5), W(4).uniform(1, 2), State(1))
    trace = pickle.loads(pickle.dumps(trace_passes(healthy, XnnpackBackend(), precision, 0)))
    assert trace.cleared, trace.undetermined or trace.first_wrong or trace.error
    fusions = [step.fired for step in trace.passes if step.name == "FuseBatchNormPass"]
    assert True in fusions and False in fusions


def test_a_tag_that_the_builder_ignores_is_charged_to_the_pass_that_wrote_it():
    chain = case("chain", lambda x, w: F.conv2d(x, w).softmax(-1), X(1, 3, 5, 6), W(4, 3, 2, 2))
    assert culprit(chain, XnnpackBackend(), "fp32") == ["ChannelsLastTaggedReshapePass", "changed"]


def test_an_added_function_is_a_pass_too():
    def tighten(module):
        lower_the_bound(module)

    assert culprit(CLIP, adding(tighten), "fp32") == ["tighten", "changed"]


def test_a_pass_that_raises_is_named_with_its_reason():
    class Refuses(ExportPass):
        def call(self, module):
            raise KeyError("no such weight")

    trace = trace_passes(CLIP, adding(Refuses()), "fp32", 0)
    assert (trace.first_wrong.name, trace.first_wrong.status) == ("Refuses", "raised")
    assert (trace.first_wrong.detail, trace.error) == ("KeyError: 'no such weight'", "")


def test_a_crash_can_be_charged_to_the_pass_that_was_running():
    facts, running = {}, []

    def peek(module):
        running.append(facts["current_pass"])

    reply = isolation.attempt(lambda: trace_passes(CLIP, adding(peek), "fp32", 0), lambda _, new: facts.update(new))
    assert (running, reply.facts["current_pass"]) == (["peek"], None)


def test_a_graph_that_cannot_be_run_accuses_neither_its_maker_nor_its_next_victim():
    def misshape(module):
        (node,) = nodes_of(module, "hardtanh")
        node.target, node.args = ops.edge.aten.view_copy.default, (node.args[0], [5])

    trace = trace_passes(CLIP, adding(misshape, ExportPass()), "fp32", 0)
    assert [step.name for step in trace.undetermined] == ["misshape", "ExportPass"]
    assert [bool(step.error_after) for step in trace.undetermined] == [True, False]
    assert trace.first_wrong is None and not trace.cleared


def test_a_vendors_own_tag_leaves_the_question_open():
    def fuse(module):
        nodes_of(module, "convolution")[0].meta["acme_relu"] = True
        drop_the_last("relu")(module)
        return PassResult(module, True)

    trace = trace_passes(CONV, adding(fuse), "fp32", 0)
    assert trace.first_wrong is None
    assert "acme_relu" in trace.undetermined[0].detail


def test_an_error_outside_any_pass_clears_nobody():
    class Broken(XnnpackBackend):
        def partitioners(self, precision):
            raise ValueError("no partitioner")

    trace = trace_passes(CLIP, Broken(), "fp32", 0)
    assert (trace.first_wrong, trace.cleared, trace.error) == (None, False, "ValueError: no partitioner")


def test_watching_leaves_executorch_as_it_was():
    backend = XnnpackBackend()
    trace_passes(CLIP, backend, "fp32", 0)
    model = CLIP.model(0)
    (result,) = backend.load(backend.lower(model.module, model.inputs[0], None, "fp32"))(*model.inputs[0])
    assert torch.equal(result, model.module(*model.inputs[0]))
