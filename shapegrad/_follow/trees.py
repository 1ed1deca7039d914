"""The trees that the transforms take and give, of which any part may be unknown."""

import types
from collections.abc import Callable, Iterator
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import heap, provenance
from shapegrad._follow.calls import blank, is_users
from shapegrad._follow.joins import options_of, settled
from shapegrad._follow.operators import operand
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import MAX_NESTING, OTHERS, Either, Opaque, Several, rebuilt
from shapegrad._tensor.gradients import Gradients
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
        made = x.copy() if type(x).copy is not dict.copy else type(x)()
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
    return tree_map(lambda x, path: change(x) if is_tensor(x) else x, tree)


def parts(x: Any, depth: int = 0) -> Iterator[Any]:
    """The tree itself, and all that is in it in any case."""
    yield (x := settled(x))
    inside = [x.item] if type(x) is Several else options_of(x) if type(x) is Either else None
    for item in (entries(x) or {}).values() if inside is None else inside:
        yield from parts(item, depth + 1) if depth < MAX_NESTING else [run.unknown()]


def is_spelled_out(tree: Any) -> bool:
    """Whether the library's own code can take it apart, and all its tapes are known."""

    def is_known(x: Any) -> bool:
        if isinstance(x, Value | Module | Gradients):
            return not provenance.of(x).tape_doubt
        return not isinstance(x, Opaque) and OTHERS not in (entries(x) or ())

    return all(map(is_known, parts(tree)))


def doubted(x: Any, doubt: TapeDoubt) -> Any:
    """A tensor like `x`, of whose tape less is known."""
    if type(x) is Either:
        return Either(x.fork, {case: doubted(y, doubt) for case, y in x.alive().items()})
    if not isinstance(x, Value):
        return x
    twin = provenance.with_spec(x, x._spec)
    provenance.doubt_tape(twin, doubt)
    return twin
