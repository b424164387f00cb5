"""The part of an inspector that knows the builders, each of which turns one node into ops of a delegate's graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from edge_cts.reference.emitted.graph import Graph, Tensor
from edge_cts.reference.emitted.interpreter import Library

Build = Callable[..., Any]  # takes the node first, and gives the op that it has emitted, a list of ops, or None


@dataclass(frozen=True)
class Builder:
    """For one of the operators that it takes. Class names alone repeat, even within a backend."""

    op_set: str
    class_name: str
    op: str  # as it is registered, such as aten.convolution.default

    @property
    def name(self) -> str:
        return f"{self.op_set}:{self.op}"

    def __str__(self) -> str:
        return f"{self.class_name} ({self.op})"


@dataclass
class Call:
    """One call of a builder."""

    builder: Builder
    node: Node
    program: ExportedProgram  # that the node belongs to
    arguments: tuple[Any, ...]  # those after the node
    emitted: list[Any] = field(default_factory=list)  # in the backend's own form, one for each op of the graph
    error: Exception | None = None


@dataclass
class Recording:
    """What the builders do in one lowering. A partition is known by the bytes that its delegate holds."""

    calls: list[Call] = field(default_factory=list)
    unfinished: list[Call] = field(default_factory=list)  # the calls since the last partition was finished
    partitions: dict[bytes, list[Call]] = field(default_factory=dict)
    graphs: dict[bytes, Graph] = field(default_factory=dict)
    announce: Callable[[str | None], None] = lambda builder: None  # told which builder has control, in case it dies

    def observed(self, build: Build, builder: Builder, program: ExportedProgram) -> Build:
        """`build`, with each call recorded, even one that raises. `program` is the partition after its passes."""

        def build_and_record(node: Node, *arguments: Any) -> Any:
            call = Call(builder, node, program, arguments)
            self.calls.append(call)
            self.unfinished.append(call)
            self.announce(str(builder))
            try:
                ops = build(node, *arguments)
            except Exception as error:
                call.error = error
                raise
            finally:
                self.announce(None)
            call.emitted = [] if ops is None else ops if isinstance(ops, list) else [ops]
            return ops

        return build_and_record

    def finish_partition(self, processed: bytes, graph: Graph | None = None) -> None:
        """The graph's ops must be in the order of the calls. Leave it out if `graphs` reads it from the program."""
        self.partitions[processed], self.unfinished = self.unfinished, []
        if graph is not None:
            self.graphs[processed] = graph


class BuilderInspector(ABC):
    """Give `op_set`, `library`, `registry` and `watching`. The rest is for what a backend does otherwise than ATen."""

    op_set: ClassVar[str]  # a name for the ops that the builders emit
    library: ClassVar[Library]  # what those ops compute, and the rules that they must keep
    glue: ClassVar[frozenset[str]] = frozenset()  # the op types that are put around the one that does the work
    # By working precision: the same ops with each result rounded, if the real library may or may not do that.
    rounding: ClassVar[Mapping[torch.dtype, Library]] = {}
    reference_op_set: ClassVar[str | type[Any] | None] = None  # for reference.lowerings.lower, if it can emit these

    @abstractmethod
    def registry(self) -> MutableMapping[str, Any]:
        """The backend's own table, from an operator's name to the class or function that builds it."""

    @abstractmethod
    def watching(self, recording: Recording) -> AbstractContextManager[Any]:
        """Around `lower`: call builders through `recording.observed`, and end each graph with `finish_partition`."""

    def installed(self) -> list[Builder]:
        return [Builder(self.op_set, each.__name__, op) for op, each in sorted(self.registry().items())]

    def replacing(self, builders: Mapping[str, Any]) -> AbstractContextManager[Any]:
        """Inside it, these build their operators."""
        return patch.dict(self.registry(), builders)

    def with_reference(self, builder_name: str) -> AbstractContextManager[Any]:
        """Around `lower`: the reference lowering does this one builder's work, and raises Refused where it cannot.

        The name is `Add (aten.add.Tensor)`, or `Add` for all operators of that class. Raises LookupError if there is
        no such builder, or no reference for it.
        """
        ops = [each.op for each in self.installed() if builder_name in (str(each), each.class_name)]
        if not ops:
            raise LookupError(f"there is no builder {builder_name}")
        if not (known := list(filter(self.has_reference, ops))):
            raise LookupError(f"{builder_name} has no reference")
        return self.building_by_reference(known)

    def has_reference(self, op: str) -> bool:
        """Whether `building_by_reference` takes this operator."""
        return False

    def building_by_reference(self, ops: Collection[str]) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def graphs(self, recording: Recording, files: Mapping[str, bytes]) -> Mapping[bytes, Graph]:
        """The graph of each partition. `files` are those of the lowered program."""
        return recording.graphs

    def result_names(self, call: Call) -> Sequence[str | None]:
        """For each result of the call's node, the name of the tensor that stands for it."""
        return [call.node.name]

    def dtype_of(self, tensor: Tensor) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, tensor.dtype.storage.name)
        return dtype

    def validate(self, graph: Graph) -> None:  # noqa: B027
        """Raise InvalidGraph for a delegate's graph that cannot be loaded, though each of its ops is sound."""

    def axis_order(self, node: Node) -> Sequence[int]:
        """How the node's result, and its inputs of that rank, are stored: (0, 2, 3, 1) is channels last."""
        return ()

    def constant(self, node: Node, held: Any) -> Any:
        """The real values of a constant, or None if they cannot be told."""
        return held

    def aten_call(self, node: Node, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
        """The operator, arguments and keywords that the node stands for, given its own in ATen's layout."""
        return node.target, args, kwargs

    def fused(self, node: Node, result: Any) -> Any:
        """The operator's result, after what passes have fused into its node."""
        return result
