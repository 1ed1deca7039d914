"""Rules for the calls that make a tensor or a size, where numbers become types."""

from dataclasses import replace

from mypy.types import Type

from shapegrad._rules import dtypes, shapes, symbols
from shapegrad._rules.dtypes import DType, Int, i64
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Rule
from shapegrad.mypy._codec import ANY, ARITHMETIC, Static, number_of
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, infer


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
    first, last = call.expression("start"), call.expression("stop")
    span = call.read.distance(first, last) if first and last and "stop" in given else stop
    is_rising = isinstance(step, int) and step > 0
    count = (
        symbols.floor_divide(symbols.add(span, symbols.subtract(step, 1)), step)
        if is_rising
        else DYN
    )
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and step:
        count = len(range(start, stop, step))
    elif isinstance(count, int):
        count = max(count, 0)
    dtype = dtypes.with_scalar("arange", dtypes.numeric("arange", call.dtype(natural)), natural)
    return _created("arange", call, Pattern((count,)), dtype)


def _linspace(call: Call) -> Static:
    count = 50 if call.expression("num") is None else call.size("num")
    return _created("linspace", call, Pattern((count,)), dtypes.requested("linspace", call.dtype()))


def _matrix(op: str) -> Rule:
    def rule(call: Call) -> Static:
        columns = call.size("n" if call.given("m") is None else "m")
        return _created(op, call, Pattern((call.size("n"), columns)), call.dtype())

    return rule


def _tensor(call: Call) -> Static:
    data = call.expression("data")
    assert data is not None
    shape, natural = call.read.written_out(data)
    if call.given("shape") is not None:
        wanted = call.sizes("shape")
        if all(isinstance(size, int) for size in wanted.items):
            infer(shapes.expected, "tensor", shape, wanted)
        shape = wanted
    return _created("tensor", call, shape, call.dtype(natural))


def _from_dlpack(call: Call) -> Static:
    shape = ANY_SHAPE if call.given("shape") is None else call.sizes("shape")
    return _created("from_dlpack", call, shape, call.dtype(DType))


def _random_like(op: str) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        dtypes.requested(op, x.dtype)
        return replace(x, tape=call.codec.instance(_names.NONE_TAPE))

    return rule


def _size(fullname: str) -> Rule:
    return lambda call: call.codec.write_dim(ARITHMETIC[fullname](call.size(0), call.size(1)))


RULES: dict[str, Rule] = {
    "tensor": _tensor,
    "zeros": _filled("zeros"),
    "ones": _filled("ones"),
    "full": _full,
    "arange": _arange,
    "linspace": _linspace,
    "eye": _matrix("eye"),
    "tri": _matrix("tri"),
    "from_dlpack": _from_dlpack,
    "randn_like": _random_like("randn"),
    "rand_like": _random_like("rand"),
    "randn": _random("randn"),
    "rand": _random("rand"),
    "randint": _randint,
}

SIZES = {fullname: _size(fullname) for fullname in ARITHMETIC}
