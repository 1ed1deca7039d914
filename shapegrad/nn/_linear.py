"""`Linear`, and its function."""

from typing import Any, Generic

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.record import save_or_recompute
from shapegrad._core.spec import TensorSpec, alike, floats, shape_of
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import sum_to
from shapegrad._ops.products import ROWS_PRODUCT, reference_matmul
from shapegrad._rules import shapes
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyShape, Batch, D, DeviceT, DTypeT, E, K, P
from shapegrad.nn._layer import Builtin, In, Maker, Out
from shapegrad.nn._state import Parameter

__all__ = ["Linear", "linear"]


@kernel("linear", reads_narrow=(1,))
def _LINEAR_KERNEL(xp: Namespace, x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = reference_matmul(xp, x, weight.T)
    return product if bias is None else product + bias


def _infer(
    op: str, x: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, *, layer: str = "linear"
) -> Inferred:
    out = floats(layer, x, weight)
    shape = shapes.linear(layer, x.shape, weight.shape, shape_of(bias))
    return alike(layer, out, bias).with_shape(shape), {}


_LINEAR = Primitive(
    "linear",
    _infer,
    _LINEAR_KERNEL,
    [
        lambda g, weight: g @ weight,
        lambda g, x: bind(ROWS_PRODUCT, g, x()),
        lambda g, spec: sum_to(g, spec.shape),
    ],
    jvp=[
        lambda t, weight: linear(t, weight),
        lambda t, x: linear(x, t),
        lambda t: t,
    ],
    batch=lambda batch, x, weight, bias: (
        None if batch.has(weight, bias) else linear(x, weight, bias)
    ),
    decompose=lambda x, weight, bias: x @ weight.T if bias is None else x @ weight.T + bias,
    optional=["bias"],
    may_use_bf16=True,
    save=lambda x, weight, bias: (save_or_recompute(x), weight, bias),
)


def linear(
    x: Tensor[tuple[*Batch, K], E, D, Any],
    weight: Tensor[tuple[Any, K], E, D, Any],
    bias: Tensor[tuple[Any], E, D, Any] | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """Computes `x @ weight.T + bias` as one operation.

    Args:
        x: The input, of shape `(..., in_features)`.
        weight: The matrix, of shape `(out_features, in_features)`.
        bias: What is added to each row, of shape `(out_features,)`, or `None` for nothing.

    Returns:
        A tensor of shape `(..., out_features)`.

    >>> nn.linear(sg.ones((32, 64)), sg.ones((10, 64))).shape
    (32, 10)
    """
    return bind(_LINEAR, x, weight, bias)


class Linear(Builtin, Generic[In, Out, DTypeT, DeviceT]):
    """A fully connected layer, which computes `x @ weight.T + bias`.

    `weight` has the shape `(out_features, in_features)`, and `bias` has `(out_features,)`. Both
    start uniform within `1 / sqrt(in_features)` of zero.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the result's last axis.
        bias: Whether the layer has a bias.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(..., in_features)`.

    Returns:
        A tensor of shape `(..., out_features)`.

    >>> nn.Linear(64, 10)(sg.zeros((32, 64))).shape
    (32, 10)
    """

    in_features: In
    out_features: Out

    _lora_scale: float | None = None  # `add_lora` sets it, with the layers `lora_A` and `lora_B`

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
        inputs, outputs = arguments.checked_shape(self._op, (self.in_features, self.out_features))
        make = Maker(self._op, dtype, device)
        self.weight: Parameter[tuple[Out, In], DTypeT, DeviceT] = make.uniform(
            (outputs, inputs), inputs
        )
        self.bias: Parameter[tuple[Out], DTypeT, DeviceT] | Any = make.uniform(
            (outputs,), inputs, bias
        )

    def __call__(
        self, x: Tensor[tuple[*Batch, In], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out], DTypeT, DeviceT, P]:
        out = bind(_LINEAR, checked_tensor("Linear", x), self.weight, self.bias, layer="Linear")
        if self._lora_scale is None:
            return out
        down, up = vars(self)["lora_A"].weight, vars(self)["lora_B"].weight
        return out + linear(linear(x, down) * self._lora_scale, up)
