"""Normalisation. Each saves its input, and at most a few statistics beside it.

The kernels see a tensor in a `layout` of `(outer, sets, runs, length)`, and normalise each set
apart. A weight has an entry for each element of a run if `per_element`, and else for each run.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind_several
from shapegrad._core.context import changed
from shapegrad._core.memory import detach
from shapegrad._core.primitive import Call, Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec, floats, shape_of
from shapegrad._core.status import NO_GRAD
from shapegrad._ops import arguments, create, join
from shapegrad._ops.families import in_shape
from shapegrad._ops.rescaling import rescaled
from shapegrad._ops.statistics import centred
from shapegrad._rules import dtypes, functional
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, S

__all__ = ["group_norm", "layer_norm", "rms_norm"]


Part: TypeAlias = TensorSpec | None  # a weight, a bias or a statistic
_MIN_RECOMPUTED_BYTES = 400_000
_SET_AXES = (0, 3, 4)  # in the shape that `_arranged` gives


def _normalising(
    x: TensorSpec, layout: Sizes, per_element: bool, centres: bool, eps: float
) -> Inferred:
    """The outputs are the result, and for each set its mean in two parts and its variance."""
    params = {"layout": layout, "per_element": per_element, "centres": centres, "eps": eps}
    return [x, x.with_shape((layout[1], 3))], params


def _arranged(layout: Sizes, per_element: bool, entries: int) -> tuple[Sizes, Sizes]:
    """The shape of the input, and that in which a weight of this many entries broadcasts to it."""
    outer, sets, runs, length = layout
    groups = 1 if per_element else max(entries // max(runs, 1), min(sets, 1))
    own = (1, 1, 1, 1, length) if per_element else (1, 1, groups, runs, 1)
    return (outer, sets // groups if groups else 1, groups, runs, length), own


def _entries(call: Call) -> int:
    _, weight, bias = call.inputs
    layout = call.params["layout"]
    own = layout[3:] if call.params["per_element"] else layout[2:3]
    return int(math.prod((weight or bias).shape if weight or bias else own))


def affine(x: AnyTensor, weight: Any, bias: Any, shape: Sizes) -> AnyTensor:
    x = x if weight is None else x * in_shape(shape, weight)
    return x if bias is None else x + in_shape(shape, bias)


def _scale(variance: AnyTensor, eps: float, factor: AnyTensor) -> AnyTensor:
    """What standardises deviations that have been multiplied by `factor`."""
    return (variance + eps * factor * factor).rsqrt()


def _normalised(
    x: AnyTensor,
    weight: Any,
    bias: Any,
    layout: Sizes,
    per_element: bool,
    centres: bool,
    call: Call,
) -> tuple[AnyTensor, AnyTensor]:
    shape, affine_shape = _arranged(layout, per_element, _entries(call))
    eps = call.params["eps"]
    deviations, shift, factor = rescaled(in_shape(shape, x), _SET_AXES, centres, eps**0.5)
    means = [create.zeros_like(factor)] * 2
    for part in (0, 1) if centres else ():  # the second removes what rounding left of the mean
        means[part] = deviations.mean(_SET_AXES, True)
        deviations = deviations - means[part]
    variance = deviations.square().mean(_SET_AXES, True)
    out = affine(deviations * _scale(variance, eps, factor), weight, bias, affine_shape)
    moments = [shift + means[0] / factor, means[1] / factor, variance / factor / factor]
    return in_shape(x.shape, out), join.concat(moments, -1).reshape((layout[1], 3))


def _gradients(
    g: AnyTensor, x: AnyTensor, weight: Any, layout: Sizes, entries: int, call: Call
) -> list[AnyTensor]:
    *_, per_element, centres, eps = call.params.values()
    shape, affine_shape = _arranged(layout, per_element, entries)
    g = in_shape(shape, g)
    deviations, _, factor = rescaled(in_shape(shape, x), _SET_AXES, centres, eps**0.5)
    deviations = centred(deviations, _SET_AXES) if centres else deviations
    scale = _scale(deviations.square().mean(_SET_AXES, True), eps, factor)
    standard, weighted = deviations * scale, affine(g, weight, None, affine_shape)
    along = standard * (weighted * standard).mean(_SET_AXES, True)
    of_x = ((weighted - weighted.mean(_SET_AXES, True) if centres else weighted) - along) * scale
    axes = tuple(axis for axis, size in enumerate(affine_shape) if size == 1)
    of_parts = (terms.sum(axes).flatten()[:entries] for terms in (g * standard, g))
    return [in_shape(x.shape, of_x * factor), *of_parts]


def _batch_backward(batch: Batch, inputs: Any, weight: Any, layout: Sizes, call: Call) -> Any:
    """The kernel sums the weight's gradient over all sets, so each example's is made apart."""
    if batch.has(weight) or layout[0] != 1:
        return None
    g, x, moments = (batch.full(inputs[at]) for at in (0, 1, 3))
    _, entries, per_element, centres, eps = call.params.values()
    sets = (1, batch.size * layout[1], *layout[2:])
    gives = [x.shape, (entries,), (entries,)]
    of_x, *_ = batch.rebind(
        g, x, weight, moments.flatten(0, 1).contiguous(), gives=gives, layout=sets
    )
    standard, _ = bind_several(_STANDARDISE, x, None, None, layout=sets, centres=centres, eps=eps)
    shape, affine_shape = _arranged(layout, per_element, entries)
    axes = tuple(axis for axis, size in enumerate(affine_shape, 1) if size == 1)
    sums = (terms.reshape((batch.size, *shape)).sum(axes) for terms in (g * standard, g))
    return [of_x, *(total.reshape((batch.size, entries)) for total in sums)]


_NORM_BACKWARD = Primitive(
    "norm_backward",
    lambda op, g, x, weight, moments, **params: [x, *[x.with_shape((params["entries"],))] * 2],
    Kernel("norm_backward"),
    batch=_batch_backward,
    decompose=_gradients,
    optional=["weight"],
)


def _norm_vjp(
    g: AnyTensor, x: AnyTensor, weight: Any, residual: AnyTensor, call: Call
) -> list[Any]:
    params = {"layout": call.params["layout"], "entries": _entries(call)} | call.params
    grads = bind_several(_NORM_BACKWARD, g, x, weight, residual, **params)
    return [
        spec and in_shape(spec.shape, grad) for spec, grad in zip(call.inputs, grads, strict=True)
    ]


def _batch(batch: Batch, x: AnyTensor, weight: Any, bias: Any, layout: Sizes) -> Any:
    """The examples are more sets, unless a set spans the first axis, as a batch norm's does."""
    if batch.has(weight, bias) or layout[0] != 1:
        return None
    outer, sets, *rest = layout
    shapes = [x.shape, (batch.size * sets, 3)]
    out, moments = batch.rebind(
        x, weight, bias, gives=shapes, layout=(outer, batch.size * sets, *rest)
    )
    return out, moments.reshape((batch.size, sets, 3))


