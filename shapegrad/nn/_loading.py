"""Writing stored values into a model: all of them, or none."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

from shapegrad._core.context import context
from shapegrad._core.host import uninterrupted
from shapegrad._core.memory import to_host
from shapegrad._ops import create
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import FRACTIONAL
from shapegrad._rules.errors import CheckpointError, DTypeError, ShapegradError, warn
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._state import State

Writes: TypeAlias = dict[State[Any, Any, Any], tuple[str, AnyTensor]]
T = TypeVar("T")

_WRAPPER_PREFIX = "module."  # release 0.1.0 put it before each name of `sg.checkpoint(model)`


def shared_names(stored: Iterable[tuple[str, object]]) -> str:
    """Says which names stand for more than one tensor. It is empty if none does."""
    shared = [name for name, count in Counter(name for name, _ in stored).items() if count > 1]
    if not shared:
        return ""
    return (
        f"two tensors are stored under one name ({_listed(shared)}), so one of them would be "
        "lost: give them keys that differ as text, and have no dots"
    )


def warn_of_shared_names(op: str, stored: Iterable[tuple[str, object]]) -> None:
    if problem := shared_names(stored):
        warn(f"{op}: {problem}")


def has_wrapper_prefix(targets: Collection[str], stored: Mapping[str, Any]) -> bool:
    """Whether more of the names fit without it. A model may have a `module` of its own."""
    plain = without_wrapper_prefix(stored)
    fits_better = sum(x in targets for x in plain) > sum(x in targets for x in stored)
    return fits_better and len(plain) == len(stored)


def without_wrapper_prefix(stored: Mapping[str, T]) -> dict[str, T]:
    return {str(name).removeprefix(_WRAPPER_PREFIX): x for name, x in stored.items()}


def checked(
    op: str, targets: Mapping[str, State[Any, Any, Any]], stored: Mapping[str, Any], strict: bool
) -> tuple[Writes, list[str]]:
    """What to write, and what is wrong.

    `targets` has a tied tensor under each of its names. Any one of them will do.
    """
    problems: list[str] = []
    values: Writes = {}
    for name, source in stored.items():
        if name not in targets:
            if strict:
                problems.append(f"{name}: the model has no such name")
            continue
        try:
            value = converted(name, source, targets[name])
        except ShapegradError as error:
            problems.append(str(error))
            continue
        first_name, first = values.setdefault(targets[name], (name, value))
        if first is not value and not first._spec.backend.xp.array_equal(
            first._array, value._array, True
        ):
            problems.append(f"{name}: it is tied to {first_name}, but their values differ")

    covered = {targets[name] for name in stored if name in targets}
    if not strict and not covered and (stored or targets):
        warn(
            f"{op}: no name matches, so strict=False loads nothing. The state has "
            f"{_listed(stored)}, and the model has {_listed(targets)}: rename the keys, "
            "or load into the module that they belong to"
        )
    for name, target in targets.items():
        # PyTorch too lets a file lack this count, which only some settings read.
        if strict and target not in covered and not name.endswith("num_batches_tracked"):
            covered.add(target)
            problems.append(f"{name}: missing")
    return values, problems


def commit(
    op: str, values: Writes, problems: list[str], then: Callable[[], None] = lambda: None
) -> None:
    """Writes the values and calls `then`. An interrupt takes effect only after both."""
    for target in values:
        target._check_writable(op)
    if problems:
        raise CheckpointError(
            f"{op}: the state does not fit, and the model is unchanged "
            "(strict=False allows missing and extra names):\n  " + "\n  ".join(problems)
        )

    def write() -> None:
        for target, (_, value) in values.items():
            target.assign(value)
        then()

    uninterrupted(write)


def converted(name: str, source: Any, target: AnyTensor) -> AnyTensor:
    context.interpreter.refuse_capture(
        "load", "a replay would write the same values. Load outside, or use assign()"
    )
    if isinstance(source, Tensor):
        source = to_host(source)
    has_fractions = "float" in str(getattr(source, "dtype", ""))
    if has_fractions and not issubclass(target.dtype, FRACTIONAL):
        raise DTypeError(f"{name}: expected {target.dtype}, got {source.dtype}")
    value = create.from_host(name, source, target.dtype, target._spec.backend)
    shapes.expected(name, value.shape, target.shape)
    return value


def _listed(names: Collection[str]) -> str:
    first = ", ".join(map(str, list(names)[:3])) or "no names"
    return f"{first} and {len(names) - 3} more" if len(names) > 3 else first
