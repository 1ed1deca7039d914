"""Writing stored values into a model: all of them, or none."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from shapegrad._core.context import context
from shapegrad._core.memory import to_host
from shapegrad._ops import create
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import FRACTIONAL
from shapegrad._rules.errors import CheckpointError, DTypeError, ShapegradError
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._state import State

Writes: TypeAlias = dict[State[Any, Any, Any], tuple[str, AnyTensor]]


def checked(
    targets: Mapping[str, State[Any, Any, Any]], stored: Mapping[str, Any], strict: bool
) -> tuple[Writes, list[str]]:
    """What to write, and what is wrong.

    `targets` has a tied tensor under each of its names. Any one of them will do.
    """
    if not isinstance(stored, Mapping):
        raise TypeError(f"load_state_dict: expected a state_dict(), got {type(stored).__name__}")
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
            first._data, value._data, True
        ):
            problems.append(f"{name}: it is tied to {first_name}, but their values differ")

    covered = {targets[name] for name in stored if name in targets}
    for name, target in targets.items():
        # PyTorch too lets a file lack this count, which only some settings read.
        if strict and target not in covered and not name.endswith("num_batches_tracked"):
            covered.add(target)
            problems.append(f"{name}: missing")
    return values, problems


def commit(op: str, values: Writes, problems: list[str]) -> None:
    if problems:
        raise CheckpointError(
            f"{op}: the state does not fit, and the model is unchanged "
            "(strict=False allows missing and extra names):\n  " + "\n  ".join(problems)
        )
    for target, (_, value) in values.items():
        target.assign(value)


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
