"""`skip_init`."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, Self

from shapegrad._backends.backend import Array
from shapegrad._core.context import Interpreter, Scope, context
from shapegrad._core.primitive import Call
from shapegrad._core.storage import Unset
from shapegrad._core.value import Value
from shapegrad._ops import random
from shapegrad.nn._module import Module

__all__ = ["skip_init"]


class skip_init(Scope):
    """Makes layers without values, for a model that is about to be loaded.

    Use it as a context manager or as a decorator. It takes no arguments.

    The parameters of the layers made inside have their shapes, and no memory. No random number is
    drawn for them, nor anywhere else in a module's constructor, so `nn.init` costs nothing there.
    Buffers and other constants are computed as usual. Using a parameter before it is loaded or
    assigned is a `CheckpointError` that names it.

    >>> with nn.skip_init():
    ...     layer = nn.Linear(2, 1, bias=False)
    >>> layer.weight.assign(sg.tensor([[1.0, 2.0]]))
    >>> layer(sg.ones((2,))).tolist()
    [3.0]
    """

    def __enter__(self) -> None:
        _Skipping().__enter__()

    def __exit__(self, *exception: object) -> None:
        context.interpreter.__exit__()


class _Skipping(Interpreter):
    """In a constructor, a draw has no values, and nor has what is computed from such a tensor."""

    def __enter__(self) -> Self:
        self._was_skipping, context.skips_init = context.skips_init, True
        self._draws = random.SkippedDraws(_is_constructing)
        self._draws.__enter__()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        self._draws.__exit__()
        context.skips_init = self._was_skipping

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        is_unset = any(isinstance(x, Value) and type(x._array) is Unset for x in inputs)
        if is_unset and _is_constructing():
            return [Unset() for _ in call.outputs]
        return super().evaluate(call, inputs)


def _is_constructing() -> bool:
    """Whether a module's constructor is running. Other code in the block computes as usual."""
    frame: FrameType | None = sys._getframe(1) if context.skips_init else None
    while frame is not None:
        code = frame.f_code
        is_constructor = code.co_name == "__init__" and code.co_argcount > 0
        if is_constructor and isinstance(frame.f_locals.get(code.co_varnames[0]), Module):
            return True
        frame = frame.f_back
    return False