class _Norm(Primitive):
    """A linear layer does not save a large output of this, since its input is saved anyway."""

    def is_worth_recomputing(self, call: Call) -> bool:
        return bool(call.params["per_element"]) and call.outputs[0].nbytes >= _MIN_RECOMPUTED_BYTES

    def inputs_to_recompute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        with changed(grad_mode=NO_GRAD, is_internal=True):
            return [inputs[0], *(x if x is None else detach(x) for x in inputs[1:])]


def _norm(name: str, infer: Rule) -> Primitive:
    kernel, optional = Kernel("norm"), ("weight", "bias")
    return _Norm(
        name,
        infer,
        kernel,
        _norm_vjp,
        batch=_batch,
        decompose=_normalised,
        optional=optional,
        residuals=1,
    )


def _infer_layer_norm(
    op: str, x: TensorSpec, weight: Part, bias: Part, *, sizes: Any, eps: Any, centres: bool
) -> Inferred:
    x, sizes = floats(op, x, weight, bias), arguments.per_axis(op, "normalized_shape", sizes)
    sizes = sizes if isinstance(sizes, tuple) else (sizes,)
    functional.layer_norm(op, x.shape, sizes, shape_of(weight), shape_of(bias))
    if eps is None:
        eps = float(np.finfo(np.float64 if x.dtype is dtypes.f64 else np.float32).eps)
    layout = 1, math.prod(x.shape[: -len(sizes)]), 1, math.prod(sizes)
    return _normalising(x, layout, True, centres, arguments.bounded(op, "eps", eps))


