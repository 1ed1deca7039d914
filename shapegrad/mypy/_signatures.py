"""Calls of any other function or module whose signature has tensors in it, the user's above all.

The plugin solves the type variables itself. mypy would widen `64` to `int`, let the expected
type leak into the arguments, and word a wrong shape as two long types.
"""

from mypy.expandtype import expand_type, freshen_function_type_vars
from mypy.nodes import Expression
from mypy.subtypes import is_equivalent, is_subtype
from mypy.typeops import get_all_type_vars
from mypy.types import (
    CallableType,
    Instance,
    TupleType,
    Type,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapegradError
from shapegrad._rules.symbols import differ
from shapegrad.mypy import _names
from shapegrad.mypy._annotations import is_tensor_or_module, normalised
from shapegrad.mypy._call import Call, SignatureContext, forgotten, is_plain
from shapegrad.mypy._codec import (
    ANY,
    Codec,
    as_base,
    is_any,
    is_instance,
    is_recursive,
    label,
    read_dim,
    read_shape,
)
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, Run, infer
from shapegrad.mypy._report import report


def mentions_tensors(typ: Type | None) -> bool:
    if is_recursive(typ):
        return False
    match get_proper_type(typ):
        case Instance() as t:
            return is_tensor_or_module(t) or any(map(mentions_tensors, t.args))
        case TupleType(items=items) | UnionType(items=items):
            return any(map(mentions_tensors, items))
        case CallableType() as t:
            return any(map(mentions_tensors, [t.ret_type, *t.arg_types]))
    return False


def solve(ctx: SignatureContext, codec: Codec) -> CallableType:
    if not mentions_tensors(ctx.default_signature) or not is_plain(ctx):
        return ctx.default_signature
    signature = freshen_function_type_vars(ctx.default_signature)
    call, solver = Call(ctx, codec), _Solver(signature, codec)

    relaxed: dict[int, Type] = {}
    tensors: list[tuple[int, Instance, Instance]] = []
    for index, (formal, given) in enumerate(zip(signature.arg_types, ctx.args, strict=True)):
        if len(given) == 1 and solver.pin(formal, given[0], call):
            relaxed[index] = codec.instance("builtins.int")
        elif given and (declared := _declared_tensor(formal)):
            actuals = [widened(call.type_of(expression)) for expression in given]
            if all(as_base(actual, declared.type.fullname) for actual in actuals):
                relaxed[index] = codec.instance("builtins.object")
                tensors += [(index, _tensor(declared), _tensor(actual)) for actual in actuals]
    for _, declared, actual in tensors:
        solver.match(declared, actual)

    solution = solver.solution()
    solved = get_proper_type(normalised(expand_type(signature, solution), codec))
    assert isinstance(solved, CallableType)
    result = solved.ret_type
    for index, declared, actual in tensors:
        name = (signature.name or "call").removeprefix("__call__ of ").split(" of ")[0]
        op = f"{name}: argument {signature.arg_names[index] or index + 1}"
        try:
            _check(op, _tensor(expand_type(declared, solution)), actual, solver)
        except ShapegradError as error:
            report(ctx.api, str(error), ctx.context)
            result = forgotten(result, codec)
            break
    return solved.copy_modified(
        arg_types=[relaxed.get(index, typ) for index, typ in enumerate(solved.arg_types)],
        ret_type=result,
        variables=[v for v in signature.variables if v.id not in solution],
    )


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


def _check(op: str, declared: Instance, actual: Instance, solver: "_Solver") -> None:
    wanted, got = (_tensor(normalised(x, solver.codec)).args for x in (declared, actual))
    infer(shapes.expected, op, read_shape(got[0]), read_shape(wanted[0]))
    for part, expected, found in zip(("dtype", "device", "tape"), wanted[1:], got[1:], strict=True):
        expected = get_proper_type(expected)
        if isinstance(expected, TypeVarType) and solver.is_variable(expected):
            expected = expected.upper_bound  # which is why it was left unsolved
        elif is_equivalent(expected, found):
            continue
        raise ShapegradError(f"{op}: expected {part} {label(expected)}, got {label(found)}")


class _Solver:
    """Binds each variable to the first thing that it meets, unless that is unknown."""

    def __init__(self, signature: CallableType, codec: Codec) -> None:
        self.codec = codec
        self._variables = {variable.id for variable in signature.variables}
        self._known: dict[TypeVarId, Type] = {}
        self._fallbacks: dict[TypeVarId, Type] = {}

    def solution(self) -> dict[TypeVarId, Type]:
        return self._fallbacks | self._known

    def is_variable(self, typ: object) -> bool:
        return isinstance(typ, TypeVarLikeType) and typ.id in self._variables

    def pin(self, formal: Type, argument: Expression, call: Call) -> bool:
        """Binds a size that is passed as a number."""
        formal = get_proper_type(formal)
        if not isinstance(formal, TypeVarType) or not self.is_variable(formal):
            return False
        if not is_instance(formal.upper_bound, "builtins.int"):
            return False
        size = call.evaluate(argument)
        if differ(size, read_dim(self._known.get(formal.id, ANY))):
            return False
        self._bind(formal, self.codec.write_dim(size))
        return True

    def match(self, declared: Instance, actual: Instance) -> None:
        actual = _tensor(normalised(actual, self.codec))
        self._match_shape(read_shape(declared.args[0]), read_shape(actual.args[0]))
        for variable, unknown in _unknowns(declared.args[0], self._variables, self.codec).items():
            self._fallbacks.setdefault(variable, unknown)  # as for one only seen inside a `Mul`
        for formal, given in zip(declared.args[1:], actual.args[1:], strict=True):
            self._bind(get_proper_type(formal), given)

    def _match_shape(self, declared: Pattern, actual: Pattern) -> None:
        formals, given = list(declared.items), list(actual.items)
        for end in (-1, 0):  # sizes pair up from either end, as far as a run
            while formals and given:
                formal, size = formals[end], given[end]
                if isinstance(formal, Run) or isinstance(size, Run):
                    break
                del formals[end], given[end]
                self._bind(self.codec.write_dim(formal), self.codec.write_dim(size))
        rest = Pattern(tuple(given))
        match formals:
            case [Run(key=TypeVarLikeType() as variable)] if rest != ANY_SHAPE:
                self._bind(variable, self.codec.write_shape(rest))

    def _bind(self, variable: Type, value: Type) -> None:
        if not isinstance(variable, TypeVarLikeType) or not self.is_variable(variable):
            return
        if isinstance(variable, TypeVarTupleType):
            if isinstance(value, TypeVarType):  # a whole shape cannot be unpacked
                return
        elif not _allows(variable, value):
            return
        bindings = self._fallbacks if is_any(value) else self._known
        bindings.setdefault(variable.id, value)


def _allows(variable: TypeVarLikeType, value: Type) -> bool:
    if isinstance(variable, TypeVarType) and variable.values:
        return any(is_subtype(value, option) for option in variable.values)
    return is_subtype(value, variable.upper_bound)


def _unknowns(typ: Type, variables: set[TypeVarId], codec: Codec) -> dict[TypeVarId, Type]:
    return {
        v.id: codec.write_shape(ANY_SHAPE) if isinstance(v, TypeVarTupleType) else ANY
        for v in get_all_type_vars(typ)
        if v.id in variables
    }
