"""The Fourier transform along one axis: the primitives that all the others are made of."""

from __future__ import annotations

from typing import Literal, TypeAlias

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import along_axis
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import DTypeError, ShapeError
from shapegrad._rules.symbols import is_below, is_exact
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
    op: str,
    x: TensorSpec,
    *,
    kind: Kind,
    n: int | None,
    axis: int,
    power: float,
    is_adjoint: bool = False,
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
    params = {"kind": kind, "n": n, "axis": axis, "power": power, "is_adjoint": is_adjoint}
    return out.with_dtype(dtypes.real_of(dtype) if kind == "irfft" else dtype), params


@kernel("fourier")
def _KERNEL(
    xp: Namespace, x: Array, kind: Kind, n: int, axis: int, power: float, is_adjoint: bool
) -> Array:
    """In half a spectrum, most frequencies also stand for their mirror images. So the adjoint of
    `irfft` is an `rfft` that doubles those, and that of `rfft` an `irfft` that halves them."""
    if not x.shape[axis]:  # NumPy cannot pad nothing
        x = xp.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    forward_power = 1 - power if kind[0] == "i" else power
    norm = {0.0: "backward", 0.5: "ortho", 1.0: "forward"}[forward_power]
    mirrored = (*[slice(None)] * axis, slice(1, (n + 1) // 2))
    if is_adjoint and kind == "irfft":
        x = x.copy()
        x[mirrored] /= 2
    out = getattr(xp.fft, kind)(x, n, axis, norm)
    if is_adjoint and kind == "rfft":
        out[mirrored] *= 2
    return out


def _vjp(
    g: AnyTensor, spec: TensorSpec, kind: Kind, n: int, axis: int, power: float, is_adjoint: bool
) -> AnyTensor:
    """The opposite transform, with the same factor."""
    opposite = kind[1:] if kind[0] == "i" else f"i{kind}"
    g = bind(_FOURIER, g, kind=opposite, n=n, axis=axis, power=power, is_adjoint=not is_adjoint)
    return resized(g if spec.is_complex else g.real, axis, spec.shape[axis])


_FOURIER: Primitive = Primitive("fourier", _infer, _KERNEL, [_vjp], jvp=linear, batch=along_axis)


def resized(x: AnyTensor, axis: int, length: int) -> AnyTensor:
    """Cuts one axis to this length, or pads it with zeros."""
    if x.shape[axis] == length:
        return x
    if is_exact(length, x.shape[axis]):  # either may be the longer when an exported model runs
        x = x[(slice(None),) * axis + (slice(length),)]
    elif is_below(length, x.shape[axis]):
        return x.narrow(axis, 0, length)
    return x.pad([(0, (length - size) * (at == axis)) for at, size in enumerate(x.shape)])
