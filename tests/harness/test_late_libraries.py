"""A model's file is imported after the backend has run, and may bring C++ libraries of its own."""

from user_models import model_file

from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.settings import Settings
from tools import missing

# sentencepiece, which transformers imports, takes part in translating each C++ exception of torch.ops.
_RAISES_AFTER_AN_IMPORT = """
import contextlib, sentencepiece
with contextlib.suppress(IndexError):
    torch.ops.aten.index.Tensor(torch.ones(4), [torch.tensor([9])])
"""


def test_an_exception_after_a_late_import_is_no_crash(tmp_path):
    address = model_file(tmp_path, "return x.relu()", "(torch.randn(2, 8),)", more=_RAISES_AFTER_AN_IMPORT)
    with Runner(Settings()) as runner:
        if unavailable := runner.probe(["qnn"]):
            missing(str(unavailable["qnn"]))
        record = runner.run(address, "qnn", "fp16")
    assert record.verdict == "pass", record.detail
