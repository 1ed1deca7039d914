"""The points of an affine map, for `grid_sample`."""

import functools
import math
from typing import Any

import numpy as np

from shapegrad._backends.backend import Array, out_of_memory
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.memory import upload
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments
from shapegrad._rules import grids
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P

__all__ = ["affine_grid"]


def _infer(
    op: str, theta: TensorSpec, *, size: Sizes | list[int], align_corners: bool | None
) -> Inferred:
    shape = grids.affine(op, theta.shape, arguments.integers(op, size, "size"))
    out = floats(op, theta).with_shape(arguments.checked_shape(op, shape))
    aligns = align_corners is not None and arguments.flag(op, "align_corners", align_corners)
    return out, {"sizes": shape[1:-1], "align_corners": aligns}


@functools.lru_cache(maxsize=8)
def _host_centres(sizes: Sizes, align_corners: bool, dtype: Any) -> Array:
    points = np.empty((len(sizes) + 1, *sizes), dtype)
    points[-1] = 1
    for coordinate, size in enumerate(reversed(sizes)):
        centres = (2 * np.arange(size) - (size - 1)) / max(size - align_corners, 1)
        points[coordinate] = centres.reshape((size,) + (1,) * coordinate)
    return points.reshape(len(points), math.prod(sizes))


def _centres(like: AnyTensor, sizes: Sizes, align_corners: bool) -> AnyTensor:
    """A column for each pixel: its coordinates, and then a 1."""
    try:
        host = _host_centres(sizes, align_corners, arguments.array_dtype(like.dtype))
    except MemoryError as error:
        raise out_of_memory("affine_grid") from error
    return upload(host, like._spec.backend)


def _decompose(theta: AnyTensor, sizes: Sizes, align_corners: bool) -> AnyTensor:
    # With the points along its rows, this is one wide product and not many of two columns.
    points = (theta @ _centres(theta, sizes, align_corners)).transpose(-2, -1)
    return points.reshape((*theta.shape[:-2], *sizes, len(sizes)))


def _transposed(g: AnyTensor, sizes: Sizes, align_corners: bool) -> AnyTensor:
    points = g.flatten(-len(sizes) - 1, -2).transpose(-2, -1)
    return points @ _centres(g, sizes, align_corners).T


def _infer_transposed(op: str, g: TensorSpec, *, sizes: Sizes, align_corners: bool) -> Inferred:
    return g.with_shape((g.shape[0], len(sizes), len(sizes) + 1))


_BACKWARD = Primitive("affine_grid_backward", _infer_transposed, decompose=_transposed)
_AFFINE_GRID = Primitive(
    "affine_grid",
    _infer,
    vjp=[lambda g, call: bind(_BACKWARD, g, **call.params)],
    jvp=linear,
    batch=leading,
    decompose=_decompose,
)


def affine_grid(
    theta: Tensor[Any, E, D, P], size: Sizes, align_corners: bool | None = None
) -> Tensor[AnyShape, E, D, P]:
    """Computes where an affine map takes each pixel of an output, as a grid for `grid_sample`.

    Args:
        theta: The `Float` matrices: `(batch, 2, 3)`, which map `(x, y, 1)`, or `(batch, 3, 4)`,
            which map `(x, y, z, 1)`.
        size: The output's shape, `(batch, channels, height, width)` or
            `(batch, channels, depth, height, width)`.
        align_corners: Whether -1 and 1 are the centres of the corner pixels, and not their outer
            edges as by default. Give `grid_sample` the same.

    Returns:
        A tensor of shape `(batch, height, width, 2)` or `(batch, depth, height, width, 3)`.

    >>> mirror = sg.tensor([[[-1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]])
    >>> image = sg.tensor([[[[1.0, 2.0]]]])
    >>> nn.grid_sample(image, nn.affine_grid(mirror, image.shape)).tolist()
    [[[[2.0, 1.0]]]]
    """
    return bind(_AFFINE_GRID, theta, size=size, align_corners=align_corners)
