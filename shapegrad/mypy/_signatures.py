"""Calls of any other function or module whose signature has tensors in it, the user's above all.

The plugin solves the type variables itself. mypy would widen `64` to `int`, let the expected
type leak into the arguments, and word a wrong shape as two long types.
"""

from mypy.expandtype import expand_type, freshen_function_type_vars
from mypy.plugin import MethodSigContext
from mypy.subtypes import is_equivalent, is_subtype
from mypy.typeops import bind_self
from mypy.types import (
    CallableType,
    Instance,
    NoneType,
    ProperType,
    Type,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from shapegrad._rules import shapes
from shapegrad._rules.errors import DeviceError, DTypeError, ShapeError, ShapegradError, TapeError
from shapegrad._rules.symbols import Dim, differ
from shapegrad.mypy import _constants, _conversions, _names
from shapegrad.mypy._annotations import is_size_variable, normalised
from shapegrad.mypy._apply import forgotten, is_plain
from shapegrad.mypy._call import Call, SignatureContext
from shapegrad.mypy._codec import Codec, as_base, is_assumed, label, read_dim, read_shape
from shapegrad.mypy._guards import Guards
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import infer
from shapegrad.mypy._places import start
from shapegrad.mypy._printed import mismatch
from shapegrad.mypy._relevance import concerns_sizes, concerns_tensors
from shapegrad.mypy._report import is_collecting, report
from shapegrad.mypy._solver import Solver

_PARTS = {"dtype": DTypeError, "device": DeviceError, "tape": TapeError}


def solve(ctx: SignatureContext, codec: Codec) -> CallableType:
    call = Call(ctx, codec)
    checker = call.read.checker
    if not is_plain(ctx) or not concerns_tensors(ctx.default_signature, checker):
        return ctx.default_signature
    solved, errors, some_fit = _solved(call)
    if not errors:
        _conversions.check_result(solved.ret_type, checker, ctx.context, codec)
        return solved
    if not call.may_not_happen():
        is_excused = False
        if not is_collecting():  # a container's own call answers for those of its layers
            guards = Guards(checker, codec, start(ctx.context))
            is_excused = guards.excuses(errors[0], some_fit) or guards.may_pass(
                lambda: bool(_solved(call)[1])
            )
        report(ctx.api, errors[0], ctx.context, is_excused=is_excused)
    return solved.copy_modified(ret_type=forgotten(solved.ret_type, codec))


def _solved(call: Call) -> tuple[CallableType, list[ShapegradError], bool]:
    """The call's signature, its mistakes, and whether each argument has a member that fits."""
    call.restart()
    ctx, codec = call.ctx, call.codec
    signature = freshen_function_type_vars(ctx.default_signature)
    solver = Solver(signature, codec)

    # The arguments that are checked here, and not by mypy.
    taken: list[tuple[int, Dim | Instance]] = []
    for index, (formal, given) in enumerate(zip(signature.arg_types, ctx.args, strict=True)):
        if len(given) == 1 and (size := solver.pin(formal, given[0], call)) is not None:
            taken.append((index, size))
        elif not given and signature.arg_kinds[index].is_optional() and is_size_variable(formal):
            size = _constants.default(call.read.checker, signature, signature.arg_names[index])
            solver.pin_default(formal, size)
            taken.append((index, size))
    for index, (formal, given) in enumerate(zip(signature.arg_types, ctx.args, strict=True)):
        if not concerns_sizes(formal):
            continue
        actuals = [_one_tensor(call.read.type_of(x), formal) for x in given]
        for actual in actuals:
            solver.match(formal, actual)
        declared = _declared_tensor(formal)
        if declared and all(as_base(x, declared.type.fullname) for x in actuals):
            members = [
                as_base(x, _names.TENSOR) for argument in given for x in call.options(argument)
            ]
            taken += [(index, x) for x in members if x is not None]

    solution = solver.solution()
    solved = get_proper_type(normalised(expand_type(signature, solution), codec))
    assert isinstance(solved, CallableType)
    name = (signature.name or "call").removeprefix("__call__ of ").split(" of ")[0]
    errors, fitting = [], set()
    for index, value in taken:
        op = f"{name}: argument {signature.arg_names[index] or index + 1}"
        try:
            _check(op, solved.arg_types[index], value, solver)
            fitting.add(index)
        except ShapegradError as error:
            errors.append(error)

    anything, relaxed = codec.instance("builtins.object"), {index for index, _ in taken}
    solved = solved.copy_modified(
        arg_types=[anything if index in relaxed else x for index, x in enumerate(solved.arg_types)],
        variables=[v for v in signature.variables if v.id not in solution],
    )
    return solved, errors, fitting == relaxed


def _one_tensor(actual: ProperType, formal: Type) -> Type:
    """A union of tensors binds what its members share."""
    if isinstance(actual, UnionType) and is_subtype(NoneType(), formal):
        given = [x for x in actual.items if not isinstance(get_proper_type(x), NoneType)]
        actual = get_proper_type(UnionType.make_union(given))
    return widened(actual)


def _declared_tensor(formal: Type) -> Instance | None:
    """The tensor that a parameter takes, also if it is optional."""
    formal = get_proper_type(formal)
    options = map(get_proper_type, formal.items if isinstance(formal, UnionType) else [formal])
    tensors = [x for x in options if isinstance(x, Instance) and x.type.has_base(_names.TENSOR)]
    return tensors[0] if len(tensors) == 1 else None


def _tensor(typ: Type) -> Instance:
    tensor = as_base(typ, _names.TENSOR)
    assert tensor is not None
    return tensor


def _check(op: str, solved: Type, value: Dim | Instance, solver: Solver) -> None:
    if not isinstance(value, Instance):
        if differ(read_dim(solved), value):
            raise ShapeError(f"{op}: expected size {read_dim(solved)}, got {value}")
        return
    declared = _declared_tensor(solved)
    assert declared is not None
    wanted, got = _tensor(declared).args, _tensor(normalised(value, solver.codec)).args
    infer(shapes.expected, op, read_shape(got[0]), read_shape(wanted[0]))
    for part, expected, found in zip(_PARTS, wanted[1:], got[1:], strict=True):
        expected = get_proper_type(expected)
        if isinstance(expected, TypeVarType) and solver.is_variable(expected):
            expected = expected.upper_bound  # which is why it was left unsolved
        elif is_equivalent(expected, found) or is_assumed(expected) or is_assumed(found):
            continue
        raise _PARTS[part](f"{op}: {mismatch(part, label(expected), label(found))}")


def bind_compiled(ctx: SignatureContext) -> CallableType:
    """A compiled method keeps its signature, less `self`. Annotations lose its type variables."""
    compiled = as_base(ctx.type, _names.COMPILED) if isinstance(ctx, MethodSigContext) else None
    function = get_proper_type(compiled.args[0]) if compiled else None
    if compiled is None or not isinstance(function, CallableType) or not ctx.args[0]:
        return ctx.default_signature
    instance = get_proper_type(ctx.api.get_expression_type(ctx.args[0][0]))
    bound = function if isinstance(instance, NoneType) else bind_self(function, instance)
    return ctx.default_signature.copy_modified(ret_type=compiled.copy_modified(args=[bound]))
