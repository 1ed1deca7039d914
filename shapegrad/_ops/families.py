"""Builders of elementwise operations, reductions and reshapes, and the primitives that all
derivatives need."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import along_axes, broadcasting, broadcasting_fused, to_shape
from shapegrad._core.bind import bind
from shapegrad._core.primitive import BoundRule, Call, Inferred, Primitive, Rule, linear
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops import arguments
from shapegrad._ops.holomorphic import Holomorphic, conjugate, for_complex, promoted
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, DTypeRule
from shapegrad._rules.errors import DTypeError
from shapegrad._rules.shapes import Axes, Shape, Sizes
from shapegrad._types.annotations import AnyTensor

# The tape holds an activation's input anyway. From this many bytes, a linear layer after it
# computes the activation again for its own gradient, in place of saving it.
_WORTH_RECOMPUTING = 1 << 20


@dataclass(eq=False)
class Elementwise(Holomorphic):
    """An operation whose operands broadcast. A rule gives a gradient of the output's shape, which
    is then summed to the shape of its input.

    Where the output's gradient is zero, so is the input's, even if the derivative is infinite or
    NaN. A rule need not ensure that itself, because its result passes through `absorbed`.
    """

    # Skips `absorbed`, for rules that use `times_slope` or only pass the gradient on.
    absorbs: bool = field(default=False, kw_only=True)
    # For each input, a `fused_vjp`: its rule and `absorbed` as one native kernel.
    fused_vjps: Sequence[Primitive] = field(default=(), kw_only=True)

    batch: Rule | None = field(default=broadcasting, kw_only=True)

    def input_vjp(self, call: Call, position: int) -> BoundRule | None:
        vjp = for_complex(self._times_slope(call, position), call, position)
        shape = call.inputs[position].shape
        if vjp is None or shape == call.outputs[0].shape:
            return vjp
        rule = vjp.rule
        return vjp._replace(rule=lambda *saved: sum_to(rule(*saved), shape))

    def input_jvp(self, call: Call, position: int) -> BoundRule | None:
        jvp, shape = self._times_slope(call, position), call.outputs[0].shape
        if jvp is not None and call.outputs[0].is_complex and not call.inputs[position].is_complex:
            real_rule, dtype = jvp.rule, call.outputs[0].dtype
            jvp = jvp._replace(rule=lambda t, *saved: real_rule(t.astype(dtype), *saved))
        if jvp is None or shape == call.inputs[position].shape:
            return jvp
        rule = jvp.rule
        return jvp._replace(rule=lambda t, *saved: rule(bind(BROADCAST, t, shape=shape), *saved))

    def _times_slope(self, call: Call, position: int) -> BoundRule | None:
        """Multiplies by the derivative for one input, which serves both modes."""
        if (vjp := Primitive.input_vjp(self, call, position)) is None:
            return None
        rule = vjp.rule
        if self.fused_vjps and self.fused_vjps[position].name in call.backend.native_kernels:
            rule = self.bind_fused(call, self.fused_vjps[position])
        elif not (self.absorbs or _has_constant_slope(rule)):
            rule = _absorbing(rule)
        return vjp._replace(rule=rule)

    def bind_fused(self, call: Call, fused_vjp: Primitive) -> Rule:
        return functools.partial(bind, fused_vjp)


def _has_constant_slope(rule: Rule) -> bool:
    return rule is no_slope or rule.__code__.co_argcount == 1


def _is_ordinary(x: Any) -> bool:
    """Whether it is a number by which multiplying or dividing has a finite slope in any dtype."""
    return type(x) in (int, float) and bool(1e-30 < abs(x) < 1e30)


def _absorbing(rule: Rule) -> Rule:
    def guarded(g: AnyTensor, *saved: Any) -> AnyTensor:
        product: AnyTensor = rule(g, *saved)
        return product if len(saved) == 1 and _is_ordinary(saved[0]) else absorbed(product, g)

    return guarded


def fused_vjp(name: str, rule: Rule, absorbs: bool = False) -> Primitive:
    """The native kernel of this name, for `rule(g, operand, *settings)` or `rule(g, operand, out)`.
    In a backward pass that records itself, it is recorded as the operations of the rule."""
    guarded = rule if absorbs else _absorbing(rule)
    takes_three = rule.__code__.co_varnames[2:3] == ("out",)
    return Primitive(
        name,
        (lambda op, g, a, out: g) if takes_three else (lambda op, g, a, **settings: g),
        Kernel(name),
        batch=broadcasting_fused,
        decompose=lambda inputs, call: guarded(*inputs, *call.params.values()),
        numbers=["a"],
    )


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
        absorbs: bool = False,
    ) -> None:
        def infer(op: str, x: TensorSpec, **settings: object) -> Inferred:
            takes(op, x.dtype)
            numbers = {
                k: v if v is None else arguments.number(op, k, v) for k, v in settings.items()
            }
            return x.with_dtype(gives or x.dtype), numbers

        backward = [fused_vjp(f"{name}_backward", derivative, absorbs)] if derivative else []
        super().__init__(
            name, infer, Kernel(name, forward), [derivative], absorbs=absorbs, fused_vjps=backward
        )

    def bind_fused(self, call: Call, fused_vjp: Primitive) -> Rule:
        backward = functools.partial(bind, fused_vjp, **call.params)
        return (lambda g, x, *settings: backward(g, x)) if call.params else backward

    def is_worth_recomputing(self, call: Call) -> bool:
        vjp = call.vjps[0]
        saves_input = vjp is not None and vjp.rule is not no_slope and not vjp.reads_output
        return saves_input and call.outputs[0].nbytes >= _WORTH_RECOMPUTING


def operands(op: str, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    """The dtype and the device of two operands, of which one may be a number."""
    if a.is_number and b.is_number:
        raise DTypeError(f"{op}: at least one operand must be a tensor: use sg.tensor()")
    if a.is_complex != b.is_complex:
        a, b = promoted(op, a, b)
    return alike(op, b, a) if a.is_number else alike(op, a, b)


def _as_factor(x: TensorSpec, other: TensorSpec) -> TensorSpec:
    """In a product, a `Bool` tensor counts as zeros and ones of the other tensor's dtype."""
    is_mask = dtypes.is_mask_of(x.dtype, other.dtype) and not (x.is_number or other.is_number)
    return x.with_dtype(other.dtype) if is_mask else x


