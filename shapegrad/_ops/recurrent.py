"""An LSTM or a GRU over a whole sequence, as one operation.

A step's gates come from `seen`, the input's share of them, and `recalled`, that of the last output.
A state is a list of parts, of which the first is the output.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from shapegrad._autodiff.record import Fused, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Kernel
from shapegrad._ops.activations import sigmoid, through_sigmoid
from shapegrad._ops.arithmetic import add, mul, sub, zeroed
from shapegrad._ops.join import concat, split, stack
from shapegrad._ops.products import linear, matmul, summed_rows, weight_gradient
from shapegrad._ops.take import Item, take
from shapegrad._ops.unary import tanh, through_tanh

State: TypeAlias = list[Value]

_RECURRENT, _RECURRENT_BACKWARD = Kernel("recurrent"), Kernel("recurrent_backward")
_ALL = slice(None)


class Step(NamedTuple):
    state: State
    # From that state's gradient to those of `seen`, of `recalled`, and of the state before.
    rule: Callable[[State], tuple[Value, Value, State]]


Cell: TypeAlias = Callable[[Value, Value, State], Step]


def lstm(seen: Value, recalled: Value, before: State) -> Step:
    sums = split(add(seen, recalled), 4, -1)
    admit, keep, news, emit = sigmoid(sums[0]), sigmoid(sums[1]), tanh(sums[2]), sigmoid(sums[3])
    cell = add(mul(keep, before[1]), mul(admit, news))
    squashed = tanh(cell)

    def rule(g: State) -> tuple[Value, Value, State]:
        of_cell = add(g[1], through_tanh(mul(g[0], emit), squashed))
        of_sums = [
            through_sigmoid(mul(of_cell, news), admit),
            through_sigmoid(mul(of_cell, before[1]), keep),
            through_tanh(mul(of_cell, admit), news),
            through_sigmoid(mul(g[0], squashed), emit),
        ]
        both = concat(of_sums, -1)
        return both, both, [zeroed(g[0], g[0].shape), mul(of_cell, keep)]

    return Step([mul(emit, squashed), cell], rule)


def gru(seen: Value, recalled: Value, before: State) -> Step:
    new, old = split(seen, 3, -1), split(recalled, 3, -1)
    reset, keep = sigmoid(add(new[0], old[0])), sigmoid(add(new[1], old[1]))
    news = tanh(add(new[2], mul(reset, old[2])))

    def rule(g: State) -> tuple[Value, Value, State]:
        of_news = through_tanh(mul(g[0], sub(1, keep)), news)
        of_gates = [
            through_sigmoid(mul(of_news, old[2]), reset),
            through_sigmoid(mul(g[0], sub(before[0], news)), keep),
        ]
        of_recalled = concat([*of_gates, mul(of_news, reset)], -1)
        return concat([*of_gates, of_news], -1), of_recalled, [mul(g[0], keep)]

    return Step([add(news, mul(keep, sub(before[0], news)))], rule)


def _at(x: Value, *key: Item) -> Value:
    return take("index", x, key)


def recurrent(
    op: str, cell: Cell, seen: Value, initial: Value, weight: Value, bias: Value | None
) -> Value:
    """The states `(parts, batch, length, width)`, from `seen` `(batch, length, gates * width)` and
    `initial` `(parts, batch, width)`. The shapes are known to fit, and the length is not zero."""
    parts, length, backend = range(initial.shape[0]), seen.shape[1], seen.backend

    def steps() -> list[Step]:
        state, taken = [_at(initial, part) for part in parts], []
        for time in range(length):
            taken.append(cell(_at(seen, _ALL, time), linear(state[0], weight, bias), state))
            state = taken[-1].state
        return taken

    results = backend.run(_RECURRENT, seen.data, initial.data, weight.data, bias and bias.data)
    if results:
        out, gates = (Value(array, backend) for array in results)
    else:
        out, gates = unrecorded(lambda: stack([stack(x.state, 0) for x in steps()], 2)), None
    states = out.saved()

    def share(g: Value) -> list[Value]:
        """The gradients of `initial` and of `seen`. The last is that of `recalled`."""
        known = initial.data, weight.data, states.data, gates and gates.data
        if gates and (grads := Fused.of(_RECURRENT_BACKWARD, g, *known)):
            return grads
        carried: State = []
        of_seen, of_recalled = [], []
        for time, step in reversed(list(enumerate(steps()))):
            own = [_at(g, part, _ALL, time) for part in parts]
            first, second, carried = step.rule([*map(add, own, carried)] or own)
            carried[0] = add(carried[0], matmul(second, weight))
            of_seen.append(first)
            of_recalled.append(second)
        return [stack(carried, 0), stack(of_seen[::-1], 1), stack(of_recalled[::-1], 1)]

    def weight_rule(grads: list[Value]) -> Value:
        earlier = [_at(initial, 0, _ALL, None), _at(states, 0, _ALL, slice(length - 1))]
        return weight_gradient(grads[-1], concat(earlier, 1))

    edges: list[tuple[Value, Callable[[list[Value]], Value]]] = [(weight, weight_rule)]
    if bias is not None:
        edges.append((bias, lambda grads: summed_rows(grads[-1])))
    edges += [(initial, lambda grads: grads[0]), (seen, lambda grads: grads[1])]
    return record(op, out, *edges, share=share)
