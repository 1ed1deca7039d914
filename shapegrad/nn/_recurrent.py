"""Recurrent layers, over `(batch, length, features)`.

A state is `(layers * directions, batch, hidden_size)`, and starts at zero if none is given.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeAlias

from shapegrad._ops import operands, recurrent
from shapegrad._rules import layers
from shapegrad._tensor import create, movement
from shapegrad._tensor.annotations import DeviceT, DTypeT, K, M, ShapeT, TapeT
from shapegrad._tensor.tapes import NoneTape
from shapegrad._tensor.tensor import AnyTensor, Tensor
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

_PARAMETERS = "weight_ih", "bias_ih", "weight_hh", "bias_hh"
Carried: TypeAlias = Sequence[AnyTensor]  # one layer's state. The first is its output.


class LSTMState(NamedTuple, Generic[ShapeT, DTypeT, DeviceT, TapeT]):
    h: Tensor[ShapeT, DTypeT, DeviceT, TapeT]
    c: Tensor[ShapeT, DTypeT, DeviceT, TapeT]

    def detach(self) -> "LSTMState[ShapeT, DTypeT, DeviceT, NoneTape]":
        """To carry into the next step of training."""
        return LSTMState(self.h.detach(), self.c.detach())


class _Recurrent(Builtin, Generic[In, Width, Count, Flag, DTypeT, DeviceT]):
    _gates: ClassVar[int]
    _cell: ClassVar[recurrent.Cell]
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
        check_batch_first(self._op, batch_first)
        self.dropout = operands.bounded(self._op, "dropout", dropout, 1)
        make, rows = Maker(self._op, dtype, device), self._gates * hidden_size
        for layer in range(num_layers):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                setattr(self, f"weight_ih{suffix}", make.uniform((rows, inputs), hidden_size))
                setattr(self, f"weight_hh{suffix}", make.uniform((rows, hidden_size), hidden_size))
                for side in ("ih", "hh"):
                    setattr(self, f"bias_{side}{suffix}", make.uniform((rows,), hidden_size, bias))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _run(self, x: AnyTensor, given: Sequence[AnyTensor | None]) -> tuple[AnyTensor, Carried]:
        for part in given:
            self._check(x, part)
        shape: Any = layers.recurrent_state(
            x.shape, self.hidden_size, self.num_layers, self.bidirectional
        )
        zeros = create.zeros(shape, x.dtype, x.device)
        x, *initial = on_one_tape([x, *(zeros if part is None else part for part in given)])
        finals: list[Carried] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for suffix in self._suffixes(layer):
                out, final = self._sweep(x, [part[len(finals)] for part in initial], suffix)
                outputs.append(out)
                finals.append(final)
            x = movement.concat(outputs, -1) if self.bidirectional else outputs[0]
        return x, [movement.stack(parts) for parts in zip(*finals, strict=True)]

    def _sweep(self, x: AnyTensor, state: Carried, suffix: str) -> tuple[AnyTensor, Carried]:
        own = {name: getattr(self, name + suffix) for name in _PARAMETERS}
        seen = linear(x, own["weight_ih"], own["bias_ih"])
        if not x.shape[1]:
            return seen[..., : self.hidden_size], state
        direction, bias = -1 if suffix.endswith("reverse") else 1, own["bias_hh"]
        states: AnyTensor = Tensor(
            recurrent.recurrent(
                self._op,
                type(self)._cell,
                (seen if direction == 1 else seen.flip(1))._value,
                movement.stack(state)._value,
                own["weight_hh"]._value,
                None if bias is None else bias._value,
            )
        )
        return states[0, :, ::direction], [states[part, :, -1] for part in range(len(state))]


class LSTM(_Recurrent[In, Width, Count, Flag, DTypeT, DeviceT]):
    """Long short-term memory.

    >>> out, state = nn.LSTM(3, 8)(sg.zeros((2, 5, 3)))
    >>> out.shape, state.detach().h.shape
    ((2, 5, 8), (1, 2, 8))
    """

    _gates, _cell = 4, recurrent.lstm

    def __call__(
        self,
        x: Tensor[tuple[K, M, In], DTypeT, DeviceT, Any],
        state: tuple[AnyTensor, AnyTensor] | None = None,
    ) -> tuple[
        Tensor[tuple[K, M, Any], DTypeT, DeviceT, Any],
        LSTMState[tuple[Any, K, Width], DTypeT, DeviceT, Any],
    ]:
        if state is not None and not (isinstance(state, tuple) and len(state) == 2):
            raise TypeError(f"LSTM: the state is a pair (h, c), got {type(state).__name__}")
        out, (h, c) = self._run(x, state or (None, None))
        return out, LSTMState(h, c)


class GRU(_Recurrent[In, Width, Count, Flag, DTypeT, DeviceT]):
    """A gated recurrent unit. Its state is one tensor."""

    _gates, _cell = 3, recurrent.gru

    def __call__(
        self, x: Tensor[tuple[K, M, In], DTypeT, DeviceT, Any], state: AnyTensor | None = None
    ) -> tuple[
        Tensor[tuple[K, M, Any], DTypeT, DeviceT, Any],
        Tensor[tuple[Any, K, Width], DTypeT, DeviceT, Any],
    ]:
        out, (h,) = self._run(x, [state])
        return out, h
