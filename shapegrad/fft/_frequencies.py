"""Which frequency stands where in a spectrum."""

from __future__ import annotations

from typing import Any

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._backends.devices import backend_of
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Axes
from shapegrad._rules.symbols import is_below
from shapegrad._types.annotations import AnyTensor, D, DeviceT, DTypeT, E, P, S, Tensor

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def _infer(op: str, *, n: int, d: float, is_half: bool, **made: Any) -> Inferred:
    n, d = arguments.integer(op, n, "n"), arguments.number(op, "d", d)
    if is_below(n, 1):
        raise ShapeError(f"{op}: a transform has at least 1 point, got {n}")
    if type(d) is float and d == 0:
        raise ValueError(f"{op}: d is the distance between two samples, and cannot be 0")
    out = arguments.new_spec(op, (n // 2 + 1 if is_half else n,), **made)
    dtype = arguments.array_dtype(dtypes.requested(op, out.dtype))
    return out, {"n": n, "d": d, "is_half": is_half, "dtype": dtype}


@kernel("frequencies")
def _KERNEL(xp: Namespace, n: int, d: float, is_half: bool, dtype: Any) -> Array:
    return (xp.fft.rfftfreq if is_half else xp.fft.fftfreq)(n, d).astype(dtype)


_FREQUENCIES = Primitive("fftfreq", _infer, _KERNEL, makes_data=True)


def fftfreq(
    n: int, d: float = 1.0, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[tuple[Any], DTypeT, DeviceT]:
    """Computes the frequency at each index of an `fft`: zero, the positive ones, then the negative.

    Args:
        n: The number of points in the signal.
        d: The distance between two samples. For seconds, the result is in hertz.
        dtype: `f32`, which is the default, or `f64`.
        device: The device of the result, the CPU by default.

    Returns:
        A tensor of shape `(n,)`, which is `[0, 1, ..., -2, -1] / (n * d)`.

    >>> sg.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    backend = backend_of("fftfreq", device)
    return bind(_FREQUENCIES, n=n, d=d, is_half=False, dtype=dtype, backend=backend)


def rfftfreq(
    n: int, d: float = 1.0, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[tuple[Any], DTypeT, DeviceT]:
    """Computes the frequency at each index of an `rfft`.

    Args:
        n: The number of points in the signal.
        d: The distance between two samples. For seconds, the result is in hertz.
        dtype: `f32`, which is the default, or `f64`.
        device: The device of the result, the CPU by default.

    Returns:
        A tensor of shape `(n // 2 + 1,)`, which is `[0, 1, ..., n // 2] / (n * d)`.

    >>> sg.fft.rfftfreq(4, d=0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    backend = backend_of("rfftfreq", device)
    return bind(_FREQUENCIES, name="rfftfreq", n=n, d=d, is_half=True, dtype=dtype, backend=backend)


def _shifted(op: str, x: AnyTensor, axes: Axes, sign: int) -> AnyTensor:
    shape = checked_tensor(op, x).shape
    places = shapes.axis_indices(op, shape, arguments.axes(op, axes))
    return x.roll(tuple(sign * (shape[axis] // 2) for axis in places), places)


def fftshift(x: Tensor[S, E, D, P], /, axes: Axes = None) -> Tensor[S, E, D, P]:
    """Rolls a spectrum so that frequency zero is in the middle, at index `size // 2`.

    Args:
        x: A tensor of any shape and dtype.
        axes: The axis or the axes to roll, by default all.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> sg.fft.fftshift(sg.fft.fftfreq(4)).tolist()
    [-0.5, -0.25, 0.0, 0.25]
    """
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Tensor[S, E, D, P], /, axes: Axes = None) -> Tensor[S, E, D, P]:
    """Undoes `fftshift`, by rolling the element at index `size // 2` to the front.

    The two differ only along an axis of odd size.

    Args:
        x: A tensor of any shape and dtype.
        axes: The axis or the axes to roll, by default all.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> sg.fft.ifftshift(sg.tensor([-1, 0, 1])).tolist()
    [0, 1, -1]
    """
    return _shifted("ifftshift", x, axes, -1)
