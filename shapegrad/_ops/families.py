"""What the members of a family of operations share, so that each states only what is its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.bind import bind
from shapegrad._core.primitive import BoundRule, Call, Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, DTypeRule
from shapegrad._rules.errors import DTypeError
from shapegrad._rules.shapes import Axes, Shape, Sizes
from shapegrad._types.annotations import AnyTensor

# The tape holds an activation's input anyway. From this many bytes, a linear layer after it
# computes the activation again for its own gradient, in place of saving it.
_WORTH_RECOMPUTING = 1 << 20


class Elementwise(Primitive):
    """An operation whose operands broadcast. A rule gives a gradient of the output's shape, which
    is then summed to the shape of its input."""

    def input_vjp(self, call: Call, position: int) -> BoundRule | None:
        vjp, shape = super().input_vjp(call, position), call.inputs[position].shape
        if vjp is None or shape == call.outputs[0].shape:
            return vjp
        return vjp._replace(rule=lambda *saved: sum_to(vjp.rule(*saved), shape))


class Unary(Elementwise):
    """A function of each element of one tensor.

    `forward(xp, x)` computes it on arrays. `derivative(g, x)` or `derivative(g, out)` is the
    gradient `g` times its slope. Both also take any settings, which are numbers. A back end may
    have native kernels called `name` and `name_backward`.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Array],
        derivative: Rule | None,
        takes: DTypeRule = dtypes.floating,
        gives: type[DType] | None = None,
    ) -> None:
        def infer(op: str, x: TensorSpec, **settings: object) -> Inferred:
            takes(op, x.dtype)
            numbers = {
                k: v if v is None else arguments.number(op, k, v) for k, v in settings.items()
            }
            return x.with_dtype(gives or x.dtype), numbers

        super().__init__(name, infer, Kernel(name, forward), [derivative])
        self.backward = derivative and fused(
            f"{name}_backward", lambda a, b, call: derivative(a, b, *call.params.values())
        )

    def input_vjp(self, call: Call, position: int) -> BoundRule | None:
        vjp = super().input_vjp(call, position)
        if not vjp or not self.backward or self.backward.name not in call.backend.native_kernels:
            return vjp
        saves = (lambda g, out: None) if vjp.reads_output else (lambda g, x: None)
        backward = functools.partial(bind, self.backward, **call.params)
        return BoundRule.of(call, saves)._replace(rule=backward)

    def is_worth_recomputing(self, call: Call) -> bool:
        vjp = call.vjps[0]
        saves_input = vjp is not None and vjp.rule is not no_slope and not vjp.reads_output
        return saves_input and call.outputs[0].nbytes >= _WORTH_RECOMPUTING


