"""Hooks for the calls that read or change what a tensor's type says."""

from dataclasses import replace

from mypy.types import (
    TupleType,
    Type,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.dtypes import Bool, Float, Int
from shapegrad._rules.errors import TapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Hook, literal
from shapegrad.mypy._codec import ANY, UNKNOWN_TENSOR, Static, as_base, is_any, is_instance
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import infer, opened


def _realize(call: Call) -> Static:
    x, wanted = call.tensor(0), call.sizes("shape")

    def known(shape: Shape) -> Shape:  # only the run time can tell whether a name fits
        return tuple(size if isinstance(size, int) else DYN for size in shape)

    infer(
        lambda a, b: shapes.expected("realize", known(a), known(b)), opened(x.shape), opened(wanted)
    )
    return replace(x, shape=wanted)


def _is_traced(op: str, x: Static, needed: bool) -> bool:
    """Whether `x` is on a tape. One that is unknown is taken to be what is needed."""
    tape = get_proper_type(x.tape)
    if isinstance(tape, TypeVarType):
        wanted, fix = (_names.OWNED_TAPE, "trace") if needed else (_names.NONE_TAPE, "detach")
        if not is_instance(tape.upper_bound, wanted):
            raise TapeError(f"{op}: the tape {tape.name} may be either kind: call {fix}() first")
        return needed
    return needed if is_any(tape) else is_instance(tape, _names.OWNED_TAPE)


def _check_traced(op: str, x: Static, call: Call) -> None:
    """A module from `with_parameters` gives traced results for traced parameters, which no type
    shows. So in a file that makes one, `NoneTape` is left to the follower and the run time."""
    names = call.read.checker.tree.names.keys() | call.read.bindings.attributes_read
    tapes.traced(op, _is_traced(op, x, needed=True) or "with_parameters" in names)


def _backward(call: Call) -> None:
    loss = call.tensor(0)
    _check_traced("backward", loss, call)
    infer(shapes.scalar, "backward", loss.shape)
    dtypes.differentiable("backward", loss.dtype)


def _numpy(call: Call) -> None:
    tapes.untraced("numpy", _is_traced("numpy", call.tensor(0), needed=False))


def _item(call: Call) -> Type:
    x = call.tensor(0)
    infer(shapes.single, "item", x.shape)
    for kind, name in ((Float, "float"), (dtypes.Complex, "complex"), (Int, "int"), (Bool, "bool")):
        if issubclass(x.dtype, kind):
            return call.codec.instance(f"builtins.{name}")
    return ANY


def _retaped(call: Call) -> Static:
    x, other = call.tensor(0), call.tensor(1)
    if is_instance(other.tape, _names.NONE_TAPE):
        tapes.untraced("retaped", is_instance(x.tape, _names.OWNED_TAPE))
    return replace(x, tape=other.tape)


def _gradient(call: Call) -> Static | Type:
    op, target, codec = "gradient", call.tensor(0), call.codec
    _check_traced(op, target, call)
    dtypes.differentiable(op, target.dtype, "target")
    creates_graph = (
        False if call.given("create_graph") is None else literal(call.given("create_graph"))
    )
    kind = _names.OWNED_TAPE if creates_graph else _names.NONE_TAPE
    tape = ANY if creates_graph is None else codec.instance(kind)

    def of(source: Static) -> Static:
        dtypes.variable(op, source.dtype, "source")
        return replace(source, tape=tape)

    given = call.given(1) or ANY
    if as_base(widened(given), _names.TENSOR) or is_any(given):
        return ANY if is_any(given) else of(call.tensor(1))
    sources, is_counted = call.collection(1)
    grads = list(map(of, sources))
    if isinstance(given, TupleType) and is_counted:
        return codec.write_tuple(grads)
    element = widened(UnionType([codec.write_tensor(x) for x in grads or [UNKNOWN_TENSOR]]))
    return codec.instance(
        "builtins.tuple" if as_base(given, "builtins.tuple") else "builtins.list", element
    )


HOOKS: dict[str, Hook] = {
    f"{_names.TENSOR}.realize": _realize,
    f"{_names.TENSOR}.retaped": _retaped,
    f"{_names.TENSOR}.backward": _backward,
    f"{_names.TENSOR}.numpy": _numpy,
    f"{_names.TENSOR}.item": _item,
    f"{_names.DERIVATIVES}.gradient": _gradient,
}
