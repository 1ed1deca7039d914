"""Fourier transforms along one axis, two or any number, with NumPy's arguments."""

from __future__ import annotations

from typing import Any

from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._types.annotations import AnyShape, AnyTensor, D, P, Tensor
from shapegrad.fft._one_axis import Kind, Norm, transform

__all__ = [
    "fft", "fft2", "fftn", "ifft", "ifft2", "ifftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2",
    "rfftn",
]  # fmt: skip

Sizes = tuple[int, ...] | list[int] | None


def fft(
    x: Tensor[Any, Any, D, P], /, n: int | None = None, axis: int = -1, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the discrete Fourier transform along one axis.

    Frequency `k` is the sum over `t` of `x[t] * exp(-2j * pi * k * t / n)`. `fftfreq` gives their
    order.

    Args:
        x: A `Float` or `Complex` tensor.
        n: The number of points. The axis is first cut to it, or padded with zeros. By default it is
            the axis's size.
        axis: The axis to transform.
        norm: `"backward"` or `None` leaves the result unscaled, `"forward"` divides it by `n`, and
            `"ortho"` by the square root of that.

    Returns:
        A tensor in the shape of `x`, with `n` along `axis`. It is `c64` for `f32` or `c64`, and
        otherwise `c128`.

    >>> sg.fft.fft(sg.tensor([1.0, 2.0])).tolist()
    [(3+0j), (-1+0j)]
    """
    return transform("fft", "fft", x, n, axis, norm)


def ifft(
    x: Tensor[Any, Any, D, P], /, n: int | None = None, axis: int = -1, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the inverse of `fft` along one axis.

    Point `t` is the sum over `k` of `x[k] * exp(2j * pi * k * t / n)`, by default divided by `n`.

    Args:
        x: A `Float` or `Complex` tensor.
        n: The number of points. The axis is first cut to it, or padded with zeros. By default it is
            the axis's size.
        axis: The axis to transform.
        norm: `"backward"` or `None` divides the result by `n`, `"ortho"` by the square root of
            that, and `"forward"` leaves it unscaled.

    Returns:
        A tensor in the shape of `x`, with `n` along `axis`. It is `c64` for `f32` or `c64`, and
        otherwise `c128`.

    >>> sg.fft.ifft(sg.tensor([3.0, -1.0])).tolist()
    [(1+0j), (2+0j)]
    """
    return transform("ifft", "ifft", x, n, axis, norm)


def rfft(
    x: Tensor[Any, Any, D, P], /, n: int | None = None, axis: int = -1, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the Fourier transform of a real signal along one axis.

    It leaves out the negative frequencies, which are the conjugates of the positive ones.

    Args:
        x: A `Float` tensor.
        n: The number of points. The axis is first cut to it, or padded with zeros. By default it is
            the axis's size.
        axis: The axis to transform.
        norm: `"backward"` or `None` leaves the result unscaled, `"forward"` divides it by `n`, and
            `"ortho"` by the square root of that.

    Returns:
        A tensor in the shape of `x`, with `n // 2 + 1` frequencies along `axis`. It is `c64` for
        `f32`, and `c128` for `f64`.

    >>> sg.fft.rfft(sg.ones((3, 8))).shape
    (3, 5)
    """
    return transform("rfft", "rfft", x, n, axis, norm)


def irfft(
    x: Tensor[Any, Any, D, P], /, n: int | None = None, axis: int = -1, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the inverse of `rfft`: a real signal from its non-negative frequencies.

    The imaginary part of the first frequency is ignored, and for an even `n` so is that of the
    last.

    Args:
        x: A `Complex` or `Float` tensor, with `m` frequencies along `axis`. They are first cut to
            `n // 2 + 1`, or padded with zeros.
        n: The length of the result. By default it is `2 * (m - 1)`, so an odd length must be given.
        axis: The axis to transform.
        norm: `"backward"` or `None` divides the result by `n`, `"ortho"` by the square root of
            that, and `"forward"` leaves it unscaled.

    Returns:
        A tensor in the shape of `x`, with `n` along `axis`. It is `f32` for `f32` or `c64`, and
        otherwise `f64`.

    >>> sg.fft.irfft(sg.fft.rfft(sg.ones((3, 7))), 7).shape
    (3, 7)
    """
    return transform("irfft", "irfft", x, n, axis, norm)


def fft2(
    x: Tensor[Any, Any, D, P],
    /,
    s: Sizes = None,
    axes: tuple[int, ...] | list[int] = (-2, -1),
    norm: Norm = None,
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the discrete Fourier transform along two axes, as `fft` along each.

    Args:
        x: A `Float` or `Complex` tensor.
        s: The number of points along each of `axes`, to which it is first cut, or padded with
            zeros. -1 stands for the axis's own size, which is the default.
        axes: The axes to transform, by default the last two.
        norm: `"backward"` or `None` leaves the result unscaled, `"forward"` divides it by the
            number of points, and `"ortho"` by the square root of that.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`. It is `c64` for `f32` or `c64`, and
        otherwise `c128`.

    >>> sg.fft.fft2(sg.tensor([[1.0, 2.0], [3.0, 5.0]])).real.tolist()
    [[11.0, -3.0], [-5.0, 1.0]]
    """
    return _along_several("fft2", "fft", x, s, axes, norm)


def ifft2(
    x: Tensor[Any, Any, D, P],
    /,
    s: Sizes = None,
    axes: tuple[int, ...] | list[int] = (-2, -1),
    norm: Norm = None,
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the inverse of `fft2`, as `ifft` along each of two axes.

    Args:
        x: A `Float` or `Complex` tensor.
        s: The number of points along each of `axes`, to which it is first cut, or padded with
            zeros. -1 stands for the axis's own size, which is the default.
        axes: The axes to transform, by default the last two.
        norm: `"backward"` or `None` divides the result by the number of points, `"ortho"` by the
            square root of that, and `"forward"` leaves it unscaled.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`. It is `c64` for `f32` or `c64`, and
        otherwise `c128`.

    >>> x = sg.tensor([[1.0, 2.0], [3.0, 5.0]])
    >>> sg.fft.ifft2(sg.fft.fft2(x)).real.tolist()
    [[1.0, 2.0], [3.0, 5.0]]
    """
    return _along_several("ifft2", "ifft", x, s, axes, norm)


def rfft2(
    x: Tensor[Any, Any, D, P],
    /,
    s: Sizes = None,
    axes: tuple[int, ...] | list[int] = (-2, -1),
    norm: Norm = None,
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the Fourier transform of a real signal along two axes.

    Along the last of `axes`, it leaves out the negative frequencies, as `rfft` does.

    Args:
        x: A `Float` tensor.
        s: The number of points along each of `axes`, to which it is first cut, or padded with
            zeros. -1 stands for the axis's own size, which is the default.
        axes: The axes to transform, by default the last two.
        norm: `"backward"` or `None` leaves the result unscaled, `"forward"` divides it by the
            number of points, and `"ortho"` by the square root of that.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`, except that the last of those has
        `s[-1] // 2 + 1` frequencies. It is `c64` for `f32`, and `c128` for `f64`.

    >>> sg.fft.rfft2(sg.ones((5, 4, 6))).shape
    (5, 4, 4)
    """
    return _along_several("rfft2", "rfft", x, s, axes, norm)


def irfft2(
    x: Tensor[Any, Any, D, P],
    /,
    s: Sizes = None,
    axes: tuple[int, ...] | list[int] = (-2, -1),
    norm: Norm = None,
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the inverse of `rfft2`: a real signal from its spectrum along two axes.

    Args:
        x: A `Complex` or `Float` tensor, with only the non-negative frequencies along the last of
            `axes`.
        s: The size of the result along each of `axes`, where -1 stands for the input's size. By
            default the last is `2 * (m - 1)` for `m` frequencies, so an odd size must be given, and
            the others keep their sizes.
        axes: The axes to transform, by default the last two.
        norm: `"backward"` or `None` divides the result by the number of points in the result's
            `axes`, `"ortho"` by the square root of that, and `"forward"` leaves it unscaled.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`. It is `f32` for `f32` or `c64`, and
        otherwise `f64`.

    >>> sg.fft.irfft2(sg.ones((5, 4, 4), sg.c64)).shape
    (5, 4, 6)
    """
    return _along_several("irfft2", "irfft", x, s, axes, norm)


def fftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the discrete Fourier transform along several axes, as `fft` along each.

    Args:
        x: A `Float` or `Complex` tensor.
        s: The number of points along each of `axes`, to which it is first cut, or padded with
            zeros. -1 stands for the axis's own size, which is the default.
        axes: The axes to transform. By default they are the last `len(s)`, or without `s` all.
        norm: `"backward"` or `None` leaves the result unscaled, `"forward"` divides it by the
            number of points, and `"ortho"` by the square root of that.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`. It is `c64` for `f32` or `c64`, and
        otherwise `c128`.

    >>> sg.fft.fftn(sg.ones((2, 3, 4)), (8, 8)).shape
    (2, 8, 8)
    """
    return _along_several("fftn", "fft", x, s, axes, norm)


def ifftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the inverse of `fftn`, as `ifft` along each of several axes.

    Args:
        x: A `Float` or `Complex` tensor.
        s: The number of points along each of `axes`, to which it is first cut, or padded with
            zeros. -1 stands for the axis's own size, which is the default.
        axes: The axes to transform. By default they are the last `len(s)`, or without `s` all.
        norm: `"backward"` or `None` divides the result by the number of points, `"ortho"` by the
            square root of that, and `"forward"` leaves it unscaled.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`. It is `c64` for `f32` or `c64`, and
        otherwise `c128`.

    >>> x = sg.tensor([[1.0, 2.0], [3.0, 5.0]])
    >>> sg.fft.ifftn(sg.fft.fftn(x)).real.tolist()
    [[1.0, 2.0], [3.0, 5.0]]
    """
    return _along_several("ifftn", "ifft", x, s, axes, norm)


def rfftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the Fourier transform of a real signal along several axes.

    Along the last of `axes`, it leaves out the negative frequencies, as `rfft` does.

    Args:
        x: A `Float` tensor.
        s: The number of points along each of `axes`, to which it is first cut, or padded with
            zeros. -1 stands for the axis's own size, which is the default.
        axes: The axes to transform. By default they are the last `len(s)`, or without `s` all.
        norm: `"backward"` or `None` leaves the result unscaled, `"forward"` divides it by the
            number of points, and `"ortho"` by the square root of that.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`, except that the last of those has
        `s[-1] // 2 + 1` frequencies. It is `c64` for `f32`, and `c128` for `f64`.

    >>> sg.fft.rfftn(sg.ones((2, 3, 4))).shape
    (2, 3, 3)
    """
    return _along_several("rfftn", "rfft", x, s, axes, norm)


def irfftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """Computes the inverse of `rfftn`: a real signal from its spectrum along several axes.

    Args:
        x: A `Complex` or `Float` tensor, with only the non-negative frequencies along the last of
            `axes`.
        s: The size of the result along each of `axes`, where -1 stands for the input's size. By
            default the last is `2 * (m - 1)` for `m` frequencies, so an odd size must be given, and
            the others keep their sizes.
        axes: The axes to transform. By default they are the last `len(s)`, or without `s` all.
        norm: `"backward"` or `None` divides the result by the number of points in the result's
            `axes`, `"ortho"` by the square root of that, and `"forward"` leaves it unscaled.

    Returns:
        A tensor in the shape of `x`, with `s` along `axes`. It is `f32` for `f32` or `c64`, and
        otherwise `f64`.

    >>> sg.fft.irfftn(sg.ones((2, 3, 3), sg.c64)).shape
    (2, 3, 4)
    """
    return _along_several("irfftn", "irfft", x, s, axes, norm)


def _along_several(
    op: str, kind: Kind, x: AnyTensor, s: Sizes, axes: Sizes, norm: Norm
) -> AnyTensor:
    """Only the last of the axes has a real signal and half a spectrum."""
    shape = checked_tensor(op, x).shape
    sizes = None if s is None else arguments.integers(op, s, "s")
    if axes is None:
        axes = tuple(range(-len(shape if sizes is None else sizes), 0))
    axes = arguments.integers(op, axes, "axes")
    shapes.axis_indices(op, shape, axes)
    if not axes or (sizes is not None and len(sizes) != len(axes)):
        raise ShapeError(
            f"{op}: needs at least one axis, and a size in s for each, got axes={axes} and s={s} "
            f"for {shapes.show(shape)}"
        )
    lengths = [None] * len(axes) if sizes is None else sizes
    *others, last = (
        (shape[axis] if isinstance(n, int) and n == -1 else n, axis)
        for n, axis in zip(lengths, axes, strict=True)
    )
    if kind != "irfft":
        x = transform(op, kind, x, *last, norm)
    for step in reversed(others):
        x = transform(op, "ifft" if kind[0] == "i" else "fft", x, *step, norm)
    return transform(op, kind, x, *last, norm) if kind == "irfft" else x
