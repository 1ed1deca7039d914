"""A MkDocs hook. `<!-- names of shapegrad.nn -->` becomes the docstring of each name there."""

import importlib
import inspect
import re

from shapegrad import nn

_OF_A_LAYER = """    options:
      members: [__call__]
      inherited_members: [__init__, __call__]
"""


def _entries(found: re.Match[str]) -> str:
    module, entries = importlib.import_module(found[1]), []
    for name in sorted(module.__all__, key=str.lower):
        x = getattr(module, name)
        if (inspect.isfunction(x) or inspect.isclass(x)) and x.__module__.startswith("shapegrad"):
            is_layer = inspect.isclass(x) and issubclass(x, nn.Module) and x is not nn.Module
            entries.append(f"::: {x.__module__}.{name}\n{_OF_A_LAYER * is_layer}")
    return "\n".join(entries)


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- names of ([\w.]+) -->", _entries, markdown)
