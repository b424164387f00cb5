"""The catalogue by id. To find one case, only its own family is built."""

import functools
import inspect
import re
from collections import Counter, UserDict
from types import ModuleType

from edge_cts.conformance.case import Case
from edge_cts.conformance.catalogue import MODULES, cases_of


class CasesById(UserDict[str, Case]):
    def __init__(self) -> None:
        self._cases_of = functools.cache(lambda module: list(cases_of(module)))

    @functools.cached_property
    def data(self) -> dict[str, Case]:  # type: ignore[override]
        cases = [case for module in MODULES for case in self._cases_of(module)]
        if repeated := [id for id, count in Counter(case.id for case in cases).items() if count > 1]:
            raise ValueError(f"more than one case has the id {', '.join(repeated[:5])}")
        return {case.id: case for case in cases}

    def __getitem__(self, id: str) -> Case:
        likely = () if "data" in vars(self) else (module for module in MODULES if _spells(module, id))
        return (
            next((case for module in likely for case in self._cases_of(module) if case.id == id), None) or self.data[id]
        )

    def __contains__(self, id: object) -> bool:
        try:
            return bool(self[str(id)])
        except KeyError:
            return False


def _spells(module: ModuleType, id: str) -> bool:
    """Only a hint of where to look first."""
    return bool(re.search(rf"[\"\s]{re.escape(id.partition('/')[0])}[\"\s/]", inspect.getsource(module)))
