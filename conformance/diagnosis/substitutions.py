"""The real flow with one reference in the place of one part. Each is an `Address.variation`, entered in a child."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from edge_cts.backends.base import Backend, Inexpressible
from edge_cts.backends.inspection.pass_inspector import Transformation
from edge_cts.conformance.harness import stages


@contextlib.contextmanager
def real_flow(backend: Backend, precision: str) -> Iterator[None]:
    """Changes nothing. The fact `borders` says what each partitioner left outside, and outlives a failure."""
    from edge_cts.backends.inspection.borders import watching_borders

    with watching_borders(lambda borders: stages.note(borders=borders)):
        yield


@dataclass(frozen=True)
class ReferencePass:
    name: str
    shipped: Transformation | None  # from the pass's row; the inspector's own comes first

    @contextlib.contextmanager
    def __call__(self, backend: Backend, precision: str) -> Iterator[None]:
        from edge_cts.backends.inspection.substituting import in_place_of

        passes = backend.inspector().passes
        if passes is None or (reference := passes.references.get(self.name, self.shipped)) is None:
            raise Inexpressible(f"{self.name} has no reference")
        with real_flow(backend, precision), in_place_of(self.name, reference, passes, backend):
            yield


@dataclass(frozen=True)
class ReferenceBuilder:
    name: str  # as in a culprit: its class, and its operator in brackets if that is known

    @contextlib.contextmanager
    def __call__(self, backend: Backend, precision: str) -> Iterator[None]:
        builders = backend.inspector().builders
        if builders is None:
            raise Inexpressible(f"{self.name} has no reference")
        with real_flow(backend, precision), contextlib.ExitStack() as stack:
            try:
                stack.enter_context(builders.with_reference(self.name))
            except LookupError as error:
                raise Inexpressible(str(error)) from None
            yield
