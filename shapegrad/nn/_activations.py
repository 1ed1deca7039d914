"""Activations as layers, for use in a `Sequential`."""

from typing import Any, Generic, Literal

from shapegrad._ops import activations
from shapegrad._ops.softmax import softmax
from shapegrad._rules import functional
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import D, DeviceT, DTypeT, E, P, S
from shapegrad.nn._layer import Builtin, Count, Maker
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter

__all__ = ["GELU", "Identity", "LeakyReLU", "PReLU", "ReLU", "SiLU", "Sigmoid", "Softmax", "Tanh"]


class _KeepsShape(Module):
    def _output_shape(self, shape: Shape) -> Shape:
        return shape

    def _settings(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in vars(self).items() if k != "training")


class Identity(_KeepsShape):
    """Returns its input."""

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return x


class ReLU(_KeepsShape):
    """`relu` of each element."""

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.relu(x)


class Tanh(_KeepsShape):
    """`tanh` of each element."""

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.tanh(x)


class Sigmoid(_KeepsShape):
    """`sigmoid` of each element."""

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.sigmoid(x)


class SiLU(_KeepsShape):
    """`silu` of each element."""

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.silu(x)


class GELU(_KeepsShape):
    """`gelu` of each element: exact, or with `approximate="tanh"` its usual approximation."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self.approximate: Literal["none", "tanh"] = approximate

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.gelu(x, self.approximate)


class LeakyReLU(_KeepsShape):
    """`leaky_relu` of each element, which multiplies negative ones by `negative_slope`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.leaky_relu(x, self.negative_slope)


class Softmax(_KeepsShape):
    """`softmax` along `axis`. The shape stays the same.

    The default is the last axis. PyTorch's is 0 for an input of three axes, and 1 for more.
    """

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return softmax(x, self.axis)


class PReLU(Builtin, Generic[Count, DTypeT, DeviceT]):
    """`leaky_relu` with a learnt slope: one in all, or one for each channel along axis 1."""

    num_parameters: Count

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(num_parameters)
        make, shape = Maker(self._op, dtype, device), (self.num_parameters,)
        self.weight: Parameter[tuple[Count], DTypeT, DeviceT] = make.filled(shape, init)

    def __call__(self, x: Tensor[S, DTypeT, DeviceT, P]) -> Tensor[S, DTypeT, DeviceT, P]:
        self._check(x)
        return activations.prelu(x, self.weight)

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        functional.prelu_slopes(shape, self.weight.shape)
        return shape
