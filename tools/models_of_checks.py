"""The models behind checks of passes and lowerings, as cases, so that what those checks find can be diagnosed."""

from dataclasses import replace
from functools import partial

import numpy as np

from edge_cts.conformance.case import Case, Model
from edge_cts.conformance.suites.const_prop.cases import DELEGATED_CASES, FoldCase
from edge_cts.conformance.suites.index_put import FULL_FORMS
from edge_cts.conformance.suites.index_put.catalogue import NAMED, generate
from edge_cts.conformance.suites.index_put.forms import Form
from edge_cts.conformance.suites.lowerings.cases import BY_NAME
from edge_cts.conformance.suites.partitioner.cases import CASES as PARTITIONER_CASES

_MODEL = frozenset({"model"})
_FORMS = {
    **{f"lowerings/index_put/named/{name}": form for name, form in NAMED.items()},
    **{f"lowerings/index_put/generated/{n:03}-{form}": form for n, form in enumerate(map(generate, range(FULL_FORMS)))},
}


def precision_of(id: str) -> str | None:
    """For a check that has one of its own."""
    return getattr(PARTITIONER_CASES.get(id) or _FORMS.get(id), "precision", None)


def cases() -> list[Case]:
    return [
        *(
            replace(case, id=f"lowerings/{backend}/{name}", tags=case.tags | _MODEL)
            for backend in ("xnnpack", "qnn")
            for name, case in BY_NAME.items()
        ),
        *(case.as_case() for case in PARTITIONER_CASES.values()),
        *(Case(id, partial(_index_put, form), tags=_MODEL) for id, form in _FORMS.items()),
        *(Case(f"passes/const_prop/{id}", partial(_folded, case), tags=_MODEL) for id, case in DELEGATED_CASES.items()),
    ]


def _index_put(form: Form, rng: np.random.Generator) -> Model:
    return Model(*form.build())


def _folded(case: FoldCase, rng: np.random.Generator) -> Model:
    module, inputs = case.build()
    return Model(module, [(x,) for x in inputs])
