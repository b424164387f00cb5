"""What a record says against its own verdict."""

from edge_cts.reports.records import Record, Verdict

# Those of the judge, which a reviewer need not have installed. A test holds them equal.
SQNR_FLOOR_DB = {"int8": 20.0, "int8-dynamic": 20.0, "16a8w": 20.0, "16a4w": 10.0}
MODEL_SQNR_FLOOR_DB = 6.0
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
    floor = MODEL_SQNR_FLOOR_DB
    if "model" not in record.tags:
        floor = SQNR_FLOOR_DB.get(record.precision or "", floor)
    if not metrics.get("sqnr_db", floor) >= floor:
        return f"sqnr_db is {metrics['sqnr_db']:g}, and the floor is {floor:g}"
    if not 0 <= (record.delegated or 0) <= 1:
        return f"delegated is {record.delegated:g}, which is no share"
    if record.blame or record.known_defect:
        return "it has a blame or a known defect, as only a failure does"
    return None
