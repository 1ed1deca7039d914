"""Tensors inside tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

from shapegrad._tensor.tensor import AnyTensor, Tensor


def mapped(change: Callable[[AnyTensor], object], tree: Any) -> Any:
    """The same containers, new, with each tensor changed. Anything else is left as it is."""
    if isinstance(tree, Tensor):
        return change(tree)
    if type(tree) is dict:
        return {key: mapped(change, item) for key, item in tree.items()}
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        make: Any = getattr(tree, "_make", type(tree))
        return make([mapped(change, item) for item in tree])
    return tree


def tensors_in(tree: object) -> list[AnyTensor]:
    found: list[AnyTensor] = []
    mapped(found.append, tree)
    return found
