"""Which operator, pass or lowering a record is about, and the Core ATen overloads that it gives evidence on."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from edge_cts.reports.records import Record, Verdict


class Topic(NamedTuple):
    group: Literal["operator", "graph", "model", "pass", "lowering"]
    name: str


class Overload(NamedTuple):
    name: str
    passed: int
    failed: int


def topic_of(record: Record) -> Topic:
    """A graph of several operators counts for none of them: its verdict does not say which one was at fault."""
    path = record.id.split("/")
    if record.is_check:
        named = path[1:] or path
        # As in passes/BACKEND/PASS/... and passes/const_prop/...
        in_a_pipeline = named[0] in (record.backend, "edge", "to_executorch", "transforms")
        name = "/".join(named[: 2 if in_a_pipeline else 1])
        return Topic("pass" if record.kind == "pass" else "lowering", name)
    if record.of_model or record.kind == "latency":
        return Topic("model", record.id)
    operators = {_base_name(op) for op in record.ops}
    # As in conv2d/plain, opinfo/conv2d/3 and aten/add.Scalar.
    for step in path[:2]:
        if (name := _base_name(f"aten.{step}")) in operators:
            return Topic("operator", name)
    if len(operators) == 1:
        return Topic("operator", operators.pop())
    return Topic("graph", f"{path[0]}/*" if path[1:] else record.id)


@cache
def core_aten() -> dict[str, str]:
    """Each Core ATen overload, from its name in `Record.ops` to its name in PyTorch's list."""
    names = Path(__file__).with_name("core_aten.txt").read_text(encoding="utf-8").split()
    return {f"aten.{name}" if "." in name else f"aten.{name}.default": name for name in names}


def core_overloads(record: Record, topic: Topic) -> set[str]:
    """A pass shows that the case's subject was delegated, and says nothing of the permute beside it."""
    if topic.group != "operator":
        return set()
    core = core_aten()
    return {core[op] for op in record.ops if op in core and _base_name(op) == topic.name}


def coverage(records: Iterable[Record]) -> dict[str, list[Overload]]:
    """Every Core ATen overload, as failed, passed, declined or absent. One failure outweighs any number of passes."""
    seen = {name: Counter[Verdict]() for name in core_aten().values()}
    for record in records:
        for name in core_overloads(record, topic_of(record)):
            seen[name][record.verdict] += 1
    found: dict[str, list[Overload]] = {"failed": [], "passed": [], "declined": [], "absent": []}
    for name, counts in seen.items():
        passed, failed = counts[Verdict.PASS], sum(count for verdict, count in counts.items() if verdict.failed)
        standing = "failed" if failed else "passed" if passed else "declined" if counts[Verdict.DECLINED] else "absent"
        found[standing].append(Overload(name, passed, failed))
    return found


@cache
def _base_name(op: str) -> str:
    name = op.split(".")[1] if "." in op else op
    return name if name.endswith("__") else name.removesuffix("_")