def _infer_batch_norm(op: str, x: TensorSpec, weight: Part, bias: Part, *, eps: float) -> Inferred:
    layout = *x.shape[:2], 1, math.prod(x.shape[2:])
    return _normalising(
        floats(op, x, weight, bias), layout, False, True, arguments.bounded(op, "eps", eps)
    )


def _infer_group_norm(
    op: str, x: TensorSpec, weight: Part, bias: Part, *, groups: Any, eps: float
) -> Inferred:
    x, groups = floats(op, x, weight, bias), arguments.integer(op, groups, "num_groups")
    functional.group_norm(op, x.shape, groups, shape_of(weight), shape_of(bias))
    layout = 1, x.shape[0] * groups, x.shape[1] // groups, math.prod(x.shape[2:])
    return _normalising(x, layout, False, True, arguments.bounded(op, "eps", eps))


_STANDARDISE = _norm(
    "norm",
    lambda op, x, weight, bias, *, layout, centres, eps: _normalising(
        x, layout, False, centres, eps
    ),
)
LAYER_NORM = _norm("layer_norm", _infer_layer_norm)
GROUP_NORM = _norm("group_norm", _infer_group_norm)
BATCH_NORM = _norm("batch_norm", _infer_batch_norm)


def layer_norm(
    x: Tensor[S, E, D, Any],
    normalized_shape: int | tuple[int, ...],
    weight: Tensor[Any, E, D, Any] | None = None,
    bias: Tensor[Any, E, D, Any] | None = None,
    eps: float = 1e-5,
) -> Tensor[S, E, D, Any]:
    """Computes `(x - mean) / sqrt(var + eps) * weight + bias` over the last axes.

    The variance is the biased one.

    Args:
        x: A `Float` tensor of shape `(..., *normalized_shape)`.
        normalized_shape: The sizes of the last axes, or one int for the last axis alone.
        weight: The factors, of shape `normalized_shape`, or `None` for ones.
        bias: The shifts, of shape `normalized_shape`, or `None` for zeros.
        eps: What is added to the variance.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.layer_norm(sg.tensor([1.0, 3.0]), 2, eps=0).tolist()
    [-1.0, 1.0]
    """
    params = {"sizes": normalized_shape, "eps": eps, "centres": True}
    return bind_several(LAYER_NORM, x, weight, bias, **params)[0]


def rms_norm(
    x: Tensor[S, E, D, Any],
    normalized_shape: int | tuple[int, ...],
    weight: Tensor[Any, E, D, Any] | None = None,
    eps: float | None = None,
) -> Tensor[S, E, D, Any]:
    """Computes `x / sqrt(mean(x ** 2) + eps) * weight` over the last axes.

    Args:
        x: A `Float` tensor of shape `(..., *normalized_shape)`.
        normalized_shape: The sizes of the last axes, or one int for the last axis alone.
        weight: The factors, of shape `normalized_shape`, or `None` for ones.
        eps: What is added to the mean square. It defaults to the machine epsilon of the dtype.

    Returns:
        A tensor of the shape of `x`.

    >>> [round(y, 3) for y in nn.rms_norm(sg.tensor([1.0, 7.0]), 2).tolist()]
    [0.2, 1.4]
    """
    params = {"sizes": normalized_shape, "eps": eps, "centres": False}
    return bind_several(LAYER_NORM, x, weight, None, name="rms_norm", **params)[0]


def group_norm(
    x: Tensor[S, E, D, Any],
    num_groups: int,
    weight: Tensor[Any, E, D, Any] | None = None,
    bias: Tensor[Any, E, D, Any] | None = None,
    eps: float = 1e-5,
) -> Tensor[S, E, D, Any]:
    """Normalises each group of channels of each example, then scales and shifts each channel.

    A group gets mean 0 and variance 1 over its channels and all later axes.

    Args:
        x: A `Float` tensor of shape `(batch, channels, ...)`.
        num_groups: The number of groups of neighbouring channels. It must divide `channels`.
        weight: A factor for each channel, of shape `(channels,)`, or `None` for ones.
        bias: A shift for each channel, of shape `(channels,)`, or `None` for zeros.
        eps: What is added to the variance.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.group_norm(sg.tensor([[1.0, 3.0, 20.0, 10.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    return bind_several(GROUP_NORM, x, weight, bias, groups=num_groups, eps=eps)[0]
