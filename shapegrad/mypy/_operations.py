"""A rule for each operation on tensors. Each checks in the order that the run time does."""

from collections.abc import Callable
from dataclasses import replace

from mypy.types import Type, TypeVarType, get_proper_type

from shapegrad._rules import devices, dtypes, shapes, tapes
from shapegrad._rules.dtypes import Bool, DTypeRule, Float, Int, bool_, i64
from shapegrad._rules.errors import TapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, NotUnderstood, Number, Rule
from shapegrad.mypy._codec import ANY, Static, as_base, is_any, is_instance, label
from shapegrad.mypy._patterns import ANY_SHAPE, OneOf, Pattern, Run, infer


def merged_tape(a: Type, b: Type) -> Type:
    for tape, other in ((a, b), (b, a)):
        if is_instance(tape, _names.OWNED_TAPE) or is_instance(other, _names.NONE_TAPE):
            return tape
    return a if a == b else ANY


def beside(op: str, a: Static, b: Static) -> Static:
    """`a`, with the device and the tape that it has together with `b`."""
    if not is_any(a.device) and not is_any(b.device):
        devices.same(op, label(a.device), label(b.device))
    device = b.device if is_any(a.device) else a.device
    return replace(a, device=device, tape=merged_tape(a.tape, b.tape))


def alike(op: str, a: Static, b: Static) -> Static:
    return replace(beside(op, a, b), dtype=dtypes.same(op, a.dtype, b.dtype))


def _pair(op: str, a: Static | Number, b: Static | Number) -> tuple[Static, Pattern, Pattern]:
    """What two operands share, and their shapes."""
    if isinstance(a, Static) and isinstance(b, Static):
        return alike(op, a, b), a.shape, b.shape
    tensor, number = (a, b) if isinstance(a, Static) else (b, a)
    if not isinstance(tensor, Static):
        raise NotUnderstood
    dtypes.with_scalar(op, tensor.dtype, number.dtype)
    return tensor, tensor.shape, Pattern(())


def _binary(op: str, allowed: DTypeRule = dtypes.numeric, compares: bool = False) -> Rule:
    def rule(call: Call) -> Static:
        if as_base(call.given(1) or ANY, "numpy.ndarray"):  # else mypy asks the array, which agrees
            call.take_over(1)
            raise dtypes.not_an_operand(op, "ndarray")
        both, a, b = _pair(op, call.operand(0), call.operand(1))
        allowed(op, both.dtype)
        shape = infer(shapes.broadcast, op, a, b)
        return replace(both, shape=shape, dtype=bool_ if compares else both.dtype)

    return rule


def _comparison(op: str) -> Rule:
    return _binary(op, dtypes.unrestricted, compares=True)


def _where(call: Call) -> Static:
    condition, a, b = call.tensor(0), call.operand(1), call.operand(2)
    dtypes.condition("where", condition.dtype)
    if isinstance(a, Number) and isinstance(b, Number):
        return replace(condition, dtype=dtypes.of_scalars(a.dtype, b.dtype))
    both, a_shape, b_shape = _pair("where", a, b)
    together = beside("where", condition, both)
    shape = infer(shapes.where, condition.shape, a_shape, b_shape)
    return replace(together, shape=shape, dtype=both.dtype)


def _matmul(call: Call) -> Static:
    a, b = call.tensor(0), call.tensor(1)
    both = alike("matmul", a, b)
    dtypes.numeric("matmul", both.dtype)
    return replace(both, shape=infer(shapes.matmul, a.shape, b.shape))


def _elementwise(op: str, allowed: DTypeRule = dtypes.floating) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        allowed(op, x.dtype)
        return x

    return rule


def _normalising(op: str) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        dtypes.floating(op, x.dtype)
        infer(shapes.along, op, x.shape, _single(call, "axis", -1))
        return x

    return rule


