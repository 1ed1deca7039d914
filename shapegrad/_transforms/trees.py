"""The tensors in the arguments and results of a transformed function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from types import NoneType
from typing import Any

from shapegrad._core.value import type_name
from shapegrad._rules import trees
from shapegrad._rules.trees import Branches, every_record
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import Module

MAX_DEPTH = 100
_LEAVES = (Tensor, Module, type, NoneType, int, float, str)


def branches(tree: Any) -> Branches | None:
    """Tuples, lists, dicts, dataclasses and `Gradients` are containers. A module is not."""
    if isinstance(tree, _LEAVES):
        return None
    return tree._branches() if isinstance(tree, Gradients) else trees.branches(tree, every_record)


class Tree:
    """A structure taken apart: its leaves of every kind, and how to put others in their places."""

    def __init__(self, op: str, tree: object, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(
                f"{op}: a container holds itself, or is nested over {MAX_DEPTH} deep: flatten it"
            )
        self.op, self.root, self.branches = op, tree, branches(tree)
        self.children: list[Tree] = []
        self.leaves: list[Any] = [] if self.branches else [tree]
        self.tensors: list[AnyTensor] = [tree] if isinstance(tree, Tensor) else []
        for item in self.branches.items if self.branches else ():
            self.children.append(child := Tree(op, item, depth + 1))
            self.leaves += child.leaves
            self.tensors += child.tensors

    def with_leaves(self, leaves: Iterable[object]) -> Any:
        return self._rebuilt(iter(leaves))

    def with_tensors(self, tensors: Iterable[object]) -> Any:
        others = iter(tensors)
        return self.with_leaves([next(others) if isinstance(x, Tensor) else x for x in self.leaves])

    def map(self, change: Callable[[AnyTensor], object]) -> Any:
        return self.with_tensors(map(change, self.tensors))

    def _rebuilt(self, leaves: Iterator[object]) -> Any:
        if self.branches is None:
            return next(leaves)
        items = [child._rebuilt(leaves) for child in self.children]
        is_same = all(map(operator.is_, items, self.branches.items))
        return self.root if is_same else self.branches.rebuild(items)

    def paths(self, name: str) -> list[str]:
        """How to write each leaf, for a message."""
        if self.branches is None:
            return [name]
        pairs = zip(self.steps(), self.children, strict=True)
        return [path for step, child in pairs for path in child.paths(name + step)]

    def steps(self) -> list[str]:
        keys = self.branches.keys if self.branches else ()
        if isinstance(self.root, Gradients):
            return ["[a parameter]"] * len(keys)
        is_record = keys and not isinstance(self.root, dict)
        return [f".{x}" if is_record else f"[{x!r}]" for x in keys or range(len(self.children))]

    def matching(self, other: Any, name: str, is_prefix: bool = False) -> list[Any]:
        """For each leaf, what stands in its place in `other`, which is called `name`. With
        `is_prefix`, one leaf of `other` may stand for a whole container."""
        if self.branches is None:
            return [other]
        theirs, keys = branches(other), self.branches.keys
        if theirs is None and is_prefix:
            return [other] * len(self.leaves)
        if theirs is None or len(theirs.items) != len(self.children) or {*theirs.keys} != {*keys}:
            raise ValueError(
                f"{self.op}: {name} must be like {_described(self.root)}, got {_described(other)}"
            )
        items = [*map(dict(zip(theirs.keys, theirs.items, strict=False)).get, keys)] or theirs.items
        return [
            leaf
            for child, item, step in zip(self.children, items, self.steps(), strict=True)
            for leaf in child.matching(item, name + step, is_prefix)
        ]


def _described(tree: object) -> str:
    found = branches(tree)
    if found is None:
        return f"a {type_name(tree)}"
    has_names = found.keys and not isinstance(tree, Gradients)
    contents = ", ".join(map(repr, found.keys)) if has_names else len(found.items)
    return f"a {type_name(tree)} of {contents}"
