"""What QNN's delegates in a user's own program say of themselves. Their compiled graphs cannot be read."""

from edge_cts.backends.pte_delegates import Delegate, DelegateContents, DelegateReader
from edge_cts.backends.qnn_capture import qualcomm


class QnnDelegates(DelegateReader):
    def contents(self, delegate: Delegate) -> DelegateContents:
        spec = delegate.compile_specs[qualcomm("utils.constants").QCOM_QNN_COMPILE_SPEC]
        options = qualcomm("serialization.qc_schema_serialize").flatbuffer_to_option(spec)
        htp = options.backend_options.htp_options
        quantized = htp is not None and htp.precision.name == "kHtpQuantized"
        return DelegateContents(
            quantized_as=("int8", "16a8w", "16a4w") if quantized else (),
            options={"soc": options.soc_info.soc_model.name},
            clears_state=False,
        )
