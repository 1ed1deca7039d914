"""A recurrent layer over a whole sequence, as one operation. `cell` names one of `CELLS`."""

import operator
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import join
from shapegrad._ops.families import sum_to
from shapegrad._ops.move import move_axis
from shapegrad._ops.products import ROWS_PRODUCT
from shapegrad._rules import shapes
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._cell_step import CELLS, State, Step
from shapegrad.nn._linear import linear


def _steps(inputs: Any, cell: str) -> list[Step]:
    seen, initial, weight, bias = inputs
    state, steps = list(initial), []
    for time in range(seen.shape[1]):
        steps.append(CELLS[cell].step(seen[:, time], linear(state[0], weight, bias), state))
        state = steps[-1].state
    return steps


def _states(inputs: Any, cell: str) -> tuple[AnyTensor, None]:
    return join.stack([join.stack(step.state) for step in _steps(inputs, cell)], 2), None


def _gradients(g: AnyTensor, inputs: Any, cell: str) -> list[AnyTensor]:
    """Recomputes the steps for the gradients of `initial`, `seen` and, in a GRU, `recalled`."""
    carried: State = []
    of_seen, of_recalled = [], []
    for time, step in reversed(list(enumerate(_steps(inputs[-4:], cell)))):
        own = [g[part, :, time] for part in range(len(g))]
        first, second, carried = step.vjp([*map(operator.add, own, carried)] or own)
        carried[0] = carried[0] + second @ inputs[-2]
        of_seen.append(first)
        of_recalled.append(second)
    sequences = (of_seen, of_recalled) if cell == "gru" else (of_seen,)
    return [join.stack(carried), *(join.stack(grads[::-1], 1) for grads in sequences)]


def _infer_backward(
    op: str,
    g: TensorSpec,
    states: Any,
    gates: Any,
    seen: Any,
    initial: Any,
    weight: Any,
    bias: Any,
    *,
    cell: str,
) -> Inferred:
    return [initial, seen, seen] if cell == "gru" else [initial, seen]


def _has_one_kernel(batch: Batch, weight: AnyTensor, bias: Any, call: Call) -> bool:
    """Whether the examples can go through the native kernels as more sequences."""
    is_empty = batch.size == 0 or 0 in call.outputs[0].shape
    return "recurrent" in call.backend.native_kernels and not (is_empty or batch.has(weight, bias))


def _merged(batch: Batch, x: AnyTensor, axis: int) -> AnyTensor:
    """With the examples joined to `axis`, which holds an example's sequences."""
    return move_axis(batch.full(x), 0, axis).flatten(axis, axis + 1)


def _rebind(batch: Batch, inputs: list[Any], axes: Sizes, call: Call) -> list[AnyTensor]:
    """For merged inputs. `axes` are those of the sequences in the outputs."""
    pairs = [(spec.shape, axis) for spec, axis in zip(call.outputs, axes, strict=False)]
    gives = [shapes.resized(shape, axis, batch.size * shape[axis]) for shape, axis in pairs]
    return [
        move_axis(x.reshape((*shape[:axis], batch.size, *shape[axis:])), axis, 0)
        for x, (shape, axis) in zip(batch.rebind(*inputs, gives=gives), pairs, strict=True)
    ]


def _batch_backward(batch: Batch, inputs: Any, weight: AnyTensor, bias: Any, call: Call) -> Any:
    if not _has_one_kernel(batch, weight, bias, call):
        return None
    merged = [_merged(batch, x, axis) for x, axis in zip(inputs, (1, 1, 0, 0, 1), strict=False)]
    return _rebind(batch, [*merged, weight, bias], (1, 0, 0), call)


def _batch(batch: Batch, inputs: Any, weight: AnyTensor, bias: Any, call: Call) -> Any:
    if not _has_one_kernel(batch, weight, bias, call):
        return None
    seen, initial = _merged(batch, inputs[0], 0), _merged(batch, inputs[1], 1)
    return _rebind(batch, [seen, initial, weight, bias], (1, 0), call)


_BACKWARD = Primitive(
    "recurrent_backward",
    _infer_backward,
    lower=lambda run, g, initial, weight, states, gates, cell, call: run(
        Kernel("recurrent_backward", uses_bf16=call.uses_bf16),
        g,
        initial,
        weight,
        states,
        gates,
        cell,
    ),
    batch=_batch_backward,
    decompose=_gradients,
    optional=["bias"],
    may_use_bf16=True,
)


def _vjp(g: AnyTensor, inputs: Any, out: AnyTensor, residual: AnyTensor, cell: str) -> list[Any]:
    grads = bind_several(_BACKWARD, g, out, residual, *inputs, cell=cell)
    _, initial, weight, bias = inputs
    of_weight = of_bias = None
    if weight.requires_grad:
        of_weight = bind(
            ROWS_PRODUCT, grads[-1], join.concat([initial[0, :, None], out[0, :, :-1]], 1)
        )
    if bias is not None:
        of_bias = sum_to(grads[-1], bias.shape)
    return [grads[1], grads[0], of_weight, of_bias]


def _infer(
    op: str, seen: TensorSpec, initial: TensorSpec, weight: TensorSpec, bias: Any, *, cell: str
) -> Inferred:
    (parts, batch, width), length = initial.shape, seen.shape[1]
    states, gates = (parts, batch, length, width), (batch, length, CELLS[cell].saved * width)
    return [seen.with_shape(states), seen.with_shape(gates)]


# The states `(parts, batch, length, width)`, from `seen` `(batch, length, gates * width)` and
# `initial` `(parts, batch, width)`. The layers have checked the shapes, and the length is not zero.
# The native kernel also leaves its gates for the backward one.
RECURRENT = Primitive(
    "recurrent",
    _infer,
    Kernel("recurrent"),
    _vjp,
    batch=_batch,
    decompose=_states,
    optional=["bias"],
    may_use_bf16=True,
    residuals=1,
)
