"""Reading images at given points."""

from typing import Any, Literal

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments
from shapegrad._ops.families import filled
from shapegrad._ops.join import stack
from shapegrad._rules import grids
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E
from shapegrad.nn._grid_taps import Taps, taps

__all__ = ["grid_sample"]

_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def _infer(
    op: str, x: TensorSpec, grid: TensorSpec, *, mode: str, padding: str, align_corners: Any
) -> Inferred:
    for name, value, allowed in (("mode", mode, _MODES), ("padding_mode", padding, _PADDINGS)):
        if value not in allowed:
            raise ValueError(f"{op}: {name} must be one of {allowed}, got {value!r}")
    out = floats(op, x, grid).with_shape(grids.sample(op, x.shape, grid.shape, mode == "bicubic"))
    aligns = align_corners is not None and arguments.flag(op, "align_corners", align_corners)
    return out, {"mode": mode, "padding": padding, "align_corners": aligns}


def _taps(x: AnyTensor, grid: AnyTensor, call: Call) -> Taps:
    return taps(grid, x.shape[2:], *call.params.values())


def _index(found: Taps, channels: int) -> AnyTensor:
    """`(batch, channels, points * taps)`."""
    places = found.places.flatten(1).unsqueeze(1)
    return places.broadcast_to((places.shape[0], channels, places.shape[2]))


def _pixels(x: AnyTensor, found: Taps) -> AnyTensor:
    """`(batch, channels, points, taps)`."""
    pixels = x.flatten(2).gather(2, _index(found, x.shape[1]))
    return found.inside.unsqueeze(1).where(pixels.reshape(x.shape[:2] + found.places.shape[1:]), 0)


def _decompose(x: AnyTensor, grid: AnyTensor, call: Call) -> AnyTensor:
    found = _taps(x, grid, call)
    blended = (_pixels(x, found) * found.weights.unsqueeze(1)).sum(-1)
    return blended.reshape(x.shape[:2] + grid.shape[1:-1])


def _image_gradient(g: AnyTensor, x: AnyTensor, grid: AnyTensor, call: Call) -> AnyTensor:
    found = _taps(x, grid, call)
    terms = g.flatten(2).unsqueeze(-1) * found.weights.unsqueeze(1)
    terms = found.inside.unsqueeze(1).where(terms, 0).flatten(2)
    return filled(x, 0).flatten(2).scatter_add(2, _index(found, x.shape[1]), terms).reshape(x.shape)


def _grid_gradient(g: AnyTensor, x: AnyTensor, grid: AnyTensor, call: Call) -> AnyTensor:
    found = _taps(x, grid, call)
    of_weights = (g.flatten(2).unsqueeze(-1) * _pixels(x, found)).sum(1)
    return stack([(of_weights * by).sum(-1) for by in found.slopes], axis=-1).reshape(grid.shape)


def _batch(batch: Batch, inputs: Any, call: Call) -> Any:
    """The examples' batches become one."""
    count, *rest = call.outputs[0].shape
    merged = [batch.full(x).flatten(0, 1) for x in inputs]
    out = batch.rebind(*merged, gives=[(batch.size * count, *rest)])
    return out.reshape((batch.size, count, *rest))


_OF_IMAGE = Primitive(
    "grid_sample_image_backward",
    lambda op, g, x, grid, **params: x,
    Kernel("grid_sample_image_backward"),
    batch=_batch,
    decompose=_image_gradient,
)
_OF_GRID = Primitive(
    "grid_sample_grid_backward",
    lambda op, g, x, grid, **params: grid,
    Kernel("grid_sample_grid_backward"),
    batch=_batch,
    decompose=_grid_gradient,
)


def _vjp(g: AnyTensor, inputs: Any, position: int, call: Call) -> AnyTensor:
    return bind((_OF_IMAGE, _OF_GRID)[position], g, *inputs, **call.params)


_GRID_SAMPLE = Primitive(
    "grid_sample", _infer, Kernel("grid_sample"), [_vjp], batch=_batch, decompose=_decompose
)


def grid_sample(
    x: Tensor[Any, E, D, Any],
    grid: Tensor[Any, E, D, Any],
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """Samples each image at the points of its grid. The image and the grid both get gradients.

    Args:
        x: `(batch, channels, height, width)`, or `(batch, channels, depth, height, width)`.
        grid: `(batch, rows, columns, 2)`, or `(batch, layers, rows, columns, 3)`. A point is
            `(x, y)` or `(x, y, z)`, so its first coordinate runs along the width. Each is -1 at
            the start of its axis and 1 at the end. A NaN coordinate gives NaN.
        mode: How to blend the pixels around a point. `"bilinear"` is trilinear in a volume, and
            `"bicubic"` is only for images.
        padding_mode: What lies outside: zeros, the nearest pixel of the border, or reflections.
        align_corners: Whether -1 and 1 are the centres of the corner pixels, and not their outer
            edges. By default they are the edges.

    Returns:
        A tensor of shape `(batch, channels, rows, columns)`, or for volumes
        `(batch, channels, layers, rows, columns)`.

    >>> image = sg.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> nn.grid_sample(image, sg.tensor([[[[0.0, 0.0], [0.5, -0.5], [9.0, 0.0]]]])).tolist()
    [[[[2.5, 2.0, 0.0]]]]
    """
    return bind(_GRID_SAMPLE, x, grid, mode=mode, padding=padding_mode, align_corners=align_corners)
