"""Reducing bags of a table's rows, as one operation that never holds all the rows.

The bags are the rows of a matrix of indices, or the runs of a vector that start at its `offsets`.
An index that is in no bag, as a padding index is, counts as in a spare one, which comes last.
"""

import math
from collections.abc import Sequence
from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._core.batched import Level
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike, same_device, shape_of
from shapegrad._ops import create, take
from shapegrad._ops.index import name_bounds
from shapegrad._ops.keys import AlongAxis
from shapegrad._ops.rows import NO_ROW, rows_gradient
from shapegrad._rules import dtypes, indexing, shapes
from shapegrad._rules.dtypes import i64
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Shape, show
from shapegrad._rules.symbols import Dim, is_below
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._embedding import EMBEDDING, checked_padding


def _count_bags(op: str, indices: Shape, offsets: Shape | None, has_end: bool) -> Dim:
    if offsets is None:
        if len(indices) != 2:
            raise RankError(
                f"{op}: without offsets the indices must be (bags, length), got {show(indices)}"
            )
        return indices[0]
    if len(indices) != 1 or len(offsets) != 1:
        raise RankError(
            f"{op}: the indices and the offsets must be vectors, got {show(indices)} and "
            f"{show(offsets)}. A matrix of indices takes no offsets"
        )
    if is_below(offsets[0], int(has_end)):
        raise ShapeError(f"{op}: with include_last_offset, there must be at least one offset")
    return offsets[0] - int(has_end)


def _infer_bags(
    op: str, weight: TensorSpec, indices: TensorSpec, offsets: Any, has_end: bool, padding_idx: Any
) -> tuple[TensorSpec, dict[str, Any]]:
    dtypes.floating(op, weight.dtype)
    for given in filter(None, (indices, offsets)):
        same_device(op, given, weight)
        dtypes.indices(op, given.dtype)
    count = _count_bags(op, indices.shape, shape_of(offsets), has_end)
    out = weight.with_shape(indexing.embedding(op, (count,), weight.shape))
    row = checked_padding(op, padding_idx, weight.shape)
    return out, {"count": count, "skipped": NO_ROW if row is None else row}


def _infer_sums(
    op: str,
    weight: TensorSpec,
    indices: TensorSpec,
    offsets: TensorSpec | None,
    scales: TensorSpec | None,
    *,
    has_end: bool,
    padding_idx: int | None,
    is_mean: bool,
) -> Inferred:
    out, params = _infer_bags(op, weight, indices, offsets, has_end, padding_idx)
    shapes.check_part(op, "per_sample_weights", shape_of(scales), indices.shape)
    limits = op, name_bounds(op, weight.shape[0], "entries")
    return alike(op, out, scales), params | {"is_mean": is_mean, "limits": limits}


def _infer_maxima(
    op: str,
    weight: TensorSpec,
    indices: TensorSpec,
    offsets: TensorSpec | None,
    *,
    has_end: bool,
    padding_idx: int | None,
) -> Inferred:
    out, params = _infer_bags(op, weight, indices, offsets, has_end, padding_idx)
    limits = op, name_bounds(op, weight.shape[0], "entries")
    return [out, out.with_dtype(i64)], params | {"limits": limits}


def _checked_offsets(xp: Namespace, offsets: Array, op: str, end: int) -> Array:
    if xp.any(offsets[..., :1] != 0) or xp.any(offsets[..., 1:] < offsets[..., :-1]):
        raise ValueError(f"{op}: the offsets must start at 0 and never fall: each starts a bag")
    if xp.any(offsets > end):
        raise IndexError(f"{op}: offset {int(offsets.max())} is beyond the {end} indices")
    return offsets.copy()


def _explain(xp: Namespace, weight: Array, indices: Array, offsets: Array, *params: Any) -> None:
    """Runs when the native kernel declines. It raises for bad indices or offsets, and otherwise
    leaves the work to the decomposition."""
    op, bounds = params[-1]
    take.check_range(xp, indices, *bounds)
    if offsets is not None:
        _checked_offsets(xp, offsets, op, indices.size)


_CHECKED_OFFSETS = Primitive(
    "offsets",
    lambda op, offsets, *, end: (offsets, {"op": op, "end": end}),
    Kernel("check_offsets", _checked_offsets, is_check=True),
    batch=leading,
)


def _bag_of_each(indices: AnyTensor, offsets: AnyTensor | None, call: Call) -> AnyTensor:
    count, skipped, device = call.params["count"], call.params["skipped"], indices.device
    bags: AnyTensor
    if offsets is None:
        bags = create.arange(count, device=device).repeat(indices.shape[1])
    else:
        starts = create.zeros(indices.size + 1, i64, device)
        bags = starts.index_add(0, offsets, create.ones_like(offsets)).cumsum()[:-1] - 1
    return bags if skipped == NO_ROW else (indices.flatten() == skipped).where(count, bags)


