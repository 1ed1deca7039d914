"""Solving the type variables of a signature, from its arguments alone."""

from mypy.expandtype import expand_type
from mypy.nodes import Expression
from mypy.subtypes import is_subtype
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

from shapegrad._rules import symbols
from shapegrad._rules.symbols import Dim, Name, Polynomial
from shapegrad.mypy import _names
from shapegrad.mypy._annotations import is_size_variable, normalised
from shapegrad.mypy._call import Call
from shapegrad.mypy._codec import (
    ANY,
    ARITHMETIC,
    Codec,
    as_base,
    is_any,
    is_recursive,
    read_dim,
    read_shape,
)
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, Run
from shapegrad.mypy._relevance import has_sizes


class Solver:
    """Binds each variable to the first thing that it meets, unless that is unknown."""

    def __init__(self, signature: CallableType, codec: Codec) -> None:
        self.codec = codec
        self._variables = {variable.id for variable in signature.variables}
        self._known: dict[TypeVarId, Type] = {}
        self._fallbacks: dict[TypeVarId, Type] = {}
        # Each declared size, such as `2 * C`, and its value.
        self._equations: list[tuple[Dim, Dim]] = []

    def solution(self) -> dict[TypeVarId, Type]:
        for formal, size in self._equations * 2:  # again, as one may supply what another lacks
            rest = self._substituted(formal, self._known)
            match [name for name in symbols.names(rest) if self.is_variable(name.key)]:
                case [Name(key=TypeVarType() as variable) as name]:
                    value = symbols.solve(rest, name, size)
                    if value is not None:  # one that does not fit stays a name, for the message
                        found = {variable.id: self.codec.write_dim(value)}
                        fits = self._substituted(rest, found) == size and not symbols.is_negative(
                            value
                        )
                        self._bind(variable, found[variable.id] if fits else variable)
        return self._fallbacks | self._known

    def _substituted(self, size: Dim, values: dict[TypeVarId, Type]) -> Dim:
        return read_dim(expand_type(self.codec.write_dim(size), values))

    def is_variable(self, typ: object) -> bool:
        return isinstance(typ, TypeVarLikeType) and typ.id in self._variables

    def pin(self, formal: Type, argument: Expression, call: Call) -> Dim | None:
        """Binds a size that is passed as a number, and gives it."""
        formal = get_proper_type(formal)
        is_computed = isinstance(formal, Instance) and formal.type.fullname in ARITHMETIC
        if not (is_size_variable(formal) or is_computed):
            return None
        given = call.read.type_of(argument)
        if not is_any(given) and not as_base(given, "builtins.int"):
            return None
        size = call.read.size(argument)
        self._match_size(read_dim(formal), size)
        return size

    def pin_default(self, formal: Type, size: Dim) -> None:
        self._match_size(read_dim(formal), size)

    def match(self, formal: Type, actual: Type) -> None:
        """Binds what stands in a tensor, a module or a configuration, also inside containers."""
        if is_recursive(formal) or is_recursive(actual):
            return
        formal, actual = get_proper_type(formal), widened(get_proper_type(actual))
        match formal:
            case UnionType(items=options):
                for option in options:
                    self.match(option, actual)
            case TupleType(items=items) if isinstance(actual, TupleType) and len(items) == len(
                actual.items
            ):
                for pair in zip(items, actual.items, strict=True):
                    self.match(*pair)
            case Instance() if tensor := as_base(formal, _names.TENSOR):
                if given := as_base(actual, _names.TENSOR):
                    self._match_tensor(tensor, given)
            case Instance(args=items) if given := as_base(actual, formal.type.fullname):
                for item, value in zip(items, given.args, strict=False):
                    if has_sizes(formal.type) and self.is_variable(item):
                        self._bind(item, normalised(value, self.codec, in_tensor=True))
                    else:
                        self.match(item, value)

    def _match_tensor(self, declared: Instance, actual: Instance) -> None:
        shape, *parts = (normalised(x, self.codec, in_tensor=True) for x in actual.args)
        self._match_shape(read_shape(declared.args[0]), read_shape(shape))
        for variable in get_all_type_vars(declared.args[0]):
            if self.is_variable(variable):
                is_run = isinstance(variable, TypeVarTupleType)
                self._fallbacks.setdefault(
                    variable.id, self.codec.write_shape(ANY_SHAPE) if is_run else ANY
                )
        for formal, given in zip(declared.args[1:], parts, strict=True):
            self._bind(get_proper_type(formal), given)

    def _match_shape(self, declared: Pattern, actual: Pattern) -> None:
        formals, given = list(declared.items), list(actual.items)
        for end in (-1, 0):  # sizes pair up from either end, as far as a run
            while formals and given:
                formal, size = formals[end], given[end]
                if isinstance(formal, Run) or isinstance(size, Run):
                    break
                del formals[end], given[end]
                self._match_size(formal, size)
        rest = Pattern(tuple(given))
        match formals:
            case [Run(key=TypeVarLikeType() as variable)] if rest != ANY_SHAPE:
                self._bind(variable, self.codec.write_shape(rest))

    def _match_size(self, formal: Dim, size: Dim) -> None:
        written = self.codec.write_dim(formal)
        if isinstance(written, TypeVarType):
            self._bind(written, self.codec.write_dim(size))
        elif isinstance(formal, Polynomial):
            self._equations.append((formal, size))
            for name in symbols.names(formal):  # which the equations may not decide
                if isinstance(name.key, TypeVarType):
                    self._bind(name.key, ANY)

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
