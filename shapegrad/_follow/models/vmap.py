"""`vmap`. The function is entered with the first example, and its results are then repeated."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shapegrad._core.value import Value, variable_of
from shapegrad._follow import heap, library, provenance, sequences, trees
from shapegrad._follow.calls import Model, call, models
from shapegrad._follow.joins import options_of, settled
from shapegrad._follow.operators import operand
from shapegrad._follow.paths import for_each_case
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MAX_NESTING,
    Array,
    Unknown,
    hidden_size,
    is_whole,
)
from shapegrad._ops.move import move_axis
from shapegrad._rules import mapped_axes
from shapegrad._rules.mapped_axes import MappedShape
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import AnyTensor
from shapegrad._transforms.vmap import MappedModule, vmap
from shapegrad.nn._module import Module

_UNKNOWN_AXIS = "it is not known which axis vmap maps here"

# From a tensor, its axis and its path, to the tensor that takes its place.
Change = Callable[[Any, int, str], Any]


@models(vmap)
def _vmap(f: Any, in_axes: Any = 0, out_axes: Any = 0) -> Any:
    def in_one_case(f: Any) -> Any:
        if not isinstance(f, Module):
            return Model(lambda *args, **kwargs: _mapped(f, in_axes, out_axes, args, kwargs))
        module = MappedModule(f, in_axes, out_axes)
        heap.new(vars(module))
        return provenance.remember(module, provenance.of(f))

    return for_each_case(in_one_case, f)


@models(MappedModule.__call__)
def _call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    in_axes, out_axes = module._axes
    return _mapped(module.module, in_axes, out_axes, args, kwargs)


def _mapped(f: Any, in_axes: Any, out_axes: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    batch, node, given = _Batch(), run.node, sequences.spelled(args)
    pairs = enumerate(zip(given, _entries(settled(in_axes), given), strict=True))
    positional = [batch.argument(at, x, entry) for at, (x, entry) in pairs]
    named = _along(kwargs, 0, "keyword argument ", batch.example)
    result = call(f, positional, named)
    run.node = node
    trees.check_like("vmap", result, out_axes, "out_axes", is_prefix=True)
    return _along(result, out_axes, "the result", batch.stacked)


def _entries(in_axes: Any, args: Any) -> Any:
    """The entry for each positional argument."""
    if not isinstance(in_axes, tuple | list):
        return [in_axes] * len(args)
    if not is_whole(in_axes) or not is_whole(args):
        return [run.unknown(_UNKNOWN_AXIS)] * len(args)
    if len(in_axes) != len(args):
        library.refuse(mapped_axes.wrong_count(in_axes, len(args)), [])
    return in_axes


class _Batch:
    """The examples of one call."""

    def __init__(self) -> None:
        self._first: tuple[str, Any, int] | None = None  # the mapped tensor that is known best
        self._size: Any = None
        self._cause = run.cause("the number of examples is not known")

    def argument(self, position: int, x: Any, entry: Any) -> Any:
        x, path = settled(x), f"argument {position}"
        if isinstance(settled(entry), int):
            if type(x) is Array and x.shape:
                library.refuse(mapped_axes.not_mappable(position, "ndarray"), [])
            if isinstance(x, Module) or type(x) in (int, float, bool, str):
                library.refuse(mapped_axes.not_mappable(position, type(x).__name__), [])
        trees.check_like("vmap", x, entry, f"in_axes[{position}]", is_prefix=True)
        return _along(x, entry, path, self.example)

    def example(self, x: Any, axis: int, path: str) -> Any:
        example = library.apply(_first_example, [path, x, axis])
        own = (path, x, axis)
        size = library.apply(_common_size, [self._first or own, own])
        if not isinstance(self._size, int):
            self._first, self._size = own, size
        for option in options_of(example):
            if isinstance(option, Value):  # for `grads[example]`
                variable_of(option).is_traced = option._status.is_taped
        return example

    def stacked(self, x: Any, axis: int, path: str) -> Any:
        if self._size is None or type(self._size) is Unknown:
            self._size = hidden_size(self._cause)
        return library.apply(_repeated, [path, x, axis, self._size])


def _first_example(path: str, x: AnyTensor, axis: int) -> AnyTensor:
    rows = move_axis(x, mapped_axes.in_axis(path, x.shape, axis), 0)
    return (rows.sum(0, keepdims=True).astype(x.dtype) if rows.shape[0] == 0 else rows)[0]


def _common_size(*mapped: tuple[str, AnyTensor, int]) -> Any:
    return mapped_axes.common_size(
        [
            MappedShape(path, x.shape, mapped_axes.in_axis(path, x.shape, at))
            for path, x, at in mapped
        ]
    )


def _repeated(path: str, x: AnyTensor, axis: int, size: Any) -> AnyTensor:
    place = mapped_axes.out_axis(path, x.shape, axis)
    return move_axis(x.broadcast_to((size, *x.shape)), 0, place)


def _along(tree: Any, entry: Any, path: str, change: Change, depth: int = 0) -> Any:
    """The tree, with each tensor changed along its axis. `entry` is an axis or a tree of them."""
    tree, entry = operand(tree), settled(entry)
    if entry is None:
        return tree
    if not trees.is_certain(tree) and any(map(trees.is_tensor, trees.parts(tree))):
        return run.unknown("this may be one of several things, which vmap would map differently")
    own, axes = trees.entries(tree), trees.entries(entry)
    if own is None or axes is None or not all(map(trees.is_complete, (tree, entry))):
        axis = int(entry) if isinstance(entry, int) else None
        return trees.tree_map(lambda x, path: _leaf(x, axis, path, change), tree, path)
    if own.keys() != axes.keys() or depth > MAX_NESTING:
        return run.unknown(_UNKNOWN_AXIS)
    changed = {
        key: _along(x, axes[key], path + trees.step(tree, key), change, depth + 1)
        for key, x in own.items()
    }
    return trees.with_entries(tree, changed)


def _leaf(x: Any, axis: int | None, path: str, change: Change) -> Any:
    if type(x) is Unknown:
        return x if x.is_data else Unknown(x.cause)
    if not trees.is_tensor(x) and not isinstance(x, Gradients):
        return x
    if axis is None:
        return run.unknown(_UNKNOWN_AXIS)
    if not isinstance(x, Gradients):
        return change(x, axis, path)
    _, values, rebuild = x._branches()
    changed = [settled(change(value, axis, f"{path}[a parameter]")) for value in values]
    if not all(isinstance(value, Value) for value in changed):
        return run.unknown("these gradients are not followed")
    return provenance.remember(rebuild(changed), replace(provenance.of(x), has_examples=True))
