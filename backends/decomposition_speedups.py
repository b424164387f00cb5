"""Patches that make `run_decompositions` cheaper, on the terms of `torch_speedups`.

Before it looks at the graph, each call sorts and overrides every composite operator that torch has.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

_Kernels = dict[Any, Callable[..., Any]]


def prepare_decompositions_once() -> None:
    _remember_composite_operators()
    _remember_decompositions()
    _remember_overrides()
    _register_kernels_directly()
    _override_host_kernels_only()
    _share_empty_seeds()


def _remember_composite_operators() -> None:
    """Each decomposition scans the whole dispatcher once for every namespace. Scan again only if it has grown."""
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    scan = utils._collect_all_valid_cia_ops
    by_size = functools.lru_cache(maxsize=1)(lambda dispatcher_size: scan())
    # Even to count its operators is slow.
    by_signs = functools.lru_cache(maxsize=1)(lambda signs: by_size(len(torch._C._dispatch_get_all_op_names())))
    for module in (utils, decomp_utils, exported_program):
        vars(module)["_collect_all_valid_cia_ops"] = lambda: by_signs(_signs_of_new_operators())
    # What a custom operator may do depends on its kernels, which can come later.
    general, is_aten = utils._check_valid_to_preserve, functools.cache(utils._is_aten_op)
    of_aten = functools.cache(general)
    vars(utils)["_check_valid_to_preserve"] = lambda op: of_aten(op) if is_aten(op) else general(op)
    vars(decomp_utils)["_is_aten_op"] = is_aten


def _signs_of_new_operators() -> tuple[int, ...]:
    """However an operator was registered, a graph can hold it only after it was looked up in its namespace."""
    namespaces = (getattr(torch.ops, name) for name in torch.ops._dir if name != "aten")
    looked_up = sum(len(each._dir) for each in namespaces if isinstance(each, torch._ops._OpNamespace))
    return looked_up, len(sys.modules), len(torch.ops.loaded_libraries), len(torch.library._defs)


def _remember_decompositions() -> None:
    """Each table is picked from the registry anew, with a new function for each composite operator's C++ kernel."""
    from torch import _decomp
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    general, key = utils._get_decomp_for_cia, torch._C.DispatchKey.CompositeImplicitAutograd
    native = functools.cache(general)

    def decomposition(op: Any) -> Any:
        return general(op) if key in op.py_kernels else native(op)

    for module in (decomp_utils, exported_program):
        vars(module)["_get_decomp_for_cia"] = decomposition
    pick, registry = _decomp._core_aten_decompositions_post_autograd, _decomp.decomposition_table
    picked = functools.lru_cache(maxsize=1)(lambda registry_size: pick())
    vars(_decomp)["_core_aten_decompositions_post_autograd"] = lambda: picked(len(registry)).copy()


@dataclass(frozen=True)
class _Override:
    usual: _Kernels  # what it was made from
    kernels: _Kernels
    fake_rule: Callable[..., Any]


def _remember_overrides() -> None:
    """torch makes each operator's six kernels once. After that its table is only exchanged."""
    from torch._subclasses import fake_impls
    from torch.export import exported_program

    general, rules = exported_program._override_composite_implicit_decomp, fake_impls.op_implementations_dict
    made: dict[tuple[int, int], _Override] = {}  # It keeps the operator and its decomposition alive.

    @contextlib.contextmanager
    def overridden(decompositions: _Kernels) -> Iterator[None]:
        exchanged, others, with_rules = [], {}, set(map(id, rules))
        for op, decomposition in decompositions.items():
            known = made.get((id(op), id(decomposition)))
            if known and known.usual == op.py_kernels and id(op) not in with_rules:
                exchanged.append((op, op.py_kernels, known))
            else:
                others[op] = decomposition
        usual = {op: dict(op.py_kernels) for op in others if id(op) not in with_rules}
        with general(others):
            for op, kernels in usual.items():
                made[id(op), id(others[op])] = _Override(kernels, dict(op.py_kernels), rules[op])
            try:
                for op, _, known in exchanged:
                    op.py_kernels = dict(known.kernels)
                    op._dispatch_cache.clear()
                    fake_impls.register_op_impl(op)(known.fake_rule)
                yield
            finally:
                for op, kernels, _ in exchanged:
                    op.py_kernels = kernels
                    op._dispatch_cache.clear()
                    fake_impls._deregister_op_impl(op)

    vars(exported_program)["_override_composite_implicit_decomp"] = overridden


def _register_kernels_directly() -> None:
    """Most of py_impl's time goes on evaluating an inner function's annotations, 12,000 times a decomposition."""
    general = torch._ops.OperatorBase.py_impl

    def register(op: Any, key: Any, kernel: Any) -> Any:
        op.py_kernels[key] = kernel
        op._dispatch_cache.clear()
        return kernel

    def py_impl(op: Any, k: Any) -> Callable[..., Any]:
        ordinary = type(k) is torch._C.DispatchKey and k is not python_key and k not in op.py_kernels
        return functools.partial(register, op, k) if ordinary else general(op, k)

    python_key = torch._C.DispatchKey.Python
    torch._ops.OperatorBase.py_impl = py_impl  # type: ignore[method-assign, assignment]


def _override_host_kernels_only() -> None:
    """Each decomposition overrides every composite operator for 21 dispatch keys, of which a CPU build reaches four."""
    from torch.export import exported_program

    if torch.accelerator.current_accelerator() is None:
        for keys in (
            exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
            exported_program._BACKEND_KEYS_TO_OVERRIDE,
        ):
            keys[:] = [key for key in keys if key.name.endswith(("CPU", "Meta"))]


def _share_empty_seeds() -> None:
    """Each decomposition makes twelve empty fake tensors, which say that CUDA's generator has not been given a seed."""
    from torch._decomp.decompositions_for_rng import PhiloxState

    general = vars(PhiloxState()).copy()
    PhiloxState.reset = lambda self: vars(self).update(general)  # type: ignore[method-assign]
