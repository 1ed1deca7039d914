"""Hooks for the containers. Each checks its layers' calls, as if the user had written them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import cast

from mypy.checker import TypeChecker
from mypy.errorcodes import ARG_TYPE
from mypy.nodes import ARG_POS, CallExpr, Context, Expression, NameExpr, TempNode, Var
from mypy.plugin import CheckerPluginInterface, FunctionContext
from mypy.typeops import make_simplified_union
from mypy.types import (
    FunctionLike,
    TupleType,
    Type,
    UnionType,
    UnpackType,
    find_unpack_in_list,
    get_proper_type,
)

from shapegrad._rules.containers import check_input_count, in_sequence
from shapegrad._rules.errors import ShapeError
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Hook, NotUnderstood
from shapegrad.mypy._codec import ANY, UNKNOWN_TENSOR, Codec, Static, as_base, is_any, is_instance
from shapegrad.mypy._guards import Guards
from shapegrad.mypy._hooks import library
from shapegrad.mypy._joins import widened
from shapegrad.mypy._places import start
from shapegrad.mypy._report import collected, report

SEQUENTIAL = f"{_names.CONTAINERS}.Sequential"


class _Misfit(ShapeError):
    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


@dataclass
class Caller:
    container: str
    api: CheckerPluginInterface
    codec: Codec
    context: Context

    def call(self, index: int, layer: Type, x: Type) -> Type:
        # Layers of unknown number keep the shape, so one of them stands for all.
        several = _several(layer)
        callee = layer if several is None else several
        if isinstance(get_proper_type(callee), UnpackType | UnionType):  # in an unknown order
            callee = ANY
        call = CallExpr(named(callee), [TempNode(x)], [ARG_POS], [None])
        for node in (call, call.callee, *call.args):
            node.set_line(self.context)
        with (
            collected() as mistakes,
            self.api.msg.filter_errors(save_filtered_errors=True) as others,
        ):
            result = get_proper_type(self.api.get_expression_type(call))
        if several is None:
            refused = [x for x in others.filtered_errors() if x.code == ARG_TYPE]
            mistakes += [ShapeError(x.message) for x in refused]
        if mistakes:
            first, is_numbered = mistakes[0], self.container != "Residual"
            message = in_sequence(index, first, self.container) if is_numbered else str(first)
            raise _Misfit(index, message) from first.__cause__ or first
        tensor = self.codec.read_tensor(result)
        if isinstance(result, TupleType | UnionType) or (tensor and tensor != UNKNOWN_TENSOR):
            return result
        given = self.codec.read_tensor(x) or UNKNOWN_TENSOR
        return self.codec.write_tensor(replace(UNKNOWN_TENSOR, tape=given.tape))

    def in_turn(self, layers: Sequence[Type], x: Type) -> Type:
        for index, layer in enumerate(layers):
            x = self.call(index, layer, x)
            if _several(layer) is not None:  # each must take what it gives, and may change a size
                x = widened(get_proper_type(make_simplified_union([x, self.call(index, layer, x)])))
        return x

    def added(self, results: Sequence[Type]) -> Static:
        operands = (self.codec.read_tensor(x) or UNKNOWN_TENSOR for x in results)
        add = library().added
        return functools.reduce(functools.partial(add, self.codec, self.container), operands)


def named(callee: Type) -> Expression:
    """mypy asks the plugin about a function only if it has a name."""
    if not isinstance(get_proper_type(callee), FunctionLike):
        return TempNode(callee)
    name = NameExpr("layer")
    name.node, name.fullname = Var("layer", callee), "layer"
    return name


def _several(layer: Type) -> Type | None:
    inside = layer.type if isinstance(layer, UnpackType) else layer
    sequence = as_base(inside, "typing.Sequence")
    return sequence.args[0] if sequence else layer if isinstance(layer, UnpackType) else None


def new_container(fullname: str, ctx: FunctionContext, codec: Codec) -> Type:
    """Neighbours that disagree are a mistake on any input, so it is reported where they meet."""
    layers, expressions = list[Type](), list[Expression]()
    given = zip(chain(*ctx.arg_types), chain(*ctx.arg_kinds), strict=True)
    # mypy lists a tuple that is unpacked once for each of its items.
    for expression, (typ, kind) in dict(zip(chain(*ctx.args), given, strict=True)).items():
        items = [typ] if kind == ARG_POS else _listed(typ)
        if items is None:
            return ctx.default_return_type
        layers += items
        expressions += [expression] * len(items)

    def misfit_of() -> _Misfit | None:
        try:
            Caller("Sequential", ctx.api, codec, ctx.context).in_turn(layers, codec.any_tensor())
        except _Misfit as found:
            return found
        return None

    if fullname == SEQUENTIAL and (misfit := misfit_of()):
        assert isinstance(ctx.api, TypeChecker)
        guards = Guards(ctx.api, codec, start(ctx.context))
        is_excused = guards.excuses(misfit) or guards.may_pass(lambda: misfit_of() is not None)
        report(ctx.api, misfit, Context(expressions[misfit.index].line), is_excused=is_excused)
        return codec.instance(fullname, UnpackType(codec.instance("builtins.tuple", ANY)))
    return codec.instance(fullname, *layers)


def _listed(typ: Type) -> list[Type] | None:
    typ = get_proper_type(typ)
    is_fixed = isinstance(typ, TupleType) and find_unpack_in_list(typ.items) is None
    return typ.items if isinstance(typ, TupleType) and is_fixed else None


def _opened(call: Call, container: str) -> tuple[Caller, Sequence[Type]]:
    instance = as_base(call.receiver or ANY, f"{_names.CONTAINERS}.{container}")
    if instance is None:
        raise NotUnderstood
    return Caller(container, call.ctx.api, call.codec, call.ctx.context), instance.args


def is_spelled_out(layers: Sequence[Type]) -> bool:
    return all(_several(layer) is None for layer in layers)


def _sequential(call: Call) -> Type:
    caller, layers = _opened(call, "Sequential")
    if isinstance(given := call.given(1), TupleType):
        call.take_over(1)
        return caller.in_turn(layers, given)
    return caller.in_turn(layers, call.codec.write_tensor(call.tensor(1)))


def _residual(call: Call) -> Static:
    (caller, (layer,)), x = _opened(call, "Residual"), call.codec.write_tensor(call.tensor(1))
    return caller.added([x, caller.call(0, layer, x)])


def _split(call: Call) -> Type:
    (caller, layers), x = _opened(call, "SplitInto"), call.codec.write_tensor(call.tensor(1))
    results = [caller.call(index, layer, x) for index, layer in enumerate(layers)]
    if is_spelled_out(layers):
        return TupleType(results, call.codec.instance("builtins.tuple", ANY))
    return call.codec.instance("builtins.tuple", UnionType.make_union(results))


def _add(call: Call) -> Static:
    (caller, layers), given = _opened(call, "AddInto"), call.given(1) or ANY
    if is_any(given) or call.codec.read_tensor(given) == UNKNOWN_TENSOR:
        call.take_over(1)
        return UNKNOWN_TENSOR
    if (
        not is_spelled_out(layers)
        or not isinstance(given, TupleType)
        or find_unpack_in_list(given.items) is not None
    ):
        raise NotUnderstood
    check_input_count(len(given.items), len(layers))
    return caller.added(
        [caller.call(i, *pair) for i, pair in enumerate(zip(layers, given.items, strict=True))]
    )


def _layer_at(container: str) -> Hook:
    def hook(call: Call) -> Type:
        (_, layers), index = _opened(call, container), call.size(1)
        is_known = (
            is_spelled_out(layers)
            and isinstance(index, int)
            and -len(layers) <= index < len(layers)
        )
        return layers[index] if is_known and isinstance(index, int) else ANY

    return hook


def _stack(name: str) -> Hook:
    """A stack of our own transformer layers takes and gives what one of them does."""

    def hook(call: Call) -> Static | Type | None:
        stack = as_base(call.receiver or ANY, f"{_names.STACKS}.{name}")
        layer = f"{_names.TRANSFORMER}.{name}Layer"
        if stack and is_instance(stack.args[0], layer):
            return cast(Static, library().layer_call(call, layer, stack.args[0]))
        return replace(call.tensor(1), tape=ANY)

    return hook


_CALLS: dict[str, Hook] = {
    "Sequential": _sequential,
    "SplitInto": _split,
    "AddInto": _add,
    "Residual": _residual,
}
VARIADIC = {f"{_names.CONTAINERS}.{name}": name for name in ("Sequential", "SplitInto", "AddInto")}

HOOKS: dict[str, Hook] = {
    **{f"{_names.CONTAINERS}.{name}.__call__": hook for name, hook in _CALLS.items()},
    **{f"{fullname}.__getitem__": _layer_at(name) for fullname, name in VARIADIC.items()},
    **{
        f"{_names.STACKS}.{name}.__call__": _stack(name)
        for name in ("TransformerEncoder", "TransformerDecoder")
    },
}