def binary(
    name: str,
    forward: Callable[..., Array],
    *vjp: Rule | None,
    takes: DTypeRule = dtypes.numeric,
    gives: type[DType] | None = None,
    absorbs: bool = False,
    fused_vjps: Sequence[Primitive] = (),
    is_product: bool = False,
) -> Primitive:
    """A function of each pair of elements of `a` and `b`, either of which may be a number."""

    def infer(op: str, a: TensorSpec, b: TensorSpec, **settings: object) -> Inferred:
        if is_product:
            a, b = _as_factor(a, b), _as_factor(b, a)
        both = operands(op, a, b)
        takes(op, both.dtype)
        out = both.with_shape(shapes.broadcast(op, a.shape, b.shape))
        limits = {name: arguments.bounded(op, name, value) for name, value in settings.items()}
        return out.with_dtype(gives or out.dtype), limits

    return Elementwise(
        name,
        infer,
        Kernel(name, forward),
        vjp or None,
        numbers=("a", "b"),
        absorbs=absorbs,
        fused_vjps=fused_vjps,
    )


def fused(name: str, decompose: Rule, batch: Rule | None = broadcasting_fused) -> Primitive:
    """One native kernel for the operations of `decompose(a, b, ...)`, whose result is
    like `a`. It is a part of other operations, which have checked the operands. Unless
    it is elementwise, it needs another `batch` rule."""
    return Primitive(
        name, lambda op, a, b, **params: a, Kernel(name), batch=batch, decompose=decompose
    )


def fused_binary(name: str, decompose: Rule) -> Primitive:
    """Like `fused`, where `a` and `b` broadcast to each other, and `b` may be a number."""

    def infer(op: str, a: TensorSpec, b: TensorSpec) -> Inferred:
        return a.with_shape(shapes.broadcast(op, a.shape, b.shape))

    return Primitive(
        name, infer, Kernel(name), batch=broadcasting, decompose=decompose, numbers=["b"]
    )


def reshaping(name: str, shape_rule: Callable[..., Shape]) -> Primitive:
    """A primitive that reshapes its input to `shape_rule(op, shape, **params)`."""

    def infer(op: str, x: TensorSpec, **params: object) -> Inferred:
        shape = shape_rule(op, x.shape, **params)
        return x.with_shape(shape), {"shape": shape}

    vjp = [lambda g, spec: bind(RESHAPE, g, shape=spec.shape)]
    return Primitive(name, infer, _RESHAPE, vjp, jvp=linear, batch=to_shape, is_view=True)


