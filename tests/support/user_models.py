"""Writes a user's model file, and takes it through the pipeline in this process."""

import textwrap

from edge_cts.conformance.harness import pipeline
from edge_cts.conformance.harness.adapters import adapter_named
from edge_cts.conformance.harness.sources import Address

_TEMPLATE = """
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim


class Model(nn.Module):
    def __init__(self):
        super().__init__()
{holds}

    def forward(self, {parameters}):
{body}


def build():
    return Model().eval(), {inputs}

{more}
"""


def model_file(folder, body, inputs, parameters="x", holds="", more=""):
    indented = {"body": textwrap.indent(body, " " * 8), "holds": textwrap.indent(holds, " " * 8)}
    path = folder / "model.py"
    path.write_text(_TEMPLATE.format(parameters=parameters, inputs=inputs, more=more, **indented))
    return address_of(path)


def address_of(path):
    return Address(path.stem, None, str(path))


def outcome(address, backend, precision="fp32"):
    return pipeline.run_here(address.case(), backend, precision)


def lowered(address, backend="xnnpack", precision="fp32"):
    return pipeline.lower([address.case()], adapter_named(backend), precision, seed=0)
