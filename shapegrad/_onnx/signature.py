"""The inputs and outputs of the model: their names, and which of their axes are dynamic."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapegrad._core.value import type_name
from shapegrad._rules.errors import DTypeError, ExportError, ShapeError
from shapegrad._rules.shapes import show
from shapegrad._rules.symbols import Symbolic
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._transforms.trees import Tree
from shapegrad.nn._module import Wrapper

OP = "export_onnx"
_EXAMPLE = 'as in dynamic=[{0: "batch", 1: "length"}]'


class Input(NamedTuple):
    name: str
    example: AnyTensor
    axes: dict[int, str]  # the dynamic ones, counted from the front


def unique(name: str, taken: set[str]) -> str:
    """`name`, with a number after it if that is taken. It is added to those that are."""
    name = name.lstrip("/") or "value"
    names = (f"{name}_{n}" if n else name for n in range(len(taken) + 1))
    taken.add(found := next(x for x in names if x not in taken))
    return found


def named_leaves(tree: Tree, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf under its path, such as `state_0` or `batch_ids`. With no name, a key is enough."""
    if tree.branches is None or isinstance(tree.root, Symbolic):
        yield name or "output", tree.root
        return
    keys = tree.branches.keys or getattr(tree.root, "_fields", ())
    for key, child in zip(keys or range(len(tree.children)), tree.children, strict=True):
        is_enough = not name and isinstance(key, str)
        yield from named_leaves(child, str(key) if is_enough else f"{name or 'output'}_{key}")


def _parameter_names(f: Callable[..., Any], count: int) -> list[str]:
    while isinstance(f, Wrapper):
        f = f.module
    try:
        parameters = [*inspect.signature(f).parameters.values()]
    except (TypeError, ValueError):
        parameters = []
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    rest = next((x.name for x in parameters if x.kind is x.VAR_POSITIONAL), "input")
    return [*names, *(f"{rest}_{n}" for n in range(count))][:count]


def described_inputs(f: Callable[..., Any], arguments: Tree, dynamic: object) -> list[Input]:
    count = len(arguments.children)
    entries = [None] * count if dynamic is None else dynamic
    if not isinstance(entries, list | tuple):
        raise DTypeError(
            f"{OP}: dynamic must be a list with one dict for each input, got a "
            f"{type_name(dynamic)}: write it {_EXAMPLE}"
        )
    if len(entries) != count:
        raise ShapeError(
            f"{OP}: dynamic must have one dict for each input, got {len(entries)} for {count}: "
            "give {} for an input whose sizes are fixed"
        )
    found, taken = [], set[str]()
    for name, tree, entry in zip(
        _parameter_names(f, count), arguments.children, entries, strict=True
    ):
        pairs = zip(named_leaves(tree, name), _axes_of_leaves(tree, entry, name), strict=True)
        for (path, leaf), axes in pairs:
            if isinstance(leaf, Tensor):
                _check_real(f"the input {path}", leaf, "Pass")
                found.append(Input(unique(path, taken), leaf, _checked_axes(path, leaf, axes)))
            elif isinstance(leaf, np.ndarray) or (axes and not tree.tensors):
                raise DTypeError(
                    f"{OP}: the input {path} is a {type_name(leaf)}, which the model would hold as "
                    "a constant: make it a tensor with sg.tensor()"
                )
    return found


def _axes_of_leaves(tree: Tree, entry: Any, name: str) -> list[Any]:
    """One dict of axes serves all the tensors in a container, or else each has its own."""
    is_dict = isinstance(entry, dict)
    is_nested = isinstance(entry, list | tuple) or (
        is_dict and any(isinstance(x, dict | list | tuple | None) for x in entry.values())
    )
    if tree.branches is None or not is_nested:
        return [entry] * len(tree.leaves)
    keys = [*(tree.branches.keys or range(len(tree.children)))]
    given = entry if is_dict else dict(enumerate(entry))
    if not given.keys() <= {*keys} or not (is_dict or len(entry) == len(keys)):
        raise ShapeError(
            f"{OP}: the entry of dynamic for {name} must have its parts, {keys}, got {[*given]}: "
            "give a dict of axes for each part, or one for them all"
        )
    pairs = zip(keys, tree.children, strict=True)
    return [x for key, child in pairs for x in _axes_of_leaves(child, given.get(key), name)]


def _checked_axes(name: str, x: AnyTensor, axes: Any) -> dict[int, str]:
    axes = {} if axes is None else axes
    if not isinstance(axes, dict) or not all(map(_is_named_axis, axes.items())):
        raise DTypeError(
            f"{OP}: the entry of dynamic for {name} must map axes to names, got {axes!r}: write "
            f"it {_EXAMPLE}"
        )
    checked: dict[int, str] = {}
    for axis, label in axes.items():
        if not -x.ndim <= axis < x.ndim:
            advice = f"use {-x.ndim} to {x.ndim - 1}" if x.ndim else "a scalar has no axes"
            raise ShapeError(
                f"{OP}: the dynamic axis {axis} is out of range for {name}, of shape "
                f"{show(x.shape)}: {advice}"
            )
        if (other := checked.setdefault(operator.index(axis) % x.ndim, label)) != label:
            raise ShapeError(
                f"{OP}: axis {axis} of {name} has two names, {other!r} and {label!r}: keep one"
            )
        if x.shape[axis] == 0:
            raise ShapeError(
                f"{OP}: the dynamic axis {label!r} is empty in {name}, of shape {show(x.shape)}: "
                "give an example that has elements"
            )
    return dict(sorted(checked.items()))


def _is_named_axis(item: tuple[object, object]) -> bool:
    axis, label = item
    is_axis = isinstance(axis, int | np.integer) and not isinstance(axis, bool)
    return is_axis and isinstance(label, str) and label != ""


def example_lengths(inputs: Sequence[Input]) -> dict[str, int]:
    first: dict[str, tuple[int, str]] = {}
    for name, x, axes in inputs:
        for axis, label in axes.items():
            place = f"{x.shape[axis]} in axis {axis} of {name}"
            if first.setdefault(label, (x.shape[axis], place))[0] != x.shape[axis]:
                raise ShapeError(
                    f"{OP}: the dynamic axis {label!r} has two sizes, {first[label][1]} and "
                    f"{place}: give different names to axes that may differ"
                )
    return {label: length for label, (length, _) in first.items()}


def described_outputs(result: object, taken: set[str]) -> dict[str, Any]:
    """The tensors and numbers in what the function returned, by name."""
    found = {}
    for path, leaf in named_leaves(Tree(OP, result), ""):
        if isinstance(leaf, Tensor):
            _check_real(f"the output {path}", leaf, "Return")
        if leaf is not None:
            found[unique(path, taken)] = leaf
    if not found:
        raise ExportError(
            f"{OP}: the function returns no tensor: return what the model should give"
        )
    return found


def _check_real(what: str, x: AnyTensor, verb: str) -> None:
    if x._spec.is_complex:
        raise ExportError(
            f"{OP}: {what} is {x.dtype}, and ONNX Runtime has no complex tensors. {verb} its real "
            "and imaginary parts"
        )
