"""A MkDocs hook. `<!-- names of shapegrad.nn -->` becomes the docstring of each name there."""

import importlib
import inspect
import re

from shapegrad import nn


def _entries(found: re.Match[str]) -> str:
    module, entries = importlib.import_module(found[1]), []
    for name in sorted(module.__all__, key=str.lower):
        x = getattr(module, name)
        if (inspect.isfunction(x) or inspect.isclass(x)) and x.__module__.startswith("shapegrad"):
            title = f"{found[1].replace('shapegrad', 'sg')}.{name}"
            is_layer = inspect.isclass(x) and issubclass(x, nn.Module) and x is not nn.Module
            options = f"heading: {title}\n      toc_label: {name}"
            options += (
                "\n      members: [__call__]\n      inherited_members: [__init__, __call__]"
                * is_layer
            )
            entries.append(f"::: {x.__module__}.{name}\n    options:\n      {options}\n")
    return "\n".join(entries)


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- names of ([\w.]+) -->", _entries, markdown)
