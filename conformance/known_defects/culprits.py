"""The culprit of each shipped known defect, as tools/diagnose_defects.py found it for one example."""

from collections.abc import Sequence
from functools import cache

from pydantic import BaseModel, ConfigDict, TypeAdapter

from edge_cts.backends.registry import REFERENCE_BACKENDS, real_backend
from edge_cts.conformance.known_defects.expectations import SHIPPED, KnownDefect
from edge_cts.reports.confirmations import Confirmation
from edge_cts.reports.records import Record

CULPRITS = SHIPPED / "culprits.json"
_BEYOND_REFERENCES = ("kernel", "quantizer", "fallback")
# By the reference lowerings.
_STEPPED_AROUND = (
    *("half_layer_norm", "half_mean_after_growth"),
    *("max_pool_padding", "upsample_linear", "wide_padding"),
    *("pow_float_exponent", "quantized_grouped_deconv"),
    *("bias_of_another_shape", "conv3d_four_bits", "depthwise_multiplier", "shared_bias_scale"),
)


class StoredCulprit(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    culprit: str
    evidence: str
    case: str = ""
    variant: str = ""
    confirmation: Confirmation | None = None


TABLE = TypeAdapter(dict[str, dict[str, StoredCulprit]])  # by backend and cause


@cache
def stored_culprits() -> dict[str, dict[str, StoredCulprit]]:
    return TABLE.validate_json(CULPRITS.read_bytes())


def inherited(defects: Sequence[KnownDefect]) -> list[KnownDefect]:
    """A backend of references keeps the real one's kernels, quantizer and fallback, and so their defects alone."""
    return [
        defect.model_copy(update={"backend": name})
        for name in REFERENCE_BACKENDS
        for defect in defects
        if defect.backend == real_backend(name)
        and defect.cause not in _STEPPED_AROUND
        and (stored := stored_culprits()[defect.backend].get(defect.cause))
        and stored.culprit.startswith(_BEYOND_REFERENCES)
    ]


def with_stored_culprit(record: Record, cause: str) -> Record:
    """The record of a shipped known defect. It says which example the confirmation is of, since it was not repeated."""
    stored = stored_culprits().get(real_backend(record.backend), {}).get(cause)
    if stored is None:
        return record
    if found := stored.confirmation:
        found = found.model_copy(
            update={"detail": f"This was tried on an example of the defect, {stored.case}. {found.detail}"}
        )
    return record.model_copy(update={"culprit": stored.culprit, "confirmation": found})
