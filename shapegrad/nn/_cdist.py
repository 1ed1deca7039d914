"""The distances between all pairs of points.

The native kernel takes Euclidean distances from a matrix product, and measures directly each pair
that is so near that the product would lose its digits. The decomposition measures every pair
directly, for a few rows at a time.
"""

import math
from collections.abc import Callable
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import broadcasting, broadcasting_fused
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments
from shapegrad._ops.families import sum_to, times_slope
from shapegrad._ops.join import concat
from shapegrad._ops.select import divided_or_zero
from shapegrad._rules import functional
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E

__all__ = ["cdist"]

_MAX_DIFFERENCES = 1 << 24  # how many the decomposition holds at a time, if one row has no more


def _infer(op: str, x1: TensorSpec, x2: TensorSpec, *, p: float) -> Inferred:
    out = floats(op, x1, x2).with_shape(functional.distances(op, x1.shape, x2.shape))
    return out, {"p": arguments.bounded(op, "p", p)}


def _differences(x1: AnyTensor, x2: AnyTensor) -> AnyTensor:
    """From `(..., n, width)` and `(..., m, width)` to `(..., n, m, width)`."""
    rank = max(x1.ndim, x2.ndim)
    x1, x2 = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (x1, x2))
    return x1.unsqueeze(-2) - x2.unsqueeze(-3)


def _by_rows(x1: AnyTensor, x2: AnyTensor, compute: Callable[[Any], AnyTensor]) -> AnyTensor:
    """`compute(rows)` for keys that select a few rows of `x1` each, joined."""
    *batch, _, others = functional.distances("cdist", x1.shape, x2.shape)
    each: Any = math.prod((*batch, others, x1.shape[-1]))
    step = max(_MAX_DIFFERENCES // max(each, 1), 1)
    starts = range(0, max(x1.shape[-2], 1), step)
    return concat([compute((..., slice(at, at + step), slice(None))) for at in starts], axis=-2)


def _decompose(x1: AnyTensor, x2: AnyTensor, p: float) -> AnyTensor:
    return _by_rows(x1, x2, lambda rows: _differences(x1[rows], x2).norm(-1, ord=p))


def _slopes(differences: AnyTensor, distances: AnyTensor, p: float) -> AnyTensor:
    """The derivative of each distance by each of its differences."""
    if p in (0, 1):
        return differences.sign() * p
    if p == math.inf:
        return (differences.abs() == distances.unsqueeze(-1)).where(differences.sign(), 0)
    shares = divided_or_zero(differences, distances.unsqueeze(-1))
    return shares if p == 2 else shares.sign() * (shares == 0).where(1, shares.abs()) ** (p - 1)


def _gradient(
    g: AnyTensor, x1: AnyTensor, x2: AnyTensor, distances: AnyTensor, p: float
) -> AnyTensor:
    def of_rows(rows: Any) -> AnyTensor:
        slopes = _slopes(_differences(x1[rows], x2), distances[rows], p)
        return times_slope(g[rows].unsqueeze(-1), slopes).sum(-2)

    return _by_rows(x1, x2, of_rows)


_BACKWARD = Primitive(  # the gradient of `x1`, with the whole batch
    "cdist_backward",
    lambda op, g, x1, x2, distances, *, p: g.with_shape((*g.shape[:-1], x1.shape[-1])),
    Kernel("cdist_backward"),
    batch=broadcasting_fused,
    decompose=_gradient,
)


def _vjp(g: AnyTensor, inputs: Any, out: AnyTensor, position: int, p: float) -> AnyTensor:
    own, other = inputs[position], inputs[1 - position]
    if position == 1:
        g, out = g.transpose(-2, -1), out.transpose(-2, -1)
    return sum_to(bind(_BACKWARD, g, own, other, out, p=p), own.shape)


def _jvp(t: AnyTensor, inputs: Any, out: AnyTensor, position: int, p: float) -> AnyTensor:
    x1, x2 = inputs

    def of_rows(rows: Any) -> AnyTensor:
        slopes = _slopes(_differences(x1[rows], x2), out[rows], p)
        moves = t[rows].unsqueeze(-2) if position == 0 else -t.unsqueeze(-3)
        return times_slope(moves.broadcast_to(slopes.shape), slopes).sum(-1)

    return _by_rows(x1, x2, of_rows)


_CDIST = Primitive(
    "cdist", _infer, Kernel("cdist"), [_vjp], jvp=[_jvp], batch=broadcasting, decompose=_decompose
)


def cdist(
    x1: Tensor[Any, E, D, Any], x2: Tensor[Any, E, D, Any], p: float = 2.0
) -> Tensor[AnyShape, E, D, Any]:
    """Computes the distance from each point of `x1` to each point of `x2`.

    The distance between close points stays accurate however far from the origin they are. Equal
    points are at exactly 0, where the gradient is 0.

    Args:
        x1: A `Float` tensor of shape `(..., n, width)`.
        x2: A tensor of shape `(..., m, width)`. The two batches broadcast.
        p: The order of the norm, from 0 to `inf`.

    Returns:
        A tensor of shape `(..., n, m)`.

    >>> nn.cdist(sg.tensor([[0.0, 0.0]]), sg.tensor([[3.0, 4.0], [0.0, 0.0]]), p=1).tolist()
    [[7.0, 0.0]]
    """
    return bind(_CDIST, x1, x2, p=p)