def reduction(
    name: str,
    how: Kernel | Rule,
    vjp: Rule | None,
    dtype_rule: DTypeRule = dtypes.floating,
    shape_rule: Callable[..., Shape] = shapes.reduced,
    settings: Callable[..., dict[str, Any]] | None = None,
    jvp: Rule | None = None,
) -> Primitive:
    """A reduction of `x`, by a kernel or a decomposition. Its rules can name `axes`, which are
    counted from the front, `keepdims`, and whatever `settings(op, count, **params)` returns.
    Its `jvp` follows from its `vjp`, unless one is given."""

    def infer(op: str, x: TensorSpec, *, axis: Axes, keepdims: bool, **params: object) -> Inferred:
        dtype = dtype_rule(op, x.dtype)
        axes = shapes.axis_indices(op, x.shape, arguments.axes(op, axis))
        keepdims = arguments.flag(op, "keepdims", keepdims)
        out = x.with_shape(shape_rule(op, x.shape, axes, keepdims)).with_dtype(dtype)
        more = settings(op, math.prod(x.shape[i] for i in axes), **params) if settings else {}
        return out, {"axes": axes, "keepdims": keepdims} | more

    run, decompose = (how, None) if isinstance(how, Kernel) else (Kernel(name), how)
    jvp = jvp or _reduction_jvp
    return Holomorphic(name, infer, run, [vjp], jvp=jvp, batch=along_axes, decompose=decompose)


def _reduction_jvp(
    tangents: Any, inputs: Any, out: AnyTensor, axes: Sizes, keepdims: bool, call: Call
) -> AnyTensor:
    return bind(SUM, sloped(tangents[0], inputs, out, call), axis=axes, keepdims=keepdims)


def sloped(tangent: AnyTensor, inputs: Any, out: AnyTensor, call: Call, at: int = 0) -> AnyTensor:
    """Each element of an input's tangent times its slope, for an operation in which an element
    reaches only one output. The slopes are then the gradient for an upstream gradient of ones."""
    vjp = call.vjps[at]
    assert vjp is not None
    slopes = vjp.apply(inputs, filled(out, 1), outputs=[out])
    return bind(_TIMES_EITHER, tangent, conjugate(slopes))


def linear_in_all(tangents: Any, inputs: Any, call: Call) -> Any:
    """The `jvp` of an operation that is linear in all its `Float` inputs taken together."""
    given = [
        filled(x, 0) if t is None and vjp else t
        for x, t, vjp in zip(inputs, tangents, call.vjps, strict=True)
    ]
    return linear(given, inputs, call)


def filled(like: AnyTensor, value: float) -> AnyTensor:
    return bind(FULL, value, shape=like.shape, **arguments.placement(like))


# Every derivative needs the operations below, so they are defined here for the others to import.

_RESHAPE = Kernel(
    "reshape", lambda xp, x, shape: x.reshape(shape), is_quiet=True, reads_narrow=(0,)
)
RESHAPE = reshaping(
    "reshape", lambda op, own, shape: shapes.reshape(own, arguments.sizes(op, shape))
)


def in_shape(shape: Shape, x: AnyTensor) -> AnyTensor:
    """`x` reshaped, or `x` itself if it has this shape already."""
    return x if x._spec.shape == shape else bind(RESHAPE, x, shape=shape)


def _infer_broadcast(op: str, x: TensorSpec, *, shape: Shape) -> Inferred:
    shape = shapes.broadcast_to(x.shape, arguments.sizes(op, shape))
    return x.with_shape(shape), {"shape": shape}


