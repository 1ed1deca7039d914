"""Reading, setting and deleting `x[key]`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import arrays, heap, indices, library, misuse, provenance, sequences
from shapegrad._follow.attributes import find
from shapegrad._follow.calls import Model, call, forget, is_users
from shapegrad._follow.comparisons import is_key
from shapegrad._follow.heap import Kind
from shapegrad._follow.joins import join, one_of, settled, widen
from shapegrad._follow.operators import has_tensor, operand
from shapegrad._follow.paths import fail, for_each_case
from shapegrad._follow.stand_ins import as_number
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MISSING,
    OTHERS,
    SCALARS,
    Array,
    Either,
    Several,
    Unknown,
    count_of,
    is_size,
    is_whole,
)
from shapegrad._rules.dtypes import DType
from shapegrad._rules.errors import NO_ASSIGNMENT
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor


def get(x: Any, key: Any) -> Any:
    key = settled(key)
    x = x if type(x) is Unknown and isinstance(key, str) else operand(x)  # no tensor has names
    if has_tensor(x):
        return library.over_cases(_in_one_case, x, key)
    if type(x) is Either:
        return for_each_case(lambda option: get(option, key), x)
    return for_each_case(lambda key: _in_one_case(x, key), key, depth=0 if type(x) is dict else 2)


def _in_one_case(x: Any, key: Any) -> Any:
    if isinstance(x, Value):
        return _of_tensor(x, key)
    if type(x) is Array:
        return arrays.indexed(x, key)
    if type(x) is Unknown:
        return _of_unknown(x, key)
    if isinstance(x, type):
        return (
            x.__members__.get(key) or run.unknown()
            if hasattr(x, "__members__") and is_key(key)
            else x
        )
    if isinstance(getattr(type(x), "__getitem__", None), Model):
        return call(x.__getitem__, [key])
    if isinstance(x, dict):
        return entry(x, key)
    if isinstance(x, tuple | list | range | str | bytes):
        index = _index(key)
        if isinstance(x, str | bytes) and not isinstance(index, int | slice):
            return run.unknown("this character is not known", is_data=True)
        if type(index) is Unknown:  # which may be a slice
            return sequences.any_item(x) if index.is_data or not index.is_free else index.derived()
        return sequences.item_at(x, index)
    found = find(x, "__getitem__")
    return fail(TypeError("this has no items")) if found is MISSING else call(found, [key])


def _index(key: Any) -> Any:
    if type(key) is slice:
        bounds = (key.start, key.stop, key.step)
        return slice(*(x.size if type(x) is Unknown else _index(x) for x in bounds))
    if key is None or isinstance(key, int | Unknown) or is_size(key):
        return key
    return sequences.any_index("this index is not known")


def _of_unknown(x: Unknown, key: Any) -> Any:
    if x.name == "numpy.mgrid" and isinstance(key, tuple) and all(type(p) is slice for p in key):
        sizes = [p.stop - (p.start or 0) if is_size(p.stop) and not p.step else None for p in key]
        return arrays.array((len(key), *sizes), arrays.INT if None not in sizes else None)
    if x.is_stable and type(key) in SCALARS:
        name = f"{x.name}.{key}" if x.is_free else ""
        return x.cached(("item", key), lambda: x.derived(name))
    return x.derived()


def _of_tensor(x: Value, key: Any) -> Any:
    return with_key(x, key, lambda key: library.apply(Tensor.__getitem__, [x, key]))


def with_key(x: Value, key: Any, operation: Callable[[Any], Any]) -> Any:
    """What the operation gives for a key of `x` in the library's terms, if the key is known."""
    parts = [_tensor_index(part, x) for part in (key if isinstance(key, tuple) else (key,))]
    if unknown := [part for part in parts if type(part) is Unknown]:
        return library.unchecked(unknown[0].cause)
    return operation(tuple(parts) if isinstance(key, tuple) else parts[0])


def _tensor_index(part: Any, x: Value) -> Any:
    part = operand(part)
    if type(part) is slice:
        return _index(part)
    if isinstance(part, list | range | Array):
        found = arrays.as_array(part)
        if found.shape is None or found.dtype is None:
            return Unknown(found.cause)
        if not found.shape:
            return as_number(found)
        tensor = indices.tensor_of(found, None, x._spec.backend)
        return Unknown(found.cause) if tensor.dtype is DType else tensor
    return run.unknown("this index is not known") if type(part) is Several else part


