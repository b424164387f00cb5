"""What an adapter implements, and what it hands back."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar

import torch

from edge_cts.backends.inspection.inspector import Inspector
from edge_cts.backends.pte_delegates import DelegateReader
from edge_cts.backends.recipe import Recipe
from edge_cts.reference.limits import Limit
from edge_cts.reference.precision import Allowance, Precision, precision_named

__all__ = [
    "Allowance",
    "Backend",
    "ExportSetting",
    "Inexpressible",
    "Limit",
    "Node",
    "Platform",
    "Precision",
    "Program",
    "Runnable",
    "TargetNeeds",
    "Unavailable",
]

# Takes the flat inputs, updates in place those that the model mutates, and gives the flat outputs.
Runnable = Callable[..., Sequence[Any]]


class Unavailable(Exception):
    """A backend or a target cannot run here. `remedy` is the command that mends it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}. To mend it: {self.remedy}"


class Inexpressible(Exception):
    """Raised by `lower` when the front end, and not the backend, cannot express a case. The verdict is `invalid`."""


class ExportSetting(StrEnum):
    """The closed list of changes to ExecuTorch's documented flow, each spelt as ExecuTorch spells it."""

    INITIALIZED_BUFFERS = "InitializedMutableBufferPass"
    BUFFERS_OUTSIDE = "skip_mutable_buffer"
    NO_VERIFIER = "_check_ir_validity=False"
    QUANT_FUSION = "do_quant_fusion_and_const_prop"
    SHARED_BUFFERS = "share_mutable_buffers"


FOR_STATE = frozenset({ExportSetting.INITIALIZED_BUFFERS, ExportSetting.BUFFERS_OUTSIDE})  # idle in a model without


class GraphCannotRun(Exception):
    """A graph that the quantizer has made raises when it is called. That is its cause, and the quantizer's fault."""

    def __str__(self) -> str:
        return f"the quantizer's graph cannot run: {type(self.__cause__).__name__}: {self.__cause__}"


@dataclass(frozen=True)
class Node:
    """An operator of the lowered graph. Leave out getitem, quantize, dequantize and constants."""

    op: str  # such as "aten.addmm.default"
    delegated: bool
    source: str | None = None  # the exported operator that it came from, such as "aten.linear.default"
    module: str | None = None  # the path of the submodule that holds that operator; needed for `packs`
    method: str = "forward"


@dataclass(frozen=True)
class Program:
    """A lowered model. It is loaded in another process, so `files` must hold all of it."""

    format: str
    files: Mapping[str, bytes]
    nodes: Sequence[Node]
    # At a quantized precision: the quantize/dequantize graph that was lowered, in its initial state.
    quantized: torch.fx.GraphModule | None = field(default=None, compare=False)
    undefined_state: Sequence[str] = ()  # the module's buffers that start as whatever their memory held
    flow: str = ""  # how it was made, in words, if not by the adapter's own recipe

    @property
    def delegated(self) -> float:
        return sum(node.delegated for node in self.nodes) / max(len(self.nodes), 1)


@dataclass(frozen=True)
class Platform:
    """What kind of machine a target is."""

    system: str  # "linux" or "android"
    architecture: str  # as `uname -m` gives it, such as "aarch64"
    emulated: bool = False
    soc: str = ""  # such as "SM8650", if the machine says


@dataclass(frozen=True)
class TargetNeeds:
    """What the device runner needs, beyond ExecuTorch's runtime and kernels, to run an adapter's programs."""

    # Linked into the runner: the name of a library in ExecuTorch's wheel, or a Path.
    libraries: Sequence[str | Path] = ()
    files: Sequence[Path] = ()  # copied to the runner's working folder, which is on its LD_LIBRARY_PATH
    environment: Mapping[str, str] = field(default_factory=dict)
    emulated: bool = False  # on this platform, the kernels are not the product's
    # Regular expressions for lines of the log which mean that the device is not set up, each with its remedy.
    setup_faults: Mapping[str, str] = field(default_factory=dict)


