"""The patterns of a value: a tensor, a size, and the containers and unions that hold them."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Sequence, ValuesView
from dataclasses import dataclass
from types import MappingProxyType, NoneType
from typing import Any

from shapegrad._backends.devices import Cpu, device_of
from shapegrad._checked.bindings import Bindings, Place, place_name, value_name
from shapegrad._checked.sizes import Shape, Site, Size
from shapegrad._core.context import context
from shapegrad._core.status import HIGHER_ORDER
from shapegrad._core.tape import operations
from shapegrad._core.value import Value, type_name
from shapegrad._rules.dtypes import f32
from shapegrad._rules.errors import DeviceError, DTypeError, ShapeError, ShapegradError, TapeError
from shapegrad._rules.symbols import Symbolic
from shapegrad._types.tapes import NoneTape, OwnedTape
from shapegrad.nn._with_parameters import StandIn

_MISSING = object()
_ERRORS = {"dtype": DTypeError, "device": DeviceError, "tape": TapeError}
_DEFAULTS = f32, Cpu, NoneTape
# To read the items of any other container could use them up, or load them from a file.
_IN_MEMORY = list, tuple, deque, set, frozenset, ValuesView, dict, MappingProxyType


class Pattern:
    """What an annotation asks of a value. A union picks among its members by `takes`."""

    cls: Any

    def takes(self, value: object) -> bool:
        return isinstance(value, self.cls)

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"a {self.cls.__name__}"

    def wrong_type(self, value: object, place: Place, bound: Bindings) -> DTypeError:
        return DTypeError(bound.message(place, str(self), type_name(value)))


@dataclass
class Component(Pattern):
    """A dtype, a device or a tape. As a pattern, it is an argument such as `dtype: type[E]`."""

    kind: str
    classes: tuple[type, ...]
    variable: Any = None

    def takes(self, value: object) -> bool:
        return issubclass(_class_of(value), self.classes)

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if not self.fits(_class_of(value), place, bound):
            raise self.error(_class_of(value), place, bound)

    def fits(self, found: type, place: Place, bound: Bindings) -> bool:
        if self.variable in bound.values:
            return bound.values[self.variable][0] is found
        if not issubclass(found, self.classes):
            return False
        if self.variable is not None:
            bound.values[self.variable] = found, place, None
        return True

    def error(self, found: type, place: Place, bound: Bindings) -> ShapegradError:
        expected, note = " | ".join(map(value_name, self.classes)), ""
        if self.variable in bound.values:
            expected, note = self.variable.__name__, bound.origins([self.variable])
        elif self.variable is None and len(self.classes) == 1 and self.classes[0] in _DEFAULTS:
            note = f"to take others, give the annotation a {self.kind} variable"
        text = bound.message(place, f"{self.kind} {expected}", value_name(found), note)
        return _ERRORS[self.kind](text)

    def __str__(self) -> str:
        return f"a {self.kind}"


def _class_of(value: object) -> type:
    return value if isinstance(value, type) else type(value)


@dataclass
class TensorPattern(Pattern):
    """A component that is `None` may be anything."""

    cls: Any
    shape: Shape
    dtype: Component | None
    device: Component | None
    tape: Component | None

    def takes(self, value: object) -> bool:
        """A transform, or `with_parameters`, passes other tensors for parameters and buffers."""
        if isinstance(value, self.cls) or type(value) is StandIn:
            return True
        return context.is_transformed and isinstance(value, Value)

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if not self.takes(value):
            raise self.wrong_type(value, place, bound)
        spec = value._spec
        self.shape.match(spec.shape, place, bound)
        if self.dtype is not None:
            self.dtype.match(spec.dtype, place, bound)
        if self.device is not None:
            self.device.match(_device_class(spec.backend), place, bound)
        if (part := self.tape) is not None:
            tape: type = NoneTape
            if value._status.is_taped:
                tape, bound.traced = OwnedTape, value
            if not part.fits(tape, place, bound) and not _is_traced_unseen(bound.traced, part):
                raise part.error(tape, place, bound)


@functools.cache
def _device_class(backend: Any) -> type:
    return type(device_of(backend))


def _is_traced_unseen(traced: Value | None, tape: Component) -> bool:
    """Whether the mismatch may come from tracing that no type shows: that of a transform, of a
    backward pass that records itself, or of the tensors given to `with_parameters`."""
    if not issubclass(NoneTape, tape.classes):
        return False
    if context.is_transformed or context.grad_mode is HIGHER_ORDER:
        return True
    head = None if traced is None else traced._node
    return any(node.name == "with_parameters" for node in operations(head))


@dataclass
class SizeValue(Pattern):
    """An int that is annotated as a size."""

    size: Size

    def takes(self, value: object) -> bool:
        return _is_size(value)

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if not _is_size(value):
            raise self.wrong_type(value, place, bound)
        self.size.match(_as_size(value), Site(place, None, self.size, value), bound)

    def __str__(self) -> str:
        return f"an int for the size {self.size}"


@dataclass
class ShapeValue(Pattern):
    """A tuple of ints that is annotated with the variable of a shape."""

    shape: Shape

    def takes(self, value: object) -> bool:
        return isinstance(value, tuple) and all(map(_is_size, value))

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if not self.takes(value):
            raise self.wrong_type(value, place, bound)
        self.shape.match(tuple(map(_as_size, value)), place, bound)

    def __str__(self) -> str:
        return f"a tuple of ints for the shape {self.shape}"


def _is_size(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, Value)


def _as_size(value: Any) -> Any:
    return value if isinstance(value, Symbolic) else operator.index(value)


@dataclass
class Items(Pattern):
    """A container whose items, or whose values if it is a mapping, all have one pattern."""

    cls: Any
    item: Pattern
    is_mapping: bool = False

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if not isinstance(value, self.cls):
            raise self.wrong_type(value, place, bound)
        if isinstance(value, _IN_MEMORY):
            items: Any = value
            for key, item in items.items() if self.is_mapping else enumerate(items):
                self.item.match(item, (place, "[{!r}]", key), bound)


@dataclass
class Positions(Pattern):
    """A tuple. The item at `run`, if there is one, is for any number of positions."""

    items: Sequence[Pattern | None]
    run: int | None
    cls = tuple

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if not isinstance(value, tuple):
            raise self.wrong_type(value, place, bound)
        items, at = self.items, self.run
        if at is not None:
            items = [*items[:at], *[items[at]] * (len(value) - len(items) + 1), *items[at + 1 :]]
        if len(value) != len(items):
            expected = f"a tuple of length {len(items)}{'' if at is None else ' or more'}"
            raise ShapeError(bound.message(place, expected, f"one of length {len(value)}"))
        for index, pattern in enumerate(items):
            if pattern is not None:
                pattern.match(value[index], (place, "[{}]", index), bound)


@dataclass
class Fields(Pattern):
    """A dataclass, a named tuple or a typed dict. A field that is not set is passed over."""

    cls: Any
    fields: dict[str, Pattern]

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if not isinstance(value, self.cls):
            raise self.wrong_type(value, place, bound)
        read: Any = dict.get if self.cls is dict else getattr
        step = "[{!r}]" if self.cls is dict else ".{}"
        for name, pattern in self.fields.items():
            if (field := read(value, name, _MISSING)) is not _MISSING:
                pattern.match(field, (place, step, name), bound)


@dataclass
class Union(Pattern):
    """`others` are the classes of the members that hold no tensor and no size."""

    options: Sequence[Pattern]
    others: tuple[type, ...]

    def takes(self, value: object) -> bool:
        return isinstance(value, self.others) or any(x.takes(value) for x in self.options)

    def match(self, value: Any, place: Place, bound: Bindings) -> None:
        if value is None and NoneType in self.others:
            return
        options = [x for x in self.options if x.takes(value)]
        if not options:
            if all(x is NoneType for x in self.others):
                raise self.wrong_type(value, place, bound)
        elif len(options) == 1 and not isinstance(value, self.others):
            options[0].match(value, place, bound)
        else:
            bound.choices += (functools.partial(self._choose, options, value, place),)

    def _choose(self, options: list[Pattern], value: object, place: Place, bound: Bindings) -> bool:
        errors = []
        for option in options:
            if (error := bound.attempt(functools.partial(option.match, value, place))) is None:
                return True
            errors.append(error)
        if isinstance(value, self.others):
            return True
        lines = (str(x).removeprefix(f"{bound.function}: ") for x in errors)
        title = f"{bound.function}: {place_name(place)} fits no member of its union:"
        raise type(errors[0])("\n  ".join([title, *lines]))

    def __str__(self) -> str:
        names = [*map(str, self.options), *(["None"] if NoneType in self.others else [])]
        return " or ".join(dict.fromkeys(names))
