"""`Linear`."""

import math
from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._backends.devices import backend_of
from shapegrad._ops import operands, products
from shapegrad._ops.create import checked_shape
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.annotations import AnyShape, Batch, D, DeviceT, DTypeT, E, K, P
from shapegrad._tensor.create import rand
from shapegrad._tensor.tensor import Tensor, optional, unwrap
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter

In = TypeVar("In", bound=int, default=Any)
Out = TypeVar("Out", bound=int, default=Any)


class Linear(Module, Generic[In, Out, DTypeT, DeviceT]):
    """`x @ weight.T + bias`, from `(..., In)` to `(..., Out)`.

    The weight is `(Out, In)`. Weight and bias start uniform within `1 / sqrt(In)` of zero.

    >>> nn.Linear(64, 10)(sg.zeros((32, 64))).shape
    (32, 10)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        inputs, outputs = checked_shape("Linear", (in_features, out_features))
        dtypes.requested("Linear", operands.checked_dtype("Linear", dtype))
        backend_of("Linear", device)
        operands.flag("Linear", "bias", bias)
        bound = 1 / math.sqrt(inputs) if inputs else 0.0

        def uniform(*shape: int) -> Parameter[Any, DTypeT, DeviceT]:
            return Parameter(rand(shape, dtype, device) * (2 * bound) - bound)

        self.weight: Parameter[tuple[Out, In], DTypeT, DeviceT] = uniform(outputs, inputs)
        self.bias: Parameter[tuple[Out], DTypeT, DeviceT] | Any = uniform(outputs) if bias else None

    @property
    def in_features(self) -> In:
        return self.weight.shape[1]

    @property
    def out_features(self) -> Out:
        return self.weight.shape[0]

    def __call__(
        self, x: Tensor[tuple[*Batch, In], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out], DTypeT, DeviceT, P]:
        bias = None if self.bias is None else self.bias._value
        return Tensor(products.linear(unwrap("Linear", x), self.weight._value, bias, "Linear"))

    def _output_shape(self, shape: Shape) -> Shape:
        return shapes.linear("Linear", shape, self.weight.shape)

    def _settings(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_features}, {self.out_features}{bias}"


def linear(
    x: Tensor[tuple[*Batch, K], E, D, Any],
    weight: Tensor[tuple[Any, K], E, D, Any],
    bias: Tensor[tuple[Any], E, D, Any] | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """`x @ weight.T + bias`, as one operation."""
    op = "linear"
    return Tensor(products.linear(unwrap(op, x), unwrap(op, weight), optional(op, bias)))
