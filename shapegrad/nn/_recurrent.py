"""Recurrent layers, over `(batch, length, features)`.

A state is `(layers * directions, batch, hidden_size)`, and starts at zero if none is given.
"""

from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias

from shapegrad._core.abstract import with_known_shape
from shapegrad._core.bind import bind_several
from shapegrad._ops import arguments, create, join
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, check_part, show
from shapegrad._rules.symbols import cancelled, is_below, repetitions
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import DeviceT, DTypeT, K, M, ShapeT, TapeT
from shapegrad._types.tapes import NoneTape
from shapegrad.nn._attention import check_sequences
from shapegrad.nn._cell_step import CELLS
from shapegrad.nn._dropout import dropout
from shapegrad.nn._layer import (
    Builtin,
    Count,
    Flag,
    In,
    Maker,
    Width,
    check_batch_first,
    on_one_tape,
)
from shapegrad.nn._linear import linear
from shapegrad.nn._padded import PaddedBatch
from shapegrad.nn._recurrence import RECURRENT

__all__ = ["GRU", "LSTM", "RNN", "LSTMState"]


_PARAMETERS = "weight_ih", "bias_ih", "weight_hh", "bias_hh"
Nonlinearity: TypeAlias = Literal["tanh", "relu"]
_SATURATING = 1e30  # as the input of a gate, whatever the state adds to it
Carried: TypeAlias = Sequence[AnyTensor]  # one layer's state. The first is its output.


class LSTMState(NamedTuple, Generic[ShapeT, DTypeT, DeviceT, TapeT]):
    """The state of an LSTM, as a named pair `(h, c)`.

    Args:
        h: The hidden state, of shape `(num_layers * directions, batch, hidden_size)`. That of an
            `LSTMCell` lacks the first axis.
        c: The cell state, of the same shape.

    >>> start = nn.LSTMState(sg.zeros((1, 2, 8)), sg.ones((1, 2, 8)))
    >>> out, state = nn.LSTM(3, 8)(sg.zeros((2, 5, 3)), start)
    >>> state.c.shape
    (1, 2, 8)
    """

    h: Tensor[ShapeT, DTypeT, DeviceT, TapeT]
    c: Tensor[ShapeT, DTypeT, DeviceT, TapeT]

    def detach(self) -> "LSTMState[ShapeT, DTypeT, DeviceT, NoneTape]":
        """Cuts the state from its tape, so that it can be carried into the next training step.

        Returns:
            An `LSTMState` with the same values, through which no gradient passes.

        >>> out, state = nn.LSTM(3, 8)(sg.zeros((2, 5, 3)).trace())
        >>> state.h.requires_grad, state.detach().h.requires_grad
        (True, False)
        """
        return LSTMState(self.h.detach(), self.c.detach())


def parts_of(op: str, state: tuple[AnyTensor, AnyTensor] | None) -> Carried | None:
    if state is not None and not (isinstance(state, tuple) and len(state) == 2):
        raise TypeError(f"{op}: the state is a pair (h, c), got {type(state).__name__}")
    return state


def checked_nonlinearity(op: str, nonlinearity: Nonlinearity) -> Nonlinearity:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{op}: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return nonlinearity


