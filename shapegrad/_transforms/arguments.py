"""Checks of what the transforms are given."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad._core.spec import same_type
from shapegrad._core.value import checked_tensor, type_name
from shapegrad._rules import derivatives, dtypes
from shapegrad._rules.errors import DTypeError
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._transforms.trees import Tree
from shapegrad.nn._module import Module


def check_function(op: str, f: object, usage: str = "(f)(x)") -> None:
    if not callable(f):
        raise TypeError(f"{op}: expected a function, as in {op}{usage}, got {type_name(f)}")


def named_like(f: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return functools.wraps(f, updated=())


def differentiable(
    op: str, given: object, name: str, takes_modules: bool = False, may_be_empty: bool = False
) -> Tree:
    """An argument to differentiate for. Its leaves that are not tensors are settings, such as the
    fields of a dataclass, and are passed on as they are."""
    tree = Tree(op, given)
    for x, path in zip(tree.leaves, tree.paths(name), strict=True):
        if isinstance(x, Tensor):
            dtypes.variable(op, x.dtype, path)
        elif isinstance(x, Module) and not takes_modules:
            raise derivatives.unexpected_module(op, path)
        elif isinstance(x, np.ndarray) or (
            _is_real(x) and not path.rpartition(".")[2].isidentifier()
        ):
            raise DTypeError(
                f"{op}: expected a tensor, got {type_name(x)} as the {path}: make one with "
                "sg.tensor(), or pass a constant in another argument"
            )
    if not may_be_empty and not any(isinstance(x, Tensor | Module) for x in tree.leaves):
        checked_tensor(op, given)  # which raises
    return tree


def _is_real(x: object) -> bool:
    return isinstance(x, float | np.floating)


def directions(tree: Tree, given: object, name: str) -> list[AnyTensor | None]:
    """A tangent or a cotangent for each tensor of `tree`. One that is not `Float` has none, and
    `None` stands for zero."""
    found: list[AnyTensor | None] = []
    leaves = zip(tree.leaves, tree.matching(given, name), tree.paths(name), strict=True)
    for x, direction, path in leaves:
        if isinstance(x, Tensor) and direction is not None and x._spec.is_float:
            what = f"{tree.op}: {path}"
            same_type(what, checked_tensor(what, direction)._spec, x._spec)
            found.append(direction)
        elif isinstance(x, Tensor):
            found.append(None)
    return found


def results(op: str, returned: object) -> Tree:
    tree = Tree(op, returned)
    if not tree.tensors or any(_is_real(x) or isinstance(x, np.ndarray) for x in tree.leaves):
        wrong = next((x for x in tree.leaves if not isinstance(x, Tensor)), returned)
        raise DTypeError(
            f"{op}: the function must return tensors, got {type_name(wrong)}: no derivative "
            "passes through item() or numpy()"
        )
    return tree
