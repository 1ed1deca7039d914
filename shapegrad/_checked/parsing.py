"""From annotations to patterns. One that has no tensor and no size in it gives `None`."""

from __future__ import annotations

import collections
import dataclasses
import operator
import typing
from collections import abc
from collections.abc import Iterator, Sequence
from types import NoneType, UnionType
from typing import Any, ForwardRef, Literal, NewType, TypeVar, TypeVarTuple, get_args, get_origin

import typing_extensions

from shapegrad._backends.devices import Device
from shapegrad._checked import patterns, sizes
from shapegrad._checked.patterns import Pattern
from shapegrad._checked.scopes import Scope, UnresolvedError, annotations_of, is_alias, text_of
from shapegrad._checked.sizes import DYN, Run, Shape, Size
from shapegrad._core.value import Value
from shapegrad._rules.dtypes import DType
from shapegrad._tensor.tensor import Tensor
from shapegrad._types import dims
from shapegrad._types.annotations import DeviceT, DTypeT, ShapeT, TapeT
from shapegrad._types.tapes import Tape
from shapegrad.nn._state import State

_ARITHMETIC: dict[Any, tuple[str, Any]] = {
    dims.Add: ("+", operator.add),
    dims.Sub: ("-", operator.sub),
    dims.Mul: ("*", operator.mul),
    dims.Div: ("//", operator.floordiv),
}
_BASES: dict[str, type] = {"dtype": DType, "device": Device, "tape": Tape}
_COLLECTIONS = {list, set, frozenset, collections.deque, abc.Sequence, abc.MutableSequence}
_COLLECTIONS |= {abc.Collection, abc.Iterable, abc.Set, abc.ValuesView}
_MAPPINGS: set[type] = {dict, collections.OrderedDict, collections.defaultdict}
_MAPPINGS |= {abc.Mapping, abc.MutableMapping}
_OF_RANKS = get_args(dims.Rank6)  # they are left in a `Rank2` that has no arguments

Item = tuple[Any, Scope, bool]  # of a tuple: its annotation, its scope, and whether it repeats


