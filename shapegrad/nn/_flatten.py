"""`Flatten` and `Unflatten`."""

from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._core.bind import bind
from shapegrad._core.value import checked_tensor
from shapegrad._ops.families import reshaping
from shapegrad._ops.move import flatten
from shapegrad._rules import shapes
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn._layer import Builtin

__all__ = ["Flatten", "Unflatten"]


Axis = TypeVar("Axis", bound=int, default=Any)
EndAxis = TypeVar("EndAxis", bound=int, default=Any)
Parts = TypeVar("Parts", bound=int | Sizes, default=Any)


class Flatten(Builtin, Generic[Axis, EndAxis]):
    """Merges a run of axes into one: by default, all but the batch.

    Args:
        start_axis: The first axis to merge.
        end_axis: The last axis to merge.

    Inputs:
        x: A tensor of any dtype that has both axes.

    Returns:
        A tensor with one axis in place of those, whose size is the product of theirs.

    >>> nn.Flatten()(sg.zeros((8, 3, 4, 5))).shape
    (8, 60)
    """

    start_axis: Axis
    end_axis: EndAxis

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        self._take(start_axis, end_axis)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        return flatten(x, self.start_axis, self.end_axis)


_UNFLATTEN = reshaping(
    "unflatten", lambda op, shape, axis, sizes: shapes.unflatten("Unflatten", shape, axis, sizes)
)


class Unflatten(Builtin, Generic[Axis, Parts]):
    """Splits one axis into several.

    Args:
        axis: The axis to split.
        sizes: The sizes of the new axes. One may be -1, and is then inferred.

    Inputs:
        x: A tensor of any dtype whose size along `axis` is the product of `sizes`.

    Returns:
        A tensor with `sizes` in place of `axis`.

    >>> nn.Unflatten(1, (4, -1))(sg.zeros((2, 12))).shape
    (2, 4, 3)
    """

    axis: Axis
    sizes: Parts

    def __init__(self, axis: int, sizes: int | tuple[int, ...]) -> None:
        self._take(axis, sizes)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        sizes = self.sizes if isinstance(self.sizes, tuple) else (self.sizes,)
        return bind(_UNFLATTEN, checked_tensor(self._op, x), axis=self.axis, sizes=sizes)
