"""Activations as layers, for use in a `Sequential`."""

from typing import Any, Generic, Literal

from shapegrad._ops import activations, rectifiers
from shapegrad._ops.softmax import softmax
from shapegrad._rules import functional
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyShape, D, DeviceT, DTypeT, E, P, S
from shapegrad.nn._flatten import Axis
from shapegrad.nn._layer import Builtin, Count, Maker
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter

__all__ = [
    "ELU", "GELU", "GLU", "SELU", "Hardsigmoid", "Hardswish", "Identity", "LeakyReLU", "LogSigmoid",
    "Mish", "PReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh",
]  # fmt: skip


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


class SELU(_KeepsShape):
    """`selu` of each element.

    >>> round(nn.SELU()(sg.tensor(-1.0)).item(), 3)
    -1.111
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.selu(x)


class Mish(_KeepsShape):
    """`mish` of each element.

    >>> round(nn.Mish()(sg.tensor(-1.0)).item(), 3)
    -0.303
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.mish(x)


class LogSigmoid(_KeepsShape):
    """`log_sigmoid` of each element.

    >>> round(nn.LogSigmoid()(sg.tensor(-1.0)).item(), 3)
    -1.313
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.log_sigmoid(x)


class ReLU6(_KeepsShape):
    """`relu6` of each element.

    >>> round(nn.ReLU6()(sg.tensor(7.0)).item(), 3)
    6.0
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.relu6(x)


class Hardsigmoid(_KeepsShape):
    """`hardsigmoid` of each element.

    >>> round(nn.Hardsigmoid()(sg.tensor(-1.0)).item(), 3)
    0.333
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.hardsigmoid(x)


class Hardswish(_KeepsShape):
    """`hardswish` of each element.

    >>> round(nn.Hardswish()(sg.tensor(-1.0)).item(), 3)
    -0.333
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.hardswish(x)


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


class ELU(_KeepsShape):
    """`elu` of each element, which takes very negative ones to `-alpha`.

    >>> round(nn.ELU()(sg.tensor(-1.0)).item(), 3)
    -0.632
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.elu(x, self.alpha)


class Softplus(_KeepsShape):
    """`log(1 + exp(beta * x)) / beta` of each element, or `x` if `beta * x > threshold`.

    >>> round(nn.Softplus()(sg.tensor(-1.0)).item(), 3)
    0.313
    """

    def __init__(self, beta: float = 1.0, threshold: float | None = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.softplus(x, self.beta, self.threshold)


class GLU(Builtin, Generic[Axis]):
    """`glu`: the first half of `axis` times the sigmoid of the second, which halves that axis.

    >>> nn.GLU(1)(sg.zeros((2, 8, 5))).shape
    (2, 4, 5)
    """

    axis: Axis

    def __init__(self, axis: int = -1) -> None:
        self._take(axis)
        self._check_arguments()

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        return rectifiers.glu(x, self.axis)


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
