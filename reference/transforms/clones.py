"""Clone removal.

The rule
    Where nothing is updated in place, a clone has its source's values for ever, so its users can read the source.

When it applies
    To a clone that is laid out like its source. One that is returned, itself or as a view, stays if its source's memory
    is an input, a constant or returned as well: each output must have memory of its own.

What it preserves
    Every result exactly, its layout, and that writing to an output changes nothing else.
"""

from edge_cts.reference.transforms.memory import can_stand_for
from edge_cts.reference.transforms.nodes import operand
from edge_cts.reference.transforms.rewriting import Rewriter, transformation


@transformation
def remove_clones(rewriter: Rewriter) -> None:
    for clone in rewriter.visit("clone"):
        if can_stand_for(operand(clone), clone):
            rewriter.replace(clone, operand(clone))
