"""Every name that the docs of a release have shown can be imported from where they showed it."""

import importlib

import pytest

# Add to this. A name leaves it only with an upgrade step in CHANGELOG.md.
PUBLIC = {
    "backends.base": """
        Allowance Backend ExportSetting Inexpressible Limit Node Platform Precision Program Runnable TargetNeeds
        Unavailable
    """,
    "backends.edge_graph": "to_aten",
    "backends.executorch_backend": "ExecuTorchBackend",
    "backends.inspection.inspector": "BuilderInspector Inspector PartitionerInspector PassInspector",
    "backends.inspection.spelling": "add_after add_before follow_with",
    "backends.qnn": "QnnBackend",
    "backends.qnn_capture": "capture_graphs",
    "backends.simulator": "Delegate NamedData SimulatedBackend Simulator SimulatorError Slot",
    "backends.targets.building": "SOURCES",
    "backends.targets.own": "OwnTarget",
    "backends.xnnpack": "XnnpackBackend",
    "backends.xnnpack_capture": "read_graphs",
    "conformance.case": "Case Model Usage",
    "conformance.diagnosis.kernels": "name_kernel",
    "conformance.diagnosis.lowerings": "LoweringFinding interpret_delegates",
    "conformance.diagnosis.passes": "PassStep PassTrace trace_passes",
    "conformance.operands": "Dynamic Integer Operand State Usage W X case",
    "conformance.plugin": "pytest_addoption",
    "conformance.suites.transforms": "REFERENCES",
    "conformance.task": "Sample",
    "reference.constant_propagation": "FoldError propagate_constants",
    "reference.dtype_propagation": "DtypeConflict propagate_dtypes",
    "reference.emitted.graph": "Graph Op Tensor",
    "reference.glow": "FuserSettings SUPPORTED_KINDS fuse inventory list_nodes unfuse verify_groups",
    "reference.lowerings": "lower",
    "reference.qnn": "Builder Graph InvalidGraph NotInterpretable Refused interpret lower_index_put",
    "reference.transforms": """
        conv1d_as_conv2d decompose decompose_batch_norms fold_batch_norms fold_quantization fuse_activations is_folded
        linear_as_conv2d narrow_int64 propagate_channels_last quantize_padding recognize_attention recognize_bilinear
        recognize_linear remove_clones remove_redundant_copies reshape_prelu split_concatenations transform_layout
    """,
    "reference.transforms.decompositions": "RULES",
    "reference.xnnpack": "interpret",
    "reference.xnnpack_partitioner": "PartitionError partition",
    "testing": "assert_conforms",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_the_names_are_where_the_docs_showed_them(module):
    imported = importlib.import_module(f"edge_cts.{module}")
    assert [name for name in PUBLIC[module].split() if not hasattr(imported, name)] == []
