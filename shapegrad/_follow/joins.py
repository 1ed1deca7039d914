"""One value for several: after a branch, and for all the turns of a loop."""

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import heap, hidden_sizes, indices, provenance
from shapegrad._follow.findings import AFTER_MISTAKE
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MAX_NESTING,
    OTHERS,
    SCALARS,
    Array,
    Doubt,
    Either,
    Fork,
    Several,
    Unknown,
    hidden_size,
    is_size,
    is_whole,
    is_widened_size,
    rebuilt,
)
from shapegrad._rules.symbols import UNKNOWN_FLOAT, Symbolic
from shapegrad.distributions import Distribution
from shapegrad.nn._module import Module

MAX_OPTIONS = 16
_CHANGES = "this changes from one turn of a loop to the next"


def is_same(a: Any, b: Any) -> bool:
    """Whether `a` can stand for `b`. A tensor's tape may differ: `_kept` notes that."""
    if a is b:
        return True
    if isinstance(a, Value):
        return type(a) is type(b) and a._version is b._version and _type_of(a) == _type_of(b)
    if type(a) is Array:
        is_alike = type(b) is Array and a.shape == b.shape and a.dtype is b.dtype
        return is_alike and a.length == b.length
    if is_size(a) and is_size(b):
        return bool(a == b)
    return type(a) is type(b) and (type(a) in SCALARS or isinstance(a, Symbolic)) and bool(a == b)


def _type_of(x: Value) -> tuple[Any, ...]:
    return x._spec.shape, x._spec.dtype, x._spec.backend, x._status


def _kept(a: Any, b: Any) -> Any:
    """Returns `a` in place of both values, and forgets what is not true of `b` too."""
    indices.keep_if_shared(a, b)
    if isinstance(a, Value) and a is not b:
        hidden_sizes.forget_count(a, b)
        has_own_tape = a._status.needs_grad and (a._node is not b._node or a._id != b._id)
        doubt = TapeDoubt.OPERATIONS if has_own_tape else TapeDoubt.NONE
        provenance.doubt_tape(a, max(doubt, provenance.of(b).tape_doubt))
    return a


def options_of(x: Any) -> list[Any]:
    return list(x.alive().values()) if type(x) is Either else [x]


def settled(x: Any) -> Any:
    """The one option that is left, if there is only one."""
    if type(x) is not Either:
        return x
    options = options_of(x)
    if not options:
        return Unknown(x.fork.cause)
    return options[0] if all(option is options[0] for option in options) else x


def join(values: Sequence[Any], depth: int = 0) -> Any:
    """A value that may be any of these."""
    return join_cases(None, list(enumerate(values)), depth)


def join_cases(fork: Fork | None, cases: Sequence[tuple[Hashable, Any]], depth: int = 0) -> Any:
    """A value that is each of these in its case of the fork."""
    first = cases[0][1]
    if all(x is first for _, x in cases):
        return first
    cases = [
        (case, x.options.get(case, x) if type(x) is Either and x.fork is fork else x)
        for case, x in cases
    ]
    values = [x for _, x in cases]
    if all(is_same(values[0], x) for x in values):
        return functools.reduce(_kept, values)
    if depth > MAX_NESTING:
        return run.unknown()
    if isinstance(first, tuple) and all(_pairs_up(first, x) for x in values):
        columns = ([(case, x[at]) for case, x in cases] for at in range(len(first)))
        return rebuilt(first, [join_cases(fork, column, depth + 1) for column in columns])
    by_case: dict[Hashable, Any] = {}
    is_plain = fork is not None and Either not in map(type, values)
    if fork and is_plain and all(is_same(by_case.setdefault(case, x), x) for case, x in cases):
        for case, x in cases:
            _kept(by_case[case], x)
        return Either(fork, by_case)
    return _loosely(values, fork)


def _pairs_up(a: Any, b: Any) -> bool:
    return type(a) is type(b) and len(a) == len(b) and is_whole(a) and is_whole(b)


