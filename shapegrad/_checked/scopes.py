"""What the names and the type variables in an annotation refer to."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import typing
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, ForwardRef, TypeAlias, TypeVar, TypeVarTuple, get_args, get_origin

import typing_extensions

# The variables of a function or a class that a definition stands in. A function's frame is kept,
# since a forward reference names a variable that has no value yet.
Enclosing: TypeAlias = FrameType | Mapping[str, Any]

_ALIASES = typing_extensions.TypeAliasType, getattr(typing, "TypeAliasType", ())
_QUALIFIERS = typing.Annotated, typing.Final, typing.Required, typing.NotRequired
_QUALIFIERS += (typing_extensions.Annotated, typing_extensions.ReadOnly)


class UnresolvedError(Exception):
    """An annotation that cannot be evaluated at run time."""

    def __init__(self, cause: Exception) -> None:
        fix = "Write a shape as in Tensor[tuple[B, Literal[3], Mul[Literal[2], C]]]"
        if isinstance(cause, NameError):
            fix = "Define or import it before the first call, and outside `if TYPE_CHECKING`"
        super().__init__(f"its annotation cannot be evaluated: {cause}. {fix}")


def enclosing_scopes(code: CodeType, frame: FrameType | None) -> list[Enclosing]:
    """Those of the running frames in whose source this code is written, innermost first."""
    found: list[Enclosing] = []
    while frame is not None and frame.f_code.co_name != "<module>":
        if _contains(frame.f_code, code):
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                found.append(frame)
            elif not found:  # of the classes around a function, only the nearest is in scope
                found.append(frame.f_locals)
            code = frame.f_code
        frame = frame.f_back
    return found


def _contains(outer: CodeType, inner: CodeType) -> bool:
    codes = (x for x in outer.co_consts if isinstance(x, CodeType))
    return any(x is inner or _contains(x, inner) for x in codes)


def annotations_of(x: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(x, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(x)


def signature_of(function: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def is_alias(x: object) -> bool:
    """Whether a `type` statement made it."""
    return isinstance(x, _ALIASES)


@dataclasses.dataclass(frozen=True)
class Scope:
    """Where an annotation is written."""

    module: Mapping[str, Any]
    local: Mapping[str, Any]
    # The type arguments of the generic class or alias that it is in, each with its own scope.
    arguments: Mapping[Any, tuple[Any, Scope]] = dataclasses.field(default_factory=dict)
    open: tuple[object, ...] = ()  # the definitions that are being read, to find recursive ones

    @classmethod
    def of(cls, function: Any, enclosing: Sequence[Enclosing]) -> Scope:
        outer: list[Any] = [dict(x.f_locals) if isinstance(x, FrameType) else x for x in enclosing]
        own = _by_name(getattr(function, "__type_params__", ()))
        module: dict[str, Any] = function.__globals__
        owner: Any = None  # a method may be decorated after its class is made
        for name in function.__qualname__.split(".")[:-1]:
            owner = module.get(name) if owner is None else getattr(owner, name, None)
        return cls(module, ChainMap(own, *outer, _by_name(getattr(owner, "__type_params__", ()))))

    def entered(self, definition: Any, given: Sequence[Any], use_defaults: bool = True) -> Scope:
        """The scope inside a generic class or alias that has these type arguments here."""
        own = getattr(definition, "__type_params__", ())
        module, local = self.module, self.local
        if definition.__module__ != module.get("__name__"):
            module, local = getattr(sys.modules.get(definition.__module__), "__dict__", {}), {}
        members = vars(definition) if isinstance(definition, type) else {}
        nested = {name: x for name, x in members.items() if isinstance(x, type)}
        arguments: dict[Any, tuple[Any, Scope]] = {}
        names: Any = _by_name(own), nested, local, {definition.__name__: definition}
        inner = Scope(module, ChainMap(*names), arguments, (*self.open, definition))
        variables, rest = own or getattr(definition, "__parameters__", ()), list(given)
        for position, variable in enumerate(variables):
            if isinstance(variable, TypeVarTuple):
                count = max(len(rest) - (len(variables) - position - 1), 0)
                run: Any = tuple(rest[:count]) if given else (Any, ...)
                arguments[variable], rest = (tuple[run], self), rest[count:]
            elif rest:
                arguments[variable] = rest.pop(0), self
            else:
                default = getattr(variable, "__default__", typing_extensions.NoDefault)
                has_default = use_defaults and default is not typing_extensions.NoDefault
                arguments[variable] = default if has_default else Any, inner
        return inner

    def ancestors(self, cls: type) -> Iterator[tuple[type, Scope]]:
        """The class that this is the scope of, and then each of its bases with its own."""
        yield cls, self
        for base in vars(cls).get("__orig_bases__", cls.__bases__):
            origin = get_origin(base) or base
            if isinstance(origin, type) and origin is not typing.Generic:
                yield from self.entered(origin, get_args(base)).ancestors(origin)

    def written(self, annotation: Any) -> Any:
        """The annotation without quotes and without qualifiers such as `Annotated`."""
        while True:
            if isinstance(annotation, str | ForwardRef):
                annotation = self._evaluated(text_of(annotation))
            elif any(get_origin(annotation) is x for x in _QUALIFIERS):
                annotation = get_args(annotation)[0]
            else:
                return annotation

    def resolved(self, annotation: Any) -> tuple[Any, Scope]:
        """What it stands for, through type arguments and aliases, and where that is written."""
        annotation = self.written(annotation)
        if isinstance(annotation, TypeVar | TypeVarTuple) and annotation in self.arguments:
            argument, scope = self.arguments[annotation]
            return scope.resolved(argument)
        if is_alias(alias := get_origin(annotation) or annotation):
            try:
                value = alias.__value__
            except NameError as error:
                raise UnresolvedError(error) from None
            return self.entered(alias, get_args(annotation)).resolved(value)
        return annotation, self

    def _evaluated(self, text: str) -> Any:
        source = f"({text},)[0]" if text.startswith("*") else f"({text})"
        spaces: Any = self.local, self.module
        try:
            # With this module's name, `sg.compile` knows that the code is none of the user's.
            return eval(source, {"__name__": __name__}, ChainMap(*spaces))
        except Exception as error:
            raise UnresolvedError(error) from None


def text_of(annotation: str | ForwardRef) -> str:
    return annotation if isinstance(annotation, str) else annotation.__forward_arg__


def _by_name(variables: Sequence[Any]) -> dict[str, Any]:
    return {x.__name__: x for x in variables}
