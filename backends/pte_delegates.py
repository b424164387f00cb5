"""A delegate as a .pte holds it, and what its adapter can tell from that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Delegate:
    id: str
    blob: bytes = field(repr=False)
    compile_specs: Mapping[str, bytes] = field(repr=False)


@dataclass(frozen=True)
class QuantizedWeight:
    """It stands for `levels * steps`."""

    levels: NDArray[Any]  # less the zero point
    steps: NDArray[Any]  # broadcasts to them


@dataclass(frozen=True)
class DelegateContents:
    operators: Sequence[str] | None = None  # without quantize and dequantize; None if they cannot be read
    # The adapter's quantized precisions that it may have, the likeliest first: none in float, and None if unknown.
    quantized_as: Sequence[str] | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # the adapter's, as it was compiled
    clears_state: bool = True  # a buffer that it holds and updates does not start as whatever its memory held
    named_data: Sequence[str] = ()  # the keys of the weights that it looks up, in the .pte or a .ptd


class DelegateReader:
    """An adapter subclasses it if its delegate's format can be read. Each method raises if that is damaged."""

    def contents(self, delegate: Delegate) -> DelegateContents:
        return DelegateContents()

    def quantized_weights(self, delegate: Delegate, named_data: Mapping[str, bytes]) -> Iterable[QuantizedWeight]:
        """Those of its convolutions and matrix products. It is asked only of a quantized program."""
        return ()
