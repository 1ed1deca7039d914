"""Where an array lies in memory, and views made from such a description."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._rules.shapes import Sizes
from shapegrad._rules.trees import tree_leaves

ARRAY_TYPES: list[type] = [np.ndarray]  # of each back end that has been loaded

Backup: TypeAlias = list[tuple[Array, Array]]  # arrays, each with a copy of its values


def arrays_in(tree: object) -> list[Array]:
    """Lists the arrays among a kernel's arguments or results."""
    return tree_leaves(tree, tuple(ARRAY_TYPES))


def back_up(arrays: Iterable[Array]) -> Backup:
    return [(array, array.copy()) for array in arrays]


def put_back(backup: Backup) -> None:
    """The oldest copy of an array wins. It may be called again, if it was interrupted."""
    for array, values in reversed(backup):
        array[...] = values


def owner_of(array: Array) -> Array:
    """The array whose memory a view keeps alive."""
    while isinstance(array.base, type(array)):
        array = array.base
    return array


def address_of(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


class _Bytes:
    """Some of an array's memory, in a form that NumPy can take. It keeps that array alive."""

    def __init__(self, owner: Array, offset: int, count: int) -> None:
        data = address_of(owner) + offset, not owner.flags.writeable
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (count,), "data": data}
        self._owner = owner


def view_of(owner: Array, offset: int, shape: Sizes, strides: Sizes, dtype: Any) -> Array:
    """The offset and the strides are in bytes, and nothing checks them."""
    if not isinstance(owner, np.ndarray):
        return type(owner)(shape, dtype, owner.data + offset, strides)
    reaches = [step * max(size - 1, 0) for size, step in zip(shape, strides, strict=True)]
    before = -sum(min(reach, 0) for reach in reaches)
    span = _Bytes(owner, offset - before, sum(map(abs, reaches)) + dtype.itemsize)
    return np.ndarray(shape, dtype, np.asarray(span), before, strides or None)
