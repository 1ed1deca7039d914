"""Running a hook on a call, and giving mypy its answer."""

from dataclasses import dataclass, field

from mypy.expandtype import expand_type
from mypy.nodes import CallExpr
from mypy.typeops import make_simplified_union
from mypy.types import CallableType, Instance, TupleType, Type, get_proper_type

from shapegrad._rules.errors import ShapegradError
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _conversions, _names
from shapegrad.mypy._call import Call, Hook, NotUnderstood, SignatureContext
from shapegrad.mypy._codec import Codec, Static, as_base, assuming
from shapegrad.mypy._guards import Guards
from shapegrad.mypy._places import start
from shapegrad.mypy._report import is_collecting, report


@dataclass
class _Outcome:
    results: list[Type] = field(default_factory=list)
    mistakes: list[ShapegradError] = field(default_factory=list)
    successes: int = 0  # which counts those of the receiver's other members too


def apply(
    hook: Hook, ctx: SignatureContext, codec: Codec, takes_unpacked: bool = False
) -> CallableType:
    """The signature of this one call: its result is the hook's, and comes from the arguments
    alone. The hook has checked the tensors, so mypy is left to check the other arguments."""
    signature = ctx.default_signature
    if not (takes_unpacked or is_plain(ctx)):
        return signature
    call = Call(ctx, codec)
    bounds = {v.id: v.upper_bound for v in signature.variables}
    declared = expand_type(signature.ret_type, bounds)
    try:
        outcome = _run(hook, call, declared)
        results = outcome.results
        if outcome.mistakes and call.is_mistake(outcome.mistakes, outcome.successes):
            results = _after_mistake(hook, call, declared, outcome)
    except NotUnderstood:
        return signature

    fallback = forgotten(call.after_mistake or declared, codec)
    result = make_simplified_union(results) if results else fallback
    _conversions.check_result(result, call.read.checker, ctx.context, codec)
    anything = codec.instance("builtins.object")
    return signature.copy_modified(
        arg_types=[
            anything if index in call.checked else expand_type(formal, bounds)
            for index, formal in enumerate(signature.arg_types)
        ],
        ret_type=result,
        variables=[],
    )


def _run(hook: Hook, call: Call, declared: Type) -> _Outcome:
    outcome = _Outcome()
    call.restart()
    while call.next_case():
        try:
            result = hook(call)
        except ShapegradError as error:
            outcome.mistakes.append(error)
            call.checked.update(range(len(call.ctx.args)))  # one mistake, one error
            continue
        outcome.successes += 1
        if call.is_own_case():
            result = declared if result is None else result
            outcome.results.append(
                call.codec.write_tensor(result) if isinstance(result, Static) else result
            )
    return outcome


def _after_mistake(hook: Hook, call: Call, declared: Type, outcome: _Outcome) -> list[Type]:
    """Reports the mistake, unless the code guards against it, and gives the results that remain."""
    error, context = outcome.mistakes[0], call.ctx.context
    results, is_excused = list[Type](), False
    if not is_collecting():  # a container's own call answers for those of its layers
        guards = Guards(call.read.checker, call.codec, start(context))
        is_excused = guards.excuses(error, some_fit=outcome.successes > 0)
        if is_excused:
            results = outcome.results
        elif is_excused := guards.may_pass(lambda: bool(_run(hook, call, declared).mistakes)):
            # The result may be used under either of two names that are equal here.
            with assuming(dict.fromkeys(guards.names, DYN)):
                results = _run(hook, call, declared).results
    report(call.ctx.api, error, context, is_excused=is_excused)
    return results


def forgotten(declared: Type, codec: Codec) -> Type:
    """A result after a mistake: nothing is known of its tensors, so they cause no more errors."""
    typ = get_proper_type(declared)
    if as_base(typ, _names.TENSOR):
        return codec.any_tensor()
    if isinstance(typ, TupleType):
        return typ.copy_modified(items=[forgotten(item, codec) for item in typ.items])
    if isinstance(typ, Instance) and typ.args:
        return typ.copy_modified(args=[forgotten(item, codec) for item in typ.args])
    return typ


def is_plain(ctx: SignatureContext) -> bool:
    """Whether each parameter's argument is evident: none is missing, unpacked or left over."""
    if isinstance(call := ctx.context, CallExpr):
        has_leftovers = len(call.args) > sum(map(len, ctx.args))
        if has_leftovers or any(kind.is_star() for kind in call.arg_kinds):
            return False
    kinds = ctx.default_signature.arg_kinds
    return all(given or not kind.is_required() for given, kind in zip(ctx.args, kinds, strict=True))
