"""Scaled dot-product attention. It saves its inputs, and not the scores."""

import math
from collections.abc import Sequence
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats, same_device, shape_of
from shapegrad._ops import arguments, create
from shapegrad._ops.families import in_shape, sum_to
from shapegrad._ops.products import matmul
from shapegrad._ops.random import Rng, bind_random
from shapegrad._rules import dtypes, functional
from shapegrad._rules.dtypes import bool_
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E
from shapegrad.nn._dropout import DROPOUT

__all__ = ["attention"]


def _infer(
    op: str, q: TensorSpec, k: TensorSpec, v: TensorSpec, mask: Any, drawn: Any, **given: Any
) -> Inferred:
    out = same_device(op, floats(op, q, k, v), mask)
    if mask is not None:
        out = out.with_dtype(dtypes.attention_mask(op, out.dtype, mask.dtype))
    out = out.with_shape(functional.attention(op, q.shape, k.shape, v.shape, shape_of(mask)))
    causal, scale = arguments.flag(op, "causal", given["causal"]), given["scale"]
    scale = (q.shape[-1] or 1) ** -0.5 if scale is None else arguments.number(op, "scale", scale)
    return out, {"causal": causal, "scale": scale, "p": given["p"]}


def _with_rank(rank: int, *tensors: Any) -> list[Any]:
    """With every axis, so that they broadcast freely."""
    return [x if x is None else in_shape((1,) * (rank - x.ndim) + x.shape, x) for x in tensors]


def _dropped(x: AnyTensor, drawn: Any, p: float) -> AnyTensor:
    return x if drawn is None else bind(DROPOUT, x, drawn, p=p)


def _probabilities(q: AnyTensor, k: AnyTensor, mask: Any, causal: bool, scale: float) -> AnyTensor:
    """A row with nothing to attend to is zero."""
    scores, offsets = (q * scale) @ k.transpose(-2, -1), mask
    zero = create.zeros((), q.dtype, q.device)
    if mask is not None and mask.dtype is bool_:
        offsets = mask.where(zero, -math.inf)
    if causal:
        (earlier,) = _with_rank(q.ndim, create.tri(q.shape[-2], k.shape[-2], 0, bool_, q.device))
        offsets = earlier.where(zero if offsets is None else offsets, -math.inf)
    if mask is None:
        return (scores if offsets is None else scores + offsets).softmax()
    is_blind = (offsets == -math.inf).all(-1, True)
    weights: AnyTensor = (scores + is_blind.where(0, offsets)).softmax() * is_blind.where(zero, 1)
    return weights


def _attended(
    inputs: Any, drawn: Any, causal: bool, scale: float, p: float, call: Call
) -> AnyTensor:
    q, k, v, mask = _with_rank(len(call.outputs[0].shape), *inputs[:4])
    return matmul(_dropped(_probabilities(q, k, mask, causal, scale), drawn, p), v)


def _gradients(g: AnyTensor, inputs: Any, causal: bool, scale: float, p: float) -> list[AnyTensor]:
    """Those of `q`, `k` and `v`, and that of the scores."""
    (q, k, v, mask), drawn = _with_rank(g.ndim, *inputs[:4]), inputs[4]
    weights = _probabilities(q, k, mask, causal, scale)
    of_weights = _dropped(sum_to(g @ v.transpose(-2, -1), weights.shape), drawn, p)
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, True))
    of_q, of_k = (of_scores @ k) * scale, (of_scores.transpose(-2, -1) @ q) * scale
    return [of_q, of_k, _dropped(weights, drawn, p).transpose(-2, -1) @ g, of_scores]


def _infer_backward(
    op: str, g: TensorSpec, q: Any, k: Any, v: Any, mask: Any, drawn: Any, **_: Any
) -> Inferred:
    return [g.with_shape(g.shape[:-2] + x.shape[-2:]) for x in (q, k, v)]


def _whole_batch(g: AnyTensor, inputs: Any, call: Call) -> list[AnyTensor]:
    """The kernel's gradients have the whole batch, so one that lacks a part gets zeros there."""
    grads = _gradients(g, inputs[1:], **call.params)
    return [
        x
        if x.shape == spec.shape
        else x.pad([(0, n - m) for n, m in zip(spec.shape, x.shape, strict=True)])
        for x, spec in zip(grads, call.outputs, strict=False)
    ]


_OPTIONAL = ("mask", "drawn")
_BACKWARD = Primitive(
    "attention_backward",
    _infer_backward,
    Kernel("attention_backward"),
    decompose=_whole_batch,
    optional=_OPTIONAL,
)


def _vjp(g: AnyTensor, inputs: Any, mask: Any, call: Call) -> list[AnyTensor]:
    grads: Sequence[AnyTensor]
    if mask is not None and mask.requires_grad:
        grads = _gradients(g, inputs, **call.params)
    else:
        grads = bind_several(_BACKWARD, g, *inputs, **call.params)
    return [sum_to(grad, spec.shape) for grad, spec in zip(grads, call.inputs, strict=False)]


_ATTENTION = Primitive(
    "attention", _infer, Kernel("attention"), _vjp, decompose=_attended, optional=_OPTIONAL
)


def attention(
    q: Tensor[Any, E, D, Any],
    k: Tensor[Any, E, D, Any],
    v: Tensor[Any, E, D, Any],
    mask: Tensor[Any, Any, D, Any] | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    *,
    scale: float | None = None,
    rng: Rng | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """`softmax(q @ k.T * scale) @ v`, each `(..., length, width)`, where the batches broadcast.

    The mask broadcasts to the scores, `(..., queries, keys)`: `True` means attend, and a `Float`
    mask is added. `causal` lets query `i` see keys 0 to `i`. A query that may see no key gives
    zeros. `scale` defaults to `1 / sqrt(width)`.

    >>> x = sg.zeros((2, 4, 16, 8))
    >>> nn.attention(x, x, x, causal=True).shape
    (2, 4, 16, 8)
    """
    p = arguments.bounded("attention", "dropout", dropout, 1)
    if p:
        return bind_random(_ATTENTION, rng, q, k, v, mask, causal=causal, scale=scale, p=p)
    return bind(_ATTENTION, q, k, v, mask, None, causal=causal, scale=scale, p=p)