class Backend(ABC):
    """An adapter. It is imported, built and called in child processes only."""

    precisions: ClassVar[Sequence[str]] = ("fp32",)  # the first is the default
    own_precisions: ClassVar[Sequence[Precision]] = ()  # the rows of those that are not in the suite's table
    default_options: ClassVar[Mapping[str, str]] = {}  # the keys that --backend-option may set
    allowances: ClassVar[frozenset[Allowance]] = frozenset()
    limits: ClassVar[frozenset[Limit]] = frozenset()  # a case beyond one is declined, and never lowered
    packages: ClassVar[Sequence[str]] = ()  # distributions whose versions go into run.json
    emulated: ClassVar[bool] = False  # the kernels on the host are not the product's
    emulation_note: ClassVar[str] = ""  # what is real and what is not, for reports
    native_kernels: ClassVar[bool] = False  # though emulated, other kernels run natively in its place, and are timed
    fp16_dtype: ClassVar[torch.dtype] = torch.float16  # the dtype of the module and its inputs at fp16
    start_method: ClassVar[str] = "fork"  # "spawn" if its libraries do not survive a fork
    fallback: ClassVar[str | None] = None  # the backend that runs what this one does not delegate
    delegates: ClassVar[bool] = True  # False if it runs everything itself, and declines only for want of a kernel
    no_kernel_message: ClassVar[str | None] = None  # a regular expression for how it says so, if it does not delegate
    slow_to_lower: ClassVar[bool] = False  # its standard level is the core subset, as at quantized precisions
    packs: ClassVar[bool] = False  # it may be given several independent cases as one module
    # Its lowering depends on nothing but the files that Python opens or loads. A subclass must say so again.
    cacheable: ClassVar[bool] = False
    # What `lower` applies to the suite's cases. A user's model gets only those that it states.
    catalogue_settings: ClassVar[frozenset[ExportSetting]] = frozenset()
    delegate_ids: ClassVar[Sequence[str]] = ()  # as a .pte names its delegates, by which --program finds the adapter
    follows_recipes: ClassVar[bool] = False  # `lower` heeds all of `recipe`, or raises Inexpressible
    recipe = Recipe()  # of the model in hand
    _stated_settings: frozenset[ExportSetting] | None = None

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls.cacheable = vars(cls).get("cacheable", False)

    def __init__(self, options: Mapping[str, str] | None = None) -> None:
        self.options = {**self.default_options, **(options or {})}

    def precision_row(self, name: str) -> Precision:
        return precision_named(name, self.own_precisions)

    @property
    def benchmark_options(self) -> Mapping[str, str]:
        """Defaults that replace `default_options` when latency is measured."""
        return {}

    @property
    def export_settings(self) -> frozenset[ExportSetting]:
        """Those that `lower` is to apply to the model in hand."""
        return self.catalogue_settings if self._stated_settings is None else self._stated_settings

    @contextlib.contextmanager
    def with_settings(self, stated: frozenset[ExportSetting] | None, recipe: Recipe | None = None) -> Iterator[None]:
        """For the harness to put around `lower`. None stands for the catalogue's."""
        if recipe and recipe.flow and not self.follows_recipes:
            raise Inexpressible(f"{type(self).__name__} is no ExecuTorch backend, and cannot follow {recipe.flow}")
        outer = self._stated_settings, self.recipe
        self._stated_settings, self.recipe = stated, recipe or Recipe()
        try:
            yield
        finally:
            self._stated_settings, self.recipe = outer

    def prepare(self) -> None:  # noqa: B027
        """Load what is needed, once a process. Raise Unavailable, or ValueError for a bad option."""

    @abstractmethod
    def lower(self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str) -> Program:
        """Compile the module. At a quantized precision, calibrate on `inputs`."""

    def quantized_graph(
        self, module: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any, precision: str
    ) -> torch.fx.GraphModule:
        """What `lower` gives as `Program.quantized`. It is asked for only if the recipe `quantizes`."""
        quantized = self.lower(module, inputs, dynamic_shapes, precision).quantized
        assert quantized is not None
        return quantized

    @abstractmethod
    def load(self, program: Program) -> Runnable:
        """Give something to call on the host. It keeps the model's state from call to call.

        Several may be in use at once. One is unloaded by dropping the last reference to it.
        """

    def target_needs(self, platform: Platform) -> TargetNeeds | None:
        """None if its programs do not run on such a target. Raise Unavailable if they would, but a file is missing."""
        return None

    def inspector(self) -> Inspector:
        """What the suite may see of the lowering, to name culprits."""
        return Inspector()

    def delegate_reader(self) -> DelegateReader:
        """What can be told of its delegates in a user's own .pte."""
        return DelegateReader()

    def lowering_counts(self, log: str) -> dict[str, float]:
        """Metrics that its compiler printed while lowering. They stand in for a time on an emulator."""
        return {}

    def set_threads(self, count: int) -> None:
        """Use this many threads in programs that are loaded from now on."""
        torch.set_num_threads(count)
