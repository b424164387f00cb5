"""What a record says against its own verdict."""

from edge_cts.reference.precision import MODEL_FLOOR_DB
from edge_cts.reports.evaluations import Evaluation, Standing
from edge_cts.reports.records import Record, Verdict

_NEVER_NEGATIVE = "bound_used", "max_error", "relative_rms_error"


def against_its_pass(record: Record) -> str | None:
    if record.verdict is not Verdict.PASS:
        return None
    metrics = record.metrics
    for name in _NEVER_NEGATIVE:
        if not metrics.get(name, 0) >= 0:
            return f"{name} is {metrics[name]:g}, which no error gives"
    if metrics.get("bound_used", 0) > 1:
        return f"bound_used is {metrics['bound_used']:g}, and above 1 is a failure"
    row = record.precision_row
    floor = row.sqnr_floor_db if row and row.quantized and not record.of_model else MODEL_FLOOR_DB
    if record.evaluation and (unmet := _against_its_requirement(record.evaluation)):
        return unmet
    if not (record.of_model and record.meets_requirement) and not metrics.get("sqnr_db", floor) >= floor:
        return f"sqnr_db is {metrics['sqnr_db']:g}, and the floor is {floor:g}"
    if not 0 <= (record.delegated or 0) <= 1:
        return f"delegated is {record.delegated:g}, which is no share"
    if record.blame or record.known_defect or record.failure:
        return "it has a blame or a known defect, as only a failure does"
    return None


def _against_its_requirement(evaluation: Evaluation) -> str | None:
    if evaluation.max_loss is None and evaluation.standing is None:
        return None
    if evaluation.standing is not Standing.MET:
        return f"its requirement is {evaluation.standing or 'not judged'}"
    worst = evaluation.loss.value if evaluation.equals_float else evaluation.loss.high
    met = worst is not None and evaluation.max_loss is not None and worst <= evaluation.max_loss
    return None if met else f"its requirement is called met, but {evaluation.shortfall}"
