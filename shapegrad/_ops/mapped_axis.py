"""The operations that lead into a call of `vmap` and out of it.

Each is recorded like any other operation, with a kernel that does nothing. The data of its result
is then put in place, since it differs only in which axes the tensor shows.
"""

from __future__ import annotations

from typing import Any, Self

from shapegrad._backends.backend import SAME
from shapegrad._core.batched import Level, levels_of, unwrap, wrap
from shapegrad._core.batching import unrecorded
from shapegrad._core.bind import bind
from shapegrad._core.context import context
from shapegrad._core.primitive import Primitive, Rule
from shapegrad._core.status import DATA
from shapegrad._core.tape import tick
from shapegrad._core.value import view
from shapegrad._ops.create import eye
from shapegrad._rules.dtypes import bool_
from shapegrad._rules.shapes import Shape
from shapegrad._types.annotations import AnyTensor


class MappedAxis(Level):
    def __new__(cls, size: Any) -> Self:
        level = super().__new__(cls, tick())
        level.size = size
        return level

    def unstack(self, x: AnyTensor) -> AnyTensor:
        out = _crossed(_UNSTACK, x, self, x.shape[1:])
        out._array = wrap(x._array, self)
        return out

    def stack(self, x: AnyTensor) -> AnyTensor:
        if self not in levels_of([x]):
            return x.broadcast_to((self.size, *x.shape))
        out = _crossed(_STACK, x, self, (self.size, *x.shape), size=self.size)
        out._array = unrecorded(unwrap, x, self)._array
        return out

    def sum(self, x: AnyTensor) -> AnyTensor:
        if self not in levels_of([x]) or not x._array.deferred or x._array.levels[-1] is not self:
            return self.stack(x).sum(0)
        total, out = x._array.deferred.total(), bind(_SUM, x, self)
        out._array = total._array
        return out


def _crossed(
    primitive: Primitive, x: AnyTensor, level: Level, shape: Shape, **params: object
) -> AnyTensor:
    """Binds the primitive. A constant needs no record of it, so it only gets a view of `shape`."""
    if x._status is not DATA or x._version or context.forwards:
        return bind(primitive, x, level, **params)
    out = view(x)
    out._spec = x._spec.with_shape(shape)
    return out


def _unstack_vjp(g: AnyTensor, level: MappedAxis) -> AnyTensor:
    if level not in (context.pass_levels or ()):
        return level.stack(g)
    # The pass is that of one example, whose gradient for the whole batch is zero in other rows.
    is_own_row = level.unstack(eye(level.size, dtype=bool_, device=g.device))
    return is_own_row.reshape((level.size, *(1,) * g.ndim)).where(g.unsqueeze(0), 0)


def _crossing(infer: Rule, vjp: Rule, jvp: Rule, is_view: bool = True) -> Primitive:
    """The level is an input and not a parameter, so that all calls share one cached `Call`."""
    return Primitive(
        "vmap",
        infer,
        SAME,
        [vjp, None],
        jvp=[jvp, None],
        numbers=["level"],
        keeps_numbers=True,
        is_view=is_view,
    )


_UNSTACK = _crossing(
    lambda op, x, level: x.with_shape(x.shape[1:]), _unstack_vjp, lambda t, level: level.unstack(t)
)
_STACK = _crossing(
    lambda op, x, level, *, size: x.with_shape((size, *x.shape)),
    lambda g, level: level.unstack(g),
    lambda t, level: level.stack(t),
)
_SUM = _crossing(
    lambda op, x, level: x,
    lambda g, level: level.unstack(g.broadcast_to((level.size, *g.shape))),
    lambda t, level: level.sum(t),
    is_view=False,
)
