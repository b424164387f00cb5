"""For builders that follow ExecuTorch's convention: `get_node_visitors` gives objects with a `define_node`."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram

from edge_cts.backends.inspection.builder_inspector import Build, Builder, Recording


def observing_visitors(
    module: Any, op_set: str, recording: Recording, adapt: Callable[[Build], Build] = lambda define: define
) -> Any:
    """A context manager. `module` calls `get_node_visitors`, and `adapt` makes a `define_node` give its ops."""
    get_visitors = module.get_node_visitors

    def get_observed_visitors(program: ExportedProgram, *args: Any, **kwargs: Any) -> Any:
        visitors = get_visitors(program, *args, **kwargs)
        for op, visitor in visitors.items():
            builder = Builder(op_set, type(visitor).__name__, op)
            visitor.define_node = recording.observed(adapt(visitor.define_node), builder, program)
        return visitors

    return patch.object(module, "get_node_visitors", get_observed_visitors)


def replacing_visitors(
    module: Any, ops: Collection[str], builder_for: Callable[[Any], Build]
) -> AbstractContextManager[Any]:
    """The visitors of these operators get another `define_node`, whatever their classes by then."""
    get_visitors = module.get_node_visitors

    def get_changed_visitors(*args: Any, **kwargs: Any) -> Any:
        visitors = get_visitors(*args, **kwargs)
        for op in ops:
            visitors[op].define_node = builder_for(visitors[op])
        return visitors

    return patch.object(module, "get_node_visitors", get_changed_visitors)