def entry(entries: dict[Any, Any], key: Any, default: Any = MISSING) -> Any:
    """`entries[key]`, or `entries.get(key, default)`."""
    if is_key(key) and key in entries:
        return entries[key]
    options = (
        list(entries.values())
        if not is_key(key)
        else [entries[OTHERS]]
        if OTHERS in entries
        else []
    )
    if default is not MISSING:
        options.append(default)
    elif isinstance(entries, defaultdict) and entries.default_factory is not None:
        options.append(call(entries.default_factory))
        put(entries, key, options[-1])
    if len(options) == 1 and type(options[0]) is Unknown and options[0].is_stable and is_key(key):
        return _of_unknown(options[0], key)
    if len(options) == 1 and is_key(key) and OTHERS not in entries:
        return options[0]
    return sequences.any_item(options) if options else fail(KeyError(key if is_key(key) else None))


def put(x: Any, key: Any, value: Any) -> None:
    x, key = settled(x), settled(key)
    if type(x) is Either or type(key) is Either:
        for_each_case(lambda x, key: put(x, key, value), x, key)
    elif isinstance(x, dict):
        if is_key(key):
            heap.put(Kind.ITEM, x, key, value)
            return
        for known in list(x):
            heap.put(Kind.ITEM, x, known, widen(x[known], value))
        heap.put(Kind.ITEM, x, OTHERS, x.get(OTHERS, value))
    elif isinstance(x, list):
        _put_in_list(x, _index(key), value)
    elif type(x) is Array:
        for_each_case(lambda key, value: arrays.store(x, key, value), key, value, depth=2)
    elif isinstance(x, Value):
        if misuse.is_surely_tensor(x):
            misuse.report(TypeError(NO_ASSIGNMENT), "index")
    elif isinstance(x, Gradients):
        _put_gradient(x, key, settled(value))
    elif type(x) is Unknown:
        if type(key) in SCALARS:
            heap.assign(x.memo, ("item", key), value)  # type: ignore[arg-type]
    elif is_users(type(x)) and (found := find(x, "__setitem__")) is not MISSING:
        call(found, [key, value])


def _put_gradient(grads: Gradients, x: Any, grad: Any) -> None:
    if isinstance(x, Value) and isinstance(grad, Value) and not run.summaries:
        library.apply(Gradients.__setitem__, [grads, x, grad], has_effects=True)
        if x._id in grads._store.slots:
            return
    forget(grads, run.cause("it is not known which gradient is set"))
    if provenance.of(grads).has_examples:  # some of them may have lost that axis
        grads._store.slots.clear()


def update(entries: dict[Any, Any], others: dict[Any, Any]) -> None:
    for key, value in list(others.items()):
        put(entries, run.unknown() if key == OTHERS else key, value)


def _put_in_list(items: list[Any], index: Any, value: Any) -> None:
    run.spend(len(items) // 50)
    if type(index) is slice:
        bounds = index.start, index.stop, index.step
        if not is_whole(items) or bounds[2] or not all(isinstance(x, int | None) for x in bounds):
            return forget(items, run.cause("this list is changed in a way that is not followed"))
        heap.will_change(Kind.CONTENT, items)
        items[index] = sequences.listed(value)
    elif isinstance(index, int) and is_whole(items):
        if -len(items) <= index < len(items):
            heap.will_change(Kind.CONTENT, items)
            items[index] = value
    elif items:
        item = widen(sequences.any_item(items), value) if len(items) > 8 else None
        changed = (
            [Several(item, count_of(items))]
            if item is not None
            else [
                Several(join([one_of(x.item), value]), x.count)
                if type(x) is Several
                else join([x, value])
                for x in items
            ]
        )
        heap.put(Kind.CONTENT, items, None, changed)
    return None


def delete(x: Any, key: Any) -> None:
    if isinstance(x, dict) and is_key(key):
        heap.put(Kind.ITEM, x, key, MISSING)
    elif isinstance(x, list) and type(key) is slice:
        _put_in_list(x, _index(key), ())
    elif isinstance(x, list) and isinstance(key, int):
        _put_in_list(x, slice(key, key + 1 or None), ())
    elif isinstance(x, dict | list | Either):
        forget(x, run.cause("it is not known which item is deleted"))
