"""QNN's ops, a file for each kind: what each demands of its tensors, and what it computes.

Where the meaning of an op on some input is not established, it raises NotInterpretable for that input.
"""

from dataclasses import replace

import numpy as np

from edge_cts.reference.emitted.graph import Array, Tensor
from edge_cts.reference.emitted.interpreter import Library
from edge_cts.reference.qnn.datatypes import DataType
from edge_cts.reference.qnn.op_rules import elementwise, indexing, layers, movement, sampling, signals, statistics


def _in_half(tensor: Tensor, real: Array) -> Array:
    return real.astype(np.float16) if tensor.dtype is DataType.FLOAT_32 else real


OPS = elementwise.OPS | indexing.OPS | layers.OPS | movement.OPS | sampling.OPS | signals.OPS | statistics.OPS
LIBRARY = Library(OPS, declared_shapes=True, unique_names=True)
HALF_LIBRARY = replace(LIBRARY, rounded=_in_half)  # The HTP holds FLOAT_32 in float16.
