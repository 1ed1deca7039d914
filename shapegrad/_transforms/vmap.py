"""`vmap`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from shapegrad._core.batched import levels_of
from shapegrad._core.context import Function, changed
from shapegrad._core.value import type_name, variable_of
from shapegrad._ops import arguments as checks
from shapegrad._ops.mapped_axis import MappedAxis
from shapegrad._ops.move import move_axis
from shapegrad._ops.random import DrawsPerExample
from shapegrad._rules import mapped_axes
from shapegrad._rules.mapped_axes import MappedShape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._transforms import arguments
from shapegrad._transforms.signatures import Dataclass, Mapped
from shapegrad._transforms.trees import Tree
from shapegrad.nn._module import Module, Wrapper

__all__ = ["vmap"]

# An axis, `None`, or a tree of those. A checker takes a tuple that mixes them for one of objects.
Axes: TypeAlias = int | Sequence[object] | Mapping[Any, object] | Dataclass | None


def vmap(f: Function, in_axes: Axes = 0, out_axes: Axes = 0) -> Mapped[Function, object, object]:
    """Turns `f`, which is written for one example, into a function of a batch of them.

    `f` runs once, and each of its operations runs one kernel for the whole batch. Random draws
    differ from example to example. `f` cannot read the values of an example in Python.

    Args:
        f: A function of tensors, or of trees of them.
        in_axes: The axis that holds the examples, or `None` for an argument that they share, such
            as a module. A tuple has an entry for each positional argument, and an entry may be a
            tree like its argument. Tensors in keyword arguments have the examples along axis 0.
        out_axes: Where the results get that axis, in the same forms.

    Returns:
        A function that takes `(B, *In)` where `f` takes `In`, and gives `(B, *Out)` for its `Out`.
        For a module it gives a module, with the same names for its state.

    >>> dot = sg.vmap(lambda row, w: (row * w).sum(), in_axes=(0, None))
    >>> dot(sg.ones((5, 3)), sg.ones((3,))).shape
    (5,)
    """
    arguments.check_function("vmap", f)
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in Tree("vmap", axes).leaves:
            if axis is not None:
                checks.integer("vmap", axis, f"an entry of {name}")

    mapped = (
        MappedModule(f, in_axes, out_axes)
        if isinstance(f, Module)
        else _mapping(f, in_axes, out_axes)
    )
    return cast(Mapped[Function, object, object], mapped)


def _mapping(f: Any, in_axes: Axes, out_axes: Axes) -> Callable[..., Any]:
    def function(*args: object, **kwargs: object) -> object:
        given = Tree("vmap", (args, kwargs))
        mapped = _mapped_tensors(given, in_axes)
        level, leaves = MappedAxis(_size(mapped)), list(given.leaves)
        with level:
            for x in mapped:
                leaves[x.place] = example = level.unstack(move_axis(x.tensor, x.axis, 0))
                variable_of(example).is_traced = example._status.is_taped  # for `grads[example]`
            positional, named = given.with_leaves(leaves)
            with changed(is_transformed=True), DrawsPerExample(level):
                results = Tree("vmap", f(*positional, **named))
            axes = results.matching(out_axes, "out_axes", is_prefix=True)
            return results.with_leaves([_stacked(level, results, *x) for x in enumerate(axes)])

    return arguments.named_like(f)(function)


class MappedModule(Wrapper):
    def __init__(self, module: Module, *axes: Axes) -> None:
        super().__init__(module)
        self._axes = axes

    def __call__(self, *args: object, **kwargs: object) -> object:
        return _mapping(self.module, *self._axes)(*args, **kwargs)

    def _attributes(self) -> Iterable[tuple[Any, object]]:
        return self.module._attributes()

    def _around(self, module: Module) -> Module:
        return MappedModule(module, *self._axes)


class _Mapped(NamedTuple):
    place: int  # among the leaves of the arguments
    tensor: AnyTensor
    axis: int
    path: str


def _mapped_tensors(given: Tree, in_axes: Any) -> list[_Mapped]:
    positional, named = given.children
    count = len(positional.children)
    if isinstance(in_axes, dict) or (isinstance(in_axes, tuple | list) and len(in_axes) != count):
        raise mapped_axes.wrong_count(in_axes, count)
    entries = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * count
    axes, paths = [], []
    for position, (tree, entry) in enumerate(zip(positional.children, entries, strict=True)):
        own = tree.matching(entry, f"in_axes[{position}]", is_prefix=True)
        if not tree.tensors and tree.root is not None and any(x is not None for x in own):
            raise mapped_axes.not_mappable(position, type_name(tree.root))
        axes += own
        paths += tree.paths(f"argument {position}")
    axes += [0] * len(named.leaves)
    paths += named.paths("keyword argument ")

    mapped = []
    for place, (x, axis, path) in enumerate(zip(given.leaves, axes, paths, strict=True)):
        if axis is not None and isinstance(x, np.ndarray):
            raise mapped_axes.not_a_tensor(path)
        if axis is not None and isinstance(x, Tensor):
            mapped.append(_Mapped(place, x, mapped_axes.in_axis(path, x.shape, int(axis)), path))
    return mapped


def _size(mapped: list[_Mapped]) -> Any:
    if not mapped:
        raise ValueError("vmap: there is nothing to map over: give a tensor an axis in in_axes")
    return mapped_axes.common_size([MappedShape(x.path, x.tensor.shape, x.axis) for x in mapped])


def _stacked(level: MappedAxis, results: Tree, place: int, axis: int | None) -> object:
    if not isinstance(x := results.leaves[place], Tensor):
        return x
    if axis is None:
        if level in levels_of([x]):
            path = results.paths("the result")[place]
            raise ValueError(
                f"vmap: {path} differs from example to example, so its out_axes cannot be None"
            )
        return x
    if not -x.ndim - 1 <= axis <= x.ndim:  # the path is worked out only for a message
        mapped_axes.out_axis(results.paths("the result")[place], x.shape, int(axis))
    return move_axis(level.stack(x), 0, int(axis) % (x.ndim + 1))
