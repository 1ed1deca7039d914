"""Complex numbers and their parts."""

from __future__ import annotations

from typing import Any, overload

import numpy as np

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core import memory
from shapegrad._core.batching import broadcasting, leading
from shapegrad._core.bind import bind
from shapegrad._core.numbers import Scalar
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._core.value import checked_tensor
from shapegrad._ops.families import filled, no_slope, operands, sum_to, times_slope
from shapegrad._ops.holomorphic import CONJ, REAL, conjugate
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import c64, c128, f32, f64
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, S, Tensor, typed_like

__all__ = ["angle", "complex", "conj", "imag", "real"]


def _infer_complex(op: str, a: TensorSpec, b: TensorSpec) -> Inferred:
    for part in (a, b):
        if part.is_complex or not part.is_number:
            dtypes.floating(op, part.dtype)
    both = operands(op, a, b).with_shape(shapes.broadcast(op, a.shape, b.shape))
    return both.with_dtype(dtypes.complex_of(both.dtype))


@kernel("complex")
def _FROM_PARTS(xp: Namespace, a: Array, b: Array) -> Array:
    # `a + 1j * b` would turn an infinite part into NaN. A number arrives in the result's dtype.
    whole = xp.complex64 if a.real.itemsize == 4 else xp.complex128
    out = xp.empty(np.broadcast_shapes(a.shape, b.shape), whole)
    out.real[...], out.imag[...] = a.real, b.real
    return out


_COMPLEX: Primitive = Primitive(
    "complex",
    _infer_complex,
    _FROM_PARTS,
    [lambda g, spec: sum_to(g.real, spec.shape), lambda g, spec: sum_to(g.imag, spec.shape)],
    jvp=lambda tangents: bind(_COMPLEX, *(0 if t is None else t for t in tangents)),
    batch=broadcasting,
    numbers=("a", "b"),
)


@overload
def complex(
    real: Tensor[Any, f32, D, Any], imag: Tensor[Any, f32, D, Any] | Scalar
) -> Tensor[AnyShape, c64, D, Any]: ...
@overload
def complex(
    real: Tensor[Any, f64, D, Any], imag: Tensor[Any, f64, D, Any] | Scalar
) -> Tensor[AnyShape, c128, D, Any]: ...
@overload
def complex(
    real: AnyTensor | Scalar, imag: AnyTensor | Scalar
) -> Tensor[AnyShape, Any, Any, Any]: ...
def complex(real: AnyTensor | Scalar, imag: AnyTensor | Scalar) -> AnyTensor:
    """Makes the complex numbers `real + 1j * imag` from their parts.

    Args:
        real: The real parts: a `Float` tensor, or a number if `imag` is a tensor.
        imag: The imaginary parts: a tensor of the same dtype, or a number.

    Returns:
        A tensor of the shape that the two broadcast to: `c64` for `f32` parts, and `c128` for `f64`
        ones.

    >>> sg.complex(sg.tensor([1.0, 2.0]), sg.tensor([0.0, -1.0])).tolist()
    [(1+0j), (2-1j)]
    """
    return bind(_COMPLEX, real, imag)


def _to_real(op: str, x: TensorSpec) -> Inferred:
    return x.with_dtype(dtypes.real_of(dtypes.inexact(op, x.dtype)))


def _is_complex(op: str, x: AnyTensor) -> bool:
    dtypes.arithmetic(op, checked_tensor(op, x)._spec.dtype)
    return x._spec.is_complex


@overload
def real(x: Tensor[S, c64, D, P], /) -> Tensor[S, f32, D, P]: ...
@overload
def real(x: Tensor[S, c128, D, P], /) -> Tensor[S, f64, D, P]: ...
@overload
def real(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]: ...
def real(x: AnyTensor, /) -> AnyTensor:
    """Returns the real part of each element. It is also the property `x.real`.

    Args:
        x: A `Float`, `Int` or `Complex` tensor of any shape.

    Returns:
        A view with the shape of `x`: `f32` for `c64`, and `f64` for `c128`. A real tensor keeps its
        values and dtype.

    >>> sg.real(sg.tensor([3 + 4j])).tolist()
    [3.0]
    """
    return bind(REAL, x) if _is_complex("real", x) else x._same()


