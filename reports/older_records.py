"""Records of edge-cts 0.1.0 hold their failure only as text. The patterns here are of that release's wording."""

import re

from edge_cts.reference.judging.faults import Fault, FaultKind
from edge_cts.reports.failures import Ending, Failure, Stage

_FAULTS = {
    ": got shape ": FaultKind.SHAPE,
    ": got dtype ": FaultKind.DTYPE,
    r"got \d+ outputs": FaultKind.COUNT,
    "is random, yet": FaultKind.REPEATS,
    "was changed, though": FaultKind.OVERWRITES,
    "no longer does": FaultKind.LOST_UPDATES,
    "has an SQNR": FaultKind.NOISE,
}
_DEATHS = {"killed by SIGKILL": Ending.KILLED, "stopped for using more than": Ending.OVER_MEMORY}
_STAGES = {" while lowering": Stage.LOWER, " while loading": Stage.LOAD}
_PLACE = re.compile(r"call (\d+)(?:, ([^:]+))?:")
_WORST = re.compile(r"(?<=worst at )\[[\d, ]*\]: got .*|Greatest absolute difference: \S+ at index \([\d, ]*\)")
_PYTHON_FRAME = re.compile(r'File "(?:[^"]*/)?([^"]+)", line (\d+), in ')


def read_from_text(plain: Failure, detail: str) -> Failure:
    """`plain` is what the verdict and the headline alone say."""
    headline = plain.message
    if plain.kind is FaultKind.VALUES:
        failure = Failure.of(_fault(headline, detail))
    elif plain.kind is Ending.RAISED:
        raised_at = ["", *map(":".join, _PYTHON_FRAME.findall(detail))][-1]
        failure = Failure.raised(plain.stage, headline, headline.partition(":")[0], raised_at, detail)
    else:
        stage = next((stage for words, stage in _STAGES.items() if words in headline), plain.stage)
        kind = next((kind for words, kind in _DEATHS.items() if words in headline), plain.kind)
        failure = Failure(stage=stage, kind=kind, message=headline)
    settings = headline.partition("; it is right only with ")[2]
    return failure.model_copy(update={"only_with": tuple(settings.split(" and "))}) if settings else failure


def _fault(headline: str, detail: str) -> Fault:
    kind = next((kind for pattern, kind in _FAULTS.items() if re.search(pattern, headline)), FaultKind.VALUES)
    place, worst = _PLACE.match(headline), _WORST.search(detail)
    call, output = (int(place[1]), place[2] or "") if place else (None, "")
    nonfinite = bool(re.search("expected -?(nan|inf)", headline))
    return Fault(kind, headline, call, output, worst[0] if worst else "", nonfinite)
