"""The methods of lists, dicts and sets. Each change goes through the log in `heap`."""

import collections
from collections.abc import Callable
from typing import Any

from shapegrad._follow import comparisons, heap, operators, sequences, subscripts
from shapegrad._follow.calls import METHODS, Model, forget, method, models
from shapegrad._follow.expressions import as_set
from shapegrad._follow.foreign import KNOWN, stands_for
from shapegrad._follow.heap import Kind
from shapegrad._follow.joins import one_of, settled
from shapegrad._follow.loops import for_each
from shapegrad._follow.models.iteration import in_order, shuffled
from shapegrad._follow.models.numbers import any_int
from shapegrad._follow.sequences import any_index, any_item, listed
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MISSING,
    OTHERS,
    AttributeDict,
    Several,
    Unknown,
    is_concrete,
    is_whole,
)

method(list, "append")(heap.append)
method(list, "copy")(lambda items: heap.new(list(items)))
method(set, "copy")(lambda items: heap.new(set(items)))
method(dict, "copy")(lambda entries: heap.new(entries.copy()))
method(list, "reverse")(lambda items: _replace(items, items[::-1]))
method(list, "sort")(lambda items, **order: _replace(items, in_order(items, **order)))
method(list, "clear")(lambda items: _replace(items, []))
method(set, "clear")(lambda items: _replace(items, []))
method(set, "add")(lambda items, x: _replace(items, as_set([*items, x])))
method(set, "update")(lambda items, more: _replace(items, as_set([*items, *listed(more)])))


def _replace(container: Any, items: Any) -> None:
    run.spend(len(container) // 50)
    heap.put(Kind.CONTENT, container, None, list(items))


@method(list, "extend")
def _extend(items: list[Any], more: Any) -> None:
    operators.in_place("add", items, more)


@method(list, "insert")
def _insert(items: list[Any], index: Any, x: Any) -> None:
    is_known = isinstance(index, int) and (index == 0 or is_whole(items))
    _replace(items, [*items[:index], x, *items[index:]] if is_known else shuffled([*items, x]))


@method(list, "pop")
def _pop(items: list[Any], index: Any = -1) -> Any:
    if not items:
        return sequences.miscounted(items, IndexError("pop from empty list"))
    found, rest = sequences.item_at(items, index), list(items)
    if isinstance(index, int) and is_whole(items):
        del rest[index]
    elif index in (0, -1):
        end = rest[index]
        if type(end) is not Several or end.count == 1:
            del rest[index]
        else:
            rest[index] = Several(end.item, end.count - 1)
    else:
        rest = [Several(any_item(items), sequences.length(items) - 1)]
    _replace(items, rest)
    if not rest:
        sequences.note_emptied(items, found)
    return found


def _losing(container: Any, *args: Any) -> Any:
    """Removes an item that is not known."""
    item = any_item(list(container))
    _replace(container, [Several(item, any_index())])
    return one_of(item)


def _counting(name: str) -> Callable[..., Any]:
    def count(items: Any, x: Any) -> Any:
        return getattr(items, name)(x) if is_concrete([items, x]) else any_int()

    return count


for _name in ("remove", "discard", "pop", "difference_update", "intersection_update"):
    METHODS[set, _name] = Model(_losing)
METHODS[list, "remove"] = Model(_losing)
for _name in ("index", "count"):
    METHODS[list, _name] = Model(_counting(_name))


@models(dict)
def _dict(source: Any = (), /, **named: Any) -> Any:
    entries: dict[Any, Any] = heap.new({})
    _update(entries, source, **named)
    return entries


@stands_for("easydict.EasyDict")
def _attribute_dict(source: Any = (), /, **named: Any) -> Any:
    entries = heap.new(AttributeDict())
    _update(entries, source, **named)
    return entries


@method(dict, "update")
def _update(entries: dict[Any, Any], source: Any = (), /, **named: Any) -> None:
    source = settled(source)
    if isinstance(source, dict):
        subscripts.update(entries, source)
    elif type(source) is Unknown:
        forget(entries, source.cause)
        heap.put(Kind.ITEM, entries, OTHERS, source.derived())
    else:
        for_each(listed(source), lambda x: subscripts.put(entries, *sequences.unpack(x, 2, None)))
    subscripts.update(entries, named)


@stands_for("collections.defaultdict")
def _defaultdict(factory: Any = None) -> Any:
    return heap.new(collections.defaultdict(factory))


@stands_for("builtins.dict.fromkeys")
def _from_keys(keys: Any, value: Any = None) -> Any:
    entries: dict[Any, Any] = heap.new({})
    for_each(listed(keys), lambda key: subscripts.put(entries, key, value))
    return entries


KNOWN["collections.OrderedDict"] = dict
method(dict, "get")(lambda entries, key, default=None: subscripts.entry(entries, key, default))
method(dict, "keys")(lambda entries: heap.new(listed(entries)))


@method(dict, "items")
def _items(entries: dict[Any, Any]) -> Any:
    pairs = zip(listed(entries), entries.values(), strict=True)
    return heap.new(
        [Several((k.item, x), k.count) if type(k) is Several else (k, x) for k, x in pairs]
    )


@method(dict, "values")
def _values(entries: dict[Any, Any]) -> Any:
    return heap.new(
        [Several(x.item[1], x.count) if type(x) is Several else x[1] for x in _items(entries)]
    )


@method(dict, "setdefault")
def _set_default(entries: dict[Any, Any], key: Any, default: Any = None) -> Any:
    found = subscripts.entry(entries, key, default)
    subscripts.put(entries, key, found)
    return found


@method(dict, "pop")
def _pop_entry(entries: dict[Any, Any], key: Any, default: Any = MISSING) -> Any:
    found = subscripts.entry(entries, key, default)
    if not comparisons.is_key(key) or key in entries:
        subscripts.delete(entries, key)
    return found


@method(dict, "clear")
def _clear(entries: dict[Any, Any]) -> None:
    for key in list(entries):
        heap.put(Kind.ITEM, entries, key, MISSING)


@method(dict, "popitem")
def _pop_item(entries: dict[Any, Any]) -> Any:
    forget(entries, run.cause("popitem() is not followed"))
    return run.unknown("popitem() is not followed")


class _Deque(list[Any]):
    """One that has a limit keeps what its items are like, but not their number or their order."""

    is_limited = False


@stands_for("collections.deque")
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    made = heap.new(_Deque())
    made.is_limited = maxlen is not None
    _extend_deque(made, iterable)
    return made


@method(_Deque, "extend")
def _extend_deque(items: _Deque, more: Any) -> None:
    found = [*items, *listed(more)]
    _replace(
        items, [Several(any_item(found), any_index())] if items.is_limited and found else found
    )


method(_Deque, "append")(lambda items, x: _extend_deque(items, [x]))
method(_Deque, "popleft")(lambda items: _pop(items, 0))
method(_Deque, "rotate")(lambda items, n=1: _replace(items, shuffled(items)))
method(_Deque, "appendleft")(
    lambda items, x: _replace(items, [Several(any_item([*items, x]), any_index())])
)
