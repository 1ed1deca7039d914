"""Computing an operation for all the examples of a `vmap` at once.

It takes the levels off the inputs one at a time, the newest first. An operation's `batch` rule sees
one level as a leading axis, and the operations that the rule applies come back here for the rest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from shapegrad._backends.backend import SAME, Array
from shapegrad._core import evaluation
from shapegrad._core.batched import (
    Batched,
    Deferred,
    Level,
    check_open,
    levels_of,
    summed_levels,
    unwrap,
    wrap,
)
from shapegrad._core.context import context
from shapegrad._core.primitive import Call, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import DATA, NO_GRAD
from shapegrad._core.value import Value, new_tensor

if TYPE_CHECKING:
    from shapegrad._rules.shapes import Shape
    from shapegrad._tensor.tensor import AnyTensor

T = TypeVar("T")


class Batch:
    """What a `batch` rule is given first. Its inputs that differ between the examples have those
    along a new first axis, and so must each of its outputs."""

    __slots__ = ("_batched", "_call", "size")

    def __init__(self, call: Call, size: int, batched: set[int]) -> None:
        self._call, self.size, self._batched = call, size, batched  # the `id` of each such input

    def has(self, *inputs: object) -> bool:
        """Whether any of these inputs has the new axis."""
        return not self._batched.isdisjoint(map(id, inputs))

    def shape_of(self, x: AnyTensor) -> Shape:
        """The shape of one example of an input."""
        return x._spec.shape[1:] if id(x) in self._batched else x._spec.shape

    def full(self, x: Any) -> Any:
        """An input with the new axis, along which it is repeated if all examples share it."""
        return x if id(x) in self._batched else self.aligned(x, 0, is_full=True)

    def aligned(self, x: Any, rank: int, is_full: bool = False) -> Any:
        """An input that broadcasts to the new axis and `rank` more. With `is_full` it has that
        axis at its full size."""
        if not hasattr(x, "_spec") or not (is_full or x.shape):
            return x
        own = self.shape_of(x)
        shape = (1,) * (rank - len(own)) + own
        if id(x) not in self._batched:
            return x.broadcast_to((self.size, *shape)) if is_full else x.reshape((1, *shape))
        return x if shape == own else x.reshape((self.size, *shape))

    def rebind(self, *inputs: object, gives: Sequence[Shape] = (), **changes: object) -> Any:
        """The same operation on these inputs, with some of its normal parameters changed. Its
        outputs have the new axis first, unless `gives` has their shapes. Nothing is checked."""
        call = self._call.resized(inputs, self.size, tuple(gives), changes)
        arrays = evaluate(call, inputs)
        if call.is_single:
            return new_tensor(arrays[0], call.outputs[0], DATA)
        return [new_tensor(*pair, DATA) for pair in zip(arrays, call.outputs, strict=True)]


def evaluate(call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
    """The data of an operation's outputs, whether or not its inputs are batched."""
    if levels := levels_of(inputs):
        return unrecorded(_evaluate_batched, call, inputs, levels, uses_bf16=call.uses_bf16)
    return context.interpreter.evaluate(call, inputs)


def unrecorded(work: Callable[..., T], *args: object, uses_bf16: bool = False) -> T:
    """Calls `work` without recording. Its operations on whole batches implement one operation that
    is recorded for a single example, and their products round if that one `uses_bf16`."""
    before = context.grad_mode, context.is_internal, context.products_in_bf16
    try:
        context.grad_mode, context.is_internal, context.products_in_bf16 = NO_GRAD, True, uses_bf16
        return work(*args)
    finally:
        context.grad_mode, context.is_internal, context.products_in_bf16 = before


