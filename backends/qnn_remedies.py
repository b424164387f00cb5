"""Lines for an export script that lead round a fault of QNN's."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

from edge_cts.backends.inspection.remedy_inspector import (
    Candidate,
    RemedyInspector,
    as_set,
    list_of_partitioners,
    run,
    where_they_go,
)
from edge_cts.backends.qnn_capture import qualcomm

_IMPORT = "from edge_cts.backends.qnn_reference import QnnReferencePartitioner"
_BY_REFERENCE = f"""\
# In the place of to_edge_transform_and_lower_to_qnn(module, inputs, compiler_specs), export the module,
# and call to_edge_transform_and_lower(program, partitioner=partitioners):
{_IMPORT}
partitioners = [QnnReferencePartitioner(compiler_specs)]"""
_DECOMPOSING = """\
# ExecuTorch refuses an operator that QNN keeps from being decomposed, and then does not take.
from executorch.backends.qualcomm.partition import qnn_partitioner
kept_whole = [op for op in qnn_partitioner.get_skip_decomp_table() if str(op) not in {ops}]
qnn_partitioner.get_skip_decomp_table = lambda: list(kept_whole)"""
_PARTITIONER = "partition.qnn_partitioner"
_SKIPS = "skip_node_op_set", "skip_node_id_set"


class QnnRemedies(RemedyInspector):
    """QNN's own flow makes its partitioner, so only an ExportRecipe has one to change."""

    reference_backend = "qnn-reference"

    def by_reference(self, backend: Any, precision: str) -> str:
        if not backend.recipe.export_recipe:
            return _BY_REFERENCE
        own = list_of_partitioners(backend)
        specs = f"compiler_specs = {own}[0].delegation_spec.compile_specs"
        return "\n".join([where_they_go(backend), _IMPORT, specs, f"{own} = [QnnReferencePartitioner(compiler_specs)]"])

    def leaving_out(self, backend: Any, precision: str, nodes: Sequence[Candidate], whole_operators: bool) -> str:
        skip = _SKIPS[not whole_operators]
        skipped = as_set({node.target if whole_operators else node.name for node in nodes})
        if backend.recipe.export_recipe:
            loop = f"for partitioner in {list_of_partitioners(backend)}:"
            lines = [where_they_go(backend), loop, f"    partitioner.{skip} |= {skipped}"]
        else:
            lines = [f"# Before to_edge_transform_and_lower_to_qnn(..., {skip}={skip}):", f"{skip} = {skipped}"]
        kept_whole = set(map(str, qualcomm(_PARTITIONER).get_skip_decomp_table())) & {node.op for node in nodes}
        if kept_whole:
            lines.append(_DECOMPOSING.format(ops=as_set(kept_whole)))
        return "\n".join(lines)

    @contextlib.contextmanager
    def following(self, script: str, backend: Any, precision: str) -> Iterator[None]:
        module, flow = qualcomm(_PARTITIONER), super().following if backend.recipe.export_recipe else self._own_flow
        # The lines may replace the table.
        restoring = patch.object(module, "get_skip_decomp_table", module.get_skip_decomp_table)
        with restoring, flow(script, backend, precision):
            yield

    def _own_flow(self, script: str, backend: Any, precision: str) -> contextlib.AbstractContextManager[Any]:
        from executorch.exir import to_edge_transform_and_lower

        names, utils = run(script, compiler_specs=backend.compile_specs(precision)), qualcomm("utils.utils")

        def plainly(programs: Any, *_: Any) -> Any:
            config = backend._edge_config
            return to_edge_transform_and_lower(programs, partitioner=names["partitioners"], compile_config=config)

        if "partitioners" in names:
            return patch.object(backend, "methods_to_edge", plainly)
        skips = {name: names[name] for name in _SKIPS if name in names}
        skipping = partial(utils.to_edge_transform_and_lower_to_qnn, **skips)
        return patch.object(utils, "to_edge_transform_and_lower_to_qnn", skipping)
