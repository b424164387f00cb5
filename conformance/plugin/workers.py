"""pytest-xdist's workers on other machines, which have edge-cts installed but none of this machine's paths."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from edge_cts import conformance

PLUGIN = "edge_cts.conformance.plugin"
_SUITE = Path(conformance.__file__).parent.resolve()


def has_remote_workers(config: pytest.Config) -> bool:
    specs = () if hasattr(config, "workerinput") else getattr(config.option, "tx", ())
    return any(not spec.rpartition("*")[2].startswith("popen") or "chdir=" in spec for spec in specs)


def suite_modules(config: pytest.Config) -> list[str]:
    """The suite's test modules that the command line names, by folder, file or module."""
    given = [argument.partition("::")[0] for argument in config.args]
    paths = [(config.invocation_params.dir / argument).resolve() for argument in given]
    return [
        module_name(module)
        for module in sorted(_SUITE.glob("test_*.py"))
        if any(map(module.is_relative_to, paths)) or {module_name(module), conformance.__name__} & set(given)
    ]


def make_arguments_portable(config: pytest.Config) -> None:
    """xdist hands each worker this command line, and refuses any word that is a path on this machine."""
    isolated = [f"--config-file={os.devnull}", "--noconftest", "-pno:cacheprovider", "--import-mode=importlib"]
    arguments = (*_options(config), *isolated, "-p", PLUGIN, "--pyargs", *_tests(config))
    config.invocation_params = dataclasses.replace(config.invocation_params, args=arguments)


def has_only_checks(path: Path) -> bool:
    """Whether it is one of the suite's modules, but none of those that run cases."""
    return path.resolve().parent == _SUITE and path.stem not in ("test_execution", "test_latency")


def _options(config: pytest.Config) -> Iterator[str]:
    words = [str(word) for word in config.invocation_params.args]
    while words:
        word = words.pop(0)
        if word in config.args or word.startswith("--rootdir="):
            continue
        if word.startswith("-") and "=" not in word and words and words[0] not in config.args and _exists(words[0]):
            word += ("=" if word.startswith("--") else "") + words.pop(0)
        yield word


def _tests(config: pytest.Config) -> Iterator[str]:
    nodes = [argument.partition("::") for argument in config.args if "::" in argument]
    for module in suite_modules(config):
        chosen = [f"{module}::{node}" for path, _, node in nodes if module_name(Path(path)) == module]
        yield from chosen or [module]


def _exists(word: str) -> bool:
    return os.path.exists(word.partition("::")[0])  # noqa: PTH110  Path.exists raises on a name that is too long.


def module_name(path: Path) -> str:
    """The name by which another process imports it, whatever pytest calls it."""
    return f"{conformance.__name__}.{path.stem}"