def _totals(values: AnyTensor, bags: AnyTensor, count: int) -> AnyTensor:
    zeros = create.zeros((count + 1, *values.shape[1:]), values.dtype, values.device)
    return zeros.index_add(0, bags, values)[:count]


def _averaged(totals: AnyTensor, bags: AnyTensor) -> AnyTensor:
    ones = create.ones(bags.shape, totals.dtype, totals.device)
    return totals / _totals(ones, bags, totals.shape[0]).maximum(1).unsqueeze(-1)


def _with_spare_row(x: AnyTensor) -> AnyTensor:
    return x.pad(((0, 1), (0, 0)))


def _rows_and_bags(inputs: Sequence[Any], call: Call) -> tuple[AnyTensor, AnyTensor]:
    weight, indices, offsets = inputs[:3]
    if offsets is not None:
        offsets = bind(_CHECKED_OFFSETS, offsets, name=call.name, end=indices.size)
    rows = bind(EMBEDDING, weight, indices.flatten(), name=call.name, padding_idx=None)
    return rows, _bag_of_each(indices, offsets, call)


def _sums(inputs: Any, scales: Any, count: int, is_mean: bool, call: Call) -> AnyTensor:
    rows, bags = _rows_and_bags(inputs, call)
    totals = _totals(rows if scales is None else rows * scales.flatten()[:, None], bags, count)
    return _averaged(totals, bags) if is_mean else totals


def _maxima(inputs: Any, count: int, call: Call) -> tuple[AnyTensor, AnyTensor]:
    rows, bags = _rows_and_bags(inputs, call)
    values, (end, width) = rows.detach(), rows.shape
    lowest = create.full((count + 1, width), -math.inf, rows.dtype, rows.device)
    is_best = (values == lowest.at[bags].max(values)[bags]) | values.isnan()
    places = is_best.where(create.arange(end, device=rows.device)[:, None], end)
    winners = create.full(lowest.shape, end, i64, rows.device).at[bags].min(places)[:count]
    return _with_spare_row(rows).gather(0, winners), winners


def _to_table(levels: Sequence[Level], terms: AnyTensor, indices: AnyTensor, call: Call) -> Any:
    """The table's gradient, from one for each index, summed over these levels of `vmap`."""
    indices = indices.flatten()
    for level in levels:
        terms, indices = level.stack(terms), level.stack(indices)
    return rows_gradient(terms, (indices, call.params["skipped"]), call.inputs[0], (Indices,))


def _shared_sums_vjp(
    levels: Sequence[Level], g: AnyTensor, inputs: Any, at: int, call: Call
) -> Any:
    weight, indices, offsets, scales = inputs
    if levels and at > 0:
        return None
    bags = _bag_of_each(indices, offsets, call)
    shares = _with_spare_row(_averaged(g, bags) if call.params["is_mean"] else g)[bags]
    if at > 0:
        return (shares * weight[indices.flatten()]).sum(-1).reshape(indices.shape)
    terms = shares if scales is None else shares * scales.flatten()[:, None]
    return _to_table(levels, terms, indices, call)


def _sums_vjp(g: AnyTensor, inputs: Any, position: int, call: Call) -> Any:
    return _shared_sums_vjp((), g, inputs, position, call)


def _shared_maxima_vjp(
    levels: Sequence[Level], g: AnyTensor, indices: AnyTensor, winners: AnyTensor, call: Call
) -> Any:
    shape = indices.size + 1, g.shape[1]
    terms = bind(take.PUT, g, winners, shape=shape, key=AlongAxis(0))[:-1]
    return _to_table(levels, terms, indices, call)


BAG_SUMS = Primitive(
    "embedding_bag",
    _infer_sums,
    Kernel("bag_sums", _explain, is_check=True),
    [_sums_vjp, None, None, _sums_vjp],
    shared_vjp=_shared_sums_vjp,
    decompose=_sums,
    optional=["offsets", "scales"],
)
# Each maximum comes with its position among the indices. That of an empty bag is their number.
BAG_MAXIMA = Primitive(
    "embedding_bag",
    _infer_maxima,
    Kernel("bag_maxima", _explain, is_check=True),
    [lambda g, indices, residual, call: _shared_maxima_vjp((), g, indices, residual, call), None],
    shared_vjp=_shared_maxima_vjp,
    decompose=_maxima,
    optional=["offsets"],
    residuals=1,
)
