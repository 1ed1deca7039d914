"""Broadcasting and summing: each is the other's derivative."""

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.move import in_shape
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.shapes import Axes, Shape

_BROADCAST = Kernel("broadcast_to", lambda xp, x, shape: xp.broadcast_to(x, shape))


@kernel("sum")
def SUM(xp: Namespace, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    if x.dtype.kind != "f":
        return xp.sum(x, axes, dtype=xp.int64, keepdims=keepdims)
    return xp.sum(x, axes, dtype=xp.float64, keepdims=keepdims).astype(x.dtype)


def broadcast_to(x: Value, shape: Shape) -> Value:
    source = x.shape
    shape = shapes.broadcast_to(source, operands.integers("broadcast_to", shape))
    out = x.view(x.backend.run(_BROADCAST, x.data, shape))
    return record("broadcast_to", out, (x, lambda g: sum_to(g, source)))


def reduction(op: str, x: Value, axis: Axes, keepdims: bool) -> tuple[tuple[int, ...], bool]:
    """A reduction's arguments, checked: its axes, counted from the front, and `keepdims`."""
    axes = shapes.axis_indices(op, x.shape, operands.axes(op, axis))
    return axes, operands.flag(op, "keepdims", keepdims)


def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    shape = x.shape
    dtypes.computable("sum", x.dtype)
    axes, keepdims = reduction("sum", x, axis, keepdims)
    out = Value(x.backend.run(SUM, x.data, axes, keepdims), x.backend)
    return record("sum", out, (x, lambda g: spread(g, shape, axes)))


def sum_to(g: Value, shape: tuple[int, ...]) -> Value:
    """Undoes the broadcasting of an operand of this shape."""
    if g.shape == shape:
        return g
    gained = len(g.shape) - len(shape)
    stretched = [axis for axis, size in enumerate(shape, gained) if size != g.shape[axis]]
    return in_shape(shape, sum(g, (*range(gained), *stretched), keepdims=not gained))


def spread(reduced: Value, shape: tuple[int, ...], axes: tuple[int, ...]) -> Value:
    """Undoes a reduction of `shape` over `axes`, by repeating its result."""
    return broadcast_to(with_axes(reduced, shape, axes), shape)


def with_axes(reduced: Value, shape: tuple[int, ...], axes: tuple[int, ...]) -> Value:
    """The result of a reduction of `shape`, as `keepdims=True` would have given it."""
    return in_shape(shapes.reduced("sum", shape, axes, keepdims=True), reduced)
