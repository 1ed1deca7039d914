"""The data of a tensor inside `vmap`.

Such a tensor has the shape of one example, and it is recorded on the tape as one example would be.
Only its data differs: that holds all the examples, along leading axes that the shape leaves out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from shapegrad._backends.backend import Array
from shapegrad._core.context import context
from shapegrad._core.status import DATA
from shapegrad._core.value import Value, new_tensor
from shapegrad._rules.errors import TapeError

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


class Level(int):
    """One call of a mapped function. As a number, it is the time at which the call began.

    `_ops/mapped_axis.py` has the operations that lead into a level and out of it.
    """

    size: Any
    is_open = False  # its call is running. Later, only a backward pass may use its tensors.

    def __enter__(self) -> None:
        self.is_open = True

    def __exit__(self, *exception: object) -> None:
        self.is_open = False

    def unstack(self, x: AnyTensor) -> AnyTensor:
        """From `(size, *shape)` to one example of `shape`."""
        raise NotImplementedError

    def stack(self, x: AnyTensor) -> AnyTensor:
        """From one example of `shape` to `(size, *shape)`."""
        raise NotImplementedError

    def sum(self, x: AnyTensor) -> AnyTensor:
        """The sum over the examples."""
        raise NotImplementedError


class Deferred(NamedTuple):
    """A result that is computed when it is read, because only its sum may be wanted.

    The gradient of a weight that all examples share is such a sum. One product gives it, where
    the examples' own gradients would each be as large as the weight.
    """

    each: Callable[[], AnyTensor]  # with the examples along the first axis
    total: Callable[[], AnyTensor]


class PerExampleError(TapeError):
    """Python cannot read a value that differs from example to example."""


class Batched:
    """An array whose first axes are those of `levels`, in that order."""

    __slots__ = ("_array", "deferred", "levels")

    def __init__(self, levels: tuple[Level, ...], array: Array, deferred: Deferred | None = None):
        self.levels, self._array, self.deferred = levels, array, deferred  # for the last level

    def computed(self) -> Array:
        if self.deferred is not None:
            data = wrap(self.deferred.each()._array, self.levels[-1])
            self.levels, self._array, self.deferred = data.levels, data._array, None
        return self._array

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.unreadable("tensor")

    def __getattr__(self, name: str) -> NoReturn:
        raise self.unreadable("tensor")

    def unreadable(self, op: str) -> PerExampleError:
        check_open(op, self.levels)
        return PerExampleError(
            f"{op}: inside vmap this tensor has a value for each example, which Python cannot "
            "read. Return it from the mapped function, or choose with sg.where() in place of `if`"
        )


def check_open(op: str, levels: Iterable[Level]) -> None:
    if context.pass_levels is None and not all(level.is_open for level in levels):
        raise TapeError(
            f"{op}: this tensor is one example's value, kept from a call of vmap that has ended: "
            "return it from the mapped function, in a tuple, a list, a dict or a dataclass"
        )


def is_batched(x: Value) -> bool:
    return type(x._array) is Batched


def whole_array(x: Value) -> Array:
    """The array that holds the values of `x`, for all the examples if it is batched."""
    return x._array.computed() if is_batched(x) else x._array


def levels_of(inputs: Iterable[object]) -> frozenset[Level]:
    levels = _NONE
    for x in inputs:
        if isinstance(x, Value) and type(x._array) is Batched:
            levels = levels.union(x._array.levels)
    return levels


_NONE: frozenset[Level] = frozenset()


def wrap(data: Array, level: Level) -> Batched:
    """The data of a tensor, whose first axis becomes that of `level`."""
    if type(data) is not Batched:
        return Batched((level,), data)
    array = data.computed()
    return Batched((*data.levels, level), array)


def unwrap(x: Value, level: Level) -> AnyTensor:
    """A constant with the examples of `x` along its first axis."""
    array, shape = x._array.computed(), x._spec.shape
    levels = x._array.levels
    if len(levels) == 1:
        return new_tensor(array, x._spec.with_shape((level.size, *shape)), DATA)
    others = tuple(other for other in levels if other is not level)
    if level is not levels[-1]:
        sizes = (*(other.size for other in levels), *shape)
        order = (*map(levels.index, (*others, level)), *range(len(levels), len(sizes)))
        array = new_tensor(array, x._spec.with_shape(sizes), DATA).permute(order)._array
    return new_tensor(Batched(others, array), x._spec.with_shape((level.size, *shape)), DATA)


def summed_levels(levels: frozenset[Level]) -> list[Level]:
    """The levels over which the running backward pass sums, the newest first. A pass that began
    inside a level wants each example's own gradient, and any other pass wants their sum."""
    return sorted(levels - (context.pass_levels or _NONE), reverse=True)


def sum_examples(term: Any, levels: frozenset[Level]) -> Any:
    """Sums the examples' gradients, for a tensor that the examples of these levels share."""
    for level in summed_levels(levels):
        term = level.sum(term.dense() if hasattr(term, "dense") else term)
    return term
