"""A fault in a builder is charged to it, one in a kernel to the kernel, and a healthy lowering to nobody."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

BACKENDS = ("xnnpack", "qnn")


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    report = tmp_path_factory.mktemp("lowerings") / "seen.json"
    script = Path(__file__).with_name("with_backends.py")
    subprocess.run([sys.executable, script, report], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return json.loads(report.read_text())


@pytest.fixture
def seen(everything):
    return lambda backend, name: (everything.get(backend) or pytest.skip(everything["unavailable"]))[name]


@pytest.mark.parametrize(
    ("backend", "name", "status", "builder", "detail"),
    [
        ("xnnpack", "healthy", "agrees", "None", ""),
        ("xnnpack", "tiny_scales", "agrees", "None", ""),
        ("xnnpack", "negates", "differs", "Sigmoid (aten.sigmoid.default)", "emits Sigmoid, Negate"),
        ("xnnpack", "by_recipe", "differs", "Sigmoid (aten.sigmoid.default)", "emits Sigmoid, Negate"),
        ("xnnpack", "subtracts", "differs", "AddVisitor (aten.add.Tensor)", "emits Subtract"),
        ("xnnpack", "raises", "raised", "Sigmoid (aten.sigmoid.default)", "KeyError: 'planted'"),
        ("xnnpack", "undelegated", "undetermined", "None", "nothing was delegated"),
        ("xnnpack", "overfed", "undetermined", "None", "is given [7, 3, 8], where the program has [4, 3, 8]"),
        ("xnnpack", "portable", "undetermined", "None", "has no builders"),
        (
            "xnnpack",
            "infinity",
            "differs",
            "ExpVisitor (aten.exp.default)",
            "[3] is 1e+30, not inf",
        ),
        ("qnn", "healthy", "agrees", "None", ""),
        ("qnn", "negates", "differs", "Sigmoid (aten.sigmoid.default)", "emits Sigmoid, ElementWiseNeg"),
        ("qnn", "raises", "raised", "Sigmoid (aten.sigmoid.default)", "KeyError: 'planted'"),
        ("qnn", "no_reference", "undetermined", "None", "which way a tie goes"),
        ("qnn", "blocks", "agrees", "None", ""),
    ],
)
def test_finding(seen, backend, name, status, builder, detail):
    finding = seen(backend, name)
    assert finding[:2] == [status, builder], finding[2]
    assert detail in finding[2]


@pytest.mark.parametrize("backend", BACKENDS)
def test_whichever_builder_of_a_model_is_spoiled_is_named(seen, backend):
    spoiled, named = zip(*seen(backend, "each"), strict=True)
    assert named == spoiled
    assert len(set(spoiled)) > 20


def test_a_wrong_kernel_is_named_among_several(seen):
    assert seen("xnnpack", "healthy")[3] == ["Conv2d", "Add", "Sigmoid", "Tanh"]
    assert seen("xnnpack", "kernel") == "Tanh"


def test_weights_of_four_bits_are_read_as_xnnpack_reads_them(seen):
    (by_channel, channel_error), (by_block, block_error) = seen("xnnpack", "four_bits")
    assert ("qcint4" in by_channel, "qbint4" in by_block) == (True, True)
    assert max(channel_error, block_error) < 0.02  # Some CPUs' kernels quantize the input in another way.


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_installed_builder_has_a_reference(seen, everything, backend):
    references, unreachable = (
        {x for x in everything[key] if x.startswith(backend)} for key in ("references", "unreachable")
    )
    assert unreachable <= references == set(seen(backend, "installed"))


def test_a_function_is_held_to_the_quantized_graph(seen):
    assert seen("xnnpack", "quantized") == ["pass", "wrong-result"]


def test_a_vendors_function_or_adapter_is_checked(seen):
    assert seen("xnnpack", "vendor") == ["wrong-result", "wrong-result", "declined"]


def test_a_vendors_adapter_gets_the_runs_options(seen):
    assert seen("xnnpack", "option") == ["pass", "wrong-result"]


def test_the_seed_reaches_functions_and_builders(seen):
    assert [first != second for first, second in seen("xnnpack", "seeds")] == [True, True]


def test_the_command_prints_both_graphs(seen):
    status, output = seen("xnnpack", "listing")
    emitted, reference = output.split("Reference, ")
    assert status == 1
    assert "= Gelu(" in emitted
    assert "= Sigmoid(" in reference
    assert "differs: GeluVisitor (aten.gelu.default)" in reference


def test_the_command_suggests_a_case(seen):
    status, output = seen("xnnpack", "unknown_case")
    assert (status, "did you mean softmax/last" in output) == (2, True)


def test_only_the_faulty_builders_reference_mends_it(seen):
    assert seen("qnn", "replaced") == ["pass", "wrong-result"]


def test_a_remedys_lines_work_in_a_plain_script_and_the_emulator_gives_no_latency(seen):
    assert seen("qnn", "remedies") == [{"right": True, "sigmoid_on_cpu": on, "latency": None} for on in (False, True)]
