"""What a timed operation is."""

from collections.abc import Sequence
from typing import NamedTuple


class Operation(NamedTuple):
    """An expression of the arrays `a`, `b` and `c`, and of `ids` below the length of `a`."""

    source: str
    shapes: Sequence[tuple[int, ...]]
    torch: str = ""  # PyTorch's spelling of `source`, if it differs
    dtype: str = "float32"
    layer: str = ""  # which the expression calls `m`
    setup: str = ""  # statements that run once, and may replace the arrays
    has_backward: bool = False  # it also takes the gradients of a weighted sum of the result

    def __str__(self) -> str:
        shapes = " ".join("x".join(map(str, shape)) for shape in dict.fromkeys(self.shapes))
        notes = " f64" * (self.dtype == "float64") + ", with backward" * self.has_backward
        return f"`{self.layer or self.source}` {shapes}{notes}"


def with_and_without_backward(operations: Sequence[Operation]) -> list[Operation]:
    return [x._replace(has_backward=wanted) for x in operations for wanted in (False, True)]


SQUARE, IMAGES = [(1000, 1000)], [(32, 64, 28, 28)]
