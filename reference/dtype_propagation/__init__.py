"""Gives the tensors of a TorchScript graph their dtypes. docs/lookup/dtype-propagation.md describes it."""

from edge_cts.reference.dtype_propagation.analysis import DtypeConflict, propagate_dtypes

__all__ = ["DtypeConflict", "propagate_dtypes"]