_IMAG = Primitive(
    "imag",
    lambda op, x: x.with_dtype(dtypes.real_of(x.dtype)),
    Kernel("imag", lambda xp, x: x.imag, is_quiet=True),
    [lambda g, spec: bind(_COMPLEX, 0, g) if spec.is_complex else no_slope(g, spec)],
    jvp=linear,
    batch=leading,
    is_view=True,
)


@typed_like(real)
def imag(x: AnyTensor, /) -> AnyTensor:
    """Returns the imaginary part of each element. It is also the property `x.imag`.

    Args:
        x: A `Float`, `Int` or `Complex` tensor of any shape.

    Returns:
        A view with the shape of `x`: `f32` for `c64`, and `f64` for `c128`. A real tensor gives
        zeros of its own dtype.

    >>> sg.imag(sg.tensor([3 + 4j])).tolist()
    [4.0]
    """
    return bind(_IMAG, x) if _is_complex("imag", x) else no_slope(x, x._spec)


def conj(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the complex conjugate of each element. A real tensor is copied unchanged.

    Args:
        x: A `Float`, `Int` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([3 + 4j]).conj().tolist()
    [(3-4j)]
    """
    return bind(CONJ if _is_complex("conj", x) else memory.COPY, x, name="conj")


def _divided_or_zero(x: AnyTensor, divisor: AnyTensor) -> AnyTensor:
    """`x / divisor`, or zero where the divisor is. `x` may be complex beside a real divisor."""
    is_zero = divisor == 0
    quotient: AnyTensor = is_zero.where(0, x / is_zero.where(1, divisor))
    return quotient


_MAGNITUDE_BACKWARD = Primitive(
    "complex_abs_backward",
    lambda op, g, x, length: x,
    Kernel("complex_abs_backward"),
    batch=leading,
    decompose=lambda g, x, length: times_slope(g, _divided_or_zero(x, length)),
)
MAGNITUDE = Primitive(
    "abs",
    _to_real,
    Kernel("complex_abs", lambda xp, x: xp.abs(x)),
    [lambda g, x, out: bind(_MAGNITUDE_BACKWARD, g, x, out)],
    jvp=[lambda t, x, out: real(times_slope(t, conjugate(_divided_or_zero(x, out))))],
    batch=leading,
)


def _angle_slope(x: AnyTensor) -> AnyTensor:
    return _divided_or_zero(filled(x, 1), x) * -1j


_ANGLE = Primitive(
    "angle",
    _to_real,
    Kernel("angle", lambda xp, x: xp.arctan2(x.imag, x.real)),
    [lambda g, x: times_slope(g, conjugate(_angle_slope(x)))],
    jvp=[lambda t, x: real(times_slope(t, _angle_slope(x)))],
    batch=leading,
)


@typed_like(real)
def angle(x: AnyTensor, /) -> AnyTensor:
    """Computes the angle of each element from the positive real axis, from `-pi` to `pi`.

    A negative real number gives `pi`. At zero the gradient is zero.

    Args:
        x: A `Float` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape of `x`: `f32` for `c64` or `f32`, and `f64` for `c128` or `f64`.

    >>> [round(y, 4) for y in sg.tensor([1, 1j, -1]).angle().tolist()]
    [0.0, 1.5708, 3.1416]
    """
    dtypes.inexact("angle", checked_tensor("angle", x)._spec.dtype)
    if x._spec.is_complex:
        return bind(_ANGLE, x)
    return bind(_ANGLE, bind(_COMPLEX, x, 0, name="angle"))
