"""Directions of vectors, and the loss that learns the distances between them."""

from typing import Any, overload

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments
from shapegrad._rules import functional, shapes
from shapegrad._rules.errors import RankError
from shapegrad._rules.shapes import Axes, show
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P, S
from shapegrad.nn._layer import on_one_tape
from shapegrad.nn._losses import Reduced, Reduction, reduce_terms

__all__ = ["cosine_similarity", "normalize", "triplet_margin_loss"]


def _infer_normalize(op: str, x: TensorSpec, *, p: float, axis: Axes, eps: float) -> Inferred:
    shapes.along(op, x.shape, arguments.axes(op, axis))
    arguments.number(op, "p", p)
    arguments.bounded(op, "eps", eps)
    return floats(op, x)


_CHECK_NORMALIZE = Primitive("normalize", _infer_normalize).checks()


def normalize(
    x: Tensor[S, E, D, P], p: float = 2.0, axis: Axes = 1, eps: float = 1e-12
) -> Tensor[S, E, D, P]:
    """Computes `x / maximum(norm(x), eps)`, which scales each vector to a norm of 1.

    A vector of zeros stays zero.

    Args:
        x: A `Float` tensor that has `axis`.
        p: The order of the norm.
        axis: The axis or axes of a vector. As in PyTorch the default is 1, and not the last.
        eps: The least norm to divide by.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.normalize(sg.tensor([[0.0, 2.0], [0.0, 0.0]])).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    bind(_CHECK_NORMALIZE, x, p=p, axis=axis, eps=eps)
    return _unit(x, p, axis, eps)


def _unit(x: AnyTensor, p: float, axis: Axes, eps: float) -> AnyTensor:
    return x / x.norm(axis, keepdims=True, ord=p).clip(min=eps)


def _infer_cosine(op: str, x1: TensorSpec, x2: TensorSpec, *, axis: int, eps: float) -> Inferred:
    shape = shapes.broadcast(op, x1.shape, x2.shape)
    shapes.along(op, shape, arguments.integer(op, axis))
    arguments.bounded(op, "eps", eps)
    return floats(op, x1, x2)


_CHECK_COSINE = Primitive("cosine_similarity", _infer_cosine).checks()


def cosine_similarity(
    x1: Tensor[Any, E, D, Any], x2: Tensor[Any, E, D, Any], axis: int = 1, eps: float = 1e-8
) -> Tensor[AnyShape, E, D, Any]:
    """Computes the cosine of the angle between each pair of vectors. It is 0 if either is zero.

    Args:
        x1: The first vectors, a `Float` tensor.
        x2: The second vectors, which broadcast with `x1`.
        axis: The axis of a vector, in the broadcast shape.
        eps: The least norm to divide by.

    Returns:
        A tensor of the broadcast shape, without `axis`.

    >>> nn.cosine_similarity(sg.tensor([[2.0, 0.0], [0.0, 3.0]]), sg.tensor([1.0, 0.0])).tolist()
    [1.0, 0.0]
    """
    op = _CHECK_COSINE.name
    bind(_CHECK_COSINE, x1, x2, axis=axis, eps=eps)
    shape = shapes.broadcast(op, x1.shape, x2.shape)
    position = shapes.axis_index(op, shape, arguments.integer(op, axis))

    def aligned(x: AnyTensor) -> AnyTensor:
        own = (1,) * (len(shape) - x.ndim) + x.shape
        if own[position] == 1:  # a norm counts each repeat of an element
            own = shapes.resized(own, position, shape[position])
        return x if own == x.shape else x.broadcast_to(own)

    # With one side scaled first, no product overflows unless a norm does.
    x1, x2 = _unit(aligned(x1), 2, position, eps), aligned(x2)
    return (x1 * x2).sum(position) / x2.norm(position).clip(min=eps)


def _infer_triplet(op: str, *triplet: TensorSpec, **given: Any) -> Inferred:
    anchor, positive, negative = (x.shape for x in triplet)
    if not anchor or not len(anchor) == len(positive) == len(negative):
        raise RankError(
            f"{op}: each must be (..., features), with one rank: anchor {show(anchor)}, "
            f"positive {show(positive)} and negative {show(negative)}"
        )
    shape = shapes.broadcast(op, shapes.broadcast(op, anchor, positive), negative)
    functional.loss(op, shape, given["reduction"])
    arguments.number(op, "p", given["p"])
    arguments.bounded(op, "margin", given["margin"])
    arguments.bounded(op, "eps", given["eps"])
    arguments.flag(op, "swap", given["swap"])
    return floats(op, *triplet)


_CHECK_TRIPLET = Primitive("triplet_margin_loss", _infer_triplet).checks()


@overload
def triplet_margin_loss(
    anchor: Tensor[Any, E, D, P],
    positive: Tensor[Any, E, D, P],
    negative: Tensor[Any, E, D, P],
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: Reduced = "mean",
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def triplet_margin_loss(
    anchor: Tensor[Any, E, D, Any],
    positive: Tensor[Any, E, D, Any],
    negative: Tensor[Any, E, D, Any],
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: Reduction = "mean",
) -> Tensor[AnyShape, E, D, Any]: ...
def triplet_margin_loss(
    anchor: AnyTensor,
    positive: AnyTensor,
    negative: AnyTensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """Computes the loss that pulls each anchor closer to its positive than to its negative.

    A term is `max(distance(anchor, positive) - distance(anchor, negative) + margin, 0)`.

    Args:
        anchor: `(..., features)`. The three tensors have one rank, and broadcast.
        positive: What should be near to each anchor.
        negative: What should be far from it.
        margin: By how much the negative should be farther.
        p: The order of the norm that measures distance.
        eps: It is added to each difference before the norm.
        swap: Whether to take the negative's distance from the positive, where that is smaller.
        reduction: `"mean"`, `"sum"`, or `"none"` for a result of shape `(...)`.

    Returns:
        A scalar, or with `reduction="none"` a tensor of shape `(...)`.

    >>> zeros = sg.zeros((4, 8))
    >>> nn.triplet_margin_loss(zeros, zeros, zeros, margin=0.5).item()
    0.5
    """
    settings = {"margin": margin, "p": p, "eps": eps, "swap": swap, "reduction": reduction}
    bind(_CHECK_TRIPLET, anchor, positive, negative, **settings)
    anchor, positive, negative = on_one_tape([anchor, positive, negative])

    def distance(a: AnyTensor, b: AnyTensor) -> AnyTensor:
        return (a - b + eps).norm(-1, ord=p)

    far = distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduce_terms((distance(anchor, positive) - far + margin).clip(min=0), reduction)