class _Recurrent(Builtin, Generic[In, Width, Count, Flag, DTypeT, DeviceT]):
    _cell: str
    input_size: In
    hidden_size: Width
    num_layers: Count
    bidirectional: Flag

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(input_size, hidden_size, num_layers, bidirectional)
        sizes = self.input_size, self.hidden_size, self.num_layers
        if any(is_below(size, 1) for size in sizes):
            raise ShapeError(
                f"{self._op}: sizes and num_layers must be positive, got {show(sizes)}"
            )
        check_batch_first(self._op, batch_first)
        self.dropout = arguments.bounded(self._op, "dropout", dropout, 1)
        make, rows = Maker(self._op, dtype, device), CELLS[self._cell].gates * hidden_size
        for layer in range(repetitions(self.num_layers)):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                setattr(self, f"weight_ih{suffix}", make.uniform((rows, inputs), hidden_size))
                setattr(self, f"weight_hh{suffix}", make.uniform((rows, hidden_size), hidden_size))
                for side in ("ih", "hh"):
                    setattr(self, f"bias_{side}{suffix}", make.uniform((rows,), hidden_size, bias))

    def _state_shape(self, x: Shape) -> Shape:
        return self.num_layers * (1 + self.bidirectional), x[0], self.hidden_size

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        if len(shape) != 3:
            raise RankError(
                f"{self._op}: expected (batch, length, {self.input_size}), got {show(shape)}"
            )
        check_sequences(self._op, shape, self.input_size)
        check_part(self._op, "the state", others.get("state"), self._state_shape(shape))
        return (*shape[:2], cancelled(self.hidden_size * (1 + self.bidirectional)))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _run(
        self, x: AnyTensor, given: Sequence[AnyTensor | None], lengths: AnyTensor | None
    ) -> tuple[AnyTensor, Carried]:
        for part in given:
            self._check(x, state=part)
        shape, out_shape = self._state_shape(x.shape), self._output_shape(x.shape)
        zeros = create.zeros(shape, x.dtype, x.device)
        padding = None if lengths is None else PaddedBatch(self._op, x, lengths)
        x, *initial = on_one_tape([x, *(zeros if y is None else y for y in given)], lengths)
        if padding:  # or a NaN there would reach the gradient of a weight
            x = padding.filled(x)
        finals: list[Carried] = []
        depth: int = self.num_layers
        if is_exploring():  # the layers that were made stand for all of them
            depth = sum("weight_hh_l" in name and "_reverse" not in name for name in vars(self))
        for layer in range(depth):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for suffix in self._suffixes(layer):
                state = [part[len(finals)] for part in initial]
                out, final = self._sweep(x, state, suffix, padding)
                outputs.append(out)
                finals.append(final)
            x = join.concat(outputs, -1) if self.bidirectional else outputs[0]
        states = [with_known_shape(join.stack(parts), shape) for parts in zip(*finals, strict=True)]
        return with_known_shape(x, out_shape), states

    def _sweep(
        self, x: AnyTensor, state: Carried, suffix: str, padding: PaddedBatch | None
    ) -> tuple[AnyTensor, Carried]:
        """Runs one layer in one direction, and returns its outputs and its final state."""
        own = {name: getattr(self, name + suffix) for name in _PARAMETERS}
        is_reversed = suffix.endswith("reverse")
        x = padding.reversed(x) if padding and is_reversed else x
        seen = linear(x, own["weight_ih"], own["bias_ih"])
        if not x.shape[1]:
            return seen[..., : self.hidden_size], state
        if padding:
            seen = self._idle_in(padding, seen)
        elif is_reversed:
            seen = seen.flip(1)
        inputs = seen, join.stack(state), own["weight_hh"], own["bias_hh"]
        states, _ = bind_several(RECURRENT, *inputs, name=self._op, cell=self._cell)
        final = [states[part, :, -1] for part in range(len(state))]
        if not padding:
            return states[0, :, :: -1 if is_reversed else 1], final
        out = padding.reversed(states[0]) if is_reversed else states[0]
        return padding.filled(out), [padding.last(states[0], state[0]), *final[1:]]

    def _idle_in(self, padding: PaddedBatch, seen: AnyTensor) -> AnyTensor:
        """The kernel runs on through the padding. There an LSTM shuts its input gate and opens its
        forget gate, which keeps its cell state. A ReLU is held at zero, so it cannot overflow."""
        signs = {"lstm": (-1, 1, 0, 0), "relu": (-1,)}.get(self._cell)
        if signs is None:
            return seen
        shape = (self.hidden_size,)
        gates = [create.full(shape, x * _SATURATING, seen.dtype, seen.device) for x in signs]
        return padding.filled(seen, join.concat(gates))


class LSTM(_Recurrent[In, Width, Count, Flag, DTypeT, DeviceT]):
    """A long short-term memory network, which runs the step of `LSTMCell` over a sequence.

    Layer `k` has the parameters of an `LSTMCell`, named `weight_ih_l{k}`, `weight_hh_l{k}`,
    `bias_ih_l{k}` and `bias_hh_l{k}`, each with `4 * hidden_size` rows. Those of the backward
    direction end in `_reverse`. All start uniform within `1 / sqrt(hidden_size)` of zero. Unlike in
    PyTorch, the batch always comes first.

    Args:
        input_size: The number of features of the input.
        hidden_size: The number of features of the state.
        num_layers: The number of stacked layers.
        bias: Whether there are biases.
        batch_first: It must be `True`, since the batch always comes first.
        dropout: The probability of dropping each output of a layer before the next, in training.
        bidirectional: Whether each layer also runs from the end, which makes `directions` 2.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, length, input_size)`.
        state: The initial `(h, c)`, each of shape `(num_layers * directions, batch, hidden_size)`.
            It defaults to zeros.
        lengths: For sequences that are padded at the end, an `Int` tensor of shape `(batch,)`. The
            padding then has no effect, in either direction, and its outputs are zero.

    Returns:
        The last layer's outputs, of shape `(batch, length, directions * hidden_size)`, and the
        final `LSTMState`, in the shape of `state`.

    >>> out, state = nn.LSTM(3, 8)(sg.zeros((2, 5, 3)))
    >>> out.shape, state.detach().h.shape
    ((2, 5, 8), (1, 2, 8))
    """

    _cell = "lstm"

    def __call__(
        self,
        x: Tensor[tuple[K, M, In], DTypeT, DeviceT, Any],
        state: tuple[AnyTensor, AnyTensor] | None = None,
        *,
        lengths: Tensor[tuple[K], Any, DeviceT, Any] | None = None,
    ) -> tuple[
        Tensor[tuple[K, M, Any], DTypeT, DeviceT, Any],
        LSTMState[tuple[Any, K, Width], DTypeT, DeviceT, Any],
    ]:
        out, (h, c) = self._run(x, parts_of(self._op, state) or (None, None), lengths)
        return out, LSTMState(h, c)


