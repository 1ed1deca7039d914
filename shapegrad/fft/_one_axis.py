"""The Fourier transform along one axis: the primitives that all the others are made of."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import along_axis
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import DTypeError, ShapeError
from shapegrad._rules.symbols import is_below
from shapegrad._types.annotations import AnyTensor

Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None

# A transform of `n` points is divided by this power of `n`, and its inverse by the rest.
_FORWARD_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def transform(op: str, kind: Kind, x: AnyTensor, n: int | None, axis: int, norm: Norm) -> AnyTensor:
    """`kind` is the name of NumPy's function, and `op` that of the one which the user called."""
    if not isinstance(norm, str | None) or norm not in _FORWARD_POWERS:
        raise ValueError(f"{op}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    power = 1 - _FORWARD_POWERS[norm] if kind[0] == "i" else _FORWARD_POWERS[norm]
    return bind(_FOURIER, x, name=op, kind=kind, n=n, axis=axis, power=power)


def _infer(
    op: str, x: TensorSpec, *, kind: Kind, n: int | None, axis: int, power: float
) -> Inferred:
    dtype = dtypes.complex_of(dtypes.inexact(op, x.dtype))
    if kind == "rfft" and x.is_complex:
        raise DTypeError(f"{op}: needs a Float tensor, got {x.dtype}: use {op[1:]}()")
    axis = shapes.axis_index(op, x.shape, arguments.integer(op, axis))
    if n is None:
        n = 2 * (x.shape[axis] - 1) if kind == "irfft" else x.shape[axis]
    if is_below(n := arguments.integer(op, n, "a length"), 1):
        raise ShapeError(
            f"{op}: cannot transform {n} points along axis {axis} of {shapes.show(x.shape)}: "
            "pass a length of at least 1"
        )
    shape = (*x.shape[:axis], n // 2 + 1 if kind == "rfft" else n, *x.shape[axis + 1 :])
    out = x.with_shape(arguments.checked_shape(op, shape))
    params = {"kind": kind, "n": n, "axis": axis, "power": power}
    return out.with_dtype(dtypes.real_of(dtype) if kind == "irfft" else dtype), params


@kernel("fourier")
def _KERNEL(xp: Namespace, x: Array, kind: Kind, n: int, axis: int, power: float) -> Array:
    if not x.shape[axis]:  # NumPy cannot pad nothing
        x = xp.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    forward_power = 1 - power if kind[0] == "i" else power
    norm = {0.0: "backward", 0.5: "ortho", 1.0: "forward"}[forward_power]
    return getattr(xp.fft, kind)(x, n, axis, norm)


def _vjp(g: AnyTensor, spec: TensorSpec, kind: Kind, n: int, axis: int, power: float) -> AnyTensor:
    """The opposite transform, with the same factor. In half a spectrum, most frequencies also stand
    for their mirror images, and so count twice."""
    adjoint = kind[1:] if kind[0] == "i" else f"i{kind}"
    if kind == "rfft":
        g = g * _weights(g, n, axis, 0.5)
    g = bind(_FOURIER, g, kind=adjoint, n=n, axis=axis, power=power)
    if kind == "irfft":
        g = g * _weights(g, n, axis, 2)
    return resized(g if spec.is_complex else g.real, axis, spec.shape[axis])


_FOURIER: Primitive = Primitive("fourier", _infer, _KERNEL, [_vjp], jvp=linear, batch=along_axis)


def _weights(half: AnyTensor, n: int, axis: int, weight: float) -> AnyTensor:
    """`weight` at each frequency that has a mirror image, and 1 at the others."""
    shape = (n // 2 + 1,) + (1,) * (half.ndim - 1 - axis)
    made = arguments.placement(half) | {"dtype": dtypes.real_of(half.dtype)}
    return bind(_WEIGHTS, n=n, weight=weight, shape=(1,) * axis + shape, **made)


def _infer_weights(op: str, *, n: int, weight: float, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    return out, {
        "n": n,
        "weight": weight,
        "shape": out.shape,
        "dtype": arguments.array_dtype(out.dtype),
    }


@kernel("mirror_weights", is_quiet=True)
def _WEIGHTS_KERNEL(xp: Namespace, n: int, weight: float, shape: Any, dtype: Any) -> Array:
    weights = xp.full(n // 2 + 1, 1, dtype)
    weights[1 : (n + 1) // 2] = weight
    return weights.reshape(shape)


_WEIGHTS = Primitive("mirror_weights", _infer_weights, _WEIGHTS_KERNEL, makes_data=True)


def resized(x: AnyTensor, axis: int, length: int) -> AnyTensor:
    """Cut to this length, or padded with zeros."""
    if x.shape[axis] == length:
        return x
    if is_below(length, x.shape[axis]):
        return x.narrow(axis, 0, length)
    return x.pad([(0, (length - size) * (at == axis)) for at, size in enumerate(x.shape)])
