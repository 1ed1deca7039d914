"""Rules for the calls that make a tensor or a size, where numbers become types."""

from mypy.nodes import Expression, ListExpr, StarExpr, TupleExpr
from mypy.types import Type

from shapegrad._rules import dtypes, shapes, symbols
from shapegrad._rules.dtypes import DType, Int, i64
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Rule, number_of
from shapegrad.mypy._codec import ANY, ARITHMETIC, Static, as_base
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, Run, infer


def _created(op: str, call: Call, shape: Pattern, dtype: type[DType]) -> Static:
    infer(shapes.created, op, shape)
    return Static(shape, dtype, call.device(), call.codec.instance(_names.NONE_TAPE))


def _scalar_dtype(typ: Type | None) -> type[DType]:
    number = number_of(typ or ANY)
    return DType if number is None else number.dtype


def _filled(op: str) -> Rule:
    return lambda call: _created(op, call, call.sizes("shape"), call.dtype())


def _random(op: str) -> Rule:
    return lambda call: _created(op, call, call.sizes("shape"), dtypes.requested(op, call.dtype()))


def _randint(call: Call) -> Static:
    dtype = dtypes.requested("randint", call.dtype(i64), Int)
    return _created("randint", call, call.sizes("shape"), dtype)


def _full(call: Call) -> Static:
    natural = _scalar_dtype(call.given("fill_value"))
    dtype = dtypes.with_scalar("full", call.dtype(natural), natural)
    return _created("full", call, call.sizes("shape"), dtype)


def _arange(call: Call) -> Static:
    given = [name for name in ("start", "stop", "step") if call.given(name) is not None]
    natural = dtypes.of_scalars(i64, *(_scalar_dtype(call.given(name)) for name in given))
    start, stop = (call.size("start"), call.size("stop")) if "stop" in given else (0, call.size(0))
    step = call.size("step") if "step" in given else 1
    count: Dim = symbols.subtract(stop, start) if step == 1 else DYN
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and step:
        count = len(range(start, stop, step))
    elif isinstance(count, int):
        count = max(count, 0)
    dtype = dtypes.with_scalar("arange", dtypes.numeric("arange", call.dtype(natural)), natural)
    return _created("arange", call, Pattern((count,)), dtype)


def _linspace(call: Call) -> Static:
    count = 50 if call.expression("num") is None else call.size("num")
    return _created("linspace", call, Pattern((count,)), dtypes.requested("linspace", call.dtype()))


def _eye(call: Call) -> Static:
    columns = call.size("n" if call.given("m") is None else "m")
    return _created("eye", call, Pattern((call.size("n"), columns)), call.dtype())


def _tensor(call: Call) -> Static:
    data = call.expression("data")
    assert data is not None
    shape, natural = _written_out(call, data)
    if call.given("shape") is not None:
        wanted = call.sizes("shape")
        if all(isinstance(size, int) for size in wanted.items):
            infer(shapes.expected, "tensor", shape, wanted)
        shape = wanted
    return _created("tensor", call, shape, call.dtype(natural))


def _written_out(call: Call, data: Expression) -> tuple[Pattern, type[DType]]:
    """The shape and dtype of nested lists, as far as the source shows them."""
    if not isinstance(data, ListExpr | TupleExpr) or any(
        isinstance(x, StarExpr) for x in data.items
    ):
        return _of_lists(call.type_of(data))
    if not data.items:
        return Pattern((0,)), dtypes.f32
    rows, kinds = zip(*(_written_out(call, item) for item in data.items), strict=True)
    row = rows[0] if len(set(rows)) == 1 else ANY_SHAPE
    return Pattern((len(data.items), *row.items)), dtypes.of_scalars(*kinds)


def _of_lists(typ: Type, depth: int = 0) -> tuple[Pattern, type[DType]]:
    sequence = as_base(typ, "builtins.list")
    if sequence is not None and depth < 8:  # the limit ends a recursive type
        return _of_lists(sequence.args[0], depth + 1)
    # A NumPy scalar or array keeps its dtype, which NumPy's stubs do not always know.
    is_python = any(as_base(typ, f"builtins.{name}") for name in ("int", "float"))
    is_python &= as_base(typ, "numpy.generic") is None
    outer: tuple[Dim | Run, ...] = (DYN,) * depth
    return (Pattern(outer), _scalar_dtype(typ)) if is_python else (ANY_SHAPE, DType)


def _size(fullname: str) -> Rule:
    return lambda call: call.codec.write_dim(ARITHMETIC[fullname](call.size(0), call.size(1)))


_TENSORS: dict[str, Rule] = {
    "tensor": _tensor,
    "zeros": _filled("zeros"),
    "ones": _filled("ones"),
    "full": _full,
    "arange": _arange,
    "linspace": _linspace,
    "eye": _eye,
    "randn": _random("randn"),
    "rand": _random("rand"),
    "randint": _randint,
}

RULES: dict[str, Rule] = {
    **{f"{_names.CREATE}.{name}": rule for name, rule in _TENSORS.items()},
    **{fullname: _size(fullname) for fullname in ARITHMETIC},
}
