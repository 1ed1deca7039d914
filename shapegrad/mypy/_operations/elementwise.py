"""Rules for the operators, and for functions of each element."""

from dataclasses import replace

from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DTypeRule, bool_
from shapegrad.mypy._call import Call, Rule
from shapegrad.mypy._codec import ANY, Static, as_base, number_of
from shapegrad.mypy._operations.operands import pair
from shapegrad.mypy._patterns import infer


def binary(op: str, allowed: DTypeRule = dtypes.numeric, compares: bool = False) -> Rule:
    def rule(call: Call) -> Static:
        if as_base(call.given(1) or ANY, "numpy.ndarray"):  # else mypy asks the array, which agrees
            call.take_over(1)
            raise dtypes.not_an_operand(op, "ndarray")
        both, a, b = pair(op, call.operand(0), call.operand(1))
        allowed(op, both.dtype)
        shape = infer(shapes.broadcast, op, a, b)
        return replace(both, shape=shape, dtype=bool_ if compares else both.dtype)

    return rule


def comparison(op: str) -> Rule:
    return binary(op, dtypes.computable, compares=True)


def unary(op: str) -> Rule:
    """The rule of any function in `_tensor/elementwise.py`."""

    def rule(call: Call) -> Static:
        x = call.tensor(0)
        dtypes.of_elementwise(op)(op, x.dtype)
        for name in ("mul", "add") if op == "affine" else ():
            if number := number_of(call.given(name) or ANY):
                dtypes.with_scalar(op, x.dtype, number.dtype)
        return x

    return rule


_OPERATORS = {
    **{op: binary(op) for op in ("add", "sub", "mul", "pow", "floordiv", "mod")},
    **{op: binary(op, dtypes.bits) for op in ("and", "or", "xor")},
    **{op: binary(op, dtypes.integral) for op in ("lshift", "rshift")},
    "truediv": binary("div", dtypes.floating),
}

# A reflected operator has a scalar on its left, so the order of its operands decides nothing.
METHODS: dict[str, Rule] = {
    **{f"__{r}{op}__": rule for op, rule in _OPERATORS.items() for r in ("", "r")},
    **{f"__{op}__": comparison(op) for op in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{f"__{op}__": unary(op) for op in ("neg", "abs", "invert")},
}
