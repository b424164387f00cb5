"""The digest of a case's definition: what it computes, on which data, and what it is about.

It is taken from the calls that the case makes to torch's public functions. Source text would change with every
reformatting, an exported graph with the version of torch, and computed values with the instruction set.
"""

import dataclasses
import hashlib
import inspect
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from edge_cts.conformance.case import Case, Model, Usage

_TAGS_THAT_JUDGE = {"nonfinite", "float32", "unquantized", "model", "distribution"}
_LENGTH = 16  # hexadecimal digits: it guards against an edit, not against a forger


def case_digest(case: Case, seed: int) -> str:
    return digest_of([sorted(case.subject), sorted(case.tags & _TAGS_THAT_JUDGE), _described(case.model(seed))])


def digest_of(definition: Any) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:_LENGTH]


def _described(model: Model) -> Any:
    """The model is called once, which may change its state and its first inputs."""
    data = [[_constant(value) for value in tree_leaves(inputs)] for inputs in model.inputs]
    listing = _Listing(model)
    with torch.no_grad(), listing:
        outputs = model.module(*model.inputs[0])
    described = [data, _dynamic_sizes(model.dynamic_shapes, []), listing.calls, listing.spelt(tree_leaves(outputs))]
    # What is ordinary is left out, so that a new way to use a program leaves released digests as they are.
    ordinary = dataclasses.asdict(Usage())
    use = {name: value for name, value in dataclasses.asdict(model.usage).items() if value != ordinary[name]}
    if model.recipe.schedule:
        use |= {"methods": [call.method for call in model.recipe.schedule], "settings": sorted(model.settings or ())}
    return [*described, use] if use else described


class _Listing(TorchFunctionMode):
    """Lists each call that makes or changes a tensor, with tensors named by where they come from."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.calls: list[Any] = []
        # Each entry keeps its tensor alive, so that no other gets its id.
        self._names: dict[int, tuple[Any, Any]] = {}
        for kind, held in (("parameter", model.module.parameters()), ("buffer", model.module.buffers())):
            self._names |= {id(tensor): (tensor, [kind, _constant(tensor)]) for tensor in held}
        self._names |= {id(value): (value, ["input", at]) for at, value in enumerate(tree_leaves(model.inputs[0]))}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        nests = isinstance(func, torch._ops.HigherOrderOperator)
        arguments = self.spelt(self._with_bodies_listed(func, args) if nests else _given(func, args, kwargs or {}))
        result = func(*args, **kwargs or {})
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if made or name == "__setitem__":
            self._names |= {id(tensor): (tensor, ["call", len(self.calls), at]) for at, tensor in enumerate(made)}
            self.calls.append([name, arguments])
        return result

    def _with_bodies_listed(self, operator: Any, args: Sequence[Any]) -> list[Any]:
        """Each branch or body is called once, whichever way the data goes, and its results stand for it."""
        groups = [list(each) for each in args if isinstance(each, list | tuple)]
        with self:
            if (scanned := {"map_impl": 0, "scan": 1}.get(operator.name())) is not None:
                groups[scanned] = [rows[0] for rows in groups[scanned]]
            return [each(*itertools.chain(*groups)) if callable(each) else each for each in args]

    def spelt(self, value: Any) -> Any:
        match value:
            case torch.Tensor() if id(value) in self._names:
                return self._names[id(value)][1]
            case list() | tuple():
                return [self.spelt(each) for each in value]
            case dict():
                return {key: self.spelt(each) for key, each in value.items()}
            case slice():
                return {"slice": self.spelt((value.start, value.stop, value.step))}
        return _constant(value)


def _given(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A function written in Python hands on all its defaults, and a later torch may have more of them."""
    if not inspect.isfunction(function):
        return [args, kwargs]
    signature = inspect.signature(function)
    return {
        name: value
        for name, value in signature.bind(*args, **kwargs).arguments.items()
        if isinstance(value, torch.Tensor) or value != signature.parameters[name].default
    }


def _constant(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        content = value.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        return [str(value.dtype), list(value.shape), list(value.stride()), hashlib.sha256(content).hexdigest()]
    if value is None or value is ... or isinstance(value, int | float | str | torch.dtype | torch.memory_format):
        return repr(value)
    if isinstance(value, torch.device):
        return value.type
    raise TypeError(f"a case in a profile cannot take a {type(value).__name__} as an argument")


def _dynamic_sizes(shapes: Any, names: list[str]) -> Any:
    """Which dimensions are one and the same counts, and what they are called does not."""
    match shapes:
        case None:
            return None
        case dict():
            return {str(key): _dynamic_sizes(each, names) for key, each in shapes.items()}
        case list() | tuple():
            return [_dynamic_sizes(each, names) for each in shapes]
    if not isinstance(shapes, torch.export.Dim):  # A hint, such as an integer's, is tied to no other.
        return [None, shapes.min, shapes.max]
    names.append(shapes.__name__)
    return [names.index(shapes.__name__), int(shapes.min), int(shapes.max)]
