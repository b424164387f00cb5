"""Writes the published JSON Schemas of run.json and of a line of results.jsonl: python tools/results_schema.py"""

import json
from pathlib import Path
from typing import Any

from edge_cts import reports
from edge_cts.reports.records import Record
from edge_cts.reports.runs import FORMAT_VERSION, Run

FOLDER = Path(reports.__file__).parent / "schema"


def schemas() -> dict[str, dict[str, Any]]:
    run, record = Run.model_json_schema(), Record.model_json_schema()
    run["properties"]["format_version"]["const"] = FORMAT_VERSION
    return {
        f"{name}-{FORMAT_VERSION}.json": {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$id": f"urn:edge-cts:{name}:{FORMAT_VERSION}",
            **schema,
        }
        for name, schema in {"run": run, "record": record}.items()
    }


if __name__ == "__main__":
    for file, content in schemas().items():
        (FOLDER / file).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
