from typing import TypeVar

from shapegrad import Tensor

Rows = TypeVar("Rows", bound=int)
Columns = TypeVar("Columns", bound=int)


def center(x: Tensor[tuple[Rows, Columns]]) -> Tensor[tuple[Rows, Columns]]:
    return x - x.mean(axis=1)  # error: sizes Columns and Rows differ
