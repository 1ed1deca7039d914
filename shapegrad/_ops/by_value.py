"""Results whose size depends on values. Each takes a fixed size too, for `compile` and `vmap`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, overload

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.numbers import Scalar, check_fits
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, same_device
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments, scatter, select
from shapegrad._ops.counted import size_from_values
from shapegrad._ops.create import arange
from shapegrad._ops.families import FULL
from shapegrad._ops.index import name_bounds
from shapegrad._ops.keys import key_params
from shapegrad._ops.move import move_axis
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import bool_, i64
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.indexing import Indices
from shapegrad._rules.symbols import Unknown, is_below, larger, smaller
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, F, P, Tensor

__all__ = ["bincount", "nonzero", "unique"]


def _size(op: str, what: str, size: Any) -> Any:
    return arguments.checked_shape(op, (arguments.integer(op, size, what),))[0]


def _first_trues(flags: AnyTensor, size: int) -> AnyTensor:
    """The indices of the first `size` true elements of a vector, padded with its length."""
    return flags.cumsum(0).searchsorted(arange(size, device=flags.device), "right")


def _infer_nonzero(op: str, x: TensorSpec, *, size: int, fill_value: int) -> Inferred:
    dtypes.computable(op, x.dtype)
    if not x.shape:
        raise RankError(f"{op}: a scalar has no axis to give indices for: unsqueeze(0) it")
    check_fits(op, fill_value, i64)
    out = x.with_shape((_size(op, "size", size),)).with_dtype(i64)
    return [out] * len(x.shape), {"size": out.shape[0], "fill_value": fill_value}


@kernel("nonzero")
def _NONZERO_KERNEL(xp: Namespace, x: Array, size: int, fill_value: int) -> Array:
    found = xp.nonzero(x)
    padding = xp.full(max(size - found[0].size, 0), fill_value, xp.int64)
    return tuple(xp.concatenate([indices[:size], padding]) for indices in found)


def _nonzero_of_examples(x: AnyTensor, size: int, fill_value: int) -> list[AnyTensor]:
    """`nonzero` in other operations, for `vmap`: the NumPy kernel cannot be batched."""
    places, sizes = _first_trues(x.flatten() != 0, size), [max(n, 1) for n in x.shape]
    return [
        (places // math.prod(sizes[axis + 1 :]) % n).masked_fill(places == x.size, fill_value)
        for axis, n in enumerate(sizes)
    ]


_NONZERO = Primitive(
    "nonzero", _infer_nonzero, _NONZERO_KERNEL, [None], decompose=_nonzero_of_examples
)


def nonzero(
    x: Tensor[Any, Any, D, P], /, *, size: int | None = None, fill_value: int = 0
) -> tuple[Tensor[AnyShape, i64, D, P], ...]:
    """Finds the indices of the elements that are true or not zero, in row-major order.

    The result is a tuple, as with PyTorch's `as_tuple=True`.

    Args:
        x: A `Float`, `Int` or `Bool` tensor with at least one axis.
        size: A fixed number of indices, which `compile` and `vmap` need. Any further ones are
            dropped.
        fill_value: The index that pads the result if fewer than `size` elements are found.

    Returns:
        An `i64` vector for each axis of `x`, so that `x[x.nonzero()]` holds those elements.

    >>> [indices.tolist() for indices in sg.tensor([[0, 5], [7, 0]]).nonzero()]
    [[0, 1], [1, 0]]
    >>> sg.tensor([0, 5, 7]).nonzero(size=3, fill_value=-1)[0].tolist()
    [1, 2, -1]
    """
    if size is None:
        dtypes.computable("nonzero", checked_tensor("nonzero", x).dtype)
        size = size_from_values("nonzero", x, "the result", "pass size=")
    return bind_several(_NONZERO, x, size=size, fill_value=fill_value)


def _infer_runs(op: str, x: TensorSpec, *, axis: int) -> Inferred:
    dtypes.computable(op, x.dtype)
    each = x.with_shape((x.shape[axis],))
    return [each.with_dtype(i64), each.with_dtype(bool_)]


def _runs(x: AnyTensor, axis: int) -> tuple[AnyTensor, AnyTensor]:
    """The order that sorts the slices along `axis`, and which sorted slices start a new value."""
    count = x.shape[axis]
    rows = move_axis(x, axis, 0).reshape((count, math.prod(shapes.resized(x.shape, axis))))
    order = numbers = arange(count, device=x.device)
    for column in reversed(range(rows.shape[1])):  # each sort keeps the order of those before it
        keys = rows[:, column]
        order = keys.argsort() if order is numbers else order[keys[order].argsort()]
    rows = rows[order]
    later, earlier = rows[1:], rows[:-1]
    are_both_nan = later.isnan() & earlier.isnan()
    differs = ((later != earlier) & ~are_both_nan).any(1)
    return order, differs.pad((smaller(count, 1), 0), constant_values=True)


_RUNS = Primitive("unique", _infer_runs, vjp=[None], decompose=_runs)


@overload
def unique(
    x: Tensor[Any, E, D, P],
    /,
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
) -> Tensor[AnyShape, E, D, P]: ...
@overload
def unique(
    x: Tensor[Any, Any, D, P],
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
) -> tuple[Tensor[AnyShape, Any, D, P], ...]: ...
def unique(
    x: AnyTensor,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Scalar | None = None,
) -> AnyTensor | tuple[AnyTensor, ...]:
    """Finds the distinct elements, in ascending order.

    All NaNs count as one value, which comes last. The gradient of a value goes to its first
    occurrence.

    Args:
        x: A `Float`, `Int` or `Bool` tensor of any shape.
        return_index: Whether to give the index of each value's first occurrence in the flattened
            `x`.
        return_inverse: Whether to give each element's index among the values, in the shape of `x`.
        return_counts: Whether to give how often each value occurs.
        axis: An axis along which whole slices are compared. All indices are then along it.
        size: A fixed number of values, which `compile` and `vmap` need. The largest values are
            dropped if there are more, though the inverse still counts them.
        fill_value: What pads the result if there are fewer than `size` values, by default the
            smallest value. The count of the padding is 0.

    Returns:
        The values: a vector, or with `axis` the distinct slices of `x`. If more was asked for, a
        tuple of the values and those `i64` tensors, in the order of the arguments.

    >>> [part.tolist() for part in sg.tensor([7, 2, 7]).unique(return_counts=True)]
    [[2, 7], [1, 2]]
    """
    op, shape = "unique", checked_tensor("unique", x).shape
    flags = {"index": return_index, "inverse": return_inverse, "counts": return_counts}
    wanted = {part for part, flag in flags.items() if arguments.flag(op, f"return_{part}", flag)}
    if axis is None:
        x, axis = x.flatten(), 0
    else:
        axis = shapes.axis_index(op, shape, arguments.integer(op, axis))
        shape = (shape[axis],)
    order, is_first = bind_several(_RUNS, x, axis=axis)
    count = x.shape[axis]
    if size is None:
        size = size_from_values(op, is_first, "the result", "pass size=")
    elif (size := _size(op, "size", size)) != 0 and count == 0:
        raise ShapeError(f"{op}: an empty tensor has no values to fill size {size}: drop size=")

    (starts,) = bind_several(_NONZERO, is_first, name=op, size=size + 1, fill_value=count)
    is_padding = starts[:-1] == count
    index = order[starts[:-1].masked_fill(is_padding, 0)]
    values = x.index_select(axis, index)
    if fill_value is not None:
        is_padding = is_padding.reshape((size, *(1,) * (x.ndim - 1 - axis)))
        values = bind(select.MASKED_FILL, is_padding, fill_value, values, name=op)
    parts = [values, index] if "index" in wanted else [values]
    if "inverse" in wanted:
        parts.append(order.at[order].set(is_first.cumsum(0) - 1).reshape(shape))
    if "counts" in wanted:
        parts.append(starts.diff())
    return tuple(parts) if wanted else values


def _infer_bincount(op: str, x: TensorSpec, values: TensorSpec, *indices: TensorSpec) -> Inferred:
    return x, key_params((Indices,), name_bounds(op, x.shape[0], "bins"))


_BINCOUNT = replace(scatter.ADD, name="bincount", infer=_infer_bincount)


def _bins_needed(xp: Namespace, x: Array) -> int:
    return max(int(x.max()) + 1, 0) if x.size else 0


@overload
def bincount(
    x: Tensor[Any, Any, D, Any],
    /,
    weights: Tensor[Any, F, D, Any],
    minlength: int = 0,
    *,
    length: int | None = None,
) -> Tensor[AnyShape, F, D, Any]: ...
@overload
def bincount(
    x: Tensor[Any, Any, D, Any],
    /,
    weights: Tensor[Any, Any, D, Any] | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
) -> Tensor[AnyShape, i64, D, Any]: ...
def bincount(
    x: AnyTensor,
    /,
    weights: AnyTensor | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
) -> AnyTensor:
    """Counts how often each of 0, 1, 2 and so on occurs in `x`.

    Args:
        x: An `Int` tensor of shape `(n,)`. A negative element is an `IndexError`.
        weights: A tensor of shape `(n,)`, which is summed in each bin instead of counting. `Float`
            weights get a gradient.
        minlength: The least number of bins.
        length: A fixed number of bins, which `compile` and `vmap` need. An element that has no bin
            is an `IndexError`.

    Returns:
        A vector of `length` bins, by default `max(x.max() + 1, minlength)`. It has the dtype of
        `Float` weights, and is otherwise `i64`.

    >>> sg.tensor([3, 0, 3]).bincount().tolist()
    [1, 0, 0, 2]
    """
    op, spec = "bincount", checked_tensor("bincount", x)._spec
    dtypes.indices(op, spec.dtype)
    if len(spec.shape) != 1:
        raise RankError(f"{op}: needs a vector, got {shapes.show(spec.shape)}: flatten() it")
    minlength, dtype = _size(op, "minlength", minlength), i64
    if weights is not None:
        shapes.check_part(op, "the weights", checked_tensor(op, weights).shape, spec.shape)
        spec, dtype = same_device(op, spec, weights._spec), dtypes.summed(op, weights.dtype)
        weights = weights if weights.dtype is dtype else weights.astype(dtype)
    if length is None:
        needed = size_from_values(op, x, "the result", "pass length=", _bins_needed)
        length = needed if isinstance(needed, Unknown) else larger(needed, minlength)
    elif is_below(length := _size(op, "length", length), minlength):
        raise ValueError(f"{op}: length is below minlength, {length} and {minlength}: drop one")
    empty = bind(FULL, 0, name=op, shape=(length,), dtype=dtype, backend=spec.backend)
    return bind(_BINCOUNT, empty, 1 if weights is None else weights, x)