def operands(op: str, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    """The dtype and the device of two operands, of which one may be a number."""
    if a.is_number and b.is_number:
        raise DTypeError(f"{op}: at least one operand must be a tensor: use sg.tensor()")
    return alike(op, b, a) if a.is_number else alike(op, a, b)


def binary(
    name: str,
    forward: Callable[..., Array],
    *vjp: Rule,
    takes: DTypeRule = dtypes.numeric,
    gives: type[DType] | None = None,
) -> Primitive:
    """A function of each pair of elements of `a` and `b`, either of which may be a number."""

    def infer(op: str, a: TensorSpec, b: TensorSpec, **settings: object) -> Inferred:
        both = operands(op, a, b)
        takes(op, both.dtype)
        out = both.with_shape(shapes.broadcast(op, a.shape, b.shape))
        limits = {name: arguments.bounded(op, name, value) for name, value in settings.items()}
        return out.with_dtype(gives or out.dtype), limits

    return Elementwise(name, infer, Kernel(name, forward), vjp or None, numbers=("a", "b"))


def fused(name: str, decompose: Rule) -> Primitive:
    """One native kernel for the operations of `decompose(a, b, ...)`, whose result is
    like `a`. It is a part of other operations, which have checked the operands."""
    return Primitive(name, lambda op, a, b, **params: a, Kernel(name), decompose=decompose)


def reshaping(name: str, shape_rule: Callable[..., Shape]) -> Primitive:
    """The same elements in the shape `shape_rule(op, shape, **params)`."""

    def infer(op: str, x: TensorSpec, **params: object) -> Inferred:
        shape = shape_rule(op, x.shape, **params)
        return x.with_shape(shape), {"shape": shape}

    vjp = [lambda g, spec: bind(RESHAPE, g, shape=spec.shape)]
    return Primitive(name, infer, _RESHAPE, vjp, is_view=True)


def reduction(
    name: str,
    how: Kernel | Rule,
    vjp: Rule | None,
    dtype_rule: DTypeRule = dtypes.floating,
    shape_rule: Callable[..., Shape] = shapes.reduced,
    settings: Callable[..., dict[str, Any]] | None = None,
) -> Primitive:
    """A reduction of `x`, by a kernel or a decomposition. Its rules can name `axes`, which are
    counted from the front, `keepdims`, and whatever `settings(op, count, **params)` returns."""

    def infer(op: str, x: TensorSpec, *, axis: Axes, keepdims: bool, **params: object) -> Inferred:
        dtype = dtype_rule(op, x.dtype)
        axes = shapes.axis_indices(op, x.shape, arguments.axes(op, axis))
        keepdims = arguments.flag(op, "keepdims", keepdims)
        out = x.with_shape(shape_rule(op, x.shape, axes, keepdims)).with_dtype(dtype)
        more = settings(op, math.prod(x.shape[i] for i in axes), **params) if settings else {}
        return out, {"axes": axes, "keepdims": keepdims} | more

    if isinstance(how, Kernel):
        return Primitive(name, infer, how, [vjp])
    return Primitive(name, infer, Kernel(name), [vjp], decompose=how)


# Every derivative needs the operations below, so they stand here, beneath all the others.

_RESHAPE = Kernel("reshape", lambda xp, x, shape: x.reshape(shape), is_quiet=True)
RESHAPE = reshaping(
    "reshape", lambda op, own, shape: shapes.reshape(own, arguments.integers(op, shape))
)


def in_shape(shape: Shape, x: AnyTensor) -> AnyTensor:
    """`x` reshaped, or `x` itself if it has this shape already."""
    return x if x._spec.shape == shape else bind(RESHAPE, x, shape=shape)


def _infer_broadcast(op: str, x: TensorSpec, *, shape: Shape) -> Inferred:
    shape = shapes.broadcast_to(x.shape, arguments.integers(op, shape))
    return x.with_shape(shape), {"shape": shape}


BROADCAST = Primitive(
    "broadcast_to",
    _infer_broadcast,
    Kernel("broadcast_to", lambda xp, x, shape: xp.broadcast_to(x, shape), is_quiet=True),
    [lambda g, spec: sum_to(g, spec.shape)],
    is_view=True,
)
_WITH_AXES = reshaping("reshape", lambda op, _, shape, axes: shapes.reduced(op, shape, axes, True))


def with_axes(reduced: AnyTensor, shape: Shape, axes: Sizes) -> AnyTensor:
    """The result of a reduction of `shape`, in a form that broadcasts back to `shape`."""
    is_ready = len(reduced._spec.shape) in (0, len(shape))
    return reduced if is_ready else bind(_WITH_AXES, reduced, shape=shape, axes=axes)


def spread(g: AnyTensor, spec: TensorSpec, axes: Sizes) -> AnyTensor:
    """Undoes a reduction over `axes` by repeating its result. It is the derivative of a sum."""
    return bind(BROADCAST, with_axes(g, spec.shape, axes), shape=spec.shape)


@kernel("sum")
def SUM_KERNEL(xp: Namespace, x: Array, axes: Sizes, keepdims: bool) -> Array:
    if x.dtype.kind != "f":
        return xp.sum(x, axes, dtype=xp.int64, keepdims=keepdims)
    return xp.sum(x, axes, dtype=xp.float64, keepdims=keepdims).astype(x.dtype)


SUM = reduction("sum", SUM_KERNEL, spread, dtypes.summed)


def _infer_sum_to(op: str, x: TensorSpec, *, shape: Shape) -> Inferred:
    gained = len(x.shape) - len(shape)
    stretched = [axis for axis, size in enumerate(shape, gained) if size != x.shape[axis]]
    return SUM.infer(op, x, axis=(*range(gained), *stretched), keepdims=not gained)


_SUM_TO = Primitive("sum", _infer_sum_to, SUM_KERNEL, [spread])


def sum_to(g: AnyTensor, shape: Shape) -> AnyTensor:
    """Undoes the broadcasting of an operand of this shape."""
    return g if g._spec.shape == shape else in_shape(shape, bind(_SUM_TO, g, shape=shape))


FULL_KERNEL = Kernel("full", lambda xp, value, shape: xp.full(shape, value, value.dtype))
_ZEROS = Primitive(
    "zeros",
    lambda op, g, *, shape: g.with_shape(shape),
    vjp=[lambda g, spec: no_slope(g, spec)],
    decompose=lambda g, shape: bind(FULL, 0, shape=shape, dtype=g.dtype, backend=g._spec.backend),
)


def no_slope(g: AnyTensor, spec: TensorSpec) -> AnyTensor:
    """The derivative of a step function: zeros on the tape of `g`, where `0 * g` could be NaN."""
    return bind(_ZEROS, g, shape=spec.shape)


def _infer_full(op: str, value: TensorSpec, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    return alike(op, out, arguments.number_operand(op, value)), {"shape": out.shape}


FULL: Primitive = Primitive("full", _infer_full, FULL_KERNEL, numbers=["value"], makes_data=True)
