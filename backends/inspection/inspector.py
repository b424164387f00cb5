"""What lets the suite look inside a backend, to say which pass, builder or partitioner rule is at fault."""

from dataclasses import dataclass

from edge_cts.backends.inspection.builder_inspector import BuilderInspector
from edge_cts.backends.inspection.partitioner_inspector import PartitionerInspector
from edge_cts.backends.inspection.pass_inspector import PassInspector
from edge_cts.backends.inspection.remedy_inspector import RemedyInspector

__all__ = ["BuilderInspector", "Inspector", "PartitionerInspector", "PassInspector"]


@dataclass(frozen=True)
class Inspector:
    """Without a part, no culprit of its kind is looked for, or no remedy."""

    passes: PassInspector | None = None
    builders: BuilderInspector | None = None
    partitioner: PartitionerInspector | None = None
    remedies: RemedyInspector | None = None
