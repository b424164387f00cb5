"""Repeats a random sample of a certificate's cases."""

import random
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from edge_cts.backends.registry import known_backends
from edge_cts.certification.must_pass import refuse_if_changed, run_slot
from edge_cts.certification.running import claimed, select_all
from edge_cts.conformance.errors import UsageError
from edge_cts.conformance.harness.runner import Runner
from edge_cts.conformance.harness.selection import split_commas
from edge_cts.conformance.harness.settings import HOST
from edge_cts.reports.certification.certificate import Certificate
from edge_cts.reports.certification.manifest import spelt_as
from edge_cts.reports.certification.outcome import precision_problems, required_slots, slot_of, standing
from edge_cts.reports.certification.withholding import local_options
from edge_cts.reports.records import Record, Verdict


@dataclass(frozen=True)
class Repeat:
    recorded: Record
    then: Verdict
    now: Verdict
    why: str

    @property
    def agrees(self) -> bool:
        """A defect such as a stray write may fail in another way each time."""
        return self.then == self.now or (self.then.failed and self.now.failed)


def rerun(
    certificate: Certificate,
    trusted: Collection[str],
    count: int,
    backend: str | None,
    targets: list[str] | None,
    runners: list[str] | None,
) -> Iterator[Repeat]:
    """A certificate is someone else's file, so it alone never chooses a module to import or a machine to reach.

    `trusted` holds the digests of the profiles whose files the reviewer gave.
    """
    manifest, targets = certificate.manifest, split_commas(targets) or [HOST]
    recorded_info = certificate.run.backends[manifest.backend]
    if backend is not None and spelt_as(backend, [manifest.backend]) != manifest.backend:
        raise UsageError(f"the certificate is of the backend {manifest.backend!r}, not {backend!r}")
    if backend is None and manifest.backend not in known_backends():
        remedy = "if you trust that module, name it with --backend" if ":" in manifest.backend else "install it"
        raise UsageError(f"--rerun needs the backend {manifest.backend!r}: {remedy}")
    options = local_options(recorded_info.options)
    if backend is None and any(re.search("[:/]", value) for value in options.values()):
        doubt = f"its backend options may name code to load: {options}"
        raise UsageError(f"--rerun: {doubt}; if you trust them, name the backend with --backend")
    if not set(targets) <= set(manifest.targets):
        raise UsageError(f"--rerun: name with --target one of the certificate's targets: {list(manifest.targets)}")
    for profile in certificate.own_profiles:
        if (modules := {group.module for group in profile.groups if group.module}) and profile.digest not in trusted:
            remedy = "if you trust them, give that profile's file with --profile"
            raise UsageError(f"--rerun: {profile.label} has cases in the modules {sorted(modules)}; {remedy}")
    request = claimed(manifest, options, target=targets, runner=runners, seed=certificate.run.seed)
    refuse_if_changed(manifest, certificate.profiles)

    required = required_slots(manifest, certificate.profiles)
    candidates = [record for record in certificate.records if slot_of(record).target in (None, *targets)]
    # Not seeded: a vendor must not be able to foresee the sample.
    sample = random.SystemRandom().sample(candidates, min(count, len(candidates)))
    with Runner(request.settings) as runner:
        info = select_all(runner, request).backends[manifest.backend]
        if unclaimed := {*info.allowances, *info.limits} - {*recorded_info.allowances, *recorded_info.limits}:
            raise UsageError(f"the backend here is not the one certified: it declares {', '.join(sorted(unclaimed))}")
        for problem in precision_problems(manifest, certificate.profiles, info):
            raise UsageError(f"the backend here is not the one certified: {problem}")
        other_versions = "".join(
            f"; {name} is {version} here, and was {recorded_info.versions.get(name)}"
            for name, version in info.versions.items()
            if version != recorded_info.versions.get(name)
        )
        for recorded in sample:
            now, why = standing(run_slot(runner, manifest.backend, required, slot_of(recorded)), info)
            yield Repeat(recorded, standing(recorded, recorded_info)[0], now, why + other_versions)
