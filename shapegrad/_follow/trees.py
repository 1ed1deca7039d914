"""The trees that the transforms take and give, of which any part may be unknown."""

import copy
import types
from collections.abc import Callable, Iterator
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import heap, library, provenance
from shapegrad._follow.calls import blank, is_users
from shapegrad._follow.joins import options_of
from shapegrad._follow.operators import operand
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import MAX_NESTING, Either, Opaque, Parts, Several, is_whole, rebuilt
from shapegrad._transforms.trees import Tree
from shapegrad.nn._module import Module


def is_tensor(x: Any) -> bool:
    """Whether it is one in every case."""
    options = options_of(x)
    return bool(options) and all(isinstance(option, Value) for option in options)


def is_record(x: Any) -> bool:
    is_dataclass = is_users(type(x)) and hasattr(type(x), "__dataclass_fields__")
    return not isinstance(x, Module) and (is_dataclass or type(x) is types.SimpleNamespace)


def entries(x: Any) -> dict[Any, Any] | None:
    """What a container holds, by its keys, names or positions. For a leaf, `None`."""
    if isinstance(x, tuple | list):
        return dict(enumerate(x))
    return dict(x) if isinstance(x, dict) else dict(vars(x)) if is_record(x) else None


def step(container: Any, key: Any) -> str:
    """How to write an entry, for a message."""
    return f".{key}" if is_record(container) else f"[{key!r}]"


def with_entries(x: Any, new: dict[Any, Any]) -> Any:
    """A container like `x`. It is `x` itself if nothing has changed, as at run time."""
    if all(new[key] is item for key, item in (entries(x) or {}).items()):
        return x
    if isinstance(x, tuple | list):
        return heap.new(rebuilt(x, new.values()))
    if isinstance(x, dict):
        if is_users(type(x)):
            return run.unknown(f"a copy of this {type(x).__name__} is not followed")
        made = copy.copy(x)
        made.update(new)
        return heap.new(made)
    record = blank(type(x))
    heap.new(vars(record)).update(new)
    return record


def tree_map(change: Callable[[Any, str], Any], x: Any, path: str = "", depth: int = 0) -> Any:
    """Calls `change(leaf, path)`. A tensor with several possible shapes is one leaf."""
    x = operand(x)
    if depth > MAX_NESTING:
        return run.unknown("this is nested too deeply to follow")
    if type(x) is Several:
        return Several(tree_map(change, x.item, f"{path}[?]", depth + 1), x.count)
    if type(x) is Either and not is_tensor(x):
        cases = {case: tree_map(change, y, path, depth + 1) for case, y in x.alive().items()}
        return Either(x.fork, cases)
    if (found := entries(x)) is None:
        return change(x, path)
    changed = {key: tree_map(change, y, path + step(x, key), depth + 1) for key, y in found.items()}
    return with_entries(x, changed)


def map_tensors(change: Callable[[Any], Any], tree: Any) -> Any:
    """Changes each tensor, in each of its cases."""

    def leaf(x: Any, path: str) -> Any:
        if type(x) is Either:
            return Either(x.fork, {case: change(y) for case, y in x.alive().items()})
        return change(x) if isinstance(x, Value) else x

    return tree_map(leaf, tree)


def parts(x: Any, depth: int = 0) -> Iterator[Any]:
    """The tree itself, and all that is in it in any case."""
    yield x
    inside = [x.item] if type(x) is Several else options_of(x) if type(x) is Either else None
    for item in (entries(x) or {}).values() if inside is None else inside:
        yield from parts(item, depth + 1) if depth < MAX_NESTING else [run.unknown()]


def is_complete(container: Any) -> bool:
    """Whether it is known which entries it has."""
    return is_whole(container if isinstance(container, tuple | list) else entries(container) or ())


def is_certain(tree: Any) -> bool:
    """Whether each part is of one kind in every case."""
    return all(type(x) is not Either or is_tensor(x) for x in parts(tree))


def _is_plain(tree: Any) -> bool:
    """Whether the library's own code can take it apart."""
    return all(not isinstance(x, Opaque | Parts) and is_complete(x) for x in parts(tree))


def is_exact(tree: Any) -> bool:
    """Whether it is just what a run would have, with the same tapes."""
    return _is_plain(tree) and not any(provenance.of(x).tape_doubt for x in parts(tree))


def check_like(op: str, tree: Any, other: Any, name: str, is_prefix: bool = False) -> None:
    """`other` must have the structure of `tree`."""
    if _is_plain((tree, other)):
        try:
            Tree(op, tree).matching(other, name, is_prefix)
        except ValueError as error:
            library.refuse(error, [])


def doubted(tree: Any) -> Any:
    """The same tensors, on tapes that are not known."""

    def twin(x: Value) -> Any:
        made = provenance.with_spec(x, x._spec)
        provenance.doubt_tape(made, TapeDoubt.TRACED)
        return made

    return map_tensors(twin, tree)
