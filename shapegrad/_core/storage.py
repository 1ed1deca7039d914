"""The data of a parameter that is not a plain array: none yet, or values that are held in 16 bits.

`bind` hands an operation on such data to `evaluation.py`, so no kernel gets it by accident.
"""

from __future__ import annotations

from typing import Any, NoReturn

from shapegrad._backends.backend import ASTYPE, Array, Backend
from shapegrad._backends.memory import address_of, view_of
from shapegrad._core.origins import name_of_state
from shapegrad._rules.errors import CheckpointError


class Indirect:
    """The extension knows its direct subclasses by this base."""

    __slots__ = ("__weakref__",)


class Unset(Indirect):
    """Stands for the values that `nn.skip_init` did not make."""

    __slots__ = ()

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.unreadable("tensor")

    def unreadable(self, op: str) -> CheckpointError:
        name = name_of_state(lambda x: x._array is self) or "this tensor"
        return CheckpointError(
            f"{op}: {name} has no values, because it was made inside nn.skip_init() and has not "
            "been loaded: load it with sg.load(), assign() it, or make it outside that block"
        )


class Narrow(Indirect):
    """A NumPy array of `f16` or `bf16`, for a tensor of a wider dtype.

    Before the parameter is written, its values move permanently to an array of its own dtype. Its
    views then move there too, since they must follow its writes.
    """

    __slots__ = ("_base", "_offset", "array", "backend", "dtype")

    def __init__(self, array: Array, dtype: Any, backend: Backend, base: Narrow | None = None):
        """Unless it is a view of `base`, the array is contiguous."""
        self.array, self.dtype, self.backend, self._base = array, dtype, backend, base
        self._offset = 0 if base is None else address_of(array) - address_of(base.array)

    @property
    def whole(self) -> Narrow:
        """The data of the parameter, of which this may be a view."""
        return self._base or self

    @property
    def is_16_bit(self) -> bool:
        """Whether the values are still held in 16 bits, as they are until they are widened."""
        return bool(self.current().itemsize == 2)

    def current(self) -> Array:
        """The array that holds the values now, in either dtype."""
        array, base = self.array, self._base
        if base is not None and base.array.itemsize > array.itemsize:
            ratio = base.array.itemsize // array.itemsize
            strides = tuple(step * ratio for step in array.strides)
            self.array = view_of(base.array, self._offset * ratio, array.shape, strides, self.dtype)
        return self.array

    def widened(self) -> Array:
        """The values in the tensor's dtype. While they are held in 16 bits, that is a copy."""
        array = self.current()
        return array if array.dtype == self.dtype else self.backend.run(ASTYPE, array, self.dtype)

    def widen(self) -> Array:
        """Widens the values permanently, and returns their new memory."""
        self.whole.array = self.whole.widened()
        return self.current()

    def copy(self) -> Array:
        return self.current().astype(self.dtype, order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.copy() if copy else self.widened()


def held_array(data: Array) -> Array:
    """The memory of a tensor's data."""
    return data.current() if type(data) is Narrow else data


def plain_array(data: Array) -> Array:
    """A tensor's data in its own dtype."""
    return data.widened() if type(data) is Narrow else data