def _loosely(values: Sequence[Any], fork: Fork | None) -> Any:
    """Joins under a new fork, which forgets how these options go with those of other values."""
    forks = [x.fork for x in values if type(x) is Either] + [fork] * (fork is not None)
    distinct: list[Any] = []
    for option in (option for x in values for option in options_of(x)):
        if type(option) is Unknown:
            return Unknown(option.cause, is_data=all(map(_is_data, values)))
        twin = next((x for x in distinct if is_same(x, option)), distinct)
        if twin is distinct:
            distinct.append(option)
        else:
            _kept(twin, option)
        if len(distinct) > MAX_OPTIONS:
            return functools.reduce(widen, values)
    return _any_of(distinct, [x for x in forks if x is not None])


def _is_data(x: Any) -> bool:
    return x.is_data if type(x) is Unknown else type(x) in SCALARS or isinstance(x, Symbolic)


def _any_of(options: list[Any], forks: Sequence[Fork], is_widened: bool = False) -> Any:
    if len(options) < 2:
        return options[0] if options else run.unknown()
    rank = next((fork for fork in forks if fork.doubt is Doubt.RANK), None)
    cause = rank.cause if rank else run.cause("this may be one of several values")
    doubt = Doubt.RANK if rank else Doubt.LOOSE
    fork = Fork(frozenset(range(len(options))), doubt, cause, is_widened=is_widened)
    return Either(fork, dict(enumerate(options)))


def join_contents(fork: Fork | None, cases: Sequence[tuple[Hashable, list[Any]]]) -> list[Any]:
    """The items of one list, which the cases have changed in different ways."""
    first = cases[0][1]
    if all(_pairs_up(first, items) for _, items in cases):
        return [join_cases(fork, [(case, x[at]) for case, x in cases]) for at in range(len(first))]
    return functools.reduce(widen_items, (items for _, items in cases))


def widen(old: Any, new: Any, depth: int = 0) -> Any:
    """A value for both, and for whatever a loop goes on to make. It is `old` itself if that
    already covers `new`, and any chain of widenings soon reaches such a value."""
    if is_same(old, new):
        return _kept(old, new)
    if type(old) is Unknown and old.is_widened and (_is_data(new) or not old.is_data):
        return old
    olds, news = options_of(old), options_of(new)
    unknown = next((x for x in (*olds, *news) if type(x) is Unknown), None)
    if unknown is None and depth <= MAX_NESTING:
        kinds: dict[Hashable, Any] = {}
        for x in (*olds, *news):
            kind = _kind(x)
            kinds[kind] = _widen_alike(kinds[kind], x, depth) if kind in kinds else x
        options = list(kinds.values())
        is_covered = len(options) == len(olds) and all(map(operator.is_, options, olds))
        if is_covered and (type(old) is not Either or old.fork.is_widened):
            return old
        if len(options) <= MAX_OPTIONS and Unknown not in map(type, options):
            forks = [x.fork for x in (old, new) if type(x) is Either]
            return _any_of(options, forks, is_widened=True)
    cause = run.cause(_CHANGES) if unknown is None else unknown.cause
    return Unknown(cause, is_data=all(map(_is_data, (*olds, *news))), is_widened=True)


def _kind(x: Any) -> object:
    """Values of one kind widen to a single one."""
    if isinstance(x, Value):
        return type(x), len(x._spec.shape), *_type_of(x)[1:]
    if isinstance(x, bool):
        return bool, x
    if isinstance(x, float) or x is UNKNOWN_FLOAT:
        return float
    return int if is_size(x) else type(x)


