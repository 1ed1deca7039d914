"""The patterns of one function's arguments and result."""

from __future__ import annotations

import inspect
import typing
from inspect import Parameter
from typing import Any, get_args, get_origin

import typing_extensions

from shapegrad._checked.bindings import Bindings
from shapegrad._checked.parsing import Parser
from shapegrad._checked.patterns import Pattern
from shapegrad._checked.scopes import (
    Enclosing,
    Scope,
    UnresolvedError,
    annotations_of,
    signature_of,
)
from shapegrad._rules.errors import warn


class Signature:
    def __init__(self, function: Any, enclosing: list[Enclosing]) -> None:
        defined = inspect.unwrap(function)
        self._name: str = defined.__qualname__.rpartition("<locals>.")[2]
        scope, parser = Scope.of(defined, enclosing), Parser(self._name)
        self._signature, annotations = signature_of(function), annotations_of(defined)
        for _ in range(2):  # the first reading finds the names that are sizes
            parsed = [(x, _parsed(x, parser, scope)) for x in self._signature.parameters.values()]
            self._result = parser.parse("the result", annotations.get("return"), scope)
        self._arguments = [(x, pattern) for x, pattern in parsed if pattern is not None]
        for subject, cause in parser.unresolved.items():
            warn(f"checked: {self._name}: {subject} is not checked: {cause}")

    def match_arguments(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Bindings:
        bound = Bindings(self._name)
        try:
            call = self._signature.bind(*args, **kwargs)
        except TypeError:
            return bound  # the call itself refuses a missing or a surplus argument
        call.apply_defaults()
        for parameter, pattern in self._arguments:
            value = call.arguments[parameter.name]
            if value is not None or parameter.default is not None:  # as in `mask: Tensor = None`
                pattern.match(value, f"argument {parameter.name}", bound)
        bound.settle()
        return bound

    def match_result(self, result: object, bound: Bindings) -> None:
        if self._result is not None:
            self._result.match(result, "result", bound)
            bound.settle()


def _parsed(parameter: Parameter, parser: Parser, scope: Scope) -> Pattern | None:
    """For `*args` and `**kwargs`, it is the pattern of the whole tuple or dict."""
    annotation: Any = parameter.annotation
    subject = f"argument {parameter.name}"
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        try:
            annotation = scope.written(annotation)
        except UnresolvedError:
            return parser.parse(subject, annotation, scope)  # which notes why
        is_unpacked = get_origin(annotation) in (typing.Unpack, typing_extensions.Unpack)
        if parameter.kind is Parameter.VAR_KEYWORD:
            annotation = get_args(annotation)[0] if is_unpacked else dict[str, annotation]
        elif is_unpacked or getattr(annotation, "__unpacked__", False):
            annotation = tuple[annotation]
        else:
            annotation = tuple[annotation, ...]
    return parser.parse(subject, annotation, scope)
