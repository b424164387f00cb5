"""What a certificate holds, and what it states."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from pydantic import AwareDatetime, BaseModel

from edge_cts.reports.certification.manifest import MOST_OWN_PROFILES, Manifest
from edge_cts.reports.certification.outcome import Outcome, Result, assess
from edge_cts.reports.certification.profile import Profile
from edge_cts.reports.records import Record
from edge_cts.reports.runs import RECORDS_FILE, REPORT_FILE, RUN_FILE, Run

# The first has no limits and nothing of a vendor's own. It is still written where it will do, for older readers.
FIRST_FORMAT, FORMAT_VERSION = 1, 2
STATEMENT_FILE, MANIFEST_FILE, FACE_FILE = "certificate.json", "manifest.toml", "certificate.html"
LATENCY_FILE, LOG_FILE = "latency.jsonl", "run.log"
MEMBERS = STATEMENT_FILE, FACE_FILE, MANIFEST_FILE, RUN_FILE, RECORDS_FILE, LATENCY_FILE, LOG_FILE, REPORT_FILE
PROFILE_FILES = tuple(f"profile-{number}.toml" for number in range(1, MOST_OWN_PROFILES + 1))
# By its name alone, so that no run.json can make another pass for one.
_OUR_TARGET = re.compile(r"host|native(\?.*)?|qemu-(aarch64|x86_64):.+|(ssh|adb)://.*")


class StatedOutcome(BaseModel):
    profile: str
    target: str
    precisions: list[str]
    emulated: bool
    outcome: Outcome


class Statement(BaseModel):
    """certificate.json. `verify` takes the date and the profiles' versions from it, and checks all the rest."""

    format_version: int = FORMAT_VERSION
    issued: AwareDatetime
    vendor: str
    product: str
    backend: str
    profiles: dict[str, str]  # the digest of each, by a label such as vision@1
    limits: list[str] = []
    own_profiles: list[str] = []  # those that are the vendor's, and not ours
    own_targets: list[str] = []
    outcomes: list[StatedOutcome]


@dataclass(frozen=True)
class Certificate:
    manifest: Manifest
    profiles: list[Profile]
    run: Run
    records: list[Record]
    issued: datetime
    signer: str | None = None  # the fingerprint of the key
    latency: Sequence[Record] = ()

    @cached_property
    def results(self) -> list[Result]:
        return assess(self.manifest, self.profiles, self.run, self.records)

    @property
    def outcome(self) -> Outcome:
        """The worst of all."""
        return max((result.outcome for result in self.results), key=list(Outcome).index)

    @property
    def limits(self) -> list[str]:
        """Those that the backend declares."""
        return self.run.backends[self.manifest.backend].limits

    @property
    def own_profiles(self) -> list[Profile]:
        return [profile for profile in self.profiles if profile.is_own]

    @property
    def own_targets(self) -> list[str]:
        return [name for name in self.manifest.targets if not _OUR_TARGET.fullmatch(name)]

    @property
    def unused_waivers(self) -> list[int]:
        used = {number for result in self.results for finding in result.findings for number in finding.waivers}
        return [number for number in range(1, len(self.manifest.waiver) + 1) if number not in used]

    @property
    def emulation(self) -> dict[str, str]:
        """For each emulated target, what stood in for the real thing."""
        note = self.run.backends[self.manifest.backend].emulation_note
        emulated = (result.target for result in self.results if result.emulated)
        return {
            name: self.run.targets[name].emulator or note or "the kernels are not the product's" for name in emulated
        }

    def statement(self) -> Statement:
        return Statement(
            format_version=FORMAT_VERSION if self.limits or self.own_profiles or self.own_targets else FIRST_FORMAT,
            issued=self.issued,
            vendor=self.manifest.vendor,
            product=self.manifest.product,
            backend=self.manifest.backend,
            profiles={profile.label: profile.digest for profile in self.profiles},
            limits=self.limits,
            own_profiles=[profile.label for profile in self.own_profiles],
            own_targets=self.own_targets,
            outcomes=[
                StatedOutcome(
                    profile=result.profile.label,
                    target=result.target,
                    precisions=result.precisions,
                    emulated=result.emulated,
                    outcome=result.outcome,
                )
                for result in self.results
            ],
        )
