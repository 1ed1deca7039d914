"""Public names that load on first use, so that a program imports only what it needs."""

import importlib
import sys
from collections.abc import Callable

from shapegrad._homes import HOMES
from shapegrad._spellings import missing_from

# Operations need `Tensor` to exist, and a rank must know of its launcher before it starts a child.
_FIRST = "shapegrad._tensor.tensor", "shapegrad._backends.world"


def on_first_use(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. The second loads all its names."""
    own, homes = vars(sys.modules[package]), HOMES[package]

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(missing_from(package, name))
        for module in _FIRST:
            importlib.import_module(module)
        home = importlib.import_module(homes[name])
        is_module = homes[name] == f"{package}.{name}"
        return own.setdefault(name, home if is_module else getattr(home, name))

    def load_all() -> list[str]:
        for name in homes.keys() - own.keys():
            load(name)
        return list(own)

    return load, load_all