class _OfOneState(_Recurrent[In, Width, Count, Flag, DTypeT, DeviceT]):
    def __call__(
        self,
        x: Tensor[tuple[K, M, In], DTypeT, DeviceT, Any],
        state: AnyTensor | None = None,
        *,
        lengths: Tensor[tuple[K], Any, DeviceT, Any] | None = None,
    ) -> tuple[
        Tensor[tuple[K, M, Any], DTypeT, DeviceT, Any],
        Tensor[tuple[Any, K, Width], DTypeT, DeviceT, Any],
    ]:
        out, (h,) = self._run(x, [state], lengths)
        return out, h


class GRU(_OfOneState[In, Width, Count, Flag, DTypeT, DeviceT]):
    """A gated recurrent unit network, which runs the step of `GRUCell` over a sequence.

    Layer `k` has the parameters of a `GRUCell`, named `weight_ih_l{k}`, `weight_hh_l{k}`,
    `bias_ih_l{k}` and `bias_hh_l{k}`, each with `3 * hidden_size` rows. Those of the backward
    direction end in `_reverse`. All start uniform within `1 / sqrt(hidden_size)` of zero. Unlike in
    PyTorch, the batch always comes first.

    Args:
        input_size: The number of features of the input.
        hidden_size: The number of features of the state.
        num_layers: The number of stacked layers.
        bias: Whether there are biases.
        batch_first: It must be `True`, since the batch always comes first.
        dropout: The probability of dropping each output of a layer before the next, in training.
        bidirectional: Whether each layer also runs from the end, which makes `directions` 2.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, length, input_size)`.
        state: The initial state, of shape `(num_layers * directions, batch, hidden_size)`. It
            defaults to zeros.
        lengths: For sequences that are padded at the end, an `Int` tensor of shape `(batch,)`. The
            padding then has no effect, in either direction, and its outputs are zero.

    Returns:
        The last layer's outputs, of shape `(batch, length, directions * hidden_size)`, and the
        final state, in the shape of `state`.

    >>> out, state = nn.GRU(3, 8, bidirectional=True)(sg.zeros((4, 5, 3)))
    >>> out.shape, state.shape
    ((4, 5, 16), (2, 4, 8))
    """

    _cell = "gru"


class RNN(_OfOneState[In, Width, Count, Flag, DTypeT, DeviceT]):
    """An Elman network, whose output is a nonlinearity of the input and the previous output.

    Layer `k` has the parameters of an `RNNCell`, named `weight_ih_l{k}`, `weight_hh_l{k}`,
    `bias_ih_l{k}` and `bias_hh_l{k}`, each with `hidden_size` rows. Those of the backward direction
    end in `_reverse`. All start uniform within `1 / sqrt(hidden_size)` of zero. Unlike in PyTorch,
    the batch always comes first.

    Args:
        input_size: The number of features of the input.
        hidden_size: The number of features of the state.
        num_layers: The number of stacked layers.
        nonlinearity: `"tanh"` or `"relu"`.
        bias: Whether there are biases.
        batch_first: It must be `True`, since the batch always comes first.
        dropout: The probability of dropping each output of a layer before the next, in training.
        bidirectional: Whether each layer also runs from the end, which makes `directions` 2.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, length, input_size)`.
        state: The initial state, of shape `(num_layers * directions, batch, hidden_size)`. It
            defaults to zeros.
        lengths: For sequences that are padded at the end, an `Int` tensor of shape `(batch,)`. The
            padding then has no effect, in either direction, and its outputs are zero.

    Returns:
        The last layer's outputs, of shape `(batch, length, directions * hidden_size)`, and the
        final state, in the shape of `state`.

    >>> out, state = nn.RNN(3, 8, num_layers=2)(sg.zeros((4, 5, 3)))
    >>> out.shape, state.shape
    ((4, 5, 8), (2, 4, 8))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Nonlinearity = "tanh",
        bias: bool = True,
        batch_first: Literal[True] = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self.nonlinearity = checked_nonlinearity(self._op, nonlinearity)
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, dtype=dtype, device=device)

    @property
    def _cell(self) -> str:  # type: ignore[override]
        return self.nonlinearity
