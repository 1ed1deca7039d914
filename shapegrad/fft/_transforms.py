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
    """The discrete Fourier transform along one axis.

    Args:
        x: A `Float` or `Complex` tensor.
        n: The number of points. The axis is first cut to it, or padded with zeros.
        axis: The axis to transform.
        norm: Which direction is divided by `n`: `"backward"`, as for `None`, or `"forward"`. With
            `"ortho"` both are divided by its square root.

    Returns:
        The shape of `x`, with `n` along `axis`: `c64` for `f32` or `c64`, and else `c128`.

    >>> sg.fft.fft(sg.tensor([1.0, 2.0])).tolist()
    [(3+0j), (-1+0j)]
    """
    return transform("fft", "fft", x, n, axis, norm)


def ifft(
    x: Tensor[Any, Any, D, P], /, n: int | None = None, axis: int = -1, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """The inverse of `fft`, with the same arguments and shapes.

    >>> sg.fft.ifft(sg.tensor([3.0, -1.0])).tolist()
    [(1+0j), (2+0j)]
    """
    return transform("ifft", "ifft", x, n, axis, norm)


def rfft(
    x: Tensor[Any, Any, D, P], /, n: int | None = None, axis: int = -1, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """`fft` of a `Float` tensor, without the negative frequencies, which mirror the others.

    It has the arguments of `fft`, and gives `n // 2 + 1` frequencies along `axis`.

    >>> sg.fft.rfft(sg.ones((3, 8))).shape
    (3, 5)
    """
    return transform("rfft", "rfft", x, n, axis, norm)


def irfft(
    x: Tensor[Any, Any, D, P], /, n: int | None = None, axis: int = -1, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """The inverse of `rfft`: a `Float` signal from its `m` frequencies along `axis`.

    It has the arguments of `fft`. `n` is the length of the result, and is `2 * (m - 1)` if left
    out, so a signal of odd length needs it. The imaginary part of the first frequency is ignored,
    and for an even `n` so is that of the last.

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
    """`fftn` along two axes, which are the last two unless `axes` names others.

    >>> sg.fft.fft2(sg.ones((5, 4, 6))).shape
    (5, 4, 6)
    """
    return _along_several("fft2", "fft", x, s, axes, norm)


def ifft2(
    x: Tensor[Any, Any, D, P],
    /,
    s: Sizes = None,
    axes: tuple[int, ...] | list[int] = (-2, -1),
    norm: Norm = None,
) -> Tensor[AnyShape, Any, D, P]:
    """`ifftn` along two axes, which are the last two unless `axes` names others.

    >>> sg.fft.ifft2(sg.ones((5, 4, 6))).shape
    (5, 4, 6)
    """
    return _along_several("ifft2", "ifft", x, s, axes, norm)


def rfft2(
    x: Tensor[Any, Any, D, P],
    /,
    s: Sizes = None,
    axes: tuple[int, ...] | list[int] = (-2, -1),
    norm: Norm = None,
) -> Tensor[AnyShape, Any, D, P]:
    """`rfftn` along two axes, which are the last two unless `axes` names others.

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
    """`irfftn` along two axes, which are the last two unless `axes` names others.

    >>> sg.fft.irfft2(sg.ones((5, 4, 4), sg.c64)).shape
    (5, 4, 6)
    """
    return _along_several("irfft2", "irfft", x, s, axes, norm)


def fftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """`fft` along several axes.

    Args:
        x: A `Float` or `Complex` tensor.
        s: The number of points along each of `axes`, where -1 stands for the size that it has.
        axes: The axes to transform. Without them, the last `len(s)`, or else all.
        norm: As in `fft`.

    Returns:
        A `Complex` tensor in the shape of `x`, with `s` along `axes`.

    >>> sg.fft.fftn(sg.ones((2, 3, 4)), (8, 8)).shape
    (2, 8, 8)
    """
    return _along_several("fftn", "fft", x, s, axes, norm)


def ifftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """The inverse of `fftn`, with the same arguments and shapes.

    >>> sg.fft.ifftn(sg.ones((2, 3, 4))).shape
    (2, 3, 4)
    """
    return _along_several("ifftn", "ifft", x, s, axes, norm)


def rfftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """`fftn` of a `Float` tensor, with `n // 2 + 1` frequencies along the last of `axes`.

    >>> sg.fft.rfftn(sg.ones((2, 3, 4))).shape
    (2, 3, 3)
    """
    return _along_several("rfftn", "rfft", x, s, axes, norm)


def irfftn(
    x: Tensor[Any, Any, D, P], /, s: Sizes = None, axes: Sizes = None, norm: Norm = None
) -> Tensor[AnyShape, Any, D, P]:
    """The inverse of `rfftn`. `s` has the sizes of the result, as `n` does in `irfft`.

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
