"""An optimizer's kernel as an operation, which can be resumed after an interrupt.

The kernel's numbers hold each parameter's count of steps. That is set to zero once the parameter is
updated, and a parameter whose count is zero is passed over. The native kernels do the same.

A reference kernel is written for dense gradients. This file also runs it on those held as rows.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from shapegrad._backends.backend import Array, Kernel, Namespace, Run
from shapegrad._core.host import uninterrupted
from shapegrad._core.memory import no_outputs
from shapegrad._core.primitive import Primitive
from shapegrad._ops.row_kernels import without_spare

# Whether the rows that a gradient did not reach stay as they are, by weight decay and settings.
SkipsOtherRows: TypeAlias = Callable[..., bool]


@functools.cache
def update_primitive(kernel: Kernel, skips_other_rows: SkipsOtherRows) -> Primitive:
    """Its inputs are the weights, their gradients, the state of each in turn, the indices of the
    gradients that are held as rows, and the numbers of all the groups."""
    assert kernel.reference is not None
    reference = functools.partial(_one_at_a_time, kernel.reference, skips_other_rows)
    resumable = replace(kernel, reference=reference, writes=(0, 2, 3), is_resumable=True)

    def lower(run: Run, inputs: list[Array], settings: Any) -> None:
        start, count, sparse, own = settings
        weights, grads = inputs[:count], inputs[count : 2 * count]
        flat, indices = inputs[2 * count : -1 - len(sparse)], inputs[-1 - len(sparse) : -1]
        each = len(flat) // count
        states = [list(flat[i * each : (i + 1) * each]) for i in range(count)]
        rows = None
        if sparse:
            rows = [*map(dict(zip(sparse, indices, strict=True)).get, range(count))]
        run(resumable, weights, grads, states, inputs[-1][start : start + 2 + count], *own, rows)

    return Primitive(kernel.name, no_outputs, lower=lower)


def _one_at_a_time(
    reference: Run,
    skips_other_rows: SkipsOtherRows,
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    numbers: Array,
    *rest: Any,
) -> None:
    """A reference kernel writes in several statements, so a parameter is put back if it stops."""
    *settings, rows = rest
    is_lazy = skips_other_rows(numbers[1], *settings)

    def update(place: int, arrays: list[Array], grad: Array) -> None:
        reference(xp, arrays[:1], [grad], [arrays[1:]], numbers[[0, 1, place]], *settings)

    for place, (weight, grad, state) in enumerate(zip(weights, grads, states, strict=True), 2):
        if not numbers[place]:
            continue
        arrays, indices = [weight, *state], rows[place - 2] if rows else None
        if indices is not None:
            indices, grad = without_spare(indices, grad, weight.shape[0])
            reached = [array[indices] for array in arrays]
            update(place, reached, grad)
        changed = indices if indices is not None and is_lazy else ...
        saved = [array[changed].copy() for array in arrays]
        try:
            if indices is None:
                update(place, arrays, grad)
            else:
                if not is_lazy:
                    update(place, arrays, xp.zeros((), weight.dtype))
                _write(arrays, indices, reached)
            numbers[place] = 0
        except BaseException:
            if numbers[place]:
                uninterrupted(functools.partial(_write, arrays, changed, saved))
            raise


def _write(arrays: list[Array], key: object, values: list[Array]) -> None:
    for array, value in zip(arrays, values, strict=True):
        array[key] = value
