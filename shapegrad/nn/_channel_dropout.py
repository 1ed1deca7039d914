"""Dropout of whole channels, as functions and as layers."""

from typing import ClassVar

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Primitive, linear
from shapegrad._core.value import alias, checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import FULL
from shapegrad._ops.random import Rng, bind_random
from shapegrad._rules import dtypes, windows
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, P, S
from shapegrad.nn._dropout import DROPOUT
from shapegrad.nn._layer import Builtin

__all__ = ["Dropout1d", "Dropout2d", "Dropout3d", "dropout1d", "dropout2d", "dropout3d"]


def _scaled(x: AnyTensor, drawn: AnyTensor, p: float, rank: int) -> AnyTensor:
    ones = bind(FULL, 1, shape=x.shape[:-rank] + (1,) * rank, **arguments.placement(x))
    return x * bind(DROPOUT, ones, drawn, p=p)


# It is recorded as a whole, or the factors would be untraced data beside an `x` that is a weight.
_DROP_CHANNELS: Primitive = Primitive(
    "channel_dropout",
    lambda op, x, drawn, *, p, rank: x,
    vjp=[lambda g, drawn, p, rank: bind(_DROP_CHANNELS, g, drawn, p=p, rank=rank), None],
    jvp=linear,
    decompose=_scaled,
)


def _drop_channels(
    op: str, rank: int, x: AnyTensor, p: float, training: bool, rng: Rng | None
) -> AnyTensor:
    dtypes.floating(op, checked_tensor(op, x)._spec.dtype)
    windows.channels_of(op, x.shape, rank)
    p = arguments.bounded(op, "p", p, 1)
    if not (arguments.flag(op, "training", training) and p):
        return alias(x, x._status, x._node)
    return bind_random(_DROP_CHANNELS, rng, x, name=op, p=p, rank=rank)


def dropout1d(
    x: Tensor[S, E, D, P], p: float = 0.5, training: bool = True, *, rng: Rng | None = None
) -> Tensor[S, E, D, P]:
    """Zeros whole channels of sequences at random, and divides the others by `1 - p`.

    Each channel of each example has its own draw.

    Args:
        x: A `Float` tensor of shape `(batch, channels, length)`. The batch is optional.
        p: The probability of dropping a channel, from 0 to 1.
        training: Whether to drop anything. If not, the result equals `x`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.dropout1d(sg.ones((1, 3))).tolist() in ([[0, 0, 0]], [[2, 2, 2]])
    True
    """
    return _drop_channels("dropout1d", 1, x, p, training, rng)


def dropout2d(
    x: Tensor[S, E, D, P], p: float = 0.5, training: bool = True, *, rng: Rng | None = None
) -> Tensor[S, E, D, P]:
    """Zeros whole channels of images at random, and divides the others by `1 - p`.

    Each channel of each example has its own draw.

    Args:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.
        p: The probability of dropping a channel, from 0 to 1.
        training: Whether to drop anything. If not, the result equals `x`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.dropout2d(sg.ones((1, 2, 2))).sum().item() in (0, 8)
    True
    """
    return _drop_channels("dropout2d", 2, x, p, training, rng)


def dropout3d(
    x: Tensor[S, E, D, P], p: float = 0.5, training: bool = True, *, rng: Rng | None = None
) -> Tensor[S, E, D, P]:
    """Zeros whole channels of volumes at random, and divides the others by `1 - p`.

    Each channel of each example has its own draw.

    Args:
        x: A `Float` tensor of shape `(batch, channels, depth, height, width)`. The batch is
            optional.
        p: The probability of dropping a channel, from 0 to 1.
        training: Whether to drop anything. If not, the result equals `x`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.dropout3d(sg.ones((1, 2, 2, 2))).sum().item() in (0, 16)
    True
    """
    return _drop_channels("dropout3d", 3, x, p, training, rng)


class _ChannelDropout(Builtin):
    _rank: ClassVar[int]

    def __init__(self, p: float = 0.5) -> None:
        self.p = arguments.bounded(self._op, "p", p, 1)

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return _drop_channels(self._op, self._rank, x, self.p, self.training, None)

    def _output_shape(self, shape: Shape, **others: object) -> Shape:
        windows.channels_of(self._op, shape, self._rank)
        return shape

    def _settings(self) -> str:
        return f"p={self.p}"


class Dropout1d(_ChannelDropout):
    """Zeros whole channels of sequences at random, and divides the others by `1 - p`.

    Each channel of each example has its own draw. After `eval()` the layer changes nothing.

    Args:
        p: The probability of dropping a channel, from 0 to 1.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, length)`. The batch is optional.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.Dropout1d(0.5)(sg.ones((1, 2))).sum().item() in (0, 4)
    True
    """

    _rank = 1


class Dropout2d(_ChannelDropout):
    """Zeros whole channels of images at random, and divides the others by `1 - p`.

    Each channel of each example has its own draw. After `eval()` the layer changes nothing.

    Args:
        p: The probability of dropping a channel, from 0 to 1.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.Dropout2d(0.5)(sg.ones((1, 2, 2))).sum().item() in (0, 8)
    True
    """

    _rank = 2


class Dropout3d(_ChannelDropout):
    """Zeros whole channels of volumes at random, and divides the others by `1 - p`.

    Each channel of each example has its own draw. After `eval()` the layer changes nothing.

    Args:
        p: The probability of dropping a channel, from 0 to 1.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, depth, height, width)`. The batch is
            optional.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.Dropout3d(0.5)(sg.ones((1, 2, 2, 2))).sum().item() in (0, 16)
    True
    """

    _rank = 3
