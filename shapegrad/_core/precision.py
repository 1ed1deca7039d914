"""The precision of matrix products."""

from shapegrad._core.context import Scope, context
from shapegrad._rules.dtypes import DType, bf16, f32
from shapegrad._rules.errors import DTypeError

__all__ = ["matmul_precision"]


class matmul_precision(Scope):
    """Lets `f32` matrix products, convolutions and attention round their operands to `bf16`.

    It is a context manager or a decorator, and applies to this thread. The sums stay in `f32`, and
    no tensor changes its dtype or its shape. A built-in operation's gradients have the precision
    that it had, wherever `backward()` is called. On a CPU without such instructions, and on other
    devices, everything stays in `f32`: `shapegrad info` says which.

    Args:
        dtype: `sg.bf16`, or `sg.f32` to undo an outer block.

    >>> layer, x = nn.Linear(64, 10), sg.ones((32, 64))
    >>> with sg.matmul_precision(sg.bf16):
    ...     y = layer(x)
    >>> y.dtype is sg.f32, y.shape
    (True, (32, 10))
    """

    _arguments = "..."

    def __init__(self, dtype: type[DType]) -> None:
        if dtype is not bf16 and dtype is not f32:
            name = getattr(dtype, "__name__", repr(dtype))
            raise DTypeError(
                f"matmul_precision: products cannot round to {name}: "
                "pass sg.bf16, or sg.f32 for full precision"
            )
        self._is_bf16 = dtype is bf16

    def __enter__(self) -> None:
        context.outer_precisions += (context.products_in_bf16,)
        context.products_in_bf16 = self._is_bf16

    def __exit__(self, *exception: object) -> None:
        context.products_in_bf16 = context.outer_precisions[-1]
        context.outer_precisions = context.outer_precisions[:-1]
