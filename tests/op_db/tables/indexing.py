import operator

import shapegrad as sg

from ._adapting import along, highest, lowest


def _places(index, axis):
    """The key of the elements that `gather` would read."""
    key = [*sg.meshgrid(*map(sg.arange, index.shape), indexing="ij")]
    key[axis] = index
    return tuple(key)


def _take_along(x, index, axis=None):
    if axis is None:
        return x.flatten()[index.flatten()]
    key = [*sg.meshgrid(*map(sg.arange, x.shape), indexing="ij", sparse=True)]
    key[axis] = index
    return x[tuple(key)]


def _corner(src, index):
    return src[tuple(map(slice, index.shape))] if isinstance(src, sg.Tensor) else src


def _scatter(x, axis, index, src, reduce="set"):
    return getattr(x.at[_places(index, axis)], reduce)(_corner(src, index))


def _reduce_at(x, key, src, reduce, include_self):
    if reduce == "mean":
        counts = sg.full_like(x, int(include_self)).at[key].add(1).clip(1)
        total = _reduce_at(x, key, src, "sum", include_self)
        return total / counts if issubclass(x.dtype, sg.Float) else total // counts
    method = {"sum": "add", "prod": "multiply", "amax": "max", "amin": "min"}[reduce]
    neutral = {"sum": False, "prod": True, "amax": lowest(x), "amin": highest(x)}[reduce]
    return getattr((x if include_self else x.at[key].set(neutral)).at[key], method)(src)


def _scatter_reduce(x, axis, index, src, reduce, include_self=True):
    return _reduce_at(x, _places(index, axis), _corner(src, index), reduce, include_self)


def _index_reduce(x, axis, index, src, reduce, include_self=True):
    return _reduce_at(x, along(axis, index), src, reduce, include_self)


def _put(x, key, values, accumulate=False):
    return x.at[key].add(values) if accumulate else x.at[key].set(values)


def _masked_scatter(x, mask, values):
    x, mask = _broadcast(x, mask)
    return x.at[mask].set(values.flatten()[: mask.sum().item()])


def _broadcast(x, mask):
    x = sg.where(mask, x, x)
    return x, mask.broadcast_to(x.shape)


def _diagonal_scatter(x, values, *which):
    places = sg.arange(x.size).reshape(x.shape).diagonal(*which)
    return x.flatten().at[places].set(values).reshape(x.shape)


def _searchsorted(edges, x, out_int32=False, right=False, side="left", sorter=None):
    edges = edges if sorter is None else edges.gather(-1, sorter)
    places = sg.searchsorted(edges, x, side="right" if right else side)
    return places.astype(sg.i32) if out_int32 else places


DIRECT = {
    "__getitem__": operator.getitem,
    "select": lambda x, axis, i: x[along(axis, i)],
    "slice": lambda x, axis, start=None, end=None, step=1: x[along(axis, slice(start, end, step))],
    "index_select": sg.index_select,
    "gather": sg.gather,
    "take": lambda x, index: x.flatten()[index],
    "index_add": lambda x, axis, index, src, alpha=1: x.index_add(axis, index, src * alpha),
    "scatter_add": sg.scatter_add,
    "index_put": _put,
    "index_fill": lambda x, axis, index, value: x.at[along(axis, index)].set(value),
    "index_copy": lambda x, axis, index, src: x.at[along(axis, index)].set(src),
    "select_scatter": lambda x, src, axis, i: x.at[along(axis, i)].set(src),
    "slice_scatter": lambda x, src, axis, *ends: x.at[along(axis, slice(*ends))].set(src),
    "nonzero": lambda x, as_tuple: sg.nonzero(x) if as_tuple else sg.stack(sg.nonzero(x), 1),
    "unique": lambda x, sorted, **options: sg.unique(x, **options),
    "bincount": sg.bincount,
    "searchsorted": _searchsorted,
    "bucketize": lambda x, edges, **options: _searchsorted(edges, x, **options),
    "isin": sg.isin,
}

COMPOSED = {
    **{f"scatter_reduce.{how}": _scatter_reduce for how in ["sum", "prod", "mean", "amax", "amin"]},
    **{f"index_reduce.{how}": _index_reduce for how in ["prod", "mean", "amax", "amin"]},
    "scatter": _scatter,
    "take_along_dim": _take_along,
    "put": lambda x, index, values, accumulate: _put(
        x.flatten(), index.flatten(), values.flatten(), accumulate
    ).reshape(x.shape),
    "masked_select": lambda x, mask: operator.getitem(*_broadcast(x, mask)),
    "masked_scatter": _masked_scatter,
    "diagonal_scatter": _diagonal_scatter,
    "argwhere": lambda x: sg.stack(sg.nonzero(x), 1),
}
