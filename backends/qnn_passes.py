"""What is known of the passes of QNN."""

from edge_cts.backends.inspection.pass_inspector import PassInspector


class QnnPasses(PassInspector):
    pass
