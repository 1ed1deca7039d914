"""Dropout."""

from shapegrad._ops import dropout as ops, operands
from shapegrad._ops.random import Rng
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.annotations import D, E, P, S
from shapegrad._tensor.tensor import Tensor, unwrap
from shapegrad.nn._module import Module


def dropout(
    x: Tensor[S, E, D, P], p: float = 0.5, training: bool = True, *, rng: Rng | None = None
) -> Tensor[S, E, D, P]:
    """In training, zeros each element with probability `p`, and divides the rest by `1 - p`."""
    return Tensor(ops.dropout(unwrap("dropout", x), p, training, rng))


class Dropout(Module):
    """`dropout` in training, and nothing after `eval()`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = operands.bounded("Dropout", "p", p, 1)

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return dropout(x, self.p, self.training)

    def _output_shape(self, shape: Shape) -> Shape:
        return shape

    def _settings(self) -> str:
        return f"p={self.p}"
