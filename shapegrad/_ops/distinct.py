"""Reducing a broadcast view without a copy of its full size, by reading each repeat only once.

Both functions call `reduce(once, repeats)`. `once` is the input with each broadcast axis cut to
size 1, and `repeats` is how often each of its elements occurs along the reduced axes. The callback
must keep the reduced axes, with size 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from shapegrad._backends.backend import Array, Namespace
from shapegrad._rules import shapes
from shapegrad._rules.shapes import Sizes
from shapegrad._types.annotations import AnyTensor


def _distinct(x: Array, axes: Sizes) -> tuple[tuple[slice, ...], int]:
    """The key that cuts each broadcast axis to size 1, or `()` if none is, and the `repeats`."""
    is_repeated = [size > 1 and not step for size, step in zip(x.shape, x.strides, strict=True)]
    if not any(is_repeated) or not x.size:
        return (), 1
    key = tuple(slice(1 if repeated else None) for repeated in is_repeated)
    return key, math.prod(x.shape[axis] for axis in axes if is_repeated[axis])


def reduce_array(
    xp: Namespace, x: Array, axes: Sizes, keepdims: bool, reduce: Callable[[Array, int], Array]
) -> Array:
    """Reduces an array, in a reference kernel."""
    key, repeats = _distinct(x, axes)
    kept = reduce(x[key] if key else x, repeats)
    if key:
        kept = xp.broadcast_to(kept, shapes.reduced("reduce", x.shape, axes, True)).copy()
    return kept if keepdims else xp.squeeze(kept, axes)


def reduce_tensor(
    x: AnyTensor, axes: Sizes, keepdims: bool, reduce: Callable[[AnyTensor, int], AnyTensor]
) -> AnyTensor:
    """Reduces a tensor, in the decomposition of an operation that has its own `vjp`. Such a
    decomposition runs only on tensors that have data, so it may read their strides."""
    key, repeats = _distinct(x._array, axes)
    kept = reduce(x[key] if key else x, repeats)
    if key:
        kept = kept.broadcast_to(shapes.reduced("reduce", x.shape, axes, True)).copy()
    return kept if keepdims else kept.squeeze(axes)
