"""What an array has, most of which is also a function of NumPy's."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from shapegrad._core.value import Value
from shapegrad._follow import arrays, heap, indices
from shapegrad._follow.arrays import INT, array, as_array, shaped
from shapegrad._follow.attributes import PROPERTIES
from shapegrad._follow.calls import Model, method, over_options
from shapegrad._follow.foreign import KNOWN, F
from shapegrad._follow.models.arrays import cast, numpy, shape_of
from shapegrad._follow.models.numbers import any_int
from shapegrad._follow.stand_ins import as_number
from shapegrad._follow.state import run
from shapegrad._follow.values import Array, Parts, Several, Unknown, is_concrete, is_size
from shapegrad._rules import joining, shapes, symbols


def _both(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            method(Array, name)(over_options(function))
            numpy(name)(lambda x, *args, **kwargs: function(as_array(x), *args, **kwargs))
        return function

    return register


def _shape(x: Array) -> Any:
    if x.shape is not None:
        run.shape_reads += 1
        return Parts(x.shape)
    x.length = any_int(x) if x.length is None else x.length
    return x.length, Several(Unknown(x.cause, is_data=True), any_int(x))


PROPERTIES[Array, "shape"] = Model(_shape)
numpy("shape")(lambda x: _shape(as_array(x)))
PROPERTIES[Array, "ndim"] = Model(lambda x: any_int(x) if x.shape is None else len(x.shape))
PROPERTIES[Array, "size"] = Model(
    lambda x: any_int(x) if x.shape is None else symbols.product(x.shape)
)
PROPERTIES[Array, "dtype"] = Model(lambda x: Unknown(x.cause) if x.dtype is None else x.dtype)
method(Array, "astype")(over_options(cast))
method(Array, "copy")(cast)
method(Array, "item")(lambda x: Unknown(x.cause, is_data=True) if x.dtype is None else as_number(x))


@method(Array, "tolist")
def to_list(x: Array) -> Any:
    if x.shape is None or x.dtype is None or x.dtype.kind == "b":
        return Unknown(x.cause, is_data=True)
    if not x.shape:
        item = as_number(x)
        return item if x.dtype.kind == "f" else Unknown(x.cause, is_data=True)
    return heap.new([Several(to_list(replace(x, shape=x.shape[1:])), x.shape[0])])


@_both("reshape")
def _reshape(x: Array, *sizes: Any) -> Array:
    target = shape_of(sizes[0] if len(sizes) == 1 else sizes)
    wanted = array(target, x.dtype)
    if wanted.shape is None:
        return wanted
    if x.shape is None:
        return array([None if size == -1 else size for size in wanted.shape], x.dtype)
    if any(isinstance(size, int) and size < -1 for size in wanted.shape):
        return array(None, x.dtype)
    return shaped(lambda: shapes.reshape(x.shape or (), wanted.shape or ()), x, x.dtype, True)


_both("flatten", "ravel")(lambda x: _reshape(x, -1))


@_both("transpose")
def _transpose(x: Array, *axes: Any) -> Array:
    shape, order = x.shape or (), axes[0] if len(axes) == 1 else axes

    def rule() -> Any:
        return tuple(shape[x] for x in shapes.permutation(shape, order)) if order else shape[::-1]

    return shaped(rule, x, x.dtype, True)


PROPERTIES[Array, "T"] = Model(_transpose)


@_both("squeeze")
def _squeeze(x: Array, axis: Any = None) -> Array:
    axes = (axis,) if isinstance(axis, int) else axis
    return shaped(lambda: shapes.squeeze(x.shape or (), axes), x, x.dtype, True)


@numpy("expand_dims")
def _expand_dims(x: Any, axis: Any) -> Array:
    found = as_array(x)
    return shaped(lambda: shapes.unsqueeze(found.shape or (), axis), found, found.dtype, True)


def _reduced(name: str, x: Array, axis: Any = None, *, keepdims: Any = False) -> Array:
    dtype = None if x.dtype is None else getattr(np, name)(np.ones(1, x.dtype)).dtype
    if axis is None and keepdims is False:
        return array((), dtype)
    axes = (axis,) if isinstance(axis, int) else axis
    return shaped(lambda: shapes.reduced("", x.shape or (), axes, keepdims), x, dtype)


_REDUCTIONS = "sum mean std var min max argmin argmax any all nanmean nanstd median"
for _name in _REDUCTIONS.split():
    _both(_name)(functools.partial(_reduced, _name))


@_both("cumsum", "cumprod")
def _accumulated(x: Array, axis: Any = None) -> Array:
    dtype = x.dtype if x.dtype is None or x.dtype.kind == "f" else None
    return replace(_reshape(x, -1) if axis is None else x, dtype=dtype, int_range=None)


@numpy("roll", "flip")
def _rearranged(x: Any, *args: Any, **kwargs: Any) -> Array:
    found = cast(x)
    return replace(found, int_range=indices.rearranged(found.int_range))


@numpy("sort")
def _sort(x: Any, axis: Any = -1, **settings: Any) -> Array:
    """Once draws are sorted, a slice of them is no random sample."""
    found = _rearranged(_reshape(as_array(x), -1) if axis is None else x)
    return replace(found, int_range=None) if found.int_range and found.int_range.draws else found


@numpy("tril", "triu")
def _triangle(x: Any, k: Any = 0) -> Array:
    """A vector is first repeated to a square."""
    found = replace(as_array(x), int_range=None)
    return replace(found, shape=found.shape * 2) if found.shape and not found.shape[1:] else found


for _name in ("fill", "partition", "put", "sort"):
    method(Array, _name)(lambda x, *args, **kwargs: arrays.mark_written(x))
method(Array, "resize")(lambda x, *sizes: heap.put(heap.Kind.FIELD, x, "shape", None))
method(Array, "round")(lambda x, decimals=0: replace(x))
numpy("unique")(lambda x: array((None,), as_array(x).dtype))
numpy("outer")(
    lambda a, b: arrays.elementwise(
        np.multiply, _reshape(as_array(a), -1, 1), _reshape(as_array(b), 1, -1)
    )
)
numpy("linalg.norm")(lambda x, ord=None, **axes: _reduced("mean", as_array(x), **axes))


def _with_rule(x: Any, rule: Callable[..., Any], *args: Any) -> Array:
    found, sizes = (
        as_array(x),
        [y for arg in args for y in (arg if isinstance(arg, tuple) else [arg])],
    )
    if not all(size is None or isinstance(size, int) for size in sizes):
        return array(None, found.dtype)
    return shaped(lambda: rule(found.shape, *args), found, found.dtype, True)


_both("repeat")(
    lambda x, repeats, axis=None: _with_rule(
        x, joining.repeat, repeats, axis and axis % len(x.shape)
    )
)
numpy("tile")(lambda x, reps: _with_rule(x, joining.tile, tuple(shape_of(reps))))
_both("swapaxes")(lambda x, a, b: _transpose(x, shapes.swap(x.shape, a, b)))


@_both("dot")
def _dot(a: Array, b: Any) -> Array:
    are_matrices = all(len(x.shape or ()) in (1, 2) for x in (a, as_array(b)))
    return arrays.product(a, b) if are_matrices else array(None, None)


@numpy("array_split", "split")
def _split(x: Any, sections: Any, axis: Any = 0) -> Any:
    found = as_array(x)
    part = arrays.indexed(found, (slice(None),) * axis + (slice(0, any_int()),))
    count = sections if is_size(sections) else any_int()
    return heap.new([Several(part, count)]) if axis >= 0 else Unknown(found.cause)


def _resized(x: Array, axis: Any, change: Any, dtype: Any) -> Array:
    """`x` with `change` more elements along an axis, or along all of it if that is `None`."""
    x, axis = (_reshape(x, -1), 0) if axis is None else (x, axis)
    shape = x.shape or ()

    def rule() -> Any:
        place = shapes.axis_index("", shape, axis)
        size = shape[place] + change
        return shapes.resized(shape, place, max(size, 0) if isinstance(size, int) else size)

    return shaped(rule, x, dtype) if isinstance(axis, int) else array(None, dtype)


@numpy("diff")
def _diff(a: Any, n: Any = 1, axis: Any = -1, **ends: Any) -> Array:
    x, added = as_array(a), [as_array(end) for end in ends.values()]
    are_numbers = n != 0 and all(end.shape == () for end in added)
    change = len(added) - n if are_numbers and isinstance(n, int) else any_int()
    dtype = arrays.result_type(x.dtype, *(end.dtype for end in added))
    return _resized(x, axis, change, dtype if n != 0 else x.dtype)


@numpy("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    x, is_one = as_array(arr), is_size(obj) and as_array(values).shape == ()
    return _resized(x, axis, 1 if is_one else any_int(), x.dtype)


@numpy("delete")
def _delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    x = as_array(arr)
    return _resized(x, axis, -1 if is_size(obj) else any_int(), x.dtype)


@numpy("pad")
def _pad(x: Any, pad_width: Any, mode: Any = "constant", **settings: Any) -> Array:
    found = as_array(x)
    if found.shape is None or not is_concrete(pad_width):
        return array(None, found.dtype)
    added = np.broadcast_to(pad_width, (len(found.shape), 2)).sum(1).tolist()
    return array([a + b for a, b in zip(found.shape, added, strict=True)], found.dtype)


numpy("argsort")(lambda x: replace(cast(x, INT), int_range=None))
numpy("bincount")(lambda x, minlength=0: array((None,), INT))
method(Array, "clip")(
    lambda x, *limits: replace(
        x, dtype=x.dtype if x.dtype and x.dtype.kind == "f" else None, int_range=None
    )
)


def _unless_of_a_tensor(model: Model, x: Any, *args: Any, **kwargs: Any) -> Any:
    """These functions of NumPy's give a tensor for a tensor."""
    if isinstance(x, Value):
        return run.unknown("this function of NumPy's is not followed on a tensor")
    return model(x, *args, **kwargs)


for _name in ("flip", "repeat", "squeeze"):
    numpy(_name)(functools.partial(_unless_of_a_tensor, KNOWN[f"numpy.{_name}"]))
