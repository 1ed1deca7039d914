"""One step of a recurrent layer, less its products.

A step's gates come from `seen`, the input's share of them, and `recalled`, that of the last output.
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
    admit = sums[0].sigmoid()
    keep = sums[1].sigmoid()
    news = sums[2].tanh()
    emit = sums[3].sigmoid()
    cell = keep * before[-1] + admit * news
    squashed = cell.tanh()

    def vjp(g: State) -> tuple[AnyTensor, AnyTensor, State]:
        of_cell = g[1] + tanh_vjp(g[0] * emit, squashed)
        of_sums = [
            sigmoid_vjp(of_cell * news, admit),
            sigmoid_vjp(of_cell * before[-1], keep),
            tanh_vjp(of_cell * admit, news),
            sigmoid_vjp(g[0] * squashed, emit),
        ]
        both = join.concat(of_sums, -1)
        return both, both, [no_slope(g[0], g[0]._spec), of_cell * keep]

    return Step([emit * squashed, cell], vjp)


def _gru(seen: AnyTensor, recalled: AnyTensor, before: State) -> Step:
    new, old = seen.split(3, -1), recalled.split(3, -1)
    reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    news = (new[2] + reset * old[2]).tanh()

    def vjp(g: State) -> tuple[AnyTensor, AnyTensor, State]:
        of_news = tanh_vjp(g[0] * (1 - keep), news)
        of_gates = [
            sigmoid_vjp(of_news * old[2], reset),
            sigmoid_vjp(g[0] * (before[0] - news), keep),
        ]
        of_recalled = join.concat([*of_gates, of_news * reset], -1)
        return join.concat([*of_gates, of_news], -1), of_recalled, [g[0] * keep]

    return Step([news + keep * (before[0] - news)], vjp)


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
    """Those of `old` and of `seen`, and for a GRU that of `recalled`, from the step again."""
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