def _evaluate_batched(
    call: Call, inputs: Sequence[Any], levels: frozenset[Level]
) -> Sequence[Array]:
    primitive, first, level = call.primitive, inputs[0], max(levels)
    check_open(call.name, levels)
    if primitive.only_checks:
        return ()
    if primitive.kernel is SAME and levels == levels_of([first]):
        return [first._array]
    is_linear = primitive.jvp is linear and len(inputs) == 1 and call.has_gradient[0]
    if is_linear and (pending := first._array.deferred):
        return [_defer(_through_linear(call, first, pending), first._array.levels)]

    summed = summed_levels(levels) if primitive.defers and context.pass_levels is not None else []
    level = summed[0] if summed else level
    result = _apply_rule(call, inputs, level)
    if type(result) is Deferred:
        if summed:
            return [_defer(result, (*sorted(levels - {level}), level))]
        result = result.each()
    if result is not None:
        return [wrap(x._array, level) for x in ([result] if call.is_single else result)]
    if call.decomposition is None:
        raise NotImplementedError(f"{call.name} has neither a batch rule nor a decomposition")
    pairs = zip(evaluation.decompose(call, inputs), call.outputs, strict=True)
    return [None if x is None else _at_levels(x, spec, levels) for x, spec in pairs]


def _apply_rule(call: Call, inputs: Sequence[Any], level: Level) -> Any:
    if call.batch is None:
        return None
    given, batched = [], set()
    for x in inputs:
        if isinstance(x, Value) and type(x._array) is Batched and level in x._array.levels:
            batched.add(id(x := unwrap(x, level)))
        given.append(x)
    return call.batch.apply(given, Batch(call, level.size, batched))


def _at_levels(data: Array, spec: TensorSpec, levels: frozenset[Level]) -> Array:
    """Broadcasts an output to all the levels of the inputs, even if it was computed from only some
    of them. The backward pass relies on that."""
    x = new_tensor(data, spec, DATA)
    for level in levels - levels_of([x]):
        x = level.unstack(level.stack(x))
    return x._array


def _defer(result: Deferred, levels: tuple[Level, ...]) -> Batched:
    later = (
        functools.partial(unrecorded, work, uses_bf16=context.products_in_bf16) for work in result
    )
    return Batched(levels, None, Deferred(*later))


def _through_linear(call: Call, x: Value, pending: Deferred) -> Deferred:
    """A linear operation, such as a reshape, may as well be applied to the sum."""
    level = x._array.levels[-1]

    def applied(to: Value) -> AnyTensor:
        return new_tensor(evaluate(call, [to])[0], call.outputs[0], DATA)

    def each() -> AnyTensor:
        x._array.computed()
        return unwrap(applied(x), level)

    return Deferred(each, lambda: applied(pending.total()))


# Rules that many operations share


def leading(batch: Batch, inputs: Sequence[Any]) -> Any:
    """For an operation that takes any leading axes, and treats them all alike."""
    return batch.rebind(*map(batch.full, inputs))


def broadcasting(batch: Batch, inputs: Sequence[Any], call: Call) -> Any:
    """For an operation whose inputs broadcast to its output."""
    rank = len(call.outputs[0].shape)
    return batch.rebind(*(batch.aligned(x, rank) for x in inputs))


def broadcasting_fused(batch: Batch, inputs: Sequence[Any], call: Call) -> Any:
    """The same, for a kernel that may want an input to be as large as the output."""
    rank = len(call.outputs[0].shape)
    return batch.rebind(*(batch.aligned(x, rank, is_full=True) for x in inputs))


def along_axis(batch: Batch, inputs: Sequence[Any], axis: int) -> Any:
    """For an operation along one `axis`, which is counted from the front."""
    return batch.rebind(*map(batch.full, inputs), axis=axis + 1)


def along_axes(batch: Batch, inputs: Sequence[Any], axes: Sequence[int]) -> Any:
    return batch.rebind(*map(batch.full, inputs), axes=tuple(axis + 1 for axis in axes))


def to_shape(batch: Batch, x: AnyTensor, shape: Shape) -> Any:
    return batch.rebind(x, shape=(batch.size, *shape))
