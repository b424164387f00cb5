"""What a vendor can tell the suite about its own passes."""

import pytest
import torch
from executorch.backends.xnnpack import _passes as xnnpack
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult, PassResult
from pass_faults import CLIP, CONV, culprit, drop_the_last, lower_the_bound, nodes_of, with_fault
from torch.fx.passes.infra.pass_base import PassBase

from edge_cts.backends.inspection.inspector import Inspector, PassInspector
from edge_cts.backends.inspection.spelling import follow_with
from edge_cts.backends.portable import PortableBackend
from edge_cts.backends.torch_speedups import apply_speedups
from edge_cts.backends.xnnpack import XnnpackBackend
from edge_cts.conformance.diagnosis.passes import trace_passes
from edge_cts.conformance.operands import X, case

LIBRARY = torch.library.Library("acme_passes", "DEF")
LIBRARY.define("scale(Tensor x, float factor) -> Tensor")  # It has no kernel on the host.
LIBRARY.impl("scale", lambda x, factor: torch.empty_like(x), "Meta")


@pytest.fixture(autouse=True, scope="module")
def _quick_exports():
    apply_speedups()


def vendor(inspector, *added):
    class Vendor(PortableBackend):
        def to_edge(self, program, *rest):
            config = EdgeCompileConfig(_check_ir_validity=False)
            return to_edge_transform_and_lower(program, transform_passes=added, compile_config=config)

        def inspector(self):
            return Inspector(inspector)

    return Vendor()


class Tighten(PassBase):
    def call(self, module):
        lower_the_bound(module)
        return PassResult(module, True)


class Wrapper(ExportedProgramPassBase):
    def __init__(self, inner):
        self.inner = inner

    def call(self, program):
        self.inner(program.graph_module)
        return ExportedProgramPassResult(program, True)


class Unwraps(PassInspector):
    def unwrap(self, step):
        return getattr(step, "inner", step)


class LooksInside(PassInspector):
    def watches(self, step):
        return not isinstance(step, Wrapper)


@pytest.mark.parametrize(
    ("inspector", "name"), [(PassInspector, "Wrapper"), (Unwraps, "Tighten"), (LooksInside, "Tighten")]
)
def test_a_pass_in_a_wrapper_can_be_given_its_own_name(inspector, name):
    assert culprit(CLIP, vendor(inspector(), Wrapper(Tighten())), "fp32") == [name, "changed"]


class Acme(PassInspector):
    metadata = ("acme_floor",)
    operators = {"acme_passes.scale.default": lambda x, factor: x * factor}  # noqa: RUF012

    def spell_out(self, graph, constants):
        for node in list(graph.nodes):
            if "acme_floor" in node.meta:
                follow_with(node, "activation", torch.ops.aten.clamp.default, node.meta["acme_floor"])


def fusing(floor):
    def fuse(module):
        nodes_of(module, "convolution")[0].meta["acme_floor"] = floor
        drop_the_last("relu")(module)

    return fuse


def test_a_vendors_metadata_is_read():
    assert trace_passes(CONV, vendor(Acme(), fusing(0.0)), "fp32", 0).cleared
    assert culprit(CONV, vendor(Acme(), fusing(0.01)), "fp32") == ["fuse", "changed"]


def test_a_tag_that_holds_zero_is_seen():
    def zero(module):
        nodes_of(module, "hardtanh")[0].meta["acme_floor"] = 0.0

    assert culprit(CLIP, vendor(Acme(), zero), "fp32") == ["zero", "changed"]


def test_a_vendors_operators_are_evaluated_and_may_round():
    def own_operator(module):
        (node,) = nodes_of(module, "sin")
        node.target, node.args = torch.ops.acme_passes.scale.default, (node.args[0], 0.1)

    def times(factor):
        def rescale(module):
            (node,) = nodes_of(module, "scale")
            node.update_arg(1, node.args[1] * factor)

        return rescale

    def status(inspector, factor):
        backend = vendor(inspector, own_operator, times(factor))
        return trace_passes(case("sin", torch.sin, X(3, 4)), backend, "fp32", 0, only="rescale").passes[0].status

    assert [status(Acme(), 1 + 5e-7), status(Acme(), 1.001)] == ["same", "changed"]
    assert status(PassInspector(), 1.001) == "undetermined"


def test_a_derived_adapter_inherits_what_its_passes_mean():
    class Derived(XnnpackBackend):
        pass

    assert trace_passes(CONV, Derived(), "fp32", 0).cleared
    faulty = with_fault(Derived, xnnpack.RemoveRedundantCopyPass, drop_the_last("_to_copy"))
    assert culprit(CONV, faulty, "fp32") == ["RemoveRedundantCopyPass", "changed"]


def test_without_its_inspector_a_delegates_tags_accuse_nobody():
    class Unread(XnnpackBackend):
        def inspector(self):
            return Inspector(PassInspector())

    trace = trace_passes(CONV, Unread(), "fp32", 0)
    assert trace.first_wrong is None and "XNN_FUSED_ACTIVATION" in trace.undetermined[0].detail


def test_an_adapter_that_shows_no_passes_is_not_cleared():
    trace = trace_passes(CLIP, vendor(None), "fp32", 0)
    assert not trace.cleared and "knows no passes" in trace.error


def test_an_unknown_pass_or_flow_is_refused():
    passes = XnnpackBackend().inspector().passes
    with pytest.raises(LookupError, match="no pass Nowhere"), passes.replacing("Nowhere", Tighten):
        pass
    with pytest.raises(ValueError, match="no flow 'sideways'"):
        passes.flow("sideways", XnnpackBackend(), "FuseActivationPass")
