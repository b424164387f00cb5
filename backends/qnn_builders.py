"""What is known of the builders of QNN."""

from edge_cts.backends.inspection.builder_inspector import BuilderInspector


class QnnBuilders(BuilderInspector):
    pass
