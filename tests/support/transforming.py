"""Holds a transformed program against eager PyTorch, and transformations with a planted fault."""

import copy
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from edge_cts.reference import transforms
from edge_cts.reference.programs.queries import operators
from edge_cts.reference.programs.running import cloned
from edge_cts.reference.transforms.nodes import aten, calls, mark_folded, operand
from edge_cts.reference.transforms.rewriting import transformation


def export(model):
    return torch.export.export(model.module, cloned(model.inputs[0]), dynamic_shapes=model.dynamic_shapes)


def names(program):
    return {op.split(".")[1] for op in operators(program.graph_module)}


def assert_like_eager(program, model):
    """Call after call, so that state counts."""
    eager, transformed = copy.deepcopy(model.module), copy.deepcopy(program.module(check_guards=False))
    for inputs in model.inputs:
        wanted, got = (tree_leaves(module(*cloned(inputs))) for module in (eager, transformed))
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4, equal_nan=True)


def idle(program):
    return program


def _with_constants_changed(function, change):
    def run(program):
        result = function(program)
        result.constants.update({name: change(value) for name, value in result.constants.items()})
        return result

    return run


def _takes_buffers_for_constants(program):
    with mock.patch("edge_cts.reference.transforms.rewriting.pinned_nodes", return_value=set()):
        return transforms.fold_batch_norms(program)


@transformation
def _last_bounds_win(rewriter):
    for activation in rewriter.visit("relu"):
        source = operand(activation)
        source = operand(source) if calls(source, "hardtanh") else source
        rewriter.replace(activation, mark_folded(rewriter.call(aten.clamp.default, source, 0)))


@transformation
def _marks_everything(rewriter):
    for node in rewriter.visit():
        mark_folded(node)


@transformation
def _removes_every_clone(rewriter):
    for clone in rewriter.visit("clone"):
        rewriter.replace(clone, operand(clone))


@transformation
def _textbook_expm1(rewriter):
    for node in rewriter.visit("expm1"):
        rewriter.replace(node, rewriter.inline(lambda x: x.exp() - 1, operand(node)))


@transformation
def _narrows_every_sum(rewriter):
    for node in rewriter.visit("add"):
        rewriter.replace(node, rewriter.inline(lambda a, b: (a.int() + b.int()).long(), *node.args))


def _keeps_the_softmax_axis(program):
    result = transforms.propagate_channels_last(program)
    for node in result.graph.find_nodes(op="call_function", target=aten.softmax.int):
        node.update_arg(1, -1)
    return result


@transformation
def _copies_around_every_convolution(rewriter):
    for conv in rewriter.visit("conv2d"):
        last = rewriter.call(aten.permute_copy.default, operand(conv), [0, 2, 3, 1])
        image = mark_folded(rewriter.call(aten.permute.default, last, [0, 3, 1, 2]))
        rewriter.replace(conv, rewriter.call_like(conv, input=image))


def _loses_a_constant(program):
    result = transforms.conv1d_as_conv2d(program)
    result.constants.clear()
    return result


FAULTY = {
    "FuseBatchNormPass": _with_constants_changed(transforms.fold_batch_norms, lambda value: value * 1.0005),
    "FuseActivationPass": _last_bounds_win,
    "XNNPACKRemoveCloneOpsTransform": _removes_every_clone,
    "ChannelsLastTaggedReshapePass": _keeps_the_softmax_axis,
    "Conv1dUnsqueezePass": _loses_a_constant,
    "ConvertToLinearPass": _with_constants_changed(transforms.recognize_linear, torch.t),
    "DecomposeExpM1": _textbook_expm1,
    "I64toI32": _narrows_every_sum,
}
STALE = {"FuseBatchNormPass": _takes_buffers_for_constants}
LAZY = {
    "FuseBatchNormPass": transforms.decompose_batch_norms,
    "LayoutTransform": _copies_around_every_convolution,
    "ChannelsLastTaggedReshapePass": _marks_everything,
    "FoldQDQ": _marks_everything,
}
MISSPELT = {"FuseBatchnormPass": idle}
RETURNS_NOTHING = {"FuseBatchNormPass": lambda program: None}
