"""Finds adapters by name. Listing them imports none of them."""

import pkgutil
import sys
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points

from edge_cts.backends.base import Backend, Unavailable
from edge_cts.backends.package_sets import PackageSet

ENTRY_POINT_GROUP = "edge_cts.backends"
BASELINE_BACKEND = "portable"  # what bench compares every backend with
_BUILT_IN = {
    "xnnpack": "edge_cts.backends.xnnpack:XnnpackBackend",
    "qnn": "edge_cts.backends.qnn:QnnBackend",
    "glow": "edge_cts.backends.glow:GlowBackend",
    "portable": "edge_cts.backends.portable:PortableBackend",
}
# They are made of the references, and run only when they are named.
REFERENCE_BACKENDS = {
    "xnnpack-reference": "edge_cts.backends.xnnpack_reference:XnnpackReferenceBackend",
    "qnn-reference": "edge_cts.backends.qnn_reference:QnnReferenceBackend",
}
_BUILT_IN |= REFERENCE_BACKENDS
# They too run only when they are named, once `edge-cts install` has fetched their packages.
OPTIONAL_BACKENDS = {
    "openvino": "edge_cts.backends.openvino:OpenvinoBackend",
    "tosa": "edge_cts.backends.tosa:TosaBackend",
}


def known_backends() -> dict[str, str]:
    """Each name, with the module:Class that it stands for. A vendor's own adapter takes an optional one's name."""
    installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    vendors = {name: value for name, value in sorted(installed.items()) if name not in _BUILT_IN}
    return _BUILT_IN | OPTIONAL_BACKENDS | vendors


def optional_backends() -> list[str]:
    return [name for name, address in known_backends().items() if OPTIONAL_BACKENDS.get(name) == address]


def is_installed(optional: str) -> bool:
    return PackageSet.of(optional).folder.is_dir()


def use_installed(optional: str) -> None:
    """For that adapter's `prepare`: from now on this process imports its pinned packages, before any others."""
    if not is_installed(optional):
        raise Unavailable("its packages are not installed", f"edge-cts install {optional}")
    if (folder := str(PackageSet.of(optional).folder)) not in sys.path:
        sys.path.insert(0, folder)


def default_backends() -> list[str]:
    """Those that run if none is named."""
    only_if_named = {*REFERENCE_BACKENDS, *optional_backends()}
    return [name for name in known_backends() if name not in only_if_named]


def real_backend(name: str) -> str:
    """The one whose library a backend of references runs on. Any other is its own."""
    return name.removesuffix("-reference") if name in REFERENCE_BACKENDS else name


def all_built_in(names: Iterable[str]) -> bool:
    outside = set(names) - _BUILT_IN.keys()
    return not outside or outside <= set(optional_backends())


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
