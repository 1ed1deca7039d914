"""Dropout. The mask is a function of the random key and the position, so it is not saved."""

import math
from typing import Any

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Primitive, linear
from shapegrad._core.spec import floats
from shapegrad._core.value import alias, checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import FULL
from shapegrad._ops.random import Rng, bind_random, whole
from shapegrad._rules import dtypes
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyTensor, D, E, P, S
from shapegrad.nn._module import Module

__all__ = ["Dropout", "dropout"]


_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(key: tuple[int, int], low: Array, high: Array) -> Array:
    """The first word of Threefry-2x32 with 20 rounds (Salmon et al., 2011), for `uint32` arrays."""
    keys = (*key, key[0] ^ key[1] ^ 0x1BD11BDA)
    low, high = low + keys[0], high + keys[1]
    for block in range(1, 6):
        for by in _ROTATIONS[:4] if block % 2 else _ROTATIONS[4:]:
            low = low + high
            high = (high << by | high >> 32 - by) ^ low
        low, high = low + keys[block % 3], high + (keys[(block + 1) % 3] + block) % 2**32
    return low


@kernel("dropout")
def _DROPOUT_KERNEL(xp: Namespace, x: Array, drawn: Array, p: float) -> Array:
    places = xp.arange(x.size, dtype=xp.uint64)
    key = int(drawn[0]), int(drawn[1])
    words = threefry(key, places.astype(xp.uint32), (places >> 32).astype(xp.uint32))
    kept = (words >> 8 >= math.ceil(p * 2**24)).reshape(x.shape)
    return xp.where(kept, x * (1 / (1 - p) if p < 1 else 0), 0)


def _batch(batch: Batch, x: AnyTensor, drawn: AnyTensor, p: float) -> Any:
    if batch.has(drawn):
        return batch.rebind(batch.full(x), whole(drawn))
    # The draw is from before this vmap, as in the rows of a Jacobian, so all share one mask.
    ones = bind(FULL, 1, shape=x.shape[1:], **arguments.placement(x))
    factors = bind(DROPOUT, ones, drawn, p=p).unsqueeze(0)
    return (factors != 0).where(x * factors, 0)


# One draw of dropout is linear and elementwise, so it is its own derivative.
DROPOUT: Primitive = Primitive(
    "dropout",
    lambda op, x, drawn, *, p: floats(op, x),
    _DROPOUT_KERNEL,
    [lambda g, drawn, p: bind(DROPOUT, g, drawn, p=p), None],
    jvp=linear,
    batch=_batch,
)


def dropout(
    x: Tensor[S, E, D, P], p: float = 0.5, training: bool = True, *, rng: Rng | None = None
) -> Tensor[S, E, D, P]:
    """Zeros each element with probability `p`, and divides the others by `1 - p`.

    With `p=1` the result is all zeros. No mask is saved for the backward pass, which draws the same
    one again.

    Args:
        x: A `Float` tensor of any shape.
        p: The probability of dropping an element, from 0 to 1.
        training: Whether to drop anything. If not, the result equals `x`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        A tensor of the shape of `x`.

    >>> sorted(set(nn.dropout(sg.ones((100,)), 0.75).tolist()))
    [0.0, 4.0]
    """
    dtypes.floating("dropout", checked_tensor("dropout", x)._spec.dtype)
    p = arguments.bounded("dropout", "p", p, 1)
    if arguments.flag("dropout", "training", training) and p:
        return bind_random(DROPOUT, rng, x, p=p)
    return alias(x, x._status, x._node)


class Dropout(Module):
    """Zeros each element with probability `p`, and divides the others by `1 - p`.

    After `eval()` the layer changes nothing.

    Args:
        p: The probability of dropping an element, from 0 to 1.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> layer, x = nn.Dropout(0.75), sg.ones((100,))
    >>> sorted(set(layer(x).tolist())), set(layer.eval()(x).tolist())
    ([0.0, 4.0], {1.0})
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = arguments.bounded("Dropout", "p", p, 1)

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return dropout(x, self.p, self.training)

    def _output_shape(self, shape: Shape) -> Shape:
        return shape

    def _settings(self) -> str:
        return f"p={self.p}"
