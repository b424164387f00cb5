"""What is known of the partitioner of XNNPACK."""

from edge_cts.backends.inspection.partitioner_inspector import PartitionerInspector


class XnnpackPartitioning(PartitionerInspector):
    pass
