"""`x.at[key].set(values)` and its relatives, which give a new tensor in place of an assignment."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Generic, TypeVar

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.numbers import SCALAR_TYPES, Scalar, check_fits
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops import arithmetic, index, scatter, select, take
from shapegrad._ops.families import filled, in_shape, sum_to
from shapegrad._ops.keys import Key, MaskMarker
from shapegrad._rules import dtypes, indexing, shapes
from shapegrad._rules.dtypes import Bool, bool_
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN
from shapegrad._types.annotations import AnyTensor, D, E, P, S, Tensor

Selected = TypeVar("Selected", bound=tuple[Any, ...])  # the shape of `x[key]`


class At(Generic[S, E, D, P]):
    """The result of `x.at`. Index it as you would index `x`, to choose the elements to update."""

    __slots__ = ("_x",)
    __iter__ = None  # or Python would iterate by indexing, which never fails

    def __init__(self, x: Tensor[S, E, D, P]) -> None:
        self._x = x

    def __getitem__(self, key: index.Item) -> Selection[S, E, D, Any, Any]:
        return Selection(self._x, key)


class Selection(Generic[S, E, D, P, Selected]):
    """The result of `x.at[key]`. Each method returns an updated copy, and leaves `x` unchanged.

    The `values` are a number, or a tensor of the dtype of `x` that broadcasts to the shape of
    `x[key]`. An index out of range is an `IndexError`.
    """

    __slots__ = ("_key", "_x")

    def __init__(self, x: Tensor[S, E, D, Any], key: object) -> None:
        self._x, self._key = x, key

    def set(self, values: Tensor[Any, E, D, Any] | Scalar) -> Tensor[S, E, D, Any]:
        """Returns a copy of `x` in which `values` replace `x[key]`.

        Where an index repeats, its last value stays, and only that one gets a gradient.

        Args:
            values: A number, or a tensor of the dtype of `x` that broadcasts to the shape of
                `x[key]`.

        Returns:
            A new tensor with the shape and dtype of `x`.

        >>> sg.zeros((3,)).at[[0, 2, 0]].set(sg.tensor([1.0, 2.0, 3.0])).tolist()
        [3.0, 0.0, 2.0]
        """
        return updated("set", self._x, self._key, values)

    def add(self, values: Tensor[Any, E, D, Any] | Scalar) -> Tensor[S, E, D, Any]:
        """Returns a copy of `x` in which `values` are added to `x[key]`.

        Where an index repeats, all of its values are added. For `Bool` tensors it is a logical or.

        Args:
            values: A number, or a tensor of the dtype of `x` that broadcasts to the shape of
                `x[key]`.

        Returns:
            A new tensor with the shape and dtype of `x`.

        >>> sg.zeros((3,)).at[[0, 2, 0]].add(1).tolist()
        [2.0, 0.0, 1.0]
        """
        return updated("add", self._x, self._key, values)

    def multiply(self, values: Tensor[Any, E, D, Any] | Scalar) -> Tensor[S, E, D, Any]:
        """Returns a copy of `x` in which `x[key]` is multiplied by `values`.

        Where an index repeats, all of its values are factors. For `Bool` tensors it is a logical
        and. `x` may not be `Complex`.

        Args:
            values: A number, or a tensor of the dtype of `x` that broadcasts to the shape of
                `x[key]`.

        Returns:
            A new tensor with the shape and dtype of `x`.

        >>> sg.ones((3,)).at[[0, 2, 0]].multiply(3).tolist()
        [9.0, 1.0, 3.0]
        """
        return updated("multiply", self._x, self._key, values)

    def max(self, values: Tensor[Any, E, D, Any] | Scalar) -> Tensor[S, E, D, Any]:
        """Returns a copy of `x` in which `x[key]` is the maximum of itself and `values`.

        Where an index repeats, all of its values take part. Equal maxima, the element of `x`
        included, share the gradient, and a NaN among them gives NaN.

        Args:
            values: A number, or a tensor of the dtype of `x` that broadcasts to the shape of
                `x[key]`.

        Returns:
            A new tensor with the shape and dtype of `x`.

        >>> sg.tensor([0, 0, 9]).at[[0, 2, 0]].max(sg.tensor([5, 6, 4])).tolist()
        [5, 0, 9]
        """
        return updated("max", self._x, self._key, values)

    def min(self, values: Tensor[Any, E, D, Any] | Scalar) -> Tensor[S, E, D, Any]:
        """Returns a copy of `x` in which `x[key]` is the minimum of itself and `values`.

        Where an index repeats, all of its values take part. Equal minima, the element of `x`
        included, share the gradient, and a NaN among them gives NaN.

        Args:
            values: A number, or a tensor of the dtype of `x` that broadcasts to the shape of
                `x[key]`.

        Returns:
            A new tensor with the shape and dtype of `x`.

        >>> sg.tensor([1, 5, 9]).at[1:].min(7).tolist()
        [1, 5, 7]
        """
        return updated("min", self._x, self._key, values)


_ELEMENTWISE = {"add": arithmetic.ADD, "multiply": arithmetic.MUL}
_ELEMENTWISE |= {"max": select.MAXIMUM, "min": select.MINIMUM}
METHODS = "set", *_ELEMENTWISE
_ON_BOOLS = {"add": "max", "multiply": "min"}


def updated(how: str, x: AnyTensor, key: Any, values: AnyTensor | Scalar) -> AnyTensor:
    """`x.at[key].how(values)`."""
    op, items = f"at[].{how}", index.key_items(x, key)
    if x._spec.dtype is bool_:
        how = _ON_BOOLS.get(how, how)
        if isinstance(values, SCALAR_TYPES):
            check_fits(op, values, bool_)
    tensors = [item for item in items if isinstance(item, Tensor)]
    if not tensors:
        return _with_slice(op, how, x, tuple(items), values)
    if len(tensors) == 1 and dtypes.is_kind(tensors[0]._spec.dtype, Bool):
        return _with_mask(op, how, x, items, tensors[0], values)
    return bind(_SCATTERS[how], x, values, *tensors, name=op, key=index.marked(op, x, items))


def _infer_values(op: str, x: TensorSpec, values: TensorSpec, selected: Shape) -> TensorSpec:
    x = alike(op, x, values)
    if not (op.endswith("set") or (op.endswith("add") and x.is_complex)):
        dtypes.computable(op, x.dtype)
    shapes.covered(op, selected, "the values", values.shape, whose="x[key]")
    return x


def _infer_scatter(
    op: str, x: TensorSpec, values: TensorSpec, *indices: TensorSpec, key: Key
) -> Inferred:
    part, params = index.infer_index(op, x, *indices, key=key)
    return _infer_values(op, part.with_shape(x.shape), values, part.shape), params


_SCATTERS = {
    how: replace(primitive, infer=_infer_scatter)
    for how, primitive in zip(
        METHODS, (scatter.SET, scatter.ADD, scatter.MULTIPLY, scatter.MAX, scatter.MIN), strict=True
    )
}


def _infer_masked(
    op: str, x: TensorSpec, values: TensorSpec, mask: TensorSpec, *, key: Key
) -> Inferred:
    uncounted = tuple(MaskMarker(DYN) if item is MaskMarker else item for item in key)
    return _infer_scatter(op, x, values, mask, key=uncounted)


_CHECK_MASKED = Primitive("at", _infer_masked, numbers=["values"]).checks()


def _where(op: str, how: str, x: AnyTensor, mask: AnyTensor, values: Any) -> AnyTensor:
    if how != "set":
        values = bind(_ELEMENTWISE[how], x, values, name=op)
    return bind(select.MASKED_FILL, mask, values, x, name=op)


def _with_mask(
    op: str, how: str, x: AnyTensor, items: list[Any], mask: AnyTensor, values: Any
) -> AnyTensor:
    """Unless the selected elements get different values, no shape depends on the mask. The update
    is then a `where`, which can be compiled and batched."""
    if len(items) == 1 and mask.shape == x.shape and isinstance(values, SCALAR_TYPES):
        return _where(op, how, x, mask, values)
    place = next(at for at, item in enumerate(items) if item is mask)
    head, tail = index.with_int_bounds(items[:place]), index.with_int_bounds(items[place + 1 :])
    bind(_CHECK_MASKED, x, values, mask, name=op, key=(*head, MaskMarker, *tail))
    before, _, after = indexing.index_parts(x.shape, (*head, indexing.Mask(mask.shape), *tail))
    sizes: Shape = values.shape if isinstance(values, Tensor) else ()
    sizes = (1,) * (len(before) + 1 + len(after) - len(sizes)) + sizes
    if sizes[len(before)] != 1:
        return bind(_SCATTERS[how], x, values, mask, name=op, key=index.marked(op, x, items))

    whole = (*head, *(slice(None),) * mask.ndim, *tail)
    is_whole = all(item in (slice(None), ...) for item in whole)
    part = x if is_whole else index.subscript(x, whole)
    # The mask's axes follow one for each slice and `None` before it, and those of a `...`.
    ahead, behind = (sum(y is None or type(y) is slice for y in ys) for ys in (head, tail))
    first = part.ndim - mask.ndim - behind if ... in head else ahead
    if isinstance(values, Tensor) and values.ndim:
        others = shapes.resized(sizes, len(before))
        values = in_shape((*others[:first], *(1,) * mask.ndim, *others[first:]), values)
    mask = in_shape((*mask.shape, *(1,) * (part.ndim - first - mask.ndim)), mask)
    part = _where(op, how, part, mask, values)
    return part if is_whole else bind(_SET_SLICE, x, part, name=op, key=whole)


def _with_slice(op: str, how: str, x: AnyTensor, key: Key, values: Any) -> AnyTensor:
    if how != "set":
        bind(_CHECK_SLICE, x, values, name=op, key=key)
        values = bind(_ELEMENTWISE[how], index.subscript(x, key), values, name=op)
    return bind(_SET_SLICE, x, values, name=op, key=key)


def _infer_set_slice(op: str, x: TensorSpec, values: TensorSpec, *, key: Key) -> Inferred:
    key = index.with_int_bounds(key)
    selected = indexing.index(x.shape, key)
    return _infer_values(op, x, values, selected), {"key": key, "rank": len(selected)}


@kernel("set_slice", is_quiet=True)
def _SET_SLICE_KERNEL(xp: Namespace, x: Array, values: Array, key: Key, rank: int) -> Array:
    out = xp.array(x, order="C")
    out[key] = values
    return out


def _set_slice_jvp(tangents: Any, x: AnyTensor, key: Key) -> AnyTensor:
    of_x, of_values = tangents
    of_x = filled(x, 0) if of_x is None else of_x
    return bind(_SET_SLICE, of_x, 0 if of_values is None else of_values, key=key)


def _batch_set_slice(batch: Batch, x: AnyTensor, values: Any, key: Key, rank: int) -> Any:
    return batch.rebind(batch.full(x), batch.aligned(values, rank), key=(slice(None), *key))


_SET_SLICE: Primitive = Primitive(
    "at[].set",
    _infer_set_slice,
    _SET_SLICE_KERNEL,
    [
        lambda g, key: bind(_SET_SLICE, g, 0, key=key),
        lambda g, key, spec: sum_to(bind(take.SLICE, g, key=key), spec.shape),
    ],
    jvp=_set_slice_jvp,
    batch=_batch_set_slice,
    numbers=["values"],
)
_CHECK_SLICE = _SET_SLICE.checks()
