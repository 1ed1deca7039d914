"""Tensors whose shape, dtype, device and tape are their type, with lazy gradients.

The public names are listed in `_public`. Each loads on its first use, so that a program pays only
for what it needs, and mypy can import the plugin inside this package without NumPy and the kernels.
"""

import typing as _typing

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from shapegrad._public import *  # noqa: F403
else:
    from shapegrad._homes import HOMES as _HOMES
    from shapegrad._lazy import on_first_use as _on_first_use

    __all__ = sorted(_HOMES[__name__])
    __getattr__, __dir__ = _on_first_use(__name__)
