"""Running a hook on a call, and giving mypy its answer."""

from mypy.expandtype import expand_type
from mypy.nodes import CallExpr
from mypy.typeops import make_simplified_union
from mypy.types import CallableType, Instance, TupleType, Type, get_proper_type

from shapegrad._rules.errors import ShapegradError
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Hook, NotUnderstood, SignatureContext
from shapegrad.mypy._codec import ANY, Codec, Static, as_base
from shapegrad.mypy._report import report


def apply(hook: Hook, ctx: SignatureContext, codec: Codec) -> CallableType:
    """The signature of this one call: its result is the hook's, and comes from the arguments
    alone. The hook has checked the tensors, so mypy is left to check the other arguments."""
    signature = ctx.default_signature
    if not is_plain(ctx):
        return signature
    call = Call(ctx, codec)
    bounds = {v.id: v.upper_bound for v in signature.variables}
    declared, others = expand_type(signature.ret_type, bounds), 0
    results: list[Type] = []
    mistakes: list[ShapegradError] = []
    while call.next_case():
        try:
            result = hook(call)
        except NotUnderstood:
            return signature
        except ShapegradError as error:
            mistakes.append(error)
            call.checked.update(range(len(signature.arg_types)))  # one mistake, one error
            continue
        if call.is_own_case():
            result = declared if result is None else result
            results.append(codec.write_tensor(result) if isinstance(result, Static) else result)
        else:
            others += 1
    if mistakes and call.is_mistake(mistakes, successes=len(results) + others):
        report(ctx.api, str(mistakes[0]), ctx.context)
        results = []

    anything = codec.instance("builtins.object")
    return signature.copy_modified(
        arg_types=[
            anything if index in call.checked else expand_type(formal, bounds)
            for index, formal in enumerate(signature.arg_types)
        ],
        ret_type=make_simplified_union(results) if results else forgotten(declared, codec),
        variables=[],
    )


def forgotten(declared: Type, codec: Codec) -> Type:
    """A result after a mistake: nothing is known of its tensors, so they cause no more errors."""
    typ = get_proper_type(declared)
    if as_base(typ, _names.TENSOR):
        return codec.instance(_names.TENSOR, ANY, ANY, ANY, ANY)
    if isinstance(typ, TupleType):
        return typ.copy_modified(items=[forgotten(item, codec) for item in typ.items])
    if isinstance(typ, Instance) and typ.args:
        return typ.copy_modified(args=[forgotten(item, codec) for item in typ.args])
    return typ


def is_plain(ctx: SignatureContext) -> bool:
    """Whether each parameter's argument is evident: none is missing, and none is unpacked."""
    if isinstance(ctx.context, CallExpr) and any(k.is_star() for k in ctx.context.arg_kinds):
        return False
    kinds = ctx.default_signature.arg_kinds
    return all(given or not kind.is_required() for given, kind in zip(ctx.args, kinds, strict=True))
