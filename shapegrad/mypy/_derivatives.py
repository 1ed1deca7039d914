"""Hooks for `grad`, `value_and_grad`, `jvp`, `vjp`, `jacobian` and `hessian`."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mypy import nodes
from mypy.nodes import Expression, TempNode
from mypy.types import (
    CallableType,
    Instance,
    NoneType,
    TupleType,
    Type,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from shapegrad._rules import derivatives, dtypes, shapes
from shapegrad._rules.errors import ShapeError
from shapegrad.mypy import _names
from shapegrad.mypy._call import Hook, NotUnderstood, literal
from shapegrad.mypy._codec import (
    ANY,
    UNKNOWN_TENSOR,
    Codec,
    Static,
    as_base,
    is_any,
    is_instance,
    number_of,
)
from shapegrad.mypy._inner_call import InnerCall, function_type, is_written_out, transform_hook
from shapegrad.mypy._joins import widened
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, infer, joined, opened
from shapegrad.mypy._sizes import Reader
from shapegrad.mypy._trees import is_module, is_tensor, items_of, leaves, map_leaves, merged_tape

# The class of the function that each gives, without `has_aux` and with it.
GRADIENTS = {
    "grad": (f"{_names.SIGNATURES}.Grad", f"{_names.SIGNATURES}.GradWithAux"),
    "value_and_grad": (
        f"{_names.SIGNATURES}.ValueAndGrad",
        f"{_names.SIGNATURES}.ValueAndGradWithAux",
    ),
}
JACOBIANS = {"jacobian": f"{_names.SIGNATURES}.Jacobian", "hessian": f"{_names.SIGNATURES}.Hessian"}


def reads_aux(settings: Mapping[str, Expression], read: Reader) -> bool | None:
    """The value of `has_aux`, if it is known."""
    value = literal(read.type_of(settings["has_aux"])) if "has_aux" in settings else False
    return value if isinstance(value, bool) else None


def checked_loss(op: str, returned: Type, has_aux: bool, codec: Codec) -> tuple[Static, Type]:
    """The loss and the auxiliary result, from what the function returns."""
    loss, aux = get_proper_type(returned), ANY
    pair = loss.items if isinstance(loss, TupleType) and len(loss.items) == 2 else None
    if pair and not has_aux:
        raise derivatives.unexpected_pair(op)
    if has_aux and is_tensor(loss):
        raise derivatives.missing_pair(op, "Tensor")
    if number_of(loss):
        raise derivatives.not_a_tensor(f"{op}: the function's result", "a number")
    first, aux = pair if pair else (ANY if has_aux else loss, aux)
    found = codec.read_tensor(widened(get_proper_type(first))) or UNKNOWN_TENSOR
    infer(shapes.scalar, op, opened(found.shape))
    dtypes.differentiable(op, found.dtype, "result")
    return found, aux


def _grad(op: str, has_aux: bool, inner: InnerCall) -> Type:
    codec, f = inner.codec, inner.type_arguments(GRADIENTS[op][has_aux])[0]
    given, returned = _differentiated(inner, op, f, takes_modules=True)
    loss, aux = UNKNOWN_TENSOR, ANY
    with inner.checking():
        loss, aux = checked_loss(op, returned, has_aux, codec)

    tape, gradient = merged_tape([given], codec), _gradient_of(given, codec)
    is_untraced = is_instance(tape, _names.NONE_TAPE)
    aux = _retaped(aux, tape if is_untraced else ANY, codec)
    if op == "grad":
        return _tuple(codec, gradient, aux) if has_aux else gradient
    like = codec.read_tensor(given) or UNKNOWN_TENSOR
    dtype = like.dtype if is_any(codec.write_dtype(loss.dtype)) else loss.dtype
    device = like.device if is_any(loss.device) else loss.device
    value = codec.write_tensor(Static(Pattern(()), dtype, device, tape))
    return _tuple(codec, _tuple(codec, value, aux) if has_aux else value, gradient)


def _differentiated(
    inner: InnerCall, op: str, f: Type, takes_modules: bool = False
) -> tuple[Type, Type]:
    """The type of the first argument, and what `f` returns for it."""
    codec, ((first, *rest), keywords) = inner.codec, inner.arguments()
    given = widened(inner.read.type_of(first))
    with inner.checking():
        _check_argument(op, given, "first argument", codec, takes_modules)
    first = TempNode(ANY) if inner.mistakes else first
    f = get_proper_type(_on_any_tape(f, 1, codec))
    # A tensor is as `f` declares it. To solve that declaration, `f` returns it too.
    is_stated = False
    if isinstance(f, CallableType) and f.arg_kinds[:1] in ([nodes.ARG_POS], [nodes.ARG_OPT]):
        declared = codec.read_tensor(f.arg_types[0]) or UNKNOWN_TENSOR
        if is_stated := declared.shape != ANY_SHAPE:
            f = f.copy_modified(ret_type=_tuple(codec, f.ret_type, f.arg_types[0]))
    returned = inner.result(
        f,
        [_traced(inner, first), *map(inner.changed, rest)],
        {name: inner.changed(x) for name, x in keywords.items()},
    )
    if not is_stated:
        return given, returned
    returned, solved = items_of(returned) or (ANY, ANY)
    stated, own = codec.read_tensor(solved), codec.read_tensor(given) or UNKNOWN_TENSOR
    return codec.write_tensor(replace(stated, tape=own.tape)) if stated else given, returned


def _check_argument(op: str, tree: Type, name: str, codec: Codec, takes_modules: bool) -> None:
    if number_of(tree) or as_base(tree, "numpy.ndarray"):
        raise derivatives.not_a_tensor(op, "ndarray" if not number_of(tree) else "a number")
    if is_module(tree) and not takes_modules:
        raise derivatives.unexpected_module(op, name)
    for x in filter(None, map(codec.read_tensor, leaves(tree))):
        dtypes.variable(op, x.dtype, name)


def _retaped(tree: Type, tape: Type, codec: Codec) -> Type:
    """A record stays, unless it says of a tensor that it is traced, and that may not be so."""

    def change(leaf: Type) -> Type:
        x = codec.read_tensor(leaf)
        return leaf if x is None else codec.write_tensor(replace(x, tape=tape))

    def is_kept(leaf: Type) -> bool:
        own = (codec.read_tensor(leaf) or UNKNOWN_TENSOR).tape
        return own == tape or not is_instance(own, _names.OWNED_TAPE)

    return map_leaves(tree, change, is_kept)


def _traced(inner: InnerCall, argument: Expression) -> Expression:
    """The argument on an unknown tape: it arrives traced, but `f` may declare any tape."""
    return inner.changed(argument, lambda tree: _loosened(tree, inner.codec))


def _loosened(tree: Type, codec: Codec) -> Type:
    tree = get_proper_type(tree)
    if isinstance(tree, Instance) and not is_tensor(tree) and not is_module(tree):
        tree = tree.copy_modified(args=[ANY if as_base(x, _names.TAPE) else x for x in tree.args])
    return _retaped(tree, ANY, codec)


def _on_any_tape(f: Type, count: int, codec: Codec) -> Type:
    """`f`, whose first `count` parameters are positional, and take tensors on any tape."""
    f = get_proper_type(f)
    if not isinstance(f, CallableType):
        return f
    types, names = list(f.arg_types), list(f.arg_names)
    for at, kind in enumerate(f.arg_kinds[:count]):
        if kind.is_positional() and not isinstance(types[at], TypeVarType):
            types[at], names[at] = _loosened(types[at], codec), None
    return f.copy_modified(arg_types=types, arg_names=names)


def _gradient_of(tree: Type, codec: Codec) -> Type:
    def change(leaf: Type) -> Type:
        if x := codec.read_tensor(leaf):
            return codec.write_tensor(x)
        return codec.instance(_names.GRADIENTS) if is_module(leaf) else leaf

    return map_leaves(tree, change, lambda leaf: not is_module(leaf))


def _jacobian(op: str, inner: InnerCall) -> Type:
    codec = inner.codec
    given, result = _differentiated(inner, op, inner.type_arguments(JACOBIANS[op])[0])

    def is_kept(leaf: Type) -> bool:
        return not is_tensor(leaf)

    def rows(out: Type) -> Type:
        if (y := codec.read_tensor(out)) is None:
            return out
        with inner.checking():
            dtypes.differentiable(op, y.dtype, "result")
        return map_leaves(given, functools.partial(block, y.shape), is_kept)

    def block(before: Pattern, leaf: Type) -> Type:
        if (x := codec.read_tensor(leaf)) is None:
            return leaf
        return codec.write_tensor(replace(x, shape=joined(before, x.shape)))

    for _ in range(2 if op == "hessian" else 1):
        result = map_leaves(result, rows, is_kept)
    return result


def _given_function(inner: InnerCall) -> Type:
    written = inner.call.expression("f")
    assert written is not None
    return function_type(written, inner.read.type_of(written), inner.read.checker)


def _entries(inner: InnerCall, name: str) -> Sequence[Expression]:
    """The items of an argument that is a tuple of known length."""
    written = inner.call.expression(name)
    assert written is not None
    display = unwrapped(written)
    if isinstance(display, nodes.TupleExpr | nodes.ListExpr) and is_written_out(display):
        return display.items
    if (items := items_of(inner.read.type_of(written))) is None:
        raise NotUnderstood
    return [TempNode(x, context=written) for x in items]


def _jvp(inner: InnerCall) -> Type:
    codec, primals, tangents = inner.codec, _entries(inner, "primals"), _entries(inner, "tangents")
    given, directions = ([*map(inner.read.type_of, x)] for x in (primals, tangents))
    with inner.checking():
        for at, tree in enumerate(given):
            if not any(isinstance(get_proper_type(x), NoneType) for x in directions[at : at + 1]):
                _check_argument("jvp", tree, f"primals[{at}]", codec, takes_modules=False)
        _check_tangent("jvp: tangents", _tuple(codec, *given), _tuple(codec, *directions), codec)
    out = inner.result(_given_function(inner), [*map(inner.changed, primals)], {})
    return _tuple(codec, out, _gradient_of(out, codec))


def _check_tangent(what: str, primal: Type, tangent: Type, codec: Codec) -> None:
    x, direction = codec.read_tensor(primal), codec.read_tensor(tangent)
    if x and direction:
        dtypes.same(what, x.dtype, direction.dtype)
        infer(shapes.expected, what, direction.shape, x.shape)
    own, others = items_of(primal), items_of(tangent)
    if own is not None and others is not None:
        if len(own) != len(others):
            raise ShapeError(
                f"{what} must be like a tuple of {len(own)}, got a tuple of {len(others)}"
            )
        for at, pair in enumerate(zip(own, others, strict=True)):
            _check_tangent(f"{what}[{at}]", *pair, codec)


def _vjp(inner: InnerCall) -> Type:
    codec, primals = inner.codec, inner.call.ctx.args[1]
    given = [widened(inner.read.type_of(x)) for x in primals]
    with inner.checking():
        for at, tree in enumerate(given):
            _check_argument("vjp", tree, f"primals[{at}]", codec, takes_modules=False)
    f = _on_any_tape(_given_function(inner), len(primals), codec)
    out = inner.result(f, [_traced(inner, x) for x in primals], {})
    cotangent = _loosened(out, codec)
    if entries := items_of(cotangent):  # `None` stands for zeros
        cotangent = _tuple(codec, *(UnionType.make_union([x, NoneType()]) for x in entries))
    pullback = CallableType(
        [ANY if inner.mistakes else cotangent],
        [nodes.ARG_POS],
        ["cotangent"],
        _tuple(codec, *(_gradient_of(x, codec) for x in given)),
        codec.instance("builtins.function"),
    )
    return _tuple(codec, _retaped(out, merged_tape(given, codec), codec), pullback)


def _tuple(codec: Codec, *items: Type) -> TupleType:
    return codec.write_record("builtins.tuple", list(items))


HOOKS: dict[str, Hook] = {
    **{
        f"{cls}.__call__": transform_hook(functools.partial(_grad, op, bool(has_aux)))
        for op, classes in GRADIENTS.items()
        for has_aux, cls in enumerate(classes)
    },
    **{
        f"{cls}.__call__": transform_hook(functools.partial(_jacobian, op))
        for op, cls in JACOBIANS.items()
    },
    f"{_names.TRANSFORMS}.jvp.jvp": transform_hook(_jvp),
    f"{_names.TRANSFORMS}.jvp.vjp": transform_hook(_vjp),
}
