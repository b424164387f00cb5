"""Whether a device fits what QNN compiles for, and how QNN says that a device is not set up."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path

from edge_cts.backends.base import Platform, TargetNeeds, Unavailable
from edge_cts.backends.qnn_sdk import htp_needs

_OWN_SOC = "pass the device's own SoC as --backend-option soc=NAME"
_ONE_SDK = "point QNN_SDK_ROOT at the SDK that the runner was built with"
# None of these depends on the model. The first that matches is reported, so a cause stands before its effects.
_SETUP_FAULTS = {
    r"Failed to load skel|Unable to load Skel": (
        f"{_OWN_SOC}, which decides the Skel library, and see that the device lets this user run unsigned code on its "
        "DSP: the SDK's qnn-platform-validator tests that"
    ),
    r"Request feature (arch|vtcm size) with value \d+ unsupported": _OWN_SOC,
    r"Failed to create device_handle": f"{_OWN_SOC}; {_ONE_SDK}, which must know that SoC; or restart the device",
    r"Fail to load Qnn (system )?library|Failed to create backend_handle": _ONE_SDK,
}


def needs_on(platform: Platform, soc: str, htp_versions: Mapping[str, int], sdk: Path) -> TargetNeeds | None:
    """`soc` is the one that programs are compiled for, and `htp_versions` ExecuTorch's table of them all."""
    if platform.soc and not platform.emulated:
        _require_same_soc(platform.soc, soc, htp_versions)
    needs = htp_needs(sdk, platform, int(htp_versions[soc])) if soc in htp_versions else None
    return dataclasses.replace(needs, setup_faults=_SETUP_FAULTS) if needs and not needs.emulated else needs


def _require_same_soc(reported: str, soc: str, known: Collection[str]) -> None:
    """One version of the HTP is not enough: a program is also compiled for the size of its on-chip memory."""
    if reported in known:
        if reported != soc:
            cause = f"the device's SoC is {reported}, and programs are compiled for {soc}"
            raise Unavailable(cause, f"pass --backend-option soc={reported}")
        return
    # A variant, such as SM8750P, has a suffix.
    base = next((name for name in known if reported.upper().startswith(name)), None)
    condition = f"if its HTP is that of {base}" if base else f"if it has the HTP of one of {', '.join(sorted(known))}"
    name = base or "NAME"
    remedy = f"{condition}, end the target's name in ?soc={name} and pass --backend-option soc={name}"
    otherwise = "" if base else "; a device without Qualcomm's HTP cannot run this backend"
    raise Unavailable(
        f"the device's SoC is {reported}, which ExecuTorch's QNN backend does not know", remedy + otherwise
    )
