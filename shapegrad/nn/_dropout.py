"""Dropout."""

from shapegrad._ops import random
from shapegrad._ops.random import Rng
from shapegrad._tensor.annotations import D, E, P, S
from shapegrad._tensor.tensor import Tensor, unwrap


def dropout(
    x: Tensor[S, E, D, P], p: float = 0.5, training: bool = True, *, rng: Rng | None = None
) -> Tensor[S, E, D, P]:
    """In training, zeros each element with probability `p`, and divides the rest by `1 - p`."""
    return Tensor(random.dropout(unwrap("dropout", x), p, training, rng))
