"""Checking the targets of `ctc_loss`, and laying them out as the states of an alignment.

A target of `n` labels has `2 * n + 1` states: its labels, with a blank before, between and after.
"""

from typing import Any

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import leading
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._rules.dtypes import i64
from shapegrad._rules.symbols import DYN


def _infer(
    op: str, targets: TensorSpec, input_lengths: TensorSpec, target_lengths: Any, **given: Any
) -> Inferred:
    # One label more than there are frames is as impossible as any number more.
    sizes = targets.shape[-1], given["frames"] + 1
    width = min(sizes) if all(isinstance(size, int) for size in sizes) else DYN
    each = input_lengths.with_dtype(i64)
    is_padded = len(targets.shape) > len(each.shape)
    outputs = [each.with_shape((*each.shape, 2 * width + 1)), each, each]
    return outputs, given | {"width": width, "is_padded": is_padded}


def _check_lengths(xp: Namespace, name: str, lengths: Array, limit: int, of: str) -> None:
    outside = (lengths < 0) | (lengths > limit)
    if xp.any(outside):
        raise ValueError(
            f"ctc_loss: {name} must be from 0 to {limit}, the length of {of}, "
            f"got {int(lengths[outside][0])}"
        )


def _check_labels(xp: Namespace, labels: Array, classes: int, blank: int) -> None:
    wrong = (labels < 0) | (labels >= classes) | (labels == blank)
    if not xp.any(wrong):
        return
    if (label := int(labels[wrong][0])) == blank:
        raise ValueError(
            f"ctc_loss: a target holds the blank, {blank}: keep that class for the blank alone, "
            "and leave padding out of target_lengths"
        )
    raise IndexError(
        f"ctc_loss: label {label} is out of range for {classes} classes: use 0 to {classes - 1}"
    )


@kernel("ctc_states", is_check=True)
def _KERNEL(
    xp: Namespace,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    frames: int,
    classes: int,
    blank: int,
    width: int,
    is_padded: bool,
) -> tuple[Array, Array, Array]:
    targets, room = targets.astype(xp.int64, copy=False), targets.shape[-1]
    input_lengths, lengths = input_lengths.astype(xp.int64), target_lengths.astype(xp.int64)
    _check_lengths(xp, "input_lengths", input_lengths, frames, "log_probs")
    _check_lengths(xp, "target_lengths", lengths, room, "the targets")
    if is_padded:
        _check_labels(xp, targets[xp.arange(room) < lengths[..., None]], classes, blank)
        labels = targets[..., :width]
    else:
        totals = xp.sum(lengths, -1, keepdims=True)
        if xp.any(totals != room):
            raise ValueError(
                f"ctc_loss: target_lengths must add up to the {room} labels of the concatenated "
                f"targets, got {int(totals[totals != room][0])}"
            )
        _check_labels(xp, targets, classes, blank)
        places = (xp.cumsum(lengths, -1) - lengths)[..., None] + xp.arange(width)
        labels = xp.take_along_axis(targets[..., None, :], xp.minimum(places, room - 1), -1)
    states = xp.full((*lengths.shape, 2 * width + 1), blank, xp.int64)
    states[..., 1::2] = xp.where(xp.arange(width) < lengths[..., None], labels, blank)
    return states, input_lengths, xp.asarray(2 * xp.minimum(lengths, width) + 1)


# It gives the class of each state, and for each sequence its numbers of frames and of states.
STATES = Primitive("ctc_loss", _infer, _KERNEL, batch=leading)
