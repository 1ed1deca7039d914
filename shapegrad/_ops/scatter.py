"""Combining values with the elements of a tensor that index tensors select.

Each primitive takes `x`, the `values`, which broadcast to `x[key]`, and the tensors of the key.
They do not check their arguments: each public operation replaces their `infer` with one that does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import take
from shapegrad._ops.batched_keys import batch_update
from shapegrad._ops.create import arange
from shapegrad._ops.families import FULL, filled, in_shape, sum_to, times_slope
from shapegrad._ops.keys import Key, at_axis, described, is_marker, key_params
from shapegrad._ops.order import argsort
from shapegrad._ops.recurrence import recurrence, shifted
from shapegrad._rules import indexing
from shapegrad._rules.dtypes import i64
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Shape
from shapegrad._types.annotations import AnyTensor

Tensors = Sequence["AnyTensor"]


def _infer(op: str, x: TensorSpec, values: TensorSpec, *indices: TensorSpec, key: Key) -> Inferred:
    return x, key_params(key)


def _scatter(how: str, reference: Callable[..., Array], vjp: Any, jvp: Any) -> Primitive:
    kernel = Kernel(f"scatter_{how}", reference, is_check=True)
    return Primitive(
        kernel.name, _infer, kernel, vjp, jvp=jvp, batch=batch_update, numbers=["values"]
    )


def _in_flat_copy(update: Callable[[Namespace, Array, Array, Array], None]) -> Callable[..., Array]:
    """A kernel, from `update(xp, target, places, values)` on three vectors."""

    def reference(
        xp: Namespace, x: Array, values: Array, indices: list[Array], key: Key, bounds: Any, *_: Any
    ) -> Array:
        places = take.flat_places(xp, x.shape, take.array_key(xp, key, indices, bounds))
        values = xp.broadcast_to(values.astype(x.dtype, copy=False), places.shape)
        out = xp.array(x, order="C")
        update(xp, out.reshape(-1), places.ravel(), values.ravel())
        return out

    return reference


def _taken(x: AnyTensor, indices: Tensors, key: Key) -> AnyTensor:
    return bind(take.TAKE, x, *indices, key=key)


def _spread(values: Any, indices: Tensors, key: Key, call: Call) -> AnyTensor:
    """Zeros like the output, with the values added at the key."""
    return bind(ADD, _zeros(call.outputs[0]), values, *indices, key=key)


def _zeros(like: TensorSpec) -> AnyTensor:
    return bind(FULL, 0, shape=like.shape, dtype=like.dtype, backend=like.backend)


class _Selection:
    """The index tensors of a key, without its ints and slices, which cannot repeat a place."""

    def __init__(self, call: Call) -> None:
        x, _, *indices = call.inputs
        key, items = call.params["key"], described(call.params["key"], indices)
        starts = indexing.first_axes(x.shape, items)
        marked = [at for at, item in enumerate(key) if is_marker(item)]
        self.key = tuple(key[at] for at in marked)
        self.sizes = tuple(n for at in marked for n in x.shape[starts[at] : starts[at + 1]])
        self.before, self.picked, self.after = indexing.index_parts(x.shape, items)


def _numbered(shape: Shape, like: AnyTensor) -> AnyTensor:
    return in_shape(shape, arange(math.prod(shape), device=like.device))  # type: ignore[arg-type]


# Adding


def _add(xp: Namespace, x: Array, values: Array, indices: list[Array], *key: Any) -> Array:
    return x + take.scatter(xp, values, indices, x.shape, *key)


ADD: Primitive = _scatter(
    "add",
    _add,
    [lambda g: g, lambda g, indices, key, spec: sum_to(_taken(g, indices, key), spec.shape), None],
    [lambda t: t, _spread, None],
)


# Setting


def _set(xp: Namespace, target: Array, places: Array, values: Array) -> None:
    last = xp.zeros(target.size, xp.int64)
    xp.maximum.at(last, places, xp.arange(places.size))
    target[places] = values[last[places]]  # so it does not matter which write to a place is last


def _set_values_vjp(g: AnyTensor, indices: Tensors, key: Key, spec: TensorSpec, call: Call) -> Any:
    grad = _taken(g, indices, key)
    if Indices in key:  # a mask repeats no place
        selection = _Selection(call)
        numbers = _numbered(selection.picked, g)
        blank = _zeros(g._spec.with_shape(selection.sizes).with_dtype(i64))
        last = bind(SET, blank, numbers, *indices, key=selection.key)
        is_last = _taken(last, indices, selection.key) == numbers
        shape = (*(1,) * len(selection.before), *selection.picked, *(1,) * len(selection.after))
        grad = in_shape(shape, is_last).where(grad, 0)
    return sum_to(grad, spec.shape)


def _set_jvp(tangents: Any, x: AnyTensor, indices: Tensors, key: Key) -> AnyTensor:
    of_x, of_values = tangents[:2]
    of_x = filled(x, 0) if of_x is None else of_x
    return bind(SET, of_x, 0 if of_values is None else of_values, *indices, key=key)


SET: Primitive = _scatter(
    "set",
    _in_flat_copy(_set),
    [lambda g, indices, key: bind(SET, g, 0, *indices, key=key), _set_values_vjp, None],
    _set_jvp,
)


# Multiplying


def _factor_slopes(x: AnyTensor, values: AnyTensor, indices: Tensors, call: Call) -> AnyTensor:
    """For each value, the product of all the other factors at its place. It never divides, so a
    zero is exact to every order."""
    selection, own = _Selection(call), _taken(x, indices, call.params["key"])
    places = _taken(_numbered(selection.sizes, x), indices, selection.key).flatten()
    order, along = argsort(places), at_axis(1, Indices)
    shape = tuple(map(math.prod, (selection.before, selection.picked, selection.after)))
    # Sorted by place, the factors of each are neighbours. A link of zero restarts the recurrence.
    factors = _taken(in_shape(shape, values.broadcast_to(own.shape)), [order], along)
    places = _taken(places, [order], (Indices,)).reshape((1, shape[1], 1))
    is_first = places != shifted(places, 1, -1)
    is_last = is_first.roll(-1, 1)
    starts, ends = (flags.astype(x.dtype).broadcast_to(shape) for flags in (is_first, is_last))
    earlier = recurrence(is_first.where(0, shifted(factors, 1, 0)), starts, 1)
    later = recurrence(is_first.where(0, factors), ends, 1, backwards=True)
    return own * in_shape(own.shape, bind(take.PUT, earlier * later, order, shape=shape, key=along))


def _times_values(g: AnyTensor, values: Any, indices: Tensors, key: Key) -> AnyTensor:
    return times_slope(g, bind(MULTIPLY, filled(g, 1), values, *indices, key=key))


def _factors_vjp(
    g: AnyTensor, x: AnyTensor, values: AnyTensor, indices: Tensors, key: Key, call: Call
) -> AnyTensor:
    slopes = _factor_slopes(x, values, indices, call)
    return sum_to(times_slope(_taken(g, indices, key), slopes), values.shape)


def _factors_jvp(
    t: AnyTensor, x: AnyTensor, values: AnyTensor, indices: Tensors, key: Key, call: Call
) -> AnyTensor:
    slopes = _factor_slopes(x, values, indices, call)
    return _spread(times_slope(t.broadcast_to(slopes.shape), slopes), indices, key, call)


MULTIPLY: Primitive = _scatter(
    "multiply",
    _in_flat_copy(lambda xp, *operands: xp.multiply.at(*operands)),
    [_times_values, _factors_vjp, None],
    [_times_values, _factors_jvp, None],
)


# The largest and the smallest


def _winners(
    x: AnyTensor, values: Any, out: AnyTensor, indices: Tensors, key: Key
) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """Which elements of `x` and which values equal their result, and how many do at each place."""
    stays, wins = (x == out) | x.isnan(), (_taken(out, indices, key) == values) | (values != values)
    ties = bind(ADD, stays.astype(x.dtype), wins.astype(x.dtype), *indices, key=key)
    return stays, wins, ties


def _infer_backward(
    op: str, g: TensorSpec, x: TensorSpec, values: Any, best: Any, *indices: TensorSpec, key: Key
) -> Inferred:
    return [x, x.with_shape(indexing.index(x.shape, described(key, indices)))], key_params(key)


def _shared_among_winners(
    g: AnyTensor, x: AnyTensor, values: Any, best: AnyTensor, indices: Tensors, key: Key
) -> tuple[AnyTensor, AnyTensor]:
    stays, wins, ties = _winners(x, values, best, indices, key)
    share = g / ties
    return stays.where(share, 0), wins.where(_taken(share, indices, key), 0)


_EXTREME_BACKWARD = Primitive(
    "scatter_extreme_backward",
    _infer_backward,
    Kernel("scatter_extreme_backward"),
    decompose=_shared_among_winners,
    numbers=["values"],
)


def _extreme_vjp(
    g: AnyTensor, x: AnyTensor, values: Any, out: AnyTensor, indices: Tensors, key: Key, call: Call
) -> tuple[AnyTensor, AnyTensor | None]:
    of_x, of_values = bind_several(_EXTREME_BACKWARD, g, x, values, out, *indices, key=key)
    return of_x, None if call.inputs[1].is_number else sum_to(of_values, values.shape)


def _extreme_jvp(
    tangents: Any, x: AnyTensor, values: Any, out: AnyTensor, indices: Tensors, key: Key
) -> AnyTensor:
    stays, wins, ties = _winners(x, values, out, indices, key)
    total = filled(x, 0) if tangents[0] is None else stays.where(tangents[0], 0)
    if tangents[1] is not None:
        total = bind(
            ADD, total, wins.where(tangents[1].broadcast_to(wins.shape), 0), *indices, key=key
        )
    return total / ties


def _extreme(how: str, update: Rule) -> Primitive:
    return _scatter(how, _in_flat_copy(update), _extreme_vjp, _extreme_jvp)


MAX = _extreme("max", lambda xp, *operands: xp.maximum.at(*operands))
MIN = _extreme("min", lambda xp, *operands: xp.minimum.at(*operands))