class Parser:
    """Reads the annotations of one function.

    An int that is annotated with a `NewType` may be an id and no size, so it counts only if that
    name is in a tensor's type too. `in_tensors` collects those, and a second reading uses them.
    """

    def __init__(self, function: str) -> None:
        self.function, self.subject = function, ""
        self.in_tensors: set[object] = set()
        self.unresolved: dict[str, str] = {}  # why each argument or field cannot be checked

    def parse(self, subject: str, annotation: Any, scope: Scope) -> Pattern | None:
        outer, self.subject = self.subject, subject
        try:
            return self._value(annotation, scope)
        except UnresolvedError as error:
            self.unresolved[subject] = str(error)
            return None
        finally:
            self.subject = outer

    def _value(self, annotation: Any, scope: Scope) -> Pattern | None:
        key = text_of(annotation) if isinstance(annotation, str | ForwardRef) else None
        written = scope.written(annotation)
        definition = get_origin(written) or written
        is_defined = is_alias(definition) or _is_record(definition)
        if key in scope.open or (is_defined and definition in scope.open):
            return None  # a recursive type is not checked inside itself
        if key is not None:
            scope = dataclasses.replace(scope, open=(*scope.open, key))
        if _is_size_variable(written):  # also where a type argument makes it a `Literal`
            size = self._size(written, scope, in_tensor=False)
            return None if size is DYN else patterns.SizeValue(size)
        resolved, inner = scope.resolved(written)
        return self._resolved_value(resolved, inner)

    def _resolved_value(self, annotation: Any, scope: Scope) -> Pattern | None:
        origin, args = get_origin(annotation) or annotation, get_args(annotation)
        if isinstance(annotation, TypeVar | NewType):
            return self._variable(annotation, scope)
        if origin in (typing.Union, UnionType):
            return self._union(args, scope)
        if not isinstance(origin, type):
            return None
        if issubclass(origin, Value):
            return self._tensor(Tensor if origin is Value else origin, args, scope)
        if origin in _ARITHMETIC:
            return patterns.SizeValue(self._size(annotation, scope, in_tensor=False))
        if origin is tuple:
            return self._tuple(annotation, scope)
        if origin is type and args:
            part = self._value(args[0], scope)
            return part if isinstance(part, patterns.Component) else None
        if args and (origin in _COLLECTIONS or origin in _MAPPINGS):
            item = self._value(args[-1], scope)
            return item and patterns.Items(origin, item, origin in _MAPPINGS)
        return self._record(origin, scope.entered(origin, args)) if _is_record(origin) else None

    def _variable(self, variable: Any, scope: Scope) -> Pattern | None:
        """A `TypeVar` or a `NewType` as the annotation of a value."""
        limit, inner = scope.resolved(_limit(variable))
        base = get_origin(limit) or limit
        if variable in self.in_tensors or _is_size_variable(variable):
            for kind, cls in _BASES.items():
                members = (x for x, _ in _members(limit, inner) if isinstance(x, type))
                if any(issubclass(x, cls) for x in members):
                    return self._component(kind, variable, scope)
            if base is tuple:
                return patterns.ShapeValue(self._shape(variable, scope))
            return patterns.SizeValue(self._size(variable, scope, in_tensor=False))
        return self._value(limit, inner)

    def _union(self, members: Sequence[Any], scope: Scope) -> Pattern | None:
        parsed = [(self._value(x, scope), x) for x in members]
        options = [pattern for pattern, _ in parsed if pattern]
        others = [x for pattern, x in parsed if not pattern]
        classes = tuple(_runtime_class(x) for other in others for x, _ in _members(other, scope))
        return patterns.Union(options, classes) if options else None

    def _tuple(self, annotation: Any, scope: Scope) -> Pattern | None:
        items = list(_items(annotation, scope))
        if any(isinstance(x, TypeVarTuple) and x in self.in_tensors for x, _, _ in items):
            return patterns.ShapeValue(self._shape(annotation, scope))
        parsed = [self._value(x, inner) for x, inner, _ in items]
        run = next((at for at, (_, _, repeats) in enumerate(items) if repeats), None)
        return patterns.Positions(parsed, run) if any(parsed) else None

    def _record(self, cls: Any, scope: Scope) -> Pattern | None:
        declared: dict[str, tuple[Any, Scope]] = {}
        for base, inner in scope.ancestors(cls):
            own = {name: (x, inner) for name, x in annotations_of(base).items()}
            # A typed dict repeats the keys of its bases, whose type arguments are theirs.
            declared = declared | own if typing_extensions.is_typeddict(cls) else own | declared
        if dataclasses.is_dataclass(cls):
            declared = {x.name: declared[x.name] for x in dataclasses.fields(cls)}
        parsed = {x: self.parse(f"the field {cls.__name__}.{x}", *declared[x]) for x in declared}
        fields = {name: pattern for name, pattern in parsed.items() if pattern}
        return patterns.Fields(_runtime_class(cls), fields) if fields else None

    # The components of a tensor's type

    def _tensor(self, cls: type, args: Sequence[Any], scope: Scope) -> Pattern:
        inner = dict(scope.entered(cls, args, use_defaults=bool(args)).ancestors(cls))[Tensor]
        options = [self._shape(x, where) for x, where in _members(ShapeT, inner)]
        dtype, device = (
            self._component("dtype", DTypeT, inner),
            self._component("device", DeviceT, inner),
        )
        # What stands in for a parameter may be traced.
        tape = None if issubclass(cls, State) else self._component("tape", TapeT, inner)
        tensors = [patterns.TensorPattern(cls, shape, dtype, device, tape) for shape in options]
        return tensors[0] if len(tensors) == 1 else patterns.Union(tensors, ())

    def _component(self, kind: str, annotation: Any, scope: Scope) -> patterns.Component | None:
        annotation, scope = scope.resolved(annotation)
        base, variable = _BASES[kind], annotation if isinstance(annotation, TypeVar) else None
        self.in_tensors.add(variable)
        members = _members(annotation if variable is None else _limit(variable), scope)
        classes = tuple(base if x is Any else x for x, _ in members)
        if not all(isinstance(x, type) and issubclass(x, base) for x in classes):
            raise self._invalid(annotation, kind, "write Tensor[tuple[...], DType, Device, Tape]")
        return (
            None
            if base in classes and not variable
            else patterns.Component(kind, classes, variable)
        )

    def _shape(self, annotation: Any, scope: Scope) -> Shape:
        written, scope = scope.resolved(annotation)
        annotation, variable = written, None
        if isinstance(written, TypeVar | NewType):
            self.in_tensors.add(variable := written)
            annotation, scope = scope.resolved(_limit(written))
        if annotation is Any:
            return Shape([Run()], variable)
        if (get_origin(annotation) or annotation) is not tuple:
            raise self._invalid(written, "shape", "write a tuple of sizes, as in tuple[B, C]")
        items: list[Size | Run] = []
        for item, inner, repeats in _items(annotation, scope):
            if isinstance(item, TypeVarTuple):
                self.in_tensors.add(item)
                items.append(Run(item))
            else:
                size = self._size(item, inner)
                items.append(Run(each=size) if repeats else size)
        if sum(isinstance(x, Run) for x in items) > 1:
            raise self._invalid(written, "shape", "only one of its parts may have any length")
        return Shape(items, variable)

    def _size(self, annotation: Any, scope: Scope, in_tensor: bool = True) -> Size:
        annotation, scope = scope.resolved(annotation)
        origin, args = get_origin(annotation), get_args(annotation)
        if any(annotation is x for x in (Any, int, *_OF_RANKS, *_ARITHMETIC)):
            return DYN
        if isinstance(annotation, TypeVar | NewType):
            self.in_tensors.update([annotation] * in_tensor)
            is_name = isinstance(annotation, NewType)
            limit = DYN if is_name else self._size(_limit(annotation), scope, in_tensor)
            return sizes.Named(annotation, limit)
        if origin in (Literal, typing_extensions.Literal) and all(type(x) is int for x in args):
            numbers = [sizes.Fixed(x) for x in args]
            return numbers[0] if len(numbers) == 1 else sizes.OneOf(numbers)
        if origin in (typing.Union, UnionType):
            return sizes.OneOf([self._size(x, scope, in_tensor) for x in args])
        if origin in _ARITHMETIC:
            left, right = (self._size(x, scope, in_tensor) for x in args)
            if isinstance(left, sizes.Operand) and isinstance(right, sizes.Operand):
                return sizes.Computed(*_ARITHMETIC[origin], left, right)
            return DYN
        fix = "write a Literal such as Literal[3], a NewType of int, a TypeVar or sg.Dyn"
        raise self._invalid(annotation, "size", fix)

    def _invalid(self, annotation: object, kind: str, fix: str) -> TypeError:
        return TypeError(
            f"checked: {self.function}: {annotation!r}, in the annotation of {self.subject}, "
            f"is not a {kind}: {fix}"
        )


