"""Embedding."""

from typing import Any

from shapegrad._ops import index
from shapegrad._tensor.annotations import AnyShape, D, E
from shapegrad._tensor.tensor import Tensor, unwrap


def embedding(
    indices: Tensor[Any, Any, D, Any],
    weight: Tensor[Any, E, D, Any],
    padding_idx: int | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """The row of `weight` for each index. The row `padding_idx` gets no gradient.

    >>> nn.embedding(sg.tensor([[0, 2]]), sg.zeros((10, 4))).shape
    (1, 2, 4)
    """
    op = "embedding"
    return Tensor(index.embedding(unwrap(op, indices), unwrap(op, weight), padding_idx))
