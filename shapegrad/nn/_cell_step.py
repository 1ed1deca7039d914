"""One step of a recurrent layer, after its two matrix products.

The gates are computed from `seen`, the projection of the input, and `recalled`, the projection of
the previous output.

A state is a list of parts, of which the first is the output. An LSTM's has two, and the others one.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from shapegrad._backends.backend import Kernel
from shapegrad._core.bind import bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import create, join
from shapegrad._ops.activations import sigmoid_vjp, tanh_vjp
from shapegrad._ops.families import no_slope
from shapegrad._tensor.tensor import AnyTensor

State: TypeAlias = list[AnyTensor]


class Step(NamedTuple):
    state: State
    # From that state's gradient to those of `seen`, of `recalled`, and of the state before.
    vjp: Callable[[State], tuple[AnyTensor, AnyTensor, State]]


def _lstm(seen: AnyTensor, recalled: AnyTensor, before: State) -> Step:
    sums = (seen + recalled).split(4, -1)
    input_gate = sums[0].sigmoid()
    forget_gate = sums[1].sigmoid()
    candidate = sums[2].tanh()
    output_gate = sums[3].sigmoid()
    cell = forget_gate * before[-1] + input_gate * candidate
    squashed = cell.tanh()

    def vjp(g: State) -> tuple[AnyTensor, AnyTensor, State]:
        of_cell = g[1] + tanh_vjp(g[0] * output_gate, squashed)
        of_sums = [
            sigmoid_vjp(of_cell * candidate, input_gate),
            sigmoid_vjp(of_cell * before[-1], forget_gate),
            tanh_vjp(of_cell * input_gate, candidate),
            sigmoid_vjp(g[0] * squashed, output_gate),
        ]
        both = join.concat(of_sums, -1)
        return both, both, [no_slope(g[0], g[0]._spec), of_cell * forget_gate]

    return Step([output_gate * squashed, cell], vjp)


def _gru(seen: AnyTensor, recalled: AnyTensor, before: State) -> Step:
    new, old = seen.split(3, -1), recalled.split(3, -1)
    reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()

    def vjp(g: State) -> tuple[AnyTensor, AnyTensor, State]:
        of_candidate = tanh_vjp(g[0] * (1 - update), candidate)
        of_gates = [
            sigmoid_vjp(of_candidate * old[2], reset),
            sigmoid_vjp(g[0] * (before[0] - candidate), update),
        ]
        of_recalled = join.concat([*of_gates, of_candidate * reset], -1)
        return join.concat([*of_gates, of_candidate], -1), of_recalled, [g[0] * update]

    return Step([candidate + update * (before[0] - candidate)], vjp)


def _plain(out: AnyTensor, of_sum: Callable[[AnyTensor], AnyTensor]) -> Step:
    def vjp(g: State) -> tuple[AnyTensor, AnyTensor, State]:
        both = of_sum(g[0])
        return both, both, [no_slope(g[0], g[0]._spec)]

    return Step([out], vjp)


def _tanh(seen: AnyTensor, recalled: AnyTensor, before: State) -> Step:
    out = (seen + recalled).tanh()
    return _plain(out, lambda g: tanh_vjp(g, out))


def _relu(seen: AnyTensor, recalled: AnyTensor, before: State) -> Step:
    out = (seen + recalled).relu()
    return _plain(out, lambda g: (out <= 0).where(0, g))


class Cell(NamedTuple):
    step: Callable[[AnyTensor, AnyTensor, State], Step]
    gates: int
    saved: int  # how many rows of its width the native kernels keep for the backward pass


CELLS = {
    "lstm": Cell(_lstm, 4, 4),
    "gru": Cell(_gru, 3, 4),
    "tanh": Cell(_tanh, 1, 1),
    "relu": Cell(_relu, 1, 1),
}


def _gated(seen: AnyTensor, recalled: AnyTensor, old: AnyTensor, is_lstm: bool) -> Step:
    return (_lstm if is_lstm else _gru)(seen, recalled, [old])


def _infer_backward(
    op: str,
    of_output: TensorSpec,
    of_cell: TensorSpec | None,
    old: TensorSpec,
    new: TensorSpec,
    gates: TensorSpec,
    seen: TensorSpec,
    recalled: TensorSpec,
) -> Inferred:
    return [old, seen, recalled] if of_cell is None else [old, seen]


def _gradients(
    of_output: AnyTensor, of_cell: Any, old: AnyTensor, seen: AnyTensor, recalled: AnyTensor
) -> list[AnyTensor]:
    """Recomputes the step for the gradients of `old`, of `seen` and, in a GRU, of `recalled`."""
    is_lstm = of_cell is not None
    step = _gated(seen, recalled, old, is_lstm)
    of_seen, of_recalled, of_old = step.vjp([of_output, of_cell])
    return [of_old[-1], of_seen] if is_lstm else [of_old[-1], of_seen, of_recalled]


_BACKWARD_KERNEL = Kernel("cell_backward")
_BACKWARD = Primitive(
    "cell_backward",
    _infer_backward,
    lower=lambda run, of_output, of_cell, old, new, gates: run(
        _BACKWARD_KERNEL, of_output, of_cell, old, new, gates
    ),
    decompose=_gradients,
    optional=["of_cell"],
)


def _vjp(g: Any, inputs: Any, outputs: Sequence[AnyTensor], is_lstm: bool) -> list[AnyTensor]:
    seen, recalled, old = inputs
    given = [create.zeros_like(old) if x is None else x for x in g] if is_lstm else [g, None]
    grads = bind_several(_BACKWARD, *given, old, *outputs[-2:], seen, recalled)
    # An LSTM's two products share one gradient. Nothing else reads them, so nothing adds to it.
    return [grads[1], grads[-1], grads[0]]


def _infer(
    op: str, seen: TensorSpec, recalled: TensorSpec, old: TensorSpec, *, is_lstm: bool
) -> Inferred:
    gates = old.with_shape((*old.shape[:-1], 4 * old.shape[-1]))
    return [old, old, gates] if is_lstm else [old, gates]


# The parts of the next state, from an LSTM's cell or a GRU's output `old`. The layers have
# checked the shapes. The native kernel also leaves its gates for the backward one.
GATED_STEP = Primitive(
    "cell",
    _infer,
    Kernel("cell"),
    _vjp,
    decompose=lambda seen, recalled, old, is_lstm: (
        *_gated(seen, recalled, old, is_lstm).state,
        None,
    ),
    residuals=1,
)