BROADCAST = Primitive(
    "broadcast_to",
    _infer_broadcast,
    Kernel("broadcast_to", lambda xp, x, shape: xp.broadcast_to(x, shape), is_quiet=True),
    [lambda g, spec: sum_to(g, spec.shape)],
    jvp=linear,
    batch=lambda batch, x, shape: to_shape(batch, batch.aligned(x, len(shape)), shape),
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


def accumulator(xp: Namespace, x: Array) -> Any:
    """The widest dtype of its kind, in which a reference kernel sums or multiplies."""
    return {"f": xp.float64, "c": xp.complex128}.get(x.dtype.kind, xp.int64)


@kernel("sum")
def _SUM_KERNEL(xp: Namespace, x: Array, axes: Sizes, keepdims: bool) -> Array:
    total = xp.sum(x, axes, dtype=accumulator(xp, x), keepdims=keepdims)
    return total.astype(x.dtype) if x.dtype.kind in "fc" else total


SUM = reduction("sum", _SUM_KERNEL, spread, dtypes.or_complex(dtypes.summed), jvp=linear)


def _infer_sum_to(op: str, x: TensorSpec, *, shape: Shape) -> Inferred:
    gained = len(x.shape) - len(shape)
    stretched = [axis for axis, size in enumerate(shape, gained) if size != x.shape[axis]]
    return SUM.infer(op, x, axis=(*range(gained), *stretched), keepdims=not gained)


_SUM_TO = Primitive("sum", _infer_sum_to, _SUM_KERNEL, [spread], jvp=linear, batch=along_axes)


def sum_to(g: AnyTensor, shape: Shape) -> AnyTensor:
    """Undoes the broadcasting of an operand of this shape."""
    return g if g._spec.shape == shape else in_shape(shape, bind(_SUM_TO, g, shape=shape))


# `value`, but zero where `factor` is zero and `product` is not finite. It is linear in `value`.
_ABSORBED: Primitive = Primitive(
    "absorbed",
    lambda op, value, factor, product: value,
    Kernel(
        "absorbed",
        lambda xp, value, g, product: xp.where((g != 0) | xp.isfinite(product), value, 0),
    ),
    [lambda g, factor, product: bind(_ABSORBED, g, factor, product), None],
    jvp=linear,
    batch=broadcasting_fused,
)


def absorbed(product: AnyTensor, g: AnyTensor) -> AnyTensor:
    """`product`, which is `g` times something, with zero for zero times an infinity or a NaN.
    Every finite element keeps its derivatives, so that higher orders stay right where `g` is 0."""
    return bind(_ABSORBED, product, g, product)


def _times_slope(xp: Namespace, g: Array, slope: Array) -> Array:
    product = xp.multiply(g, slope)
    return xp.where((g != 0) | xp.isfinite(product), product, 0)


def reference_times_either(xp: Namespace, a: Array, b: Array) -> Array:
    product = xp.multiply(a, b)
    return xp.where(((a != 0) & (b != 0)) | xp.isfinite(product), product, 0)


# A product that is zero if either factor is, even beside an infinity or a NaN. Its derivative is
# the same product, so each order of derivatives takes no more operations than plain products would.
_BY_EITHER = lambda g, b: bind(_TIMES_EITHER, g, b), lambda g, a: bind(_TIMES_EITHER, g, a)
multiplication = functools.partial(binary, takes=dtypes.arithmetic, absorbs=True, is_product=True)
_TIMES_EITHER: Primitive = multiplication("absorbing_mul", reference_times_either, *_BY_EITHER)
TIMES_SLOPE = multiplication("mul_backward", _times_slope, *_BY_EITHER)


def times_either(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """`a * b`, but zero where either is, even if the other is infinite or NaN."""
    return bind(_TIMES_EITHER, a, b)


def times_slope(g: AnyTensor, slope: AnyTensor | float) -> AnyTensor:
    """`absorbed(g * slope, g)` as one operation."""
    return g * slope if _is_ordinary(slope) else bind(TIMES_SLOPE, g, slope)


_FULL_KERNEL = Kernel("full", lambda xp, value, shape: xp.full(shape, value, value.dtype))
_ZEROS = Primitive(
    "zeros",
    lambda op, g, *, shape: g.with_shape(shape),
    vjp=[lambda g, spec: no_slope(g, spec)],
    jvp=linear,
    decompose=lambda g, shape: bind(FULL, 0, shape=shape, dtype=g.dtype, backend=g._spec.backend),
)


def no_slope(g: AnyTensor, spec: TensorSpec) -> AnyTensor:
    """The derivative of a step function: zeros on the tape of `g`, where `0 * g` could be NaN."""
    return bind(_ZEROS, g, shape=spec.shape)


def _infer_full(op: str, value: TensorSpec, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    return alike(op, out, arguments.number_operand(op, value)), {"shape": out.shape}


FULL: Primitive = Primitive("full", _infer_full, _FULL_KERNEL, numbers=["value"], makes_data=True)
