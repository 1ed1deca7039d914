"""The first-order linear recurrence, of which the derivatives of running products are made."""

from __future__ import annotations

from typing import Any

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import along_axis
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Primitive, multilinear
from shapegrad._ops import take
from shapegrad._ops.families import reference_times_either, times_either
from shapegrad._ops.keys import at_axis, with_ellipsis
from shapegrad._types.annotations import AnyTensor


def shifted(x: AnyTensor, axis: int, fill: float) -> AnyTensor:
    """Each element's predecessor along `axis`, and `fill` for the first."""
    earlier = bind(take.SLICE, x, key=at_axis(axis, slice(None, -1)))
    key = with_ellipsis(at_axis(axis, slice(1, None)))
    return bind(take.SURROUND, earlier, shape=x.shape, key=key, fill=fill)


@kernel("linear_recurrence")
def _KERNEL(xp: Namespace, links: Array, terms: Array, axis: int, backwards: bool) -> Array:
    """Each round doubles the distance over which an element has collected terms."""
    if backwards:
        links, terms = xp.roll(xp.flip(links, axis), 1, axis), xp.flip(terms, axis)
    links, totals = links.astype(xp.float64), terms.astype(xp.float64)
    distance = 1
    while distance < terms.shape[axis]:
        later, earlier = at_axis(axis, slice(distance, None)), at_axis(axis, slice(-distance))
        totals[later] += reference_times_either(xp, links[later], totals[earlier])
        links[later] = reference_times_either(xp, links[later], links[earlier])
        distance *= 2
    return (xp.flip(totals, axis) if backwards else totals).astype(terms.dtype, order="C")


def _vjp(g: AnyTensor, links: AnyTensor, out: AnyTensor, axis: int, backwards: bool) -> Any:
    of_terms = recurrence(links, g, axis, not backwards)
    earlier, later = (of_terms, out) if backwards else (out, of_terms)
    return times_either(shifted(earlier, axis, 0), later), of_terms


def _links_jvp(t: AnyTensor, links: AnyTensor, out: AnyTensor, axis: int, backwards: bool) -> Any:
    if backwards:
        terms = shifted(times_either(t, out).flip(axis), axis, 0).flip(axis)
    else:
        terms = times_either(t, shifted(out, axis, 0))
    return recurrence(links, terms, axis, backwards)


_RECURRENCE = Primitive(
    "linear_recurrence",
    lambda op, links, terms, *, axis, backwards: terms,
    _KERNEL,
    _vjp,
    jvp=[_links_jvp, multilinear],
    batch=along_axis,
)


def recurrence(links: AnyTensor, terms: AnyTensor, axis: int, backwards: bool = False) -> AnyTensor:
    """`y[i] = terms[i] + links[i] * y[i - 1]` along an axis, which is counted from the front.

    `backwards` gives the transpose, `y[i] = terms[i] + links[i + 1] * y[i + 1]`. The first link is
    never read, and zero times an infinity or a NaN is zero, so a link of zero starts afresh.
    """
    return bind(_RECURRENCE, links, terms, axis=axis, backwards=backwards)
