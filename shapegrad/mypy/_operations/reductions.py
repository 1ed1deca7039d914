"""Rules for operations along axes."""

from collections.abc import Callable
from dataclasses import replace

from mypy.types import (
    Type,
)

from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, DTypeRule, bool_, i64
from shapegrad._rules.shapes import Shape
from shapegrad.mypy._call import Call, Rule
from shapegrad.mypy._codec import Static
from shapegrad.mypy._patterns import infer


def _normalising(op: str) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        dtypes.floating(op, x.dtype)
        infer(shapes.along, op, x.shape, call.axis("axis", -1))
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


def _giving(result: type[DType]) -> DTypeRule:
    return lambda op, dtype: dtypes.computable(op, dtype) and result


def _cumsum(call: Call) -> Static:
    x = call.tensor(0)
    dtype, axis = dtypes.summed("cumsum", x.dtype), call.axis("axis", None)
    shape = infer(shapes.cumsum, x.shape, axis)
    return replace(x, dtype=dtype, shape=shape if call.may_be_none("axis") else x.shape)


def _with_indices(call: Call, values: Static) -> Type:
    return call.codec.write_tuple([values, replace(values, dtype=i64)])


def _sort(call: Call) -> Type:
    x = call.tensor(0)
    dtypes.computable("sort", x.dtype)
    infer(shapes.along, "sort", x.shape, call.axis("axis", -1))
    return _with_indices(call, x)


def _topk(call: Call) -> Type:
    x = call.tensor(0)
    dtypes.computable("topk", x.dtype)
    shape = infer(shapes.topk, "topk", x.shape, call.size("k"), call.axis("axis", -1))
    return _with_indices(call, replace(x, shape=shape))


RULES: dict[str, Rule] = {
    **{op: _reduction(op, shapes.reduced, dtypes.summed) for op in ("sum", "prod")},
    **{
        op: _reduction(op, shapes.reduced, dtypes.floating)
        for op in ("mean", "var", "std", "norm", "logsumexp")
    },
    **{op: _reduction(op, shapes.reduced, _giving(bool_)) for op in ("any", "all")},
    **{op: _reduction(op, shapes.selected, dtypes.computable) for op in ("max", "min")},
    **{op: _reduction(op, shapes.selected, _giving(i64)) for op in ("argmax", "argmin")},
    **{op: _normalising(op) for op in ("softmax", "log_softmax")},
    "cumsum": _cumsum,
    "sort": _sort,
    "topk": _topk,
}
