"""Finds adapters by name. Listing them imports none of them."""

import pkgutil
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points

from edge_cts.backends.base import Backend, Unavailable

ENTRY_POINT_GROUP = "edge_cts.backends"
BASELINE_BACKEND = "portable"  # what bench compares every backend with
_BUILT_IN = {
    "xnnpack": "edge_cts.backends.xnnpack:XnnpackBackend",
    "qnn": "edge_cts.backends.qnn:QnnBackend",
    "glow": "edge_cts.backends.glow:GlowBackend",
    "portable": "edge_cts.backends.portable:PortableBackend",
}


def known_backends() -> dict[str, str]:
    """Each name, with the module:Class that it stands for."""
    installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return _BUILT_IN | {name: value for name, value in sorted(installed.items()) if name not in _BUILT_IN}


def all_built_in(names: Iterable[str]) -> bool:
    return set(names) <= _BUILT_IN.keys()


def spelled(name: str) -> str:
    """A backend's name as it is registered, from any letter case. A module:Class or an unknown name stays as it is."""
    known = known_backends()
    return name if name in known else next((each for each in known if each.lower() == name.lower()), name)


def create(name: str, options: Mapping[str, str]) -> Backend:
    """Import and build an adapter, with those of the options that it takes. Call it in a child process."""
    address = known_backends().get(name, name)
    try:
        adapter = pkgutil.resolve_name(address)
    except (ImportError, AttributeError, ValueError) as error:
        module = address.partition(":")[0]
        remedy = f"install the package that is missing, or correct the name; try python -c 'import {module}'"
        raise Unavailable(f"cannot import {address}: {error}", remedy) from error
    if not (isinstance(adapter, type) and issubclass(adapter, Backend)):
        raise ValueError(f"{address} is not a subclass of edge_cts.backends.base.Backend")
    return adapter({key: value for key, value in options.items() if key in adapter.default_options})
