"""The mypy plugin. It runs the library's own code, on tensors without data, to type each call.

Enable it with `plugins = shapegrad.mypy` and `allow_redefinition = true`, or run
`shapegrad check`.
"""

from mypy.plugin import Plugin

from shapegrad.mypy._plugin import ShapegradPlugin

__all__ = ["plugin"]


def plugin(version: str) -> type[Plugin]:
    return ShapegradPlugin
