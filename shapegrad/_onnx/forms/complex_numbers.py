"""Complex arithmetic on pairs of real tensors, and Fourier transforms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.indexing import surround
from shapegrad._onnx.forms.table import COMPLEX_FORMS, FORMS, form, key_of
from shapegrad._onnx.graph import F64, I64, Complex, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    arange,
    expand,
    full,
    minimum,
    move_axis,
    pad_end,
    reduce,
    reshape,
    stack,
    take,
    where,
)
from shapegrad._rules.dtypes import bool_

_form = functools.partial(form, table=COMPLEX_FORMS)


def _parts(x: Any) -> Complex:
    """A real operand has an imaginary part of zero."""
    if isinstance(x, Complex):
        return x
    return Complex(x, x.graph.constant(0, x.dtype).apply("Expand", x.apply("Shape", dtype=I64)))


@_form(
    """add add_into add_into_slice broadcast_to concat contiguous copy cumsum diagonal
    embed_diagonal flip frames full gather neg pad permute reshape roll row scatter scatter_add
    scatter_set set_slice stack stretch sub sum take transfer tril triu where"""
)
def _each_part(*operands: Any, call: Call, graph: Graph) -> Any:
    """An operation that is linear, with real coefficients."""
    is_data = [isinstance(x, Complex) or (isinstance(x, Wire) and x.is_float) for x in operands]
    pairs = [_parts(x) if splits else (x, x) for x, splits in zip(operands, is_data, strict=True)]
    real_form = FORMS[key_of(call.primitive)]
    return Complex(*(real_form(graph, call, part) for part in zip(*pairs, strict=True)))


@_form("eye tri one_hot")
def _real_valued(*operands: Wire, call: Call, graph: Graph) -> Any:
    return _parts(FORMS[key_of(call.primitive)](graph, call, operands))


@_form("surround")
def _surround(z: Complex, *, key: Any, fill: Any, call: Call, out: Sizes) -> Any:
    pairs = zip(z, (fill.real, fill.imag), strict=True)
    return Complex(*(surround(x, key=key, fill=y, call=call, out=out) for x, y in pairs))


@_form("complex")
def _complex(a: Any, b: Any, *, out: Sizes) -> Any:
    return Complex(*(expand(_parts(x).real, out) for x in (a, b)))


@_form("real imag")
def _part(z: Complex, *, call: Call) -> Any:
    return getattr(z, call.primitive.name)


@_form("conj")
def _conjugate(z: Complex) -> Any:
    return Complex(z.real, -z.imag)


@_form("astype")
def _astype(x: Any, *, call: Call) -> Any:
    return (x.real != 0) | (x.imag != 0) if call.outputs[0].dtype is bool_ else _parts(x)


@_form("complex_abs")
def _abs(z: Complex) -> Any:
    return xp.hypot(*z)


@_form("angle")
def _angle(z: Complex) -> Any:
    return xp.arctan2(z.imag, z.real)


def _bilinear(times: Any, a: Any, b: Any) -> Complex:
    if not isinstance(a, Complex):
        return Complex(times(a, b.real), times(a, b.imag))
    if not isinstance(b, Complex):
        return Complex(times(a.real, b), times(a.imag, b))
    real = times(a.real, b.real) - times(a.imag, b.imag)
    return Complex(real, times(a.real, b.imag) + times(a.imag, b.real))


@_form("mul matmul mul_backward absorbing_mul")
def _product(a: Any, b: Any, *, call: Call, graph: Graph) -> Any:
    real_form = FORMS[key_of(call.primitive)]
    return _bilinear(lambda x, y: real_form(graph, call, graph.promoted(x, y)), a, b)


@_form("absorbed")
def _absorbed(value: Any, factor: Any, product: Any) -> Any:
    factor, product = _parts(factor), _parts(product)
    stays = (factor.real != 0) | (factor.imag != 0) | _is_finite(product)
    kept = [where(stays, x, 0) for x in _parts(value)]
    return Complex(*kept) if isinstance(value, Complex) else kept[0]


@_form("square")
def _square(z: Complex, *exponent: object) -> Any:
    return _bilinear(xp.multiply, z, z)


@_form("reciprocal")
def _reciprocal(z: Complex) -> Any:
    length = _abs(z)
    return Complex(z.real / length / length, -z.imag / length / length)


@_form("div")
def _divide(a: Any, b: Any) -> Any:
    return _bilinear(xp.multiply, a, _reciprocal(b) if isinstance(b, Complex) else 1 / b)


def _polar(length: Wire, angle: Wire) -> Complex:
    return Complex(length * xp.cos(angle), length * xp.sin(angle))


@_form("exp")
def _exp(z: Complex) -> Any:
    return _polar(xp.exp(z.real), z.imag)


@_form("prod")
def _prod(z: Complex, *, axes: Sequence[int], keepdims: bool) -> Any:
    return _polar(reduce("Prod", _abs(z), axes, keepdims), reduce("Sum", _angle(z), axes, keepdims))


@_form("log")
def _log(z: Complex) -> Any:
    return Complex(xp.log(_abs(z)), _angle(z))


@_form("sqrt")
def _sqrt(z: Complex) -> Any:
    return _polar(xp.sqrt(_abs(z)), _angle(z) / 2)


@_form("pow")
def _power(a: Any, b: Any) -> Any:
    a, b = _parts(a), _parts(b)
    power, is_zero = _exp(_bilinear(xp.multiply, _log(a), b)), _abs(a) == 0
    at_zero = (_abs(b) == 0).astype(a.real.dtype)
    return Complex(where(is_zero, at_zero, power.real), where(is_zero, 0, power.imag))


@_form("sin")
def _sin(z: Complex) -> Any:
    return Complex(xp.sin(z.real) * xp.cosh(z.imag), xp.cos(z.real) * xp.sinh(z.imag))


@_form("cos")
def _cos(z: Complex) -> Any:
    return Complex(xp.cos(z.real) * xp.cosh(z.imag), -xp.sin(z.real) * xp.sinh(z.imag))


@_form("eq ne")
def _compared(a: Any, b: Any, *, call: Call) -> Any:
    a, b = _parts(a), _parts(b)
    is_equal = (a.real == b.real) & (a.imag == b.imag)
    return is_equal if call.primitive.name == "eq" else ~is_equal


@_form("isclose")
def _is_close(a: Any, b: Any, *, rtol: float, atol: float, equal_nan: float) -> Any:
    a, b = _parts(a), _parts(b)
    is_near = xp.hypot(a.real - b.real, a.imag - b.imag) <= atol + rtol * _abs(b)
    is_close = ((a.real == b.real) & (a.imag == b.imag)) | (_is_finite(b) & is_near)
    are_nan = (xp.isnan(a.real) | xp.isnan(a.imag)) & (xp.isnan(b.real) | xp.isnan(b.imag))
    return is_close | are_nan if equal_nan else is_close


@_form("isnan isinf")
def _is_either(z: Complex, *, call: Call) -> Any:
    test = getattr(xp, call.primitive.name)
    return test(z.real) | test(z.imag)


@_form("isfinite")
def _is_finite(z: Complex) -> Any:
    return xp.isfinite(z.real) & xp.isfinite(z.imag)


@_form("fourier")
def _fourier(
    x: Any,
    *,
    kind: str,
    n: Any,
    axis: int,
    power: float,
    is_adjoint: bool,
    shapes: Sequence[Sizes],
    out: Sizes,
    graph: Graph,
) -> Any:
    """Each kind is a forward complex `DFT`, in `f64`: in `f32`, ONNX Runtime loses digits for a
    length that is not a power of two."""
    rank, (*batch, length) = len(out), (*out[:axis], *out[axis + 1 :], shapes[0][axis])
    if length == 0:
        zeros = full(graph, out, 0, F64)
        return zeros if kind == "irfft" else Complex(zeros, zeros)
    wanted, places = n // 2 + 1 if kind == "irfft" else n, arange(graph, n)
    moved = (move_axis(part, rank, axis, -1).astype(F64) for part in _parts(x))
    real, imag = (pad_end(part, (*batch, length), rank - 1, wanted) for part in moved)
    twice = ((places > 0) & (2 * places != n)).astype(F64) + 1  # each frequency that has a mirror
    if kind == "irfft":
        real, imag = (take(part, minimum(places, n - places), -1) for part in (real, imag))
        imag = where(2 * places > n, -imag, imag)
        real, imag = (real / twice, imag / twice) if is_adjoint else (real, imag)

    is_inverse = kind[0] == "i"  # which is the forward transform with the two parts exchanged
    pairs = stack([imag, real] if is_inverse else [real, imag], -1)
    spectra = reshape(pairs, (math.prod(batch), n, 2)).apply("DFT", None, graph.constant(1))
    parts = [
        reshape(take(spectra, at, 2), (*batch, n)) for at in ((1, 0) if is_inverse else (0, 1))
    ]
    parts = [part / n**power for part in parts] if power else parts
    if kind == "rfft":
        parts = [part * twice for part in parts] if is_adjoint else parts
        parts = [pad_end(part, (*batch, n), rank - 1, out[axis]) for part in parts]
    real, imag = (move_axis(part, rank, -1, axis) for part in parts)
    return real if kind == "irfft" else Complex(real, imag)
