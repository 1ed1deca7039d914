"""Grids of coordinates."""

from __future__ import annotations

from typing import Any, Literal

from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._types.annotations import AnyShape, D, E, Tensor

__all__ = ["meshgrid"]


def meshgrid(
    *vectors: Tensor[Any, E, D, Any],
    copy: bool = True,
    sparse: bool = False,
    indexing: Literal["xy", "ij"] = "xy",
) -> tuple[Tensor[AnyShape, E, D, Any], ...]:
    """Makes, for each vector, its coordinate at every point of the grid that the vectors span.

    Args:
        *vectors: Tensors of shapes `(m,)`, `(n,)`, `(p,)` and so on. Any other shape is flattened.
        copy: Whether the results are laid out in full. Otherwise they are broadcast views.
        sparse: Whether each result has size 1 along the axes of the other vectors.
        indexing: The order of the first two axes. The default is NumPy's, and not PyTorch's `"ij"`.

    Returns:
        A tensor for each vector, of shape `(n, m, p, ...)` for `"xy"`, as in an image, or
        `(m, n, p, ...)` for `"ij"`.

    >>> x, y = sg.meshgrid(sg.arange(3), sg.arange(2))
    >>> x.tolist(), y.tolist()
    ([[0, 1, 2], [0, 1, 2]], [[0, 0, 0], [1, 1, 1]])
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    if len(vectors) == 1 and isinstance(vectors[0], list | tuple):
        raise TypeError("meshgrid: the tensors are separate arguments, as in meshgrid(x, y)")
    flat = [x if checked_tensor("meshgrid", x).ndim == 1 else x.flatten() for x in vectors]
    axes = list(range(len(flat)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(flat[axis].shape[0] for axis in axes)
    grids = [
        x.reshape(tuple(size if axis == own else 1 for axis, size in enumerate(shape)))
        for x, own in zip(flat, axes, strict=True)
    ]
    if not arguments.flag("meshgrid", "sparse", sparse):
        grids = [x.broadcast_to(arguments.checked_shape("meshgrid", shape)) for x in grids]
    return tuple(x.contiguous() if arguments.flag("meshgrid", "copy", copy) else x for x in grids)
