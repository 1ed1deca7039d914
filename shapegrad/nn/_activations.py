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
    """Returns its input, as a placeholder for a layer that is left out.

    Inputs:
        x: A tensor of any shape and dtype.

    Returns:
        A tensor of the shape of `x`.

    >>> x = sg.ones((2, 3))
    >>> nn.Identity()(x) is x
    True
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return x


class ReLU(_KeepsShape):
    """Applies `maximum(x, 0)` to each element. At zero the gradient is zero.

    Inputs:
        x: A tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.ReLU()(sg.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.relu(x)


class Tanh(_KeepsShape):
    """Applies the hyperbolic tangent to each element, which gives values from -1 to 1.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> [round(y, 3) for y in nn.Tanh()(sg.tensor([-1.0, 0.0, 9.0])).tolist()]
    [-0.762, 0.0, 1.0]
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.tanh(x)


class Sigmoid(_KeepsShape):
    """Applies `1 / (1 + exp(-x))` to each element, which gives values from 0 to 1.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> [round(y, 3) for y in nn.Sigmoid()(sg.tensor([-1.0, 0.0, 9.0])).tolist()]
    [0.269, 0.5, 1.0]
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.sigmoid(x)


class SiLU(_KeepsShape):
    """Applies `x * sigmoid(x)`, also called swish, to each element.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> [round(y, 3) for y in nn.SiLU()(sg.tensor([-1.0, 1.0])).tolist()]
    [-0.269, 0.731]
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.silu(x)


class SELU(_KeepsShape):
    """Applies about `1.0507 * elu(x, 1.6733)` to each element.

    These constants keep a mean of 0 and a variance of 1.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.SELU()(sg.tensor(-1.0)).item(), 3)
    -1.111
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.selu(x)


class Mish(_KeepsShape):
    """Applies `x * tanh(softplus(x))` to each element.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.Mish()(sg.tensor(-1.0)).item(), 3)
    -0.303
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.mish(x)


class LogSigmoid(_KeepsShape):
    """Applies `log(sigmoid(x))` to each element. It stays finite where the sigmoid rounds to zero.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.LogSigmoid()(sg.tensor(-1.0)).item(), 3)
    -1.313
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.log_sigmoid(x)


class ReLU6(_KeepsShape):
    """Clips each element to the range from 0 to 6. At either bound the gradient is zero.

    Inputs:
        x: A tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.ReLU6()(sg.tensor(7.0)).item(), 3)
    6.0
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.relu6(x)


class Hardsigmoid(_KeepsShape):
    """Applies `relu6(x + 3) / 6` to each element: a ramp from 0 at -3 to 1 at 3.

    At both ends of the ramp the gradient is zero.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.Hardsigmoid()(sg.tensor(-1.0)).item(), 3)
    0.333
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.hardsigmoid(x)


class Hardswish(_KeepsShape):
    """Applies `x * hardsigmoid(x)` to each element. The gradient is 0 at -3, and 1 at 3.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.Hardswish()(sg.tensor(-1.0)).item(), 3)
    -0.333
    """

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.hardswish(x)


class GELU(_KeepsShape):
    """Multiplies each element by the standard normal distribution's cumulative probability at it.

    Args:
        approximate: `"none"` for the exact function, or `"tanh"` for its usual approximation.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> [round(y, 3) for y in nn.GELU()(sg.tensor([-1.0, 1.0])).tolist()]
    [-0.159, 0.841]
    """

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        self.approximate: Literal["none", "tanh"] = approximate

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.gelu(x, self.approximate)


class LeakyReLU(_KeepsShape):
    """Keeps each positive element, and multiplies the others by `negative_slope`.

    Args:
        negative_slope: The slope below zero.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.LeakyReLU(0.25)(sg.tensor([-2.0, 2.0])).tolist()
    [-0.5, 2.0]
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.leaky_relu(x, self.negative_slope)


class ELU(_KeepsShape):
    """Keeps each positive element, and applies `alpha * (exp(x) - 1)` to the others.

    Args:
        alpha: The scale below zero. Very negative inputs tend to `-alpha`.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.ELU()(sg.tensor(-1.0)).item(), 3)
    -0.632
    """

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return rectifiers.elu(x, self.alpha)


class Softplus(_KeepsShape):
    """Applies `log(1 + exp(beta * x)) / beta`, a smooth `relu`, to each element.

    Args:
        beta: The sharpness of the bend. It may not be zero.
        threshold: Where `beta * x` is above it, the result is `x` itself. `None` turns that off.

    Inputs:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor of the shape of `x`.

    >>> round(nn.Softplus()(sg.tensor(-1.0)).item(), 3)
    0.313
    """

    def __init__(self, beta: float = 1.0, threshold: float | None = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return activations.softplus(x, self.beta, self.threshold)


class GLU(Builtin, Generic[Axis]):
    """A gated linear unit, which multiplies one half of an axis by the sigmoid of the other.

    Args:
        axis: The axis to split. Its first half holds the values, and its second half the gates.

    Inputs:
        x: A `Float` tensor whose size along `axis` is even.

    Returns:
        A tensor of the shape of `x`, with `axis` halved.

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
    """Computes `exp(x) / exp(x).sum(axis)`, so that the values along an axis add up to 1.

    The default is the last axis. PyTorch's is 0 for an input of three axes, and 1 for more.

    Args:
        axis: The axis to normalise.

    Inputs:
        x: A `Float` tensor with at least one axis.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.Softmax()(sg.zeros((2, 4))).tolist()[0]
    [0.25, 0.25, 0.25, 0.25]
    """

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Tensor[S, E, D, P]) -> Tensor[S, E, D, P]:
        return softmax(x, self.axis)


class PReLU(Builtin, Generic[Count, DTypeT, DeviceT]):
    """Keeps each positive element, and multiplies the others by a learnt slope.

    The slopes are the parameter `weight`, of shape `(num_parameters,)`.

    Args:
        num_parameters: 1 for a shared slope, or the number of channels for a slope each.
        init: The initial value of each slope.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, num_parameters, ...)`, or of any shape for one slope.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.PReLU(2)(sg.tensor([[-4.0, 4.0]])).tolist()
    [[-1.0, 4.0]]
    """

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
