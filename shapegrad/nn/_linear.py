"""`Linear`."""

from typing import Any, Generic

from shapegrad._ops import products
from shapegrad._tensor.annotations import AnyShape, Batch, D, DeviceT, DTypeT, E, K, P
from shapegrad._tensor.tensor import Tensor, optional, unwrap
from shapegrad.nn._layer import Builtin, In, Maker, Out
from shapegrad.nn._state import Parameter


class Linear(Builtin, Generic[In, Out, DTypeT, DeviceT]):
    """`x @ weight.T + bias`, from `(..., In)` to `(..., Out)`.

    The weight is `(Out, In)`. Weight and bias start uniform within `1 / sqrt(In)` of zero.

    >>> nn.Linear(64, 10)(sg.zeros((32, 64))).shape
    (32, 10)
    """

    in_features: In
    out_features: Out

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(in_features, out_features)
        make, inputs, outputs = Maker(self._op, dtype, device), self.in_features, self.out_features
        self.weight: Parameter[tuple[Out, In], DTypeT, DeviceT] = make.uniform(
            (outputs, inputs), inputs
        )
        self.bias: Parameter[tuple[Out], DTypeT, DeviceT] | Any = make.uniform(
            (outputs,), inputs, bias
        )

    def __call__(
        self, x: Tensor[tuple[*Batch, In], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out], DTypeT, DeviceT, P]:
        bias = None if self.bias is None else self.bias._value
        return Tensor(products.linear(unwrap("Linear", x), self.weight._value, bias, "Linear"))


def linear(
    x: Tensor[tuple[*Batch, K], E, D, Any],
    weight: Tensor[tuple[Any, K], E, D, Any],
    bias: Tensor[tuple[Any], E, D, Any] | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """`x @ weight.T + bias`, as one operation."""
    op = "linear"
    return Tensor(products.linear(unwrap(op, x), unwrap(op, weight), optional(op, bias)))