def _widen_alike(old: Any, new: Any, depth: int) -> Any:
    if is_same(old, new):
        return _kept(old, new)
    if is_size(old):
        return old if is_widened_size(old) else hidden_size(run.cause(_CHANGES), is_widened=True)
    if _kind(old) is float:
        return UNKNOWN_FLOAT
    if isinstance(old, Value):
        shape = widen(old._spec.shape, new._spec.shape)
        is_covered = shape is old._spec.shape and old._version is None
        is_covered |= shape is old._spec.shape and type(old) is type(new)
        wide = old if is_covered else provenance.with_spec(old, old._spec.with_shape(shape))
        provenance.doubt_tape(
            wide, TapeDoubt.OPERATIONS if wide._status.needs_grad else TapeDoubt.NONE
        )
        return _kept(wide, new)
    if type(old) is Array:
        return _widen_array(old, new)
    if isinstance(old, tuple | list):
        items = widen_items(old, new, depth + 1)
        return old if items is old else heap.new(rebuilt(old, items))
    if type(old) is dict:
        entries = {key: widen(x, new.get(key, x), depth + 1) for key, x in old.items()}
        if others := [new.get(key, old.get(key)) for key in old.keys() ^ new.keys()]:
            start = entries.get(OTHERS, others[0])
            entries[OTHERS] = functools.reduce(lambda a, b: widen(a, b, depth + 1), others, start)
        is_covered = len(entries) == len(old) and all(entries[key] is old[key] for key in old)
        return old if is_covered else heap.new(entries)
    if isinstance(old, Distribution):  # it now stands for others, which have tapes of their own
        provenance.doubt_tape(old, max(TapeDoubt.OPERATIONS, provenance.of(new).tape_doubt))
    return old if _are_twins(old, new) else Unknown(AFTER_MISTAKE)


def _are_twins(a: Any, b: Any, depth: int = 0) -> bool:
    """Whether two layers, say, take and give the same, as those do that one loop makes."""
    if is_same(a, b):
        return True
    if type(a) is not type(b) or depth > 2 * MAX_NESTING:
        return False
    if isinstance(a, Value):
        return _type_of(a) == _type_of(b)
    if isinstance(a, Module | Distribution):
        a, b = vars(a), vars(b)
    if isinstance(a, dict) and a.keys() == b.keys():
        a, b = list(a.values()), [b[key] for key in a]
    if not isinstance(a, tuple | list) or len(a) != len(b):
        return False
    return all(_are_twins(x, y, depth + 1) for x, y in zip(a, b, strict=True))


def _widen_array(old: Array, new: Array) -> Array:
    shape, length = None, None
    if old.shape is not None and new.shape is not None and len(old.shape) == len(new.shape):
        shape = widen(old.shape, new.shape)
    elif old.length is not None and new.length is not None:
        length = widen(old.length, new.length)
    dtype = old.dtype if old.dtype is new.dtype else None
    is_covered = shape is old.shape and dtype is old.dtype and length is old.length
    return old if is_covered else Array(shape, dtype, old.cause, length)


def widen_items(old: Any, new: Any, depth: int = 0) -> Any:
    """The items of two sequences: `old` if it covers both, or else a list."""
    if _pairs_up(list(old), list(new)):
        items = [widen(a, b, depth) for a, b in zip(old, new, strict=True)]
        return old if all(map(operator.is_, items, old)) else items
    shared = 0
    for a, b in zip(old, new, strict=False):
        if a is not b or (type(a) is Several and is_widened_size(a.count)):
            break
        shared += 1
    rest = [x.item if type(x) is Several else x for x in (*old[shared:], *new[shared:])]
    if not rest:
        return old
    item = functools.reduce(lambda a, b: widen(a, b, depth), rest)
    match old[shared:]:
        case [Several() as run_of] if run_of.item is item and is_widened_size(run_of.count):
            return old
    count = hidden_size(run.cause("the length of this list is not known"), is_widened=True)
    return [*old[:shared], Several(item, count)]


def one_of(item: Any, depth: int = 0) -> Any:
    """One of the items that a `Several` stands for. What is learnt of it holds for no other."""
    if type(item) is Unknown:
        return Unknown(item.cause, is_data=item.is_data, is_stable=item.is_stable)
    if type(item) is Either:
        return _any_of(options_of(item), [item.fork])
    if is_widened_size(item):
        return hidden_size(item.terms[0][1][0].key.cause)
    if isinstance(item, tuple) and depth < MAX_NESTING:
        return rebuilt(item, [one_of(x, depth + 1) for x in item])
    return item
