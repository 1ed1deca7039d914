"""Layers made of other layers, or of functions."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Generic, Unpack

from typing_extensions import TypeVar, TypeVarTuple

from shapegrad._core.spec import alike
from shapegrad._core.value import checked_tensor
from shapegrad._rules import shapes
from shapegrad._rules.containers import check_input_count, in_sequence
from shapegrad._rules.errors import DeviceError, DTypeError, ShapeError
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, OpenShape, P, S
from shapegrad.nn._layer import on_one_tape
from shapegrad.nn._module import ANY_RANK, Module

__all__ = ["AddInto", "Residual", "Sequential", "SplitInto"]

Layers = TypeVarTuple("Layers", default=Unpack[tuple[Any, ...]])
Inner = TypeVar("Inner", default=Any)


class _Container(Module, Generic[*Layers]):
    def __init__(self, *layers: *Layers) -> None:
        given: tuple[Any, ...] = layers
        if len(given) == 1 and isinstance(given[0], list | tuple):
            given = tuple(given[0])
        for index, layer in enumerate(given):
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(
                    self._at(index, f"expected a layer, such as nn.ReLU(), got {layer!r}")
                )
        self._layers = given
        self._possible_outputs(ANY_RANK)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._builtin()(*self._layers[index])
        return self._layers[index]

    def _builtin(self) -> Any:
        return next(cls for cls in type(self).__mro__ if cls.__module__ == __name__)

    def _at(self, index: int, message: object) -> str:
        return in_sequence(index, message, self._builtin().__name__)

    def _call(self, index: int, x: Any) -> Any:
        try:
            return self._layers[index](x)
        except (ShapeError, DTypeError, DeviceError) as error:
            error.args = (self._at(index, error),)
            raise

    def _attributes(self) -> Iterable[tuple[Any, object]]:
        return [*enumerate(self._layers), *(x for x in vars(self).items() if x[0] != "_layers")]


class Sequential(_Container[*Layers]):
    """Applies layers in turn, each to the result of the one before.

    The shapes of neighbouring built-in layers are checked when it is made. It can be indexed,
    sliced and iterated, and names its layers `0`, `1` and so on.

    Args:
        *layers: Modules, or functions of one tensor. It also takes one list, of layers that each
            keep the shape.

    Inputs:
        x: The input of the first layer: a tensor, or a tuple of them for an `AddInto`.

    Returns:
        The result of the last layer.

    >>> mlp = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    >>> mlp(sg.zeros((5, 64))).shape
    (5, 10)
    """

    def __call__(
        self, x: Tensor[Any, Any, Any, P] | tuple[Tensor[Any, Any, Any, P], ...]
    ) -> Tensor[OpenShape, Any, Any, P]:
        out: Any = x
        for index in range(len(self._layers)):
            out = self._call(index, out)
        result: AnyTensor = out
        return result

    def _possible_outputs(self, shapes: list[Shape]) -> list[Shape]:
        for index, layer in enumerate(self._layers):
            try:
                # A user's subclass of a layer may not follow its base's rule.
                is_ours = type(layer).__module__.startswith("shapegrad.nn.")
                shapes = layer._possible_outputs(shapes) if is_ours else ANY_RANK
            except ShapeError as error:
                raise ShapeError(self._at(index, error)) from None
        return shapes


class SplitInto(_Container[*Layers]):
    """Applies several layers to the same input, as the heads of a model do.

    Args:
        *layers: Modules, or functions of one tensor.

    Inputs:
        x: A tensor that every layer takes.

    Returns:
        A tuple with the result of each layer.

    >>> heads = nn.SplitInto(nn.Linear(8, 3), nn.Linear(8, 1))
    >>> [y.shape for y in heads(sg.zeros((5, 8)))]
    [(5, 3), (5, 1)]
    """

    def __call__(self, x: Tensor[Any, Any, Any, P]) -> tuple[Tensor[OpenShape, Any, Any, P], ...]:
        return tuple(self._call(index, x) for index in range(len(self._layers)))


class AddInto(_Container[*Layers]):
    """Applies each layer to an input of its own, and adds the results.

    Args:
        *layers: Modules, or functions of one tensor, whose results have the same shape and dtype.

    Inputs:
        inputs: A tuple with one tensor for each layer.

    Returns:
        The sum, in the shape of each result.

    >>> merge = nn.AddInto(nn.Linear(8, 4), nn.Linear(2, 4))
    >>> merge((sg.zeros((5, 8)), sg.zeros((5, 2)))).shape
    (5, 4)
    """

    def __call__(self, inputs: tuple[AnyTensor, ...]) -> Tensor[OpenShape, Any, Any, Any]:
        count = len(inputs) if isinstance(inputs, tuple | list) else None
        check_input_count(count, len(self._layers))
        for x in inputs:
            checked_tensor("AddInto", x)
        total, *others = itertools.starmap(self._call, enumerate(on_one_tape(inputs)))
        return functools.reduce(functools.partial(add_alike, "AddInto"), others, total)


class Residual(Module, Generic[Inner]):
    """Computes `x + layer(x)`, which is a skip connection around a layer.

    Args:
        layer: A module or a function that keeps the shape and dtype of its input.

    Inputs:
        x: A tensor that `layer` takes.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.Residual(nn.ReLU())(sg.tensor([-1.0, 2.0])).tolist()
    [-1.0, 4.0]
    """

    def __init__(self, layer: Inner) -> None:
        if not callable(layer) or isinstance(layer, type):
            raise TypeError(f"Residual: expected a layer, such as nn.ReLU(), got {layer!r}")
        self.layer = layer

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        layer: Any = self.layer
        return add_alike("Residual", x, layer(x))

    def _output_shape(self, shape: Shape) -> Shape:
        return shape


def add_alike(op: str, a: AnyTensor, b: AnyTensor) -> AnyTensor:
    alike(op, checked_tensor(op, a)._spec, checked_tensor(op, b)._spec)
    shapes.equal(op, a.shape, b.shape)
    return a + b
