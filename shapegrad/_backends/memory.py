"""Where an array lies in memory, and views made from such a description."""

from typing import Any

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._rules.shapes import Sizes

ARRAY_TYPES: list[type] = [np.ndarray]  # of each back end that has been loaded


def arrays_in(tree: object) -> list[Array]:
    """Among a kernel's arguments or results."""
    if isinstance(tree, tuple | list):
        return [array for item in tree for array in arrays_in(item)]
    return [tree] if isinstance(tree, tuple(ARRAY_TYPES)) else []


def owner_of(array: Array) -> Array:
    """The array whose memory a view keeps alive."""
    while isinstance(array.base, type(array)):
        array = array.base
    return array


def address_of(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


class _Described:
    def __init__(self, owner: Array, **interface: object) -> None:
        self.owner, self.__array_interface__ = owner, interface


def view_of(owner: Array, offset: int, shape: Sizes, strides: Sizes, dtype: Any) -> Array:
    """The offset and the strides are in bytes, and nothing checks them."""
    if not isinstance(owner, np.ndarray):
        return type(owner)(shape, dtype, owner.data + offset, strides)
    data = address_of(owner) + offset, not owner.flags.writeable
    kind = f"|V{dtype.itemsize}"  # the interface has no word for bf16
    return np.asarray(
        _Described(owner, version=3, data=data, shape=shape, strides=strides, typestr=kind)
    ).view(dtype)
