"""An optimizer's kernel as an operation, which can be resumed after an interrupt.

The kernel's numbers hold each parameter's count of steps. That is set to zero once the parameter is
updated, and a parameter whose count is zero is passed over. The native kernels do the same.
"""

import functools
from dataclasses import replace
from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace, Run
from shapegrad._backends.memory import back_up, put_back
from shapegrad._core.host import uninterrupted
from shapegrad._core.memory import no_outputs
from shapegrad._core.primitive import Primitive


@functools.cache
def update_primitive(kernel: Kernel) -> Primitive:
    """Its inputs are the weights, their gradients, the state of each in turn, and the numbers of
    all the groups."""
    assert kernel.reference is not None
    reference = functools.partial(_one_at_a_time, kernel.reference)
    resumable = replace(kernel, reference=reference, writes=(0, 2, 3), is_resumable=True)

    def lower(run: Run, inputs: list[Array], settings: Any) -> None:
        start, count, own = settings
        weights, grads, flat = inputs[:count], inputs[count : 2 * count], inputs[2 * count : -1]
        each = len(flat) // count
        states = [list(flat[i * each : (i + 1) * each]) for i in range(count)]
        run(resumable, weights, grads, states, inputs[-1][start : start + 2 + count], *own)

    return Primitive(kernel.name, no_outputs, lower=lower)


def _one_at_a_time(
    reference: Run,
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    numbers: Array,
    *settings: object,
) -> None:
    """A reference kernel writes in several statements, so a parameter is put back if it stops."""
    for place, (weight, grad, state) in enumerate(zip(weights, grads, states, strict=True), 2):
        if not numbers[place]:
            continue
        saved = back_up([weight, *state])
        try:
            reference(xp, [weight], [grad], [state], numbers[[0, 1, place]], *settings)
            numbers[place] = 0
        except BaseException:
            if numbers[place]:
                uninterrupted(functools.partial(put_back, saved))
            raise
