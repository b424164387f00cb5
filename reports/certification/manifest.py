"""What a vendor claims: the manifest, and its waivers. docs/certification.md describes each key."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports import toml_files
from edge_cts.reports.certification.own_profile import names_a_file, parse_own_profile
from edge_cts.reports.certification.profile import Profile, load_profile, released
from edge_cts.reports.toml_files import LowerNames, Names, Text

FORMAT_VERSION = 1
MOST_WAIVERS, MOST_TARGETS, MOST_OWN_PROFILES, SIZE_LIMIT = 1000, 64, 8, 256 * 1024


def _web_address(link: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]\S*", link):
        raise ValueError(f"must be the address of the defect's report, starting with https://, not {link!r}")
    return link


Excusable = Literal["wrong-result", "lowering-error", "load-error", "run-error", "crash", "timeout", "declined"]


class Waiver(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    cases: Annotated[Names, Field(min_length=1, examples=['["gelu/*"]'])]
    verdict: Annotated[Excusable, Field(examples=['"wrong-result"'])]
    reason: Annotated[Text, Field(examples=['"The builder ignores an argument."'])]
    link: Annotated[Text, AfterValidator(_web_address), Field(examples=['"https://example.com/issues/1"'])]
    expires: Annotated[date, Field(examples=["2030-12-31"])]  # the last day on which it holds, in UTC
    precisions: LowerNames = ()
    targets: Names = ()

    def excuses(self, case_id: str, verdict: str, precision: str | None, target: str) -> bool:
        return (
            verdict == self.verdict
            and (not self.precisions or precision in self.precisions)
            and (not self.targets or any(fnmatch.fnmatchcase(target, pattern) for pattern in self.targets))
            and any(fnmatch.fnmatchcase(case_id, pattern) for pattern in self.cases)
        )


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = FORMAT_VERSION
    vendor: Annotated[Text, Field(examples=['"Acme"'])]
    product: Annotated[Text, Field(examples=['"Acme NPU SDK 2.1"'])]
    backend: Annotated[Text, Field(examples=['"acme"'])]
    targets: Annotated[Names, Field(min_length=1, max_length=MOST_TARGETS, examples=['["host"]'])]
    precisions: Annotated[LowerNames, Field(min_length=1, max_length=64, examples=['["fp32"]'])]
    profiles: Annotated[Names, Field(min_length=1, examples=['["vision"]'])]
    backend_options: dict[str, str] = {}
    waiver: Annotated[tuple[Waiver, ...], Field(max_length=MOST_WAIVERS)] = ()

    def among(self, backends: Iterable[str]) -> Self:
        """With its backend spelt as it is there."""
        return self.model_copy(update={"backend": spelt_as(self.backend, backends)})

    def expired_waivers(self, day: date) -> list[str]:
        return [
            f"waiver {number} ({waiver.cases[0]}) expired on {waiver.expires}"
            for number, waiver in enumerate(self.waiver, 1)
            if waiver.expires < day
        ]

    @property
    def own_profiles(self) -> list[str]:
        """The files among its profiles."""
        return list(filter(names_a_file, self.profiles))

    def check_precisions(self, known: Collection[str]) -> None:
        """Raises ValueError."""
        of_waivers = {f"waiver {number} precisions": each.precisions for number, each in enumerate(self.waiver, 1)}
        for key, names in ({"precisions": self.precisions} | of_waivers).items():
            for number, name in enumerate(names, 1):
                if name not in known:
                    advice = f"{toml_files.suggestion(name, known)} (one of your own needs a profile of your own)"
                    raise ValueError(f"{key} {number}: unknown precision {name[:80]!r}; {advice}")

    def check_claims(self, profiles: Sequence[Profile]) -> None:
        """Raises ValueError for a claim that no case would put to the test."""
        self.check_precisions([*PRECISIONS, *(each.name for profile in profiles for each in profile.own_precisions)])
        for name, count in Counter(profile.name for profile in profiles).items():
            if count > 1:
                raise ValueError(f"profiles: {name} is listed twice; keep one")
        for profile in profiles:
            if not profile.covered(self.precisions):
                covered = ", ".join(profile.allowances)
                raise ValueError(f"precisions: {profile.name} needs one of {covered}; add one, or drop that profile")
            if others := [target for target in self.targets if not profile.is_for(target)]:
                raise ValueError(f"targets: {profile.name} is only for {', '.join(profile.targets)}, not {others[0]}")
        for precision in self.precisions:
            if not any(precision in profile.allowances for profile in profiles):
                fitting = dict.fromkeys(p.name for p in map(load_profile, released()) if precision in p.allowances)
                remedy = f"drop it, or claim {' or '.join(fitting)}"
                raise ValueError(f"precisions: no profile that is claimed covers {precision}; {remedy}")


def spelt_as(backend: str, known: Iterable[str]) -> str:
    """A name is taken in any letter case, but module:Class is Python's."""
    alike = [name for name in known if name.lower() == backend.lower()]
    return alike[0] if alike and backend not in alike and ":" not in backend else backend