def _reduction(op: str, shape_rule: Callable[..., Shape], dtype_rule: DTypeRule) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        dtype, keepdims = dtype_rule(op, x.dtype), call.choice("keepdims", False, True)
        return replace(
            x, dtype=dtype, shape=infer(shape_rule, op, x.shape, call.axes("axis"), keepdims)
        )

    return rule


def _moving(shape_rule: Callable[..., Shape], arguments: Callable[[Call], list[object]]) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        return replace(x, shape=infer(shape_rule, x.shape, *arguments(call)))

    return rule


def _single(call: Call, name: str, default: int = 0) -> object:
    return _of_type(call.axes(name, default), int)


def _of_type(axes: object, wanted: type) -> object:
    if not all(isinstance(x, wanted) for x in (axes.values if isinstance(axes, OneOf) else [axes])):
        raise NotUnderstood
    return axes


def _squeeze(call: Call) -> Static:
    x, axes = call.tensor(0), call.axes("axis")
    if axes is None and not all(isinstance(size, int) for size in x.shape.items):
        return replace(x, shape=ANY_SHAPE)  # any of those sizes may turn out to be 1
    return replace(x, shape=infer(shapes.squeeze, x.shape, axes))


def _transposed(shape: Shape, a: int, b: int) -> Shape:
    return shapes.permute(shape, shapes.swap(shape, a, b))


def reversed_axes(x: Static) -> Static:
    return replace(x, shape=infer(lambda shape: shape[::-1], x.shape))


def _realize(call: Call) -> Static:
    x, wanted = call.tensor(0), call.sizes("shape")

    def known(shape: Shape) -> Shape:  # only the run time can tell whether a name fits
        return tuple(size if isinstance(size, int) else DYN for size in shape)

    infer(
        lambda a, b: shapes.expected("realize", known(a), known(b)), _open(x.shape), _open(wanted)
    )
    return replace(x, shape=wanted)


def _open(shape: Pattern) -> Pattern:
    return Pattern(tuple(Run() if isinstance(item, Run) else item for item in shape.items))


def _is_traced(op: str, x: Static, needed: bool) -> bool:
    """Whether `x` is on a tape. One that is unknown is taken to be what is needed."""
    tape = get_proper_type(x.tape)
    if isinstance(tape, TypeVarType):
        wanted, fix = (_names.OWNED_TAPE, "trace") if needed else (_names.NONE_TAPE, "detach")
        if not is_instance(tape.upper_bound, wanted):
            raise TapeError(f"{op}: the tape {tape.name} may be either kind: call {fix}() first")
        return needed
    return needed if is_any(tape) else is_instance(tape, _names.OWNED_TAPE)


def _backward(call: Call) -> None:
    loss = call.tensor(0)
    tapes.traced("backward", _is_traced("backward", loss, needed=True))
    infer(shapes.scalar, "backward", loss.shape)
    dtypes.differentiable("backward", loss.dtype)


def _numpy(call: Call) -> None:
    tapes.untraced("numpy", _is_traced("numpy", call.tensor(0), needed=False))


def _item(call: Call) -> Type:
    x = call.tensor(0)
    infer(shapes.single, "item", x.shape)
    for kind, name in ((Float, "float"), (Int, "int"), (Bool, "bool")):
        if issubclass(x.dtype, kind):
            return call.codec.instance(f"builtins.{name}")
    return ANY


def _retaped(call: Call) -> Static:
    x, other = call.tensor(0), call.tensor(1)
    if is_instance(other.tape, _names.NONE_TAPE):
        tapes.untraced("retaped", is_instance(x.tape, _names.OWNED_TAPE))
    return replace(x, tape=other.tape)


def _loss(op: str, call: Call, both: Static, each: Pattern) -> Static:
    reduction = call.choice("reduction", "mean", "sum", "none")
    return replace(both, shape=infer(shapes.loss, op, each, reduction))


