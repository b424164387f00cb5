"""Makes up the results of a certification run, for the tests of what is done with them."""

from datetime import UTC, date, datetime

import tomli_w
import typer
from typer.testing import CliRunner

from edge_cts.commands.certify import certify
from edge_cts.commands.verify import verify
from edge_cts.reports.certification import archive
from edge_cts.reports.certification.issuing import issue, log_path, run_options
from edge_cts.reports.certification.manifest import parse_manifest
from edge_cts.reports.certification.outcome import required_slots
from edge_cts.reports.certification.own_profile import names_a_file, parse_own_profile
from edge_cts.reports.certification.profile import load_profile, source_name
from edge_cts.reports.records import Record
from edge_cts.reports.runs import BackendInfo, Run, TargetInfo
from edge_cts.reports.writing import ResultsWriter

CLAIM = {
    "vendor": "Acme",
    "product": "Rocket 1",
    "backend": "acme",
    "targets": ["host"],
    "precisions": ["fp32"],
    "profiles": ["vision@1"],
}


def waiver(*cases, verdict="wrong-result", **more):
    given = {"reason": "It rounds twice.", "link": "https://example.com/1", "expires": date(2999, 1, 1)}
    return {"cases": list(cases), "verdict": verdict, **given, **more}


class Claim:
    """A manifest, and a run in which every case passed. Change `run` and `records` to make it otherwise."""

    def __init__(self, own_profile=b"", **keys):
        self.content = tomli_w.dumps(CLAIM | keys).encode()
        self.manifest = parse_manifest("manifest.toml", self.content)
        self.profiles = [
            parse_own_profile(name, own_profile) if names_a_file(name) else load_profile(name)
            for name in self.manifest.profiles
        ]
        self.info = BackendInfo(precisions=list(self.manifest.precisions), versions={"acme": "1"})
        self.run = Run(suite_version="0.1.0", started=datetime.now(UTC), seed=0)
        own = (group for profile in self.profiles if profile.is_own for group in profile.groups)
        self.run.sources = {source_name(group.module, id): "0" * 16 for group in own for id in group.cases}
        self.run.backends[self.manifest.backend] = self.info
        self.run.targets = {name: TargetInfo(cpu="Z80") for name in self.manifest.targets}
        self.records = [
            Record(
                **slot._asdict(),
                kind="pass" if slot.implementation else "execution",
                backend=self.manifest.backend,
                verdict="pass",
                delegated=1,
            )
            for slot in required_slots(self.manifest, [each.defined_by(self.run.sources) for each in self.profiles])
        ]

    def change(self, ids, where=lambda record: True, **fields):
        """`ids` is a list of them, or None for all."""
        self.records = [
            Record(**record.model_dump() | fields) if (ids is None or record.id in ids) and where(record) else record
            for record in self.records
        ]
        return self

    def write(self, folder, shard=(1, 1), complete=True):
        run = self.run.model_copy(
            update={"options": self.run.options | run_options(self.manifest, self.profiles, shard)}
        )
        writer = ResultsWriter(folder, run)
        for record in self.records[shard[0] - 1 :: shard[1]]:
            writer.append(record)
        writer.close(complete)
        log_path(folder, run).write_text(f"the log of shard {shard[0]}\n")
        return folder

    def issue(self, *folders, key=None):
        return issue(folders, self.content, self.manifest, self.profiles, key)


def members_of(packed):
    """Without the checksums and signature, which `archive.pack` makes anew."""
    return {name: content for name, content in archive.unpack(packed).members.items() if "SHA256SUMS" not in name}


def invoke(*arguments):
    """In this process. A UsageError is raised, as it is to `main`."""
    app = typer.Typer()
    app.command()(certify)
    app.command()(verify)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