def parse_manifest(name: object, content: bytes) -> Manifest:
    toml_files.refuse_if_costly(name, content, SIZE_LIMIT)
    manifest = toml_files.parse(name, content, Manifest, FORMAT_VERSION)
    if len(manifest.own_profiles) > MOST_OWN_PROFILES:
        raise toml_files.BadFile(f"{name}: profiles: at most {MOST_OWN_PROFILES} may be files of your own")
    return manifest


def read_claim(path: Path, today: date) -> tuple[bytes, Manifest, list[Profile]]:
    """For a run that is about to be made. Raises BadFile."""
    content = toml_files.read_bytes(path)
    manifest = parse_manifest(path, content)
    try:
        profiles = [_claimed_profile(name, path.parent) for name in manifest.profiles]
    except ValueError as error:
        raise toml_files.BadFile(f"{path}: profiles: {error}") from error
    try:
        manifest.check_claims(profiles)
    except ValueError as error:
        raise toml_files.BadFile(f"{path}: {error}") from error
    if expired := manifest.expired_waivers(today):
        raise toml_files.BadFile(f"{path}: {expired[0]}; remove it, or give it a later date in expires")
    return content, manifest, profiles


def _claimed_profile(claimed: str, folder: Path) -> Profile:
    if names_a_file(claimed):
        path = folder / os.path.expanduser(claimed)  # noqa: PTH111
        return parse_own_profile(path, toml_files.read_bytes(path))
    if "/" in claimed:
        raise ValueError(f'claim a profile of your own by its file, such as "camera.toml", not as {claimed!r}')
    return load_profile(claimed)


def starter_manifest(
    backend: str, precisions: Sequence[str], options: dict[str, str], limits: Sequence[str] = ()
) -> str:
    """It claims `vision` on the host or, for a backend that has no float precision, `quantized`."""
    newest = {profile.name: profile for profile in map(load_profile, released())}
    claimed = newest["vision" if newest["vision"].covered(precisions) else "quantized"]
    choices = "".join(_choice(profile, limits) for profile in newest.values())
    return f"""\
# Certify with: edge-cts certify THIS_FILE --output certificate.zip
format = {FORMAT_VERSION}

# These two stand on the certificate's face.
vendor = "Unnamed vendor"
{_line("product", backend)}

# As for --backend and --target, such as "qemu-aarch64:cortex-a53" or "ssh://user@board".
{_line("backend", backend)}
targets = ["host"]

# The backend has {", ".join(precisions)}. Each profile is run at those listed here that it covers.
precisions = ["{(claimed.covered(precisions) or precisions)[0]}"]

# A name means its newest version, and "vision@1" that version. "camera.toml" is a profile of your own.
{choices}profiles = ["{claimed.name}"]

# As for --backend-option.
[backend_options]
{tomli_w.dumps(options)}
# A waiver excuses one verdict on the cases that it names. They stay on the certificate's face, and at most
# {claimed.waiver_cap_percent}% of a profile may be waived. Add `precisions` or `targets` to narrow one.
# [[waiver]]
# cases = ["gelu/approximate_tanh"]
# verdict = "wrong-result"
# reason = "The builder ignores the argument 'approximate'."
# link = "https://example.com/issues/1"
# expires = {date.today().year + 1}-12-31
"""


def _choice(profile: Profile, limits: Sequence[str]) -> str:
    barred = ", ".join(limit for limit in limits if limit not in profile.limits)
    barred = barred and f"; does not permit {barred}"
    return f"#   {profile.name:<15} {profile.summary} ({', '.join(profile.allowances)}{barred})\n"


def _line(key: str, value: str) -> str:
    return tomli_w.dumps({key: value}).strip()
