"""What a vendor claims: the manifest, and its waivers. docs/certification.md describes each key."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from edge_cts.reference.precision import PRECISIONS
from edge_cts.reports import toml_files
from edge_cts.reports.certification.profile import Profile, load_profile, released

FORMAT_VERSION = 1
MOST_WAIVERS, MOST_TARGETS, SIZE_LIMIT = 1000, 64, 256 * 1024
# A key of four parts or more. No manifest has one, and tomllib's memory grows with the square of their number.
_DEEP_KEY = re.compile(
    rb"""(?mx) ^ (?:\xef\xbb\xbf)? [\ \t\[]*+
    (?: (?: [\w-]++ | "(?:[^"\\\n]|\\.)*+" | '[^'\n]*+' ) [\ \t]*+ (?: \.[\ \t]*+ | (?=[=\]]) ) ){4,}+ [=\]]"""
)


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is listed twice; keep one")
    return names


def _precision(name: str) -> str:
    if name.lower() not in PRECISIONS:
        raise ValueError(f"unknown precision {name!r}; {toml_files.suggestion(name, PRECISIONS)}")
    return name.lower()


def _web_address(link: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]\S*", link):
        raise ValueError(f"must be the address of the defect's report, starting with https://, not {link!r}")
    return link


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Text, ...], AfterValidator(_distinct)]
Precisions = Annotated[tuple[Annotated[Text, AfterValidator(_precision)], ...], AfterValidator(_distinct)]
Excusable = Literal["wrong-result", "lowering-error", "load-error", "run-error", "crash", "timeout", "declined"]


class Waiver(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    cases: Annotated[Names, Field(min_length=1, examples=['["gelu/*"]'])]
    verdict: Annotated[Excusable, Field(examples=['"wrong-result"'])]
    reason: Annotated[Text, Field(examples=['"The builder ignores an argument."'])]
    link: Annotated[Text, AfterValidator(_web_address), Field(examples=['"https://example.com/issues/1"'])]
    expires: Annotated[date, Field(examples=["2030-12-31"])]  # the last day on which it holds, in UTC
    precisions: Precisions = ()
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
    precisions: Annotated[Precisions, Field(min_length=1, examples=['["fp32"]'])]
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

    def check_claims(self, profiles: Sequence[Profile]) -> None:
        """Raises ValueError for a claim that no case would put to the test."""
        for name, count in Counter(profile.name for profile in profiles).items():
            if count > 1:
                raise ValueError(f"profiles: {name} is listed twice; keep one")
        for profile in profiles:
            if not profile.covered(self.precisions):
                covered = ", ".join(profile.allowances)
                raise ValueError(f"precisions: {profile.name} needs one of {covered}; add one, or drop that profile")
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
    if len(content) > SIZE_LIMIT:
        raise toml_files.BadFile(f"{name} is too large: the limit is {SIZE_LIMIT // 1024} KB")
    if deep := _DEEP_KEY.search(content):
        raise toml_files.BadFile(f"{name}: unknown key {deep[0][:40].decode(errors='replace').strip()}")
    return toml_files.parse(name, content, Manifest, FORMAT_VERSION)


def read_claim(path: Path, today: date) -> tuple[bytes, Manifest, list[Profile]]:
    """For a run that is about to be made. Raises BadFile."""
    content = toml_files.read_bytes(path)
    manifest = parse_manifest(path, content)
    try:
        profiles = [load_profile(name) for name in manifest.profiles]
    except ValueError as error:
        raise toml_files.BadFile(f"{path}: profiles: {error}") from error
    try:
        manifest.check_claims(profiles)
    except ValueError as error:
        raise toml_files.BadFile(f"{path}: {error}") from error
    if expired := manifest.expired_waivers(today):
        raise toml_files.BadFile(f"{path}: {expired[0]}; remove it, or give it a later date in expires")
    return content, manifest, profiles


def starter_manifest(backend: str, precisions: Sequence[str], options: dict[str, str]) -> str:
    """It claims `vision` on the host or, for a backend that has no float precision, `quantized`."""
    newest = {profile.name: profile for profile in map(load_profile, released())}
    claimed = newest["vision" if newest["vision"].covered(precisions) else "quantized"]
    choices = "".join(f"#   {p.name:<15} {p.summary} ({', '.join(p.allowances)})\n" for p in newest.values())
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
precisions = ["{claimed.covered(precisions)[0]}"]

# A name means its newest version, and "vision@1" that version.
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


def _line(key: str, value: str) -> str:
    return tomli_w.dumps({key: value}).strip()
