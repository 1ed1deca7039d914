"""Trees: tuples, lists and dicts, nested to any depth, with tensors or arrays as their leaves."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Sequence
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

Kind: TypeAlias = type | tuple[type, ...]
# Whether to look inside a dataclass or a namespace, given its items. With one, a subclass of
# `dict` is a container too.
Opens: TypeAlias = Callable[[Any, Sequence[Any]], bool] | None


class Branches(NamedTuple):
    keys: Sequence[Any]  # empty for a sequence
    items: Sequence[Any]
    rebuild: Callable[[list[Any]], Any]  # makes a container of the same kind from other items


def every_record(record: object, items: Sequence[object]) -> bool:
    """For `branches` to open a record whatever it holds."""
    return True


def branches(tree: Any, opens: Opens = None) -> Branches | None:
    """What a container holds, or `None` for a leaf. This alone decides what a container is."""
    kind: Any = type(tree)
    if kind in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return Branches((), tree, getattr(kind, "_make", kind))
    if kind is dict:
        keys = tuple(tree)
        return Branches(
            keys, list(tree.values()), lambda items: dict(zip(keys, items, strict=True))
        )
    if opens and isinstance(tree, dict):
        blank = copy.copy(tree)
        blank.clear()
        return _keyed(tuple(tree), list(tree.values()), lambda: copy.copy(blank), kind.__setitem__)
    if opens and (hasattr(kind, "__dataclass_fields__") or kind is SimpleNamespace):
        fields = () if kind is SimpleNamespace else dataclasses.fields(tree)
        slots = (
            x.name for x in fields if type(getattr(kind, x.name, None)) is MemberDescriptorType
        )
        keys = (*slots, *getattr(tree, "__dict__", ()))
        if opens(tree, items := [getattr(tree, key, None) for key in keys]):
            return _keyed(keys, items, lambda: kind.__new__(kind), object.__setattr__)
    return None


def _keyed(
    keys: Sequence[Any], items: list[Any], blank: Callable[[], Any], put: Callable[..., None]
) -> Branches:
    def rebuild(others: list[Any]) -> Any:
        made = blank()
        for key, item in zip(keys, others, strict=True):
            put(made, key, item)
        return made

    return Branches(keys, items, rebuild)


def tree_map(change: Callable[[Any], object], tree: Any, leaf: Kind, opens: Opens = None) -> Any:
    """New containers, with each `leaf` changed. Anything else is left as it is."""
    if isinstance(tree, leaf):
        return change(tree)
    if type(tree) in _PLAIN or not (found := branches(tree, opens)):
        return tree
    items = [tree_map(change, item, leaf, opens) for item in found.items]
    is_kept = (
        opens and dataclasses.is_dataclass(tree) and all(map(operator.is_, items, found.items))
    )
    return tree if is_kept else found.rebuild(items)


def tree_leaves(tree: object, leaf: Kind) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree, leaf)
    return found


_PLAIN = frozenset({int, float, bool, str, type(None)})
