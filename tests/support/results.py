"""Made-up results for the tests of reports, and the commands that read them, called in this process."""

import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from edge_cts import cli
from edge_cts.reports.records import Record
from edge_cts.reports.runs import Run

# Written by edge-cts 0.1.0 on XNNPACK, with the folders taken out of a traceback. It must never change.
FORMAT_1 = Path(__file__).parents[1] / "reports" / "format_1"
HOSTILE = '</script><img src=x onerror="window.owned=1"> **b** [l](http://a.b) `c` | ]]> &amp; \\| \x00\x1b[31m'


def a_run(**fields):
    usual = {"suite_version": "0.1.0", "started": "2026-01-01T00:00:00Z", "seed": 0, "complete": True}
    return Run(**usual | {"options": {"level": "standard"}} | fields)


def a_record(id="relu/plain", verdict="pass", **fields):
    usual = {"kind": "execution", "backend": "npu", "precision": "fp32", "target": "host", "delegated": 1.0}
    about = {"ops": [f"aten.{id.partition('/')[0]}.default"], "command": f"edge-cts run --case {id}"}
    return Record(id=id, verdict=verdict, **usual | about | fields)


def a_model(id="net", ms=None, error=None, more=(), **fields):
    """As `check` records it."""
    metrics = {"latency_ms": ms, "relative_rms_error": error, "program_bytes": 2**21, **dict(more)}
    usual = {"tags": ["model"], "ops": [], "command": f"edge-cts check {id}.py --backend npu", "metrics": metrics}
    return a_record(id, **usual | fields)


def hostile_results():
    """Every field that a backend or a vendor can fill holds markup."""
    texts = dict.fromkeys(("backend", "precision", "target", "detail", "culprit"), HOSTILE)
    texts |= {
        "confirmation": {"confirmed": True, "detail": HOSTILE},
        "remedies": [{"summary": HOSTILE, "script": HOSTILE}],
        "resembles": [dict.fromkeys(("cause", "summary", "example", "likeness"), HOSTILE)],
        "layers": [{"number": 1, "label": HOSTILE, "wrong": True, "first_wrong": True}],
        "command": shlex.join(["edge-cts", "check", HOSTILE]),
    }
    more = {"ops": [HOSTILE], "tags": [HOSTILE, "model"], "backend_options": {HOSTILE: HOSTILE}}
    run = a_run(
        suite_version=HOSTILE,
        options={"keyword": HOSTILE},
        not_run={HOSTILE: f"{HOSTILE}\n# heading"},
        backends={HOSTILE: {"precisions": [], "emulated": True, "emulation_note": HOSTILE}},
        known_defects={HOSTILE: {HOSTILE: HOSTILE}},
    )
    return run, [
        a_record(HOSTILE, "wrong-result", **texts, **more),
        a_record(HOSTILE, "crash", kind="pass", implementation=HOSTILE, known_defect=HOSTILE, **texts),
        a_record(HOSTILE, kind="latency", metrics={"latency_ms": 1, HOSTILE: 2}, **texts),
    ]


def store(folder, records, **fields):
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(a_run(**fields).model_dump_json(), encoding="utf-8")
    (folder / "results.jsonl").write_text("".join(each.model_dump_json() + "\n" for each in records), encoding="utf-8")
    return folder


def call(capsys, *arguments):
    argv = ["edge-cts", *map(str, arguments)]
    with mock.patch.multiple(sys, argv=argv, path=[*sys.path]), pytest.raises(SystemExit) as exit:
        cli.main()
    out, err = capsys.readouterr()
    return SimpleNamespace(status=exit.value.code, out=out, err=err)
