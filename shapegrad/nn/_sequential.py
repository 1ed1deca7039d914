"""`Sequential`."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, Unpack

from typing_extensions import TypeVarTuple

from shapegrad._rules.errors import DeviceError, DTypeError, ShapeError
from shapegrad._rules.layers import in_sequence
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import ELIDED
from shapegrad._tensor.annotations import OpenShape, P
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import Module

Layers = TypeVarTuple("Layers", default=Unpack[tuple[Any, ...]])

_ANY_SHAPE = (ELIDED, ELIDED)


class Sequential(Module, Generic[*Layers]):
    """Applies layers, or functions of one tensor, in turn. Neighbours are checked when it is made.

    It also takes one list, of layers that each keep the shape.

    >>> mlp = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    >>> mlp(sg.zeros((5, 64))).shape
    (5, 10)
    """

    def __init__(self, *layers: *Layers) -> None:
        given: tuple[Any, ...] = layers
        if len(given) == 1 and isinstance(given[0], list | tuple):
            given = tuple(given[0])
        for index, layer in enumerate(given):
            if not callable(layer) or isinstance(layer, type):
                problem = f"expected a layer, such as nn.ReLU(), got {layer!r}"
                raise TypeError(in_sequence(index, problem))
        self._layers = given
        self._output_shape(_ANY_SHAPE)

    def __call__(self, x: Tensor[Any, Any, Any, P]) -> Tensor[OpenShape, Any, Any, P]:
        for index, layer in enumerate(self._layers):
            try:
                x = layer(x)
            except (ShapeError, DTypeError, DeviceError) as error:
                error.args = (in_sequence(index, error),)
                raise
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def _attributes(self) -> Iterable[tuple[Any, object]]:
        return [*enumerate(self._layers), *(x for x in vars(self).items() if x[0] != "_layers")]

    def _output_shape(self, shape: Shape) -> Shape:
        for index, layer in enumerate(self._layers):
            try:
                result = layer._output_shape(shape) if _has_known_rule(layer) else None
            except ShapeError as error:
                raise ShapeError(in_sequence(index, error)) from None
            shape = _ANY_SHAPE if result is None else result
        return shape


def _has_known_rule(layer: object) -> bool:
    """A user's subclass of a layer may not follow its base's rule."""
    return isinstance(layer, Module) and type(layer).__module__.startswith("shapegrad.nn.")
