"""Lets the `einops` package take our tensors, without importing it.

einops finds its back ends among the subclasses of a class of its own, and has no other way in. So
ours is defined as soon as both packages are there, whichever came first.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from shapegrad._core.value import Value
from shapegrad._ops.einsum import einsum
from shapegrad._ops.join import concat, stack
from shapegrad._rules import dtypes
from shapegrad._types.annotations import AnyTensor

_BACKENDS = "einops._backends"


class _Operations:
    """Those for which einops' own defaults, which are NumPy's methods, do not serve."""

    framework_name = "shapegrad"

    def is_appropriate_type(self, x: object) -> bool:
        return isinstance(x, Value)

    def is_float_type(self, x: AnyTensor) -> bool:
        return not issubclass(x.dtype, dtypes.Int | dtypes.Bool)

    def to_numpy(self, x: AnyTensor) -> Any:
        return x.detach().numpy()

    def transpose(self, x: AnyTensor, axes: Sequence[int]) -> AnyTensor:
        return x.permute(tuple(axes))

    def add_axes(self, x: AnyTensor, n_axes: int, pos2len: dict[int, int]) -> AnyTensor:
        own = iter(x.shape)
        narrow = tuple(1 if axis in pos2len else next(own) for axis in range(n_axes))
        wide = tuple(pos2len.get(axis, size) for axis, size in enumerate(narrow))
        return x.reshape(narrow).broadcast_to(wide)

    def stack_on_zeroth_dimension(self, tensors: Sequence[AnyTensor]) -> AnyTensor:
        return stack(tensors)

    def concat(self, tensors: Sequence[AnyTensor], axis: int) -> AnyTensor:
        return concat(tensors, axis)

    def einsum(self, pattern: str, *operands: AnyTensor) -> AnyTensor:
        return einsum(pattern, *operands)


def _define(backends: ModuleType) -> None:
    base = getattr(backends, "AbstractBackend", object)
    backend = type("ShapegradBackend", (_Operations, base), {"__module__": __name__})()
    # Left to search for it, einops would first set up the back end of every other framework that
    # is loaded, perhaps in the middle of a capture.
    vars(backends).setdefault("_loaded_backends", {})[backend.framework_name] = backend


class _Loader:
    """Runs einops' module of back ends with its own loader, and then defines ours."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _define(module)


class _Finder:
    """Leaves every import to the other finders, and notices that one."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        for finder in sys.meta_path if name == _BACKENDS else ():
            is_other = not isinstance(finder, _Finder) and hasattr(finder, "find_spec")
            if spec := is_other and finder.find_spec(name, path, target):
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def register() -> None:
    if backends := sys.modules.get(_BACKENDS):
        _define(backends)
    else:
        sys.meta_path.insert(0, _Finder())