def _limit(variable: Any) -> Any:
    """The type that every value of a `TypeVar` or a `NewType` has."""
    if isinstance(variable, NewType):
        return variable.__supertype__
    if variable.__constraints__:
        return typing.Union[variable.__constraints__]  # noqa: UP007
    return variable.__bound__ or Any


def _is_size_variable(annotation: object) -> bool:
    return isinstance(annotation, TypeVar) and annotation.__bound__ is int


def _is_record(cls: object) -> bool:
    if not isinstance(cls, type):
        return False
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or dataclasses.is_dataclass(cls) or typing_extensions.is_typeddict(cls)


def _members(annotation: Any, scope: Scope) -> Iterator[tuple[Any, Scope]]:
    """Those of a union, or else the annotation itself."""
    annotation, scope = scope.resolved(annotation)
    if get_origin(annotation) in (typing.Union, UnionType):
        for member in get_args(annotation):
            yield from _members(member, scope)
    else:
        yield annotation, scope


def _items(annotation: Any, scope: Scope) -> Iterator[Item]:
    """Those of a tuple type, with whatever is unpacked in it spelled out."""
    args = (Any, ...) if annotation in (tuple, typing.Tuple) else get_args(annotation)  # noqa: UP006
    if args[-1:] == (...,):
        yield args[0], scope, True
        return
    for arg in args:
        written = scope.written(arg)
        if get_origin(written) in (typing.Unpack, typing_extensions.Unpack):
            unpacked, inner = scope.resolved(get_args(written)[0])
            if isinstance(unpacked, TypeVarTuple):
                yield unpacked, inner, True
            else:
                yield from _items(unpacked, inner)
        elif getattr(written, "__unpacked__", False):
            yield from _items(written, scope)
        else:
            yield arg, scope, False


def _runtime_class(annotation: Any) -> type:
    """A class that `isinstance` takes, of which each value of the annotation is an instance."""
    cls = get_origin(annotation) or annotation
    if cls in (Literal, typing_extensions.Literal):
        return type(get_args(annotation)[0])
    if isinstance(cls, NewType):
        return _runtime_class(cls.__supertype__)
    if typing_extensions.is_typeddict(cls):
        return dict
    is_plain = isinstance(cls, type) and cls is not Any and not typing_extensions.is_protocol(cls)
    return NoneType if cls is None else cls if is_plain else object
