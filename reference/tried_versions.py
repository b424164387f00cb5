"""The releases of ExecuTorch and torch on which the suite's references, known defects and patches have been tried."""

import re
from collections.abc import Mapping

TORCH_BY_EXECUTORCH = {"1.5.1": "2.13.0", "1.6.0": "2.15.0"}
_HARDWARE = re.compile(r"\+(?:cpu|cu\d+|rocm[\d.]+|xpu)$")


def release(version: str) -> str:
    """Without the hardware that a wheel is for. A build from source keeps its commit, since it may be of any."""
    return _HARDWARE.sub("", version)


def untried(versions: Mapping[str, str]) -> list[str]:
    """A note if these packages' versions are no tried pair, and else none."""
    executorch, torch = versions.get("executorch"), versions.get("torch")
    if not (executorch and torch) or TORCH_BY_EXECUTORCH.get(release(executorch)) == release(torch):
        return []
    tried = ", and on ".join(f"{own} with {its_torch}" for own, its_torch in TORCH_BY_EXECUTORCH.items())
    return [
        f"Untried: executorch {executorch} with torch {torch}. The suite has been tried on {tried}. "
        "A new failure may come of the versions, and not of the backend."
    ]