def _cross_entropy(call: Call) -> Static:
    op, logits, target = "cross_entropy", call.tensor(0), call.tensor(1)
    both = replace(
        beside(op, logits, target), dtype=dtypes.class_target(op, logits.dtype, target.dtype)
    )
    is_known = issubclass(target.dtype, Float | Int)
    probabilities = issubclass(target.dtype, Float) if is_known else OneOf([True, False])
    return _loss(
        op, call, both, infer(shapes.cross_entropy, logits.shape, target.shape, probabilities)
    )


def _mse_loss(call: Call) -> Static:
    op, prediction, target = "mse_loss", call.tensor(0), call.tensor(1)
    both = alike(op, prediction, target)
    dtypes.floating(op, both.dtype)
    return _loss(op, call, both, infer(shapes.equal, op, prediction.shape, target.shape))


_FLOAT_FUNCTIONS = "sqrt exp log erf tanh leaky_relu sigmoid silu softplus gelu"

# Both methods of a tensor and functions in `shapegrad`.
_SHARED: dict[str, Rule] = {
    **{op: _elementwise(op) for op in _FLOAT_FUNCTIONS.split()},
    **{op: _elementwise(op, dtypes.numeric) for op in ("abs", "square", "relu")},
    **{op: _elementwise(op, dtypes.unrestricted) for op in ("copy", "contiguous")},
    **{op: _normalising(op) for op in ("softmax", "log_softmax")},
    **{op: _binary(op, dtypes.unrestricted) for op in ("maximum", "minimum")},
    **{op: _comparison(op) for op in ("eq", "ne")},
    "matmul": _matmul,
    "sum": _reduction("sum", shapes.reduced, dtypes.summed),
    "mean": _reduction("mean", shapes.reduced, dtypes.floating),
    **{op: _reduction(op, shapes.selected, dtypes.unrestricted) for op in ("max", "min")},
    **{op: _reduction(op, shapes.selected, lambda *_: i64) for op in ("argmax", "argmin")},
    "reshape": _moving(shapes.reshape, lambda call: [call.sizes("shape")]),
    "broadcast_to": _moving(shapes.broadcast_to, lambda call: [call.sizes("shape")]),
    "flatten": _moving(
        shapes.flatten, lambda call: [_single(call, "start_axis"), _single(call, "end_axis", -1)]
    ),
    "squeeze": _squeeze,
    "unsqueeze": _moving(shapes.unsqueeze, lambda call: [_single(call, "axis")]),
    "transpose": _moving(_transposed, lambda call: [_single(call, "a"), _single(call, "b")]),
    "permute": _moving(shapes.permute, lambda call: [_of_type(call.axes("axes"), tuple)]),
    "astype": lambda call: replace(call.tensor(0), dtype=call.dtype()),
    "to": lambda call: replace(call.tensor(0), device=call.device()),
}

# A reflected operator has a scalar on its left, so the order of its operands decides nothing.
_METHODS: dict[str, Rule] = {
    **{f"__{r}{op}__": _binary(op) for op in ("add", "sub", "mul", "pow") for r in ("", "r")},
    **{f"__{r}truediv__": _binary("div", dtypes.floating) for r in ("", "r")},
    **{f"__{op}__": _comparison(op) for op in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{f"__{op}__": _elementwise(op, dtypes.numeric) for op in ("neg", "abs")},
    "__matmul__": _matmul,
    "realize": _realize,
    "retaped": _retaped,
    "backward": _backward,
    "numpy": _numpy,
    "item": _item,
}

RULES: dict[str, Rule] = {
    **{f"{_names.TENSOR}.{name}": rule for name, rule in (_SHARED | _METHODS).items()},
    **{f"{_names.FUNCTIONS}.{name}": rule for name, rule in _SHARED.items()},
    f"{_names.FUNCTIONS}.where": _where,
    f"{_names.LOSSES}.cross_entropy": _cross_entropy,
    f"{_names.LOSSES}.mse_loss": _mse_loss,
}
