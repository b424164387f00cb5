"""What is known of the passes of XNNPACK."""

from edge_cts.backends.inspection.pass_inspector import PassInspector


class XnnpackPasses(PassInspector):
    pass
