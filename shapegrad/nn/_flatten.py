"""`Flatten` and `Unflatten`."""

from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._ops import move
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor import movement
from shapegrad._tensor.annotations import AnyShape, D, E, P
from shapegrad._tensor.tensor import Tensor, unwrap
from shapegrad.nn._layer import Builtin

Axis = TypeVar("Axis", bound=int, default=Any)
EndAxis = TypeVar("EndAxis", bound=int, default=Any)
Parts = TypeVar("Parts", bound=Sizes, default=Any)


class Flatten(Builtin, Generic[Axis, EndAxis]):
    """Joins the axes from `start_axis` to `end_axis`: by default, all but the batch."""

    start_axis: Axis
    end_axis: EndAxis

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        self._take(start_axis, end_axis)

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        return movement.flatten(x, self.start_axis, self.end_axis)


class Unflatten(Builtin, Generic[Axis, Parts]):
    """Splits one axis into axes of these sizes, of which one may be -1.

    >>> nn.Unflatten(1, (4, -1))(sg.zeros((2, 12))).shape
    (2, 4, 3)
    """

    axis: Axis
    sizes: Parts

    def __init__(self, axis: int, sizes: tuple[int, ...]) -> None:
        self._take(axis, sizes)

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        value = unwrap(self._op, x)
        return Tensor(move.reshaped("unflatten", value, self._output_shape(value.shape)))
