"""Runs the library's own code on what the checker knows of its arguments, with no data.

An argument is a plain value, a symbolic size, a tuple of arguments, or one of the classes below,
which stand for several values. The code runs on each combination of those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from mypy.types import Type

from shapegrad._backends.backend import ANY_DEVICE, Backend
from shapegrad._backends.cpu import CPU
from shapegrad._backends.devices import device_of
from shapegrad._core.abstract import abstract_tensor, evaluate_abstractly
from shapegrad._core.spec import spec_of
from shapegrad._core.status import TAPED
from shapegrad._core.tape import Node, ancestors
from shapegrad._rules.cases import Undecided, choose
from shapegrad._rules.dtypes import DType
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.mypy import _names
from shapegrad.mypy._call import NotUnderstood
from shapegrad.mypy._codec import ANY, Codec, Static, is_any, is_instance, label
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, agreed, longest_run

T = TypeVar("T")

_MAX_UNKNOWN_RANKS = 2  # beyond this many in one call, they are only tried as equal ranks


@dataclass(frozen=True)
class OneOf:
    options: tuple[Hashable, ...]


@dataclass(frozen=True)
class Repeated:
    """A list with these items, and any number more."""

    items: tuple[Hashable, ...]


@dataclass(frozen=True)
class Made:
    """The result of `make(*arguments)`, such as a slice or a layer."""

    make: Callable[..., object]
    arguments: tuple[Hashable, ...]


@dataclass(frozen=True)
class OnDevice:
    device: Type


class _Case:
    """One run. It turns arguments into values, and remembers what those stand for."""

    def __init__(self, longest: int, is_coupled: bool) -> None:
        self.shapes: list[tuple[Pattern, Shape]] = []
        self.devices: dict[Backend, Type] = {}
        self.tapes: dict[Node, Type] = {}
        self._longest = longest
        self._length = choose(range(longest + 1)) if is_coupled else None  # of each unknown run

    def value(self, x: Any) -> Any:
        match x:
            case Static():
                return self._tensor(x)
            case Pattern():
                cases = _cases(x, self._longest)
                is_free = self._length is None or not x.has_unknown_rank
                self.shapes.append((x, choose(cases) if is_free else cases[self._length or 0]))
                return self.shapes[-1][1]
            case OneOf(options):
                if not options:
                    raise Undecided
                return self.value(choose(options))
            case Repeated(items):
                return list(self.value(items)) * choose([1, 2])
            case Made(make, arguments):
                return make(*self.value(arguments))
            case OnDevice(device):
                return device_of(self._backend(device))
            case tuple():
                return tuple(map(self.value, x))
        return x

    def _tensor(self, x: Static) -> AnyTensor:
        tensor = abstract_tensor(spec_of(self.value(x.shape), x.dtype, self._backend(x.device)))
        if not is_instance(x.tape, _names.NONE_TAPE):
            tensor._status, tensor._node = TAPED, Node(())
            self.tapes[tensor._node] = x.tape
        return tensor

    def _backend(self, device: Type) -> Backend:
        is_default = is_instance(device, _names.CPU)
        backend = ANY_DEVICE if is_any(device) else CPU if is_default else _named(label(device))
        self.devices[backend] = device
        return backend

    def tape_of(self, x: AnyTensor, codec: Codec) -> Type:
        """The tape type of a result, from those of the inputs that went into it."""
        tapes = [self.tapes[node] for node in ancestors(x._node) if node in self.tapes]
        if (
            x._status.is_taped
            and tapes
            and not any(is_instance(t, _names.OWNED_TAPE) for t in tapes)
        ):
            return _same(tapes, ANY)
        return codec.instance(_names.OWNED_TAPE if x._status.is_taped else _names.NONE_TAPE)


_cases = functools.lru_cache(maxsize=1024)(Pattern.cases)
_named = functools.cache(lambda name: Backend(name, None, ANY_DEVICE.to_host, {}))


def _patterns(x: object) -> Iterator[Pattern]:
    match x:
        case Pattern():
            yield x
        case Static(shape=shape):
            yield shape
        case OneOf(parts) | Repeated(parts) | Made(_, parts) | (tuple() as parts):
            for part in parts:
                yield from _patterns(part)


@functools.lru_cache(maxsize=1024)
def _outcomes(function: Callable[..., object], arguments: tuple[Hashable, ...], _: str) -> Any:
    """The last argument tells `1`, `1.0` and `True` apart, which are equal to the cache."""
    patterns = list(_patterns(arguments))
    is_coupled = sum(pattern.has_unknown_rank for pattern in patterns) > _MAX_UNKNOWN_RANKS

    def run() -> tuple[object, _Case]:
        case = _Case(longest_run(patterns), is_coupled)
        return function(*case.value(arguments)), case

    outcomes = evaluate_abstractly(run)
    mistake = outcomes.mistake()
    is_doubtful = is_coupled and isinstance(mistake, ShapeError)
    return outcomes.results, outcomes.is_complete, None if is_doubtful else mistake


def evaluate(
    codec: Codec, function: Callable[..., object], *arguments: Hashable
) -> Static | Type | None:
    """What all cases agree that `function(*arguments)` gives, or `None` if that is no tensor. It
    raises the library's own error if every case does."""
    results, is_complete, mistake = _outcomes(function, arguments, repr(arguments))
    if mistake is not None:
        raise mistake.with_traceback(None)
    if not results:
        raise NotUnderstood
    return _merged(results, is_complete, codec)


def _merged(
    results: Sequence[tuple[Any, _Case]], is_complete: bool, codec: Codec
) -> Static | Type | None:
    first = results[0][0]
    if any(isinstance(x, tuple) != isinstance(first, tuple) for x, _ in results):
        return ANY  # a flag that is not known decides how many results there are
    if isinstance(first, Tensor):
        devices = [case.devices.get(x._spec.backend) for x, case in results]
        return Static(
            _merged_shape(results, is_complete),
            _same([x.dtype for x, _ in results], DType),
            _same([codec.instance(_names.CPU) if x is None else x for x in devices], ANY),
            _same([case.tape_of(x, codec) for x, case in results], ANY),
        )
    if not isinstance(first, tuple):
        return None

    def written(parts: Sequence[tuple[Any, _Case]]) -> Type:
        part = _merged(parts, is_complete, codec)
        return codec.write_tensor(part) if isinstance(part, Static) else part or ANY

    if any(len(x) != len(first) for x, _ in results):
        return codec.instance(
            "builtins.tuple", written([(y, case) for x, case in results for y in x])
        )
    items = [written([(x[at], case) for x, case in results]) for at in range(len(first))]
    return codec.write_record(f"{type(first).__module__}.{type(first).__name__}", items)


def _merged_shape(results: Sequence[tuple[AnyTensor, _Case]], is_complete: bool) -> Pattern:
    sources = [pattern for pattern, _ in results[0][1].shapes]
    shape = agreed([x.shape for x, _ in results], sources) if is_complete else ANY_SHAPE
    for source in sources if shape.has_unknown_rank else ():
        # Where an argument's shape always comes through whole, its pattern says more.
        if all((source, x.shape) in case.shapes for x, case in results):
            return source
    return shape


def _same(values: Sequence[T], otherwise: T) -> T:
    return values[0] if all(value == values[0] for value in values) else otherwise
