"""Sizes that only a run decides: where they are one size, what they are called in a message, and
what the operations on them need them to be."""

import ast
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from shapegrad._core.evaluation import Placeholder
from shapegrad._core.value import Value
from shapegrad._follow.findings import AFTER_MISTAKE, DECLARED, Cause
from shapegrad._follow.state import run
from shapegrad._follow.values import HiddenSize, hidden_size
from shapegrad._rules.cases import Outcomes
from shapegrad._rules.symbols import Assumption, Name, Polynomial, names, subtract

_STATE_IT = "if that always holds, state it with realize() on an operand"

# By the data of a mask. It is `None` for a mask that stands for others too.
_counts: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def count_trues(mask: Value) -> Any:
    """The number of true elements, which is the same size each time that this mask is used."""
    is_constant = mask._version is None and not mask._is_view
    count = _counts.get(mask._array) if is_constant else None
    if count is None:
        count = hidden_size(run.cause("a size here depends on values"), is_single=True)
        if is_constant:
            _counts.setdefault(mask._array, count)
    return count


def forget_count(mask: Value, other: Value) -> None:
    """`mask` now stands for `other` too, so its uses may have different counts."""
    if type(mask._array) is Placeholder and mask._array is not other._array:
        _counts[mask._array] = None


def _name_of(size: object) -> Name | None:
    """The name, if the size is just one hidden size."""
    match size:
        case Polynomial(terms=((1, (Name(key=HiddenSize()) as name,)),)):
            return name
    return None


def name_after(target: ast.Name, value: Any) -> None:
    """A size is called after the first variable that holds it, or else the first tensor."""
    if type(value) is Polynomial:
        if (name := _name_of(value)) and not run.size_names.get(name.label, "[").isidentifier():
            run.size_names[name.label] = target.id
    elif isinstance(value, Value) and not value._spec.nbytes:
        for axis, name in enumerate(map(_name_of, value._spec.shape)):
            if name:
                run.size_names.setdefault(name.label, f"{target.id}.shape[{axis}]")


def _keys(size: Any) -> list[Any]:
    return [name.key for name in names(size) if isinstance(name.key, HiddenSize)]


def mark_stated(shape: Iterable[Any]) -> None:
    for size in shape:
        for key in _keys(size):
            key.is_stated = True


def causes(assumed: Sequence[Any]) -> Iterator[Cause]:
    """Why an operation that passed on these assumptions is unchecked. Where the program could not
    say more about a size at its source, the cause is the operation's own condition."""
    for a, b, _, broadcasts in assumed:
        keys = _keys(subtract(a, b))
        lost = [
            key.cause
            for key in keys
            if not (key.is_stated or key.is_single) or key.cause in (AFTER_MISTAKE, DECLARED)
        ]
        yield from lost
        if keys and not lost:
            a, b = (b, a) if isinstance(a, int) else (a, b)
            other = "" if not broadcasts else " or 1" if isinstance(b, int) else ", or one is 1"
            text = run.named(f"this runs only if {a} is {b}{other}, which is not checked")
            yield Cause(run.site, text, _STATE_IT)


def contradiction(
    assumed: Sequence[Any], again: Callable[[], Outcomes[Any]]
) -> tuple[Exception, str, Cause] | None:
    """Notes the numbers that an operation needs its sizes to be. If a size is left with no value,
    this gives the operation's error for a value needed before, the reason, and a note."""
    for assumption in assumed:
        if (found := _needed(assumption)) is None:
            continue
        name, values = found
        key: Any = name.key
        # A condition may have tested the size, so what is known holds only up to the next one.
        earlier, site = run.needed.get((key, run.assumption), (values, run.site))
        if values & earlier:
            run.needed[key, run.assumption] = (
                values & earlier,
                site if earlier < values else run.site,
            )
            continue
        value, limits = max(earlier), key.limits
        key.limits = value, value
        try:
            mistake = again().mistake()
        finally:
            key.limits = limits
        if mistake is not None:
            note = Cause(site, run.named(f"this needs {name} to be {value}"))
            return mistake, f"{name} would have to be both {value} and {max(values)}", note
    return None


def _needed(assumption: Assumption) -> tuple[Name, frozenset[int]] | None:
    a, b, is_needed, broadcasts = assumption
    name, number = (_name_of(b), a) if isinstance(a, int) else (_name_of(a), b)
    if is_needed and name and isinstance(number, int) and getattr(name.key, "is_single", False):
        return name, frozenset({number, 1} if broadcasts else {number})
    return None
