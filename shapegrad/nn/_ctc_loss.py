"""Connectionist temporal classification: the likelihood of a target under every alignment.

At each frame an alignment stays in its state, takes the next one, or skips a blank between two
different labels. Beneath `ctc_loss`, the log-probabilities are `(..., frames, classes)`.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, overload

from shapegrad._backends.backend import Kernel
from shapegrad._core.abstract import abstract_tensor
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats, same_device, spec_of
from shapegrad._core.status import PLAIN
from shapegrad._core.value import Value, checked_tensor
from shapegrad._ops import arguments, create
from shapegrad._ops.families import filled, in_shape
from shapegrad._ops.join import stack
from shapegrad._rules import dtypes, functional
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import Int, i64
from shapegrad._rules.symbols import DYN, ELIDED, is_below
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad._types.tapes import NoneTape
from shapegrad.nn._ctc_targets import STATES
from shapegrad.nn._losses import Reduced, Reduction, reduce_terms

__all__ = ["ctc_loss"]

Lengths: TypeAlias = AnyTensor | Sequence[int] | int

_OP = "ctc_loss"
_LOG_ZERO = -1e30  # the decomposition's logarithm of zero: differences of `-inf` would be NaN


@overload
def ctc_loss(
    log_probs: Tensor[Any, E, D, P],
    targets: Tensor[Any, Any, D, NoneTape],
    input_lengths: Tensor[Any, Any, D, NoneTape] | Sequence[int] | int,
    target_lengths: Tensor[Any, Any, D, NoneTape] | Sequence[int] | int,
    blank: int = 0,
    reduction: Reduced = "mean",
    zero_infinity: bool = False,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def ctc_loss(
    log_probs: Tensor[Any, E, D, Any],
    targets: Tensor[Any, Any, D, Any],
    input_lengths: Tensor[Any, Any, D, Any] | Sequence[int] | int,
    target_lengths: Tensor[Any, Any, D, Any] | Sequence[int] | int,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Tensor[AnyShape, E, D, Any]: ...
def ctc_loss(
    log_probs: AnyTensor,
    targets: AnyTensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> AnyTensor:
    """Computes the connectionist temporal classification loss.

    That is minus the logarithm of each target's probability, summed over all its alignments with
    the frames. A target that no alignment can give has an infinite loss, and a gradient of zero.

    Args:
        log_probs: `(frames, batch, classes)`, as from `log_softmax`, or `(frames, classes)`.
        targets: `Int` labels, none of them the blank. They are `(batch, length)`, padded with
            anything, or one vector of all the targets in turn.
        input_lengths: How many frames of each sequence count: `(batch,)` ints.
        target_lengths: How many labels each target has: `(batch,)` ints.
        blank: The class that stands for no label.
        reduction: `"mean"` divides each loss by its target's length, and then averages. `"sum"`
            adds them, and `"none"` gives `(batch,)`.
        zero_infinity: Whether an infinite loss counts as zero.

    Returns:
        A scalar, or with `reduction="none"` a tensor of shape `(batch,)`.

    >>> log_probs = sg.zeros((2, 1, 2)).log_softmax()  # 3 of the 4 paths read as [1]
    >>> round((-nn.ctc_loss(log_probs, sg.tensor([[1]]), [2], [1])).exp().item(), 3)
    0.75
    """
    spec = checked_tensor(_OP, log_probs)._spec
    lengths = [_as_tensor(x, spec) for x in (input_lengths, target_lengths)]
    settings = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    bind(_CHECK, log_probs, targets, *lengths, **settings)
    if log_probs.ndim == 2:
        targets, lengths = targets.flatten(), [in_shape((), x) for x in lengths]
    sizes = {"frames": spec.shape[0], "classes": spec.shape[-1]}
    states, frames, counts = bind_several(
        STATES, targets, *lengths, **sizes, blank=arguments.as_index(blank)
    )
    each = bind(_CTC, log_probs.transpose(0, -2), states, frames, counts)
    if zero_infinity:
        each = (each == math.inf).where(0, each)
    if reduction == "mean":
        each = each / lengths[1].astype(each.dtype).maximum(1)
    return reduce_terms(each, reduction)


def _as_tensor(lengths: Any, like: TensorSpec) -> AnyTensor:
    if isinstance(lengths, Value):
        return checked_tensor(_OP, lengths)
    if is_exploring():  # the lengths, and even their number, may be unknown
        is_counted = isinstance(lengths, tuple | list) and ELIDED not in lengths
        return abstract_tensor(
            spec_of((len(lengths) if is_counted else DYN,), i64, like.backend), PLAIN
        )
    array = create.as_array(_OP, lengths)
    return create.from_host(_OP, array, None if array.size else i64, like.backend, PLAIN)


def _infer(op: str, log_probs: TensorSpec, *ints: TensorSpec, **given: Any) -> Inferred:
    for name, x in zip(("targets", "input_lengths", "target_lengths"), ints, strict=True):
        dtypes.of_kind(op, x.dtype, Int, what=f"tensor as {name}")
        same_device(op, log_probs, x)
    each = functional.ctc(op, log_probs.shape, *(x.shape for x in ints))
    functional.loss(op, each, given["reduction"])
    arguments.flag(op, "zero_infinity", given["zero_infinity"])
    blank, classes = arguments.integer(op, given["blank"], "blank"), log_probs.shape[-1]
    if is_below(blank, 0) or is_below(classes, blank + 1):
        raise ValueError(f"{op}: blank must be a class, from 0 to {classes - 1}, got {blank}")
    return floats(op, log_probs)


_CHECK = Primitive(_OP, _infer).checks()


def _places(count: int, like: AnyTensor) -> AnyTensor:
    """0 to `count`, along a last axis that is added to the axes of `like`."""
    return create.arange(count, device=like.device).reshape((1,) * like.ndim + (count,))


def _spread(index: AnyTensor, axis: int, count: int) -> AnyTensor:
    """An index along one of two last axes, repeated `count` times along the other, `axis`."""
    shape = list((index := index.unsqueeze(axis)).shape)
    shape[axis] = count
    return index.broadcast_to(tuple(shape))


def _emitted(
    log_probs: AnyTensor, states: AnyTensor, frames: AnyTensor, counts: AnyTensor
) -> AnyTensor:
    """The log-probability of each state at each frame, `(..., frames, states)`."""
    length, width = log_probs.shape[-2], states.shape[-1]
    is_frame = _places(length, frames) < frames.unsqueeze(-1)
    is_state = _places(width, counts) < counts.unsqueeze(-1)
    chosen = log_probs.gather(-1, _spread(states, -2, length)).clip(min=_LOG_ZERO)
    return (is_frame.unsqueeze(-1) & is_state.unsqueeze(-2)).where(chosen, _LOG_ZERO)


def _shifted(x: AnyTensor, distance: int, fill: float) -> AnyTensor:
    widths = [(0, 0)] * (x.ndim - 1) + [(distance, 0)]
    return x.pad(widths, constant_values=fill)[..., : x.shape[-1]]


def _arrivals(emitted: AnyTensor, states: AnyTensor) -> AnyTensor:
    """The log-probability of reaching each state, before each frame and after the last: the
    forward variables."""
    may_skip = states != _shifted(states, 2, 0)
    reached = _shifted(filled(states.astype(emitted.dtype), _LOG_ZERO), 2, 0)
    rows = [reached]
    for frame in range(emitted.shape[-2]):
        here = reached + emitted[..., frame, :]
        skipping = may_skip.where(_shifted(here, 2, _LOG_ZERO), _LOG_ZERO)
        reached = stack([here, _shifted(here, 1, _LOG_ZERO), skipping]).logsumexp(0)
        rows.append(reached)
    return stack(rows, axis=-2)


def _likelihoods(arrivals: AnyTensor, frames: AnyTensor, counts: AnyTensor) -> AnyTensor:
    """The log-likelihood of each target. An alignment ends on the last label or the last blank, and
    both lead to that blank, so its entry after the last frame is their sum."""
    last = frames * arrivals.shape[-1] + counts - 1
    return arrivals.flatten(-2).gather(-1, last.unsqueeze(-1)).squeeze(-1)


def _decompose(inputs: Any, states: AnyTensor, frames: AnyTensor, counts: AnyTensor) -> AnyTensor:
    total = _likelihoods(_arrivals(_emitted(*inputs), states), frames, counts)
    return (total < _LOG_ZERO / 2).where(math.inf, -total)


def _gradient(g: AnyTensor, inputs: Any) -> AnyTensor:
    """Minus the share of the alignments that pass through each class at each frame."""
    _, log_probs, states, frames, counts = inputs
    emitted = _emitted(log_probs, states, frames, counts)
    length, width = emitted.shape[-2:]
    # Each sequence is reversed within its own lengths, and its padding stays after it.
    times = (frames.unsqueeze(-1) - 1 - _places(length, frames)) % max(length, 1)
    order = (counts.unsqueeze(-1) - 1 - _places(width, counts)) % width

    def mirrored(x: AnyTensor) -> AnyTensor:
        return x.gather(-2, _spread(times, -1, width)).gather(-1, _spread(order, -2, length))

    before = _arrivals(emitted, states)
    after = mirrored(_arrivals(mirrored(emitted), states.gather(-1, order))[..., :-1, :])
    total = _likelihoods(before, frames, counts)[..., None, None]
    shares = (
        (total < _LOG_ZERO / 2)
        .where(_LOG_ZERO, before[..., :-1, :] + emitted + after - total)
        .exp()
    )
    terms = shares * -g[..., None, None]
    return filled(log_probs, 0).scatter_add(-1, _spread(states, -2, length), terms)


_BACKWARD = Primitive(
    "ctc_loss_backward",
    lambda op, g, log_probs, states, frames, counts: log_probs,
    Kernel("ctc_loss_backward"),
    batch=leading,
    decompose=_gradient,
)


def _jvp(t: AnyTensor, inputs: Any, out: AnyTensor) -> AnyTensor:
    return (t * bind(_BACKWARD, filled(out, 1), *inputs)).sum((-2, -1))


_CTC = Primitive(
    _OP,
    lambda op, log_probs, states, frames, counts: log_probs.with_shape(log_probs.shape[:-2]),
    Kernel(_OP),
    [lambda g, inputs: bind(_BACKWARD, g, *inputs), None],
    jvp=[_jvp, None],
    batch=leading,
    decompose=_decompose,
)
