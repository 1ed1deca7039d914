"""Writing stored values into a model: all of them, or none."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES, Array
from shapegrad._core.context import context
from shapegrad._core.host import apply, uninterrupted
from shapegrad._core.memory import from_array, to_host
from shapegrad._core.status import DATA
from shapegrad._core.storage import Narrow, Unset, held_array
from shapegrad._core.tape import mark_written
from shapegrad._core.value import new_tensor
from shapegrad._ops import create
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import FRACTIONAL, Float
from shapegrad._rules.errors import CheckpointError, DTypeError, ShapeError, ShapegradError, warn
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._state import Parameter

if TYPE_CHECKING:
    from shapegrad.nn._module import AnyState

_WRAPPER_PREFIX = "module."  # release 0.1.0 put it before each name of `sg.checkpoint(model)`
_MAX_WIDENED = 1 << 16  # a vector of this size would save little, and be widened at every use
_COMPARISON_CHUNK = 1 << 20  # elements, so that comparing two weights takes little memory


class LoadReport(NamedTuple):
    """The names that a load left out. Both are in the model's spelling, after any renaming."""

    missing: list[str]
    """The model has them, and the state does not, so they are as they were."""
    unexpected: list[str]
    """The state has them, and the model does not."""


class Stored(NamedTuple):
    """An array in a file, which is read only when it is needed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], np.ndarray[Any, Any]]  # into memory of its own


def shared_names(stored: Iterable[tuple[str, object]]) -> str:
    """Says which names stand for more than one tensor. It is empty if none does."""
    shared = [name for name, count in Counter(name for name, _ in stored).items() if count > 1]
    if not shared:
        return ""
    return (
        f"two tensors are stored under one name ({listed(shared)}), so one of them would be "
        "lost: give them keys that differ as text, and have no dots"
    )


def warn_of_shared_names(op: str, stored: Iterable[tuple[str, object]]) -> None:
    if problem := shared_names(stored):
        warn(f"{op}: {problem}")


def has_wrapper_prefix(targets: Collection[str], names: Collection[str]) -> bool:
    """Whether more names match the model once the prefix is removed. The prefix alone proves
    nothing, since a model may have an attribute called `module`."""
    plain = {*map(without_wrapper_prefix, names)}
    fits_better = sum(x in targets for x in plain) > sum(x in targets for x in names)
    return fits_better and len(plain) == len(names)


def without_wrapper_prefix(name: str) -> str:
    return str(name).removeprefix(_WRAPPER_PREFIX)


@dataclass
class Load:
    """Stages every value first, in the memory that it will keep if it can, and then commits."""

    op: str
    targets: Mapping[str, AnyState]  # a tied tensor is there under each of its names
    strict: bool
    frozen: bool = False
    problems: list[str] = field(default_factory=list)
    report: LoadReport = field(default_factory=lambda: LoadReport([], []))
    values: dict[AnyState, tuple[str, AnyTensor]] = field(default_factory=dict)

    def stage(
        self, state: Mapping[str, Any], may_lack: Callable[[AnyState], bool] = lambda _: False
    ) -> None:
        """The values of `state` are tensors, arrays or `Stored`."""
        context.interpreter.refuse_capture(
            "load", "a replay would write the same values. Load outside, or use assign()"
        )
        self.match(state, may_lack)

    def match(self, state: Mapping[str, Any], may_lack: Callable[[AnyState], bool]) -> None:
        """Stages the values whose names the model has, and lists all that does not fit."""
        known = [name for name in state if name in self.targets]
        self.report.unexpected.extend(name for name in state if name not in self.targets)
        self.report.missing.extend(self._missing(known))
        if not self.strict and not known and (state or self.targets):
            warn(
                f"{self.op}: no name matches, so strict=False loads nothing. The state has "
                f"{listed(state)}, and the model has {listed(self.targets)}: rename the keys, "
                "or load into the module that they belong to"
            )
        found = {
            x: f"{x}: the model has no such name" for x in self.report.unexpected if self.strict
        }
        # The largest come first, so that what they need for a moment adds nothing to the peak.
        for name in sorted(known, key=lambda name: -self.targets[name].size):
            try:
                self._stage(name, state[name], self.targets[name])
            except ShapegradError as error:
                if isinstance(error, CheckpointError):  # the values cannot be read
                    raise
                found[name] = str(error)
        self.problems += [found[name] for name in state if name in found]
        for name in self.report.missing:
            if self.strict and not may_lack(self.targets[name]):
                self.problems.append(f"{name}: missing")

    def _missing(self, known: Iterable[str]) -> Iterator[str]:
        covered = {self.targets[name] for name in known}
        for name, target in self.targets.items():
            # PyTorch too lets a file lack this count, which only some settings read.
            if target not in covered and not name.endswith("num_batches_tracked"):
                covered.add(target)
                yield name

    def _stage(self, name: str, source: Any, target: AnyState) -> None:
        if isinstance(source, Stored) and self._keeps_narrow(source, target):
            _check_shape(name, source.shape, target)
            data = Narrow(source.read(), ARRAY_DTYPES[target.dtype], target._spec.backend)
            value = new_tensor(data, target._spec, DATA)
        else:
            value = converted(name, source, target)
        first_name, first = self.values.setdefault(target, (name, value))
        if first is not value and not _are_equal(first, value):
            raise ShapegradError(
                f"{name}: it is tied to {first_name}, but their values differ: give the model "
                "a parameter for each, as merging adapters does"
            )

    def _keeps_narrow(self, source: Stored, target: AnyState) -> bool:
        """Whether to stage it in its 16 bits: to stay so, or to be copied into wider memory."""
        is_narrow = source.dtype.name in ("float16", "bfloat16") and source.dtype.isnative
        if not (is_narrow and issubclass(target.dtype, Float) and target._spec.backend.xp is np):
            return False
        own = target._array
        if type(own) is Narrow and own.is_16_bit:
            return own.array.dtype == source.dtype and self._narrows(target)
        return type(own) is not Unset or self._narrows(target)

    def _narrows(self, target: AnyState) -> bool:
        is_large = target.ndim > 1 or target.size > _MAX_WIDENED
        return self.frozen and isinstance(target, Parameter) and is_large

    def _advice(self) -> Iterator[str]:
        missing, unexpected = (any(".lora_" in str(x) for x in names) for names in self.report)
        if self.strict and (missing or unexpected):
            yield "For adapters: load the base, call nn.add_lora as they were made, and load them"

    def commit(self, then: Callable[[], None] = lambda: None) -> LoadReport:
        """Writes the values and calls `then`. An interrupt takes effect only after both."""
        for target in self.values:
            target._check_writable(self.op)
        if self.problems:
            raise CheckpointError(
                f"{self.op}: the state does not fit, and the model is unchanged "
                "(strict=False allows missing and extra names):\n  "
                + "\n  ".join([*self.problems, *self._advice()])
            )
        replaced = {
            target: weakref.ref(target._array)
            for target, (_, value) in self.values.items()
            if type(value._array) is Narrow and type(target._array) is np.ndarray
            if self._narrows(target)
        }

        def write() -> None:
            for target, (_, value) in self.values.items():
                if self.frozen and isinstance(target, Parameter):
                    target.requires_grad = False
                if target in replaced:
                    _replace_memory(target, value, replaced[target])
                else:
                    target._take_over(value)
            then()

        uninterrupted(write)
        return self.report


def _replace_memory(target: AnyState, value: AnyTensor, old: Callable[[], Array]) -> None:
    """If the old memory lives on, then a view or a capture reads it, and so it must be kept."""
    target._array = value._array
    if (shared := old()) is not None:
        target._array = shared
        target._take_over(value)
    apply(mark_written([target._version]))


def _are_equal(a: AnyTensor, b: AnyTensor) -> bool:
    first, second = (held_array(x._array).reshape(-1) for x in (a, b))
    parts = (
        slice(start, start + _COMPARISON_CHUNK) for start in range(0, a.size, _COMPARISON_CHUNK)
    )
    dtype, xp = ARRAY_DTYPES[a.dtype], a._spec.backend.xp
    return all(xp.array_equal(first[x].astype(dtype), second[x].astype(dtype), True) for x in parts)


def _check_shape(name: str, shape: tuple[int, ...], target: AnyTensor) -> None:
    if len(shape) == 2 and shape != target.shape == shape[::-1]:
        raise ShapeError(
            f"{name}: expected shape {target.shape}, got {shape}: if it is stored transposed, "
            "read it with load_tensors, and give its transpose to load_state_dict"
        )
    shapes.expected(name, shape, target.shape)


def converted(name: str, source: Any, target: AnyTensor) -> AnyTensor:
    """A tensor of the target's type, in memory of its own."""
    backend = target._spec.backend
    if isinstance(source, Tensor):
        source = to_host(source)
    has_fractions = "float" in str(getattr(source, "dtype", ""))
    if has_fractions and not issubclass(target.dtype, FRACTIONAL):
        raise DTypeError(f"{name}: expected {target.dtype}, got {source.dtype}")
    if isinstance(source, Stored):
        _check_shape(name, source.shape, target)
        source = source.read()
        if backend.xp is np and source.dtype == ARRAY_DTYPES[target.dtype]:
            return from_array(source, backend)
    value = create.from_host(name, source, target.dtype, backend)
    _check_shape(name, value.shape, target)
    return value


def listed(names: Collection[str], most: int = 3) -> str:
    first = ", ".join(map(str, list(names)[:most])) or "no names"
    return f"{first} and {len(names) - most} more" if len(names) > most else first
