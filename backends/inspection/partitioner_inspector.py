"""The part of an inspector that knows the partitioner."""


class PartitionerInspector:
    pass
