"""Tensors whose shape, dtype, device and tape are their type, with lazy gradients.

The public names are listed in `_public`. They load together on the first use of any, so that
mypy can import the plugin inside this package without NumPy and the kernels.
"""

import importlib as _importlib
import typing as _typing

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from shapegrad._public import *  # noqa: F403
else:
    _PACKAGES = "data", "distributed", "distributions", "fft", "linalg", "nn", "optim"

    def _load() -> dict[str, object]:
        for package in _PACKAGES:  # or `_public` would ask `__getattr__` for them
            _importlib.import_module(f"shapegrad.{package}")
        found = vars(_importlib.import_module("shapegrad._public"))
        public = {name: value for name, value in found.items() if not name.startswith("_")}
        globals().update(public, __all__=sorted(public))
        return globals()

    def __getattr__(name: str) -> object:
        if (name == "__all__" or not name.startswith("_")) and name in _load():
            return globals()[name]
        raise AttributeError(f"module 'shapegrad' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(_load())
