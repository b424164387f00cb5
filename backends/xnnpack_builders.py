"""What is known of the builders of XNNPACK."""

from edge_cts.backends.inspection.builder_inspector import BuilderInspector


class XnnpackBuilders(BuilderInspector):
    pass
