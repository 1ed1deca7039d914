"""The operation of scaled dot-product attention. It saves its inputs, and not the scores."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats, same_device, shape_of
from shapegrad._ops import arguments, create
from shapegrad._ops.families import absorbed, in_shape, sum_to, times_slope
from shapegrad._ops.products import matmul
from shapegrad._ops.random import Rng, bind_random
from shapegrad._rules import dtypes, functional
from shapegrad._rules.dtypes import bool_
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._dropout import DROPOUT
from shapegrad.nn._guarded_products import dot_products, weighted_sum

Causal: TypeAlias = bool | Literal["end"]


def checked_causal(op: str, causal: object) -> tuple[bool, bool]:
    """Whether it is causal, and whether the last query is then aligned with the last key."""
    if isinstance(causal, str) and causal != "end":
        raise ValueError(f"{op}: causal must be True, False or 'end', got {causal!r}")
    return (
        (True, True) if isinstance(causal, str) else (arguments.flag(op, "causal", causal), False)
    )


def checked_scale(op: str, scale: float | None, q: TensorSpec) -> float:
    return (q.shape[-1] or 1) ** -0.5 if scale is None else arguments.number(op, "scale", scale)


def _infer(
    op: str, q: TensorSpec, k: TensorSpec, v: TensorSpec, mask: Any, drawn: Any, **given: Any
) -> Inferred:
    out = same_device(op, floats(op, q, k, v), mask)
    if mask is not None:
        out = out.with_dtype(dtypes.attention_mask(op, out.dtype, mask.dtype))
    grouped = arguments.flag(op, "grouped", given["grouped"])
    shape = functional.attention(op, q.shape, k.shape, v.shape, shape_of(mask), grouped)
    causal, from_end = checked_causal(op, given["causal"])
    params = {"causal": causal, "from_end": from_end, "grouped": grouped}
    return out.with_shape(shape), params | {
        "scale": checked_scale(op, given["scale"], q),
        "p": given["p"],
    }


def _with_rank(rank: int, *tensors: Any) -> list[Any]:
    """Adds leading axes of size 1 up to `rank`, so that the tensors broadcast."""
    return [x if x is None else in_shape((1,) * (rank - x.ndim) + x.shape, x) for x in tensors]


def _dropped(x: AnyTensor, drawn: Any, p: float) -> AnyTensor:
    return x if drawn is None else bind(DROPOUT, x, drawn, p=p)


def _operands(inputs: Any, rank: int, grouped: bool) -> list[Any]:
    """`q`, `k`, `v` and the mask, with every axis, and with a head of keys for each of queries."""
    q, k, v, mask = _with_rank(rank, *inputs[:4])
    if grouped and k.shape[-3] != q.shape[-3]:
        k, v = (_repeated(x, q.shape[-3]) for x in (k, v))
    return [q, k, v, mask]


def _repeated(x: AnyTensor, heads: Any) -> AnyTensor:
    *batch, own, length, width = x.shape
    groups = x.unsqueeze(-3).broadcast_to((*batch, own, heads // own, length, width))
    return groups.reshape((*batch, heads, length, width))


def _summed_over_groups(grad: AnyTensor, heads: int) -> AnyTensor:
    *batch, own, length, width = grad.shape
    if own == heads:
        return grad
    return grad.reshape((*batch, heads, own // heads, length, width)).sum(-3)


def _visible(
    q: AnyTensor, k: AnyTensor, mask: Any, causal: bool, from_end: bool
) -> AnyTensor | None:
    """Which keys each query may see, unless that is all of them."""
    visible: AnyTensor | None = mask if mask is None or mask.dtype is bool_ else mask != -math.inf
    if causal:
        queries, keys = q.shape[-2], k.shape[-2]
        lead = keys - queries if from_end else 0
        (earlier,) = _with_rank(q.ndim, create.tri(queries, keys, lead, bool_, q.device))
        return earlier if visible is None else earlier & visible
    return visible


def _scores(q: AnyTensor, k: AnyTensor, mask: Any, scale: float) -> AnyTensor:
    scores = dot_products(q * scale, k)
    return scores if mask is None or mask.dtype is bool_ else scores + mask


def _probabilities(scores: AnyTensor, visible: AnyTensor | None, mask: Any) -> AnyTensor:
    """A hidden key has a weight of exactly zero, whatever the scores of its row."""
    if visible is None:
        return scores.softmax()
    hidden: AnyTensor | float = -math.inf
    if mask is not None:  # a query may then see nothing, and a row of -inf has no softmax
        hidden = visible.any(-1, True).where(hidden, create.zeros((), scores.dtype, scores.device))
    return visible.where(visible.where(scores, hidden).softmax(), 0)


def _attended(
    inputs: Any,
    drawn: Any,
    causal: bool,
    from_end: bool,
    grouped: bool,
    scale: float,
    p: float,
    call: Call,
) -> AnyTensor:
    q, k, v, mask = _operands(inputs, len(call.outputs[0].shape), grouped)
    visible = _visible(q, k, mask, causal, from_end)
    weights = _dropped(_probabilities(_scores(q, k, mask, scale), visible, mask), drawn, p)
    return matmul(weights, v) if visible is None else weighted_sum(weights, v)


def _gradients(
    g: AnyTensor, inputs: Any, causal: bool, from_end: bool, grouped: bool, scale: float, p: float
) -> list[AnyTensor]:
    """The gradients of `q`, `k` and `v`, for each head of the queries, and of the scores."""
    (q, k, v, mask), drawn = _operands(inputs, g.ndim, grouped), inputs[4]
    scores, visible = _scores(q, k, mask, scale), _visible(q, k, mask, causal, from_end)
    of_weights = sum_to(dot_products(g, v), scores.shape)
    if visible is not None:  # a query that the loss does not use gives nothing, whatever it sees
        use = sum_to(g.abs().sum(-1, True), (*scores.shape[:-1], 1))
        scores, of_weights = absorbed(scores, use), absorbed(of_weights, use)
    weights, of_weights = _probabilities(scores, visible, mask), _dropped(of_weights, drawn, p)
    of_scores = times_slope(weights, of_weights - times_slope(weights, of_weights).sum(-1, True))
    if visible is not None:  # they are already zero where hidden; this zeros their derivatives
        of_scores = visible.where(of_scores, 0)
    product: Callable[..., AnyTensor] = matmul if visible is None else weighted_sum
    of_q, of_k = product(of_scores, k), product(of_scores.transpose(-2, -1), q)
    of_v = product(_dropped(weights, drawn, p).transpose(-2, -1), g)
    return [of_q * scale, of_k * scale, of_v, of_scores]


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


def _batch(batch: Batch, inputs: Any, mask: Any, drawn: Any, call: Call) -> Any:
    if drawn is not None:  # the decomposition's dropout knows whether the examples share a draw
        return None
    rank = len(call.outputs[0].shape)
    full = [batch.aligned(x, rank, is_full=True) for x in inputs[:-2]]
    return batch.rebind(*full, None if mask is None else batch.aligned(mask, rank), None)


_OPTIONAL = ("mask", "drawn")
_BACKWARD = Primitive(
    "attention_backward",
    _infer_backward,
    Kernel("attention_backward"),
    batch=_batch,
    decompose=_whole_batch,
    optional=_OPTIONAL,
    may_use_bf16=True,
)


def _vjp(g: AnyTensor, inputs: Any, mask: Any, grouped: bool, call: Call) -> list[AnyTensor]:
    if mask is not None and mask.requires_grad:
        grads = _gradients(g, inputs, **call.params)
    else:
        grads = list(bind_several(_BACKWARD, g, *inputs, **call.params))
    if grouped:
        grads[1:3] = (_summed_over_groups(x, call.inputs[1].shape[-3]) for x in grads[1:3])
    return [sum_to(grad, spec.shape) for grad, spec in zip(grads, call.inputs, strict=False)]


_ATTENTION = Primitive(
    "attention",
    _infer,
    Kernel("attention"),
    _vjp,
    batch=_batch,
    decompose=_attended,
    optional=_OPTIONAL,
    may_use_bf16=True,
)


def attend(
    q: AnyTensor,
    k: AnyTensor,
    v: AnyTensor,
    mask: AnyTensor | None,
    causal: Causal,
    dropout: float,
    scale: float | None = None,
    rng: Rng | None = None,
    grouped: bool = False,
) -> AnyTensor:
    """`attention` without a cache, for a caller that has looked at its masks itself."""
    p = arguments.bounded("attention", "dropout", dropout, 1)
    if p:
        return bind_random(
            _ATTENTION, rng, q, k, v, mask, causal=causal, grouped=grouped, scale=scale, p=p
        )
    return bind(_ATTENTION, q, k, v, mask, None, causal=causal, grouped=grouped, scale=scale, p=p)
